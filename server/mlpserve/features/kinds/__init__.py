"""The kinds of feature. A new kind is one module here, and one more member of `Feature`."""

from mlpserve.features.kinds.category import Category
from mlpserve.features.kinds.number import Number
from mlpserve.features.kinds.time import Time

__all__ = ["Category", "Feature", "Number", "Time"]

Feature = Number | Category | Time
