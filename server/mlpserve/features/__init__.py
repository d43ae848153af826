"""What a model takes, and the one way from a value to a number."""
