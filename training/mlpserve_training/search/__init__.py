"""Hyperparameter search: many candidate networks are trained and ranked on validation rows.

Only `training` imports TensorFlow, so a bad recipe is refused before TensorFlow loads.
"""
