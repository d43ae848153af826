"""Makes a `Dataset` from a table and a recipe's `[data]` section. Imports no TensorFlow."""

from mlpserve_training.data.preparation import prepare
from mlpserve_training.recipe.data_section import DataRecipe

__all__ = ["DataRecipe", "prepare"]
