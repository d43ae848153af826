"""Scoring a trained model, and the baselines that it must beat."""
