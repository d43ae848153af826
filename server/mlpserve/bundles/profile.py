"""How a feature or the prediction was distributed in training."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mlpserve.base.frozen import Frozen
from mlpserve.features.encoded import Matrix


class Histogram(Frozen):
    """Bin `i` ends at `edges[i]` inclusive. Two more follow: above every edge, and missing."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]

    @classmethod
    def of(cls, values: Matrix, edges: Matrix) -> Self:
        bins = cls(edges=tuple(edges), counts=())
        return cls(edges=bins.edges, counts=tuple(bins.count(values).tolist()))

    def count(self, values: Matrix) -> NDArray[np.int64]:
        """How many of `values` fall in each bin."""
        bins = np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))
        return np.bincount(bins, minlength=len(self.edges) + 2)


class Profile(Frozen):
    """Times have no histogram: a calendar always drifts."""

    features: dict[str, Histogram]
    prediction: Histogram
    # Bundles of format 1 have none of the rest.
    medians: dict[str, float] = Field(default_factory=dict)  # of the numbers, rounded
    whole: tuple[str, ...] = ()  # the numbers that never had a fraction
    # The mean change in the prediction when a feature's column is shuffled.
    importance: dict[str, float] = Field(default_factory=dict)
