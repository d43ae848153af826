"""Recorded predictions, the actual values that arrive later, and the accuracy that they show."""
