"""How a feature or the prediction was distributed in training."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from mlpserve.base.frozen import Frozen
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Category, Feature

_DECILES = np.linspace(0.1, 0.9, 9)


class Histogram(Frozen):
    """Bin `i` ends at `edges[i]` inclusive. Two more follow: above every edge, and missing."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]

    @classmethod
    def of(cls, values: Matrix, feature: Feature | None = None) -> Self:
        """Deciles of a number, or one bin for unseen categories and one for each level."""
        present = values[~np.isnan(values)]
        if isinstance(feature, Category):
            edges = np.arange(len(feature.levels)) - 0.5
        else:
            # Edges lie midway between values, so that rounding to float32 moves none to a new bin.
            distinct = np.unique(present)
            deciles = np.quantile(present, _DECILES) if len(present) else present
            above = np.unique(
                np.searchsorted(distinct, deciles, "right").clip(0, len(distinct) - 1)
            )
            edges = (distinct[above[above > 0] - 1] + distinct[above[above > 0]]) / 2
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
