"""Measurements of recording, live accuracy, recalibration and explanations."""
