"""The kinds of feature. A new kind is one module here, and one more member of `Feature`."""

from mlpserve.features.kinds.category import Category
from mlpserve.features.kinds.clock import Clock
from mlpserve.features.kinds.duration import Duration
from mlpserve.features.kinds.number import Number
from mlpserve.features.kinds.text import Text
from mlpserve.features.kinds.time import Time

__all__ = ["Category", "Clock", "Duration", "Feature", "Number", "Text", "Time"]

Feature = Number | Category | Text | Time | Clock | Duration
