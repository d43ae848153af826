"""Explains a prediction with Shapley values, against synthetic background rows."""
