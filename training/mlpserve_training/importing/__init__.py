"""Making a bundle from a model that was trained elsewhere.

Only `from_keras`, `from_saved_model` and `convert` load TensorFlow.
"""
