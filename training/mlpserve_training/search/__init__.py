"""Searching for a network: many candidates trained side by side, and ranked on validation rows.

Only `training` imports TensorFlow, so a bad recipe is refused at once.
"""
