"""Which mixtures of a row and a background row to evaluate, and how they give Shapley values.

A mixture takes the features of one coalition from the row, and the others from one background row.
The empty and the full coalition are never listed, since their predictions are already known.
"""

import math

import numpy as np
from numpy.typing import NDArray

from mlpserve.features.encoded import Matrix

Indices = NDArray[np.intp]
Mixtures = tuple[
    NDArray[np.bool_], Indices
]  # `[mixtures, features]`, and each one's background row


class AllCoalitions:
    """Every coalition against every background row, which gives the exact values."""

    def __init__(self, features: int, backgrounds: int) -> None:
        members = (np.arange(2**features)[:, None] >> np.arange(features) & 1).astype(bool)
        sizes = members.sum(axis=1, keepdims=True)
        by_size = [1 / (features * math.comb(features - 1, size)) for size in range(features)]
        weights = np.array([*by_size, 0])
        self._weights = np.where(members, weights[sizes - 1], -weights[sizes])
        self._members, self._backgrounds = members[1:-1], backgrounds
        self.count = len(self._members) * backgrounds

    def mixtures(self, which: Indices) -> Mixtures:
        coalition, background = np.divmod(which, self._backgrounds)
        return self._members[coalition], background

    def contributions(self, empty: Matrix, mixed: Matrix, full: float) -> Matrix:
        """From the predictions for the background rows, the mixtures and the row itself."""
        worth = mixed.reshape(-1, self._backgrounds).mean(axis=1)
        values: Matrix = (np.array([empty.mean(), *worth, full]) - full) @ self._weights
        return values


class SampledPermutations:
    """Features join one by one in seeded random orders, each of which is also walked backwards.

    Such an antithetic pair is exact for interactions of two features. Every background row gets
    equally many pairs, so the values add up exactly.
    """

    def __init__(self, features: int, backgrounds: int, budget: int) -> None:
        pairs = backgrounds * max(budget // (2 * backgrounds * (features - 1)), 1)
        ranks = np.random.default_rng(0).random((pairs, features)).argsort(axis=1)
        self._ranks = np.vstack([ranks, features - 1 - ranks])  # when each feature joins
        self._background = np.arange(2 * pairs) % backgrounds
        self._steps = features - 1
        self.count = 2 * pairs * self._steps

    def mixtures(self, which: Indices) -> Mixtures:
        order, step = np.divmod(which, self._steps)
        return self._ranks[order] <= step[:, None], self._background[order]

    def contributions(self, empty: Matrix, mixed: Matrix, full: float) -> Matrix:
        """From the predictions for the background rows, the mixtures and the row itself."""
        walks = mixed.reshape(-1, self._steps)
        gains = np.diff(walks, axis=1, prepend=empty[self._background, None], append=full)
        values: Matrix = np.take_along_axis(gains, self._ranks, axis=1).mean(axis=0)
        return values
