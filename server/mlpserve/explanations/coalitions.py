"""Which mixtures of a row and a background row to evaluate, and how they give Shapley values.

A mixture takes the features of one coalition from the row, and the others from one background row.
The empty and the full coalition are never evaluated, since their predictions are already known.
"""

import math

import numpy as np
from numpy.typing import NDArray

from mlpserve.features.encoded import Matrix

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

_MAX_PAIRS = 24  # for each background row
_CANDIDATES = 512
_BALANCED_FEATURES = 24  # Beyond this, there are too many triples for so few permutations.


class AllCoalitions:
    """Every coalition against every background row, which gives the exact values."""

    def __init__(self, features: int, backgrounds: int) -> None:
        self._bits, self._coalitions = 1 << np.arange(features), np.arange(2**features)[:, None]
        self._members = (self._coalitions & self._bits).astype(bool)
        sizes = self._members.sum(axis=1, keepdims=True)
        by_size = [1 / (features * math.comb(features - 1, size)) for size in range(features)]
        weights = np.array([*by_size, 0])
        self._weights = np.where(self._members, weights[sizes - 1], -weights[sizes])
        self._backgrounds = backgrounds
        self.count = 2**features * backgrounds

    def needed(self, differs: Mask) -> Indices:
        """Return the mixtures to evaluate. `differs` is `[backgrounds, features]`.

        Each feature in which a background row equals the row, as a category often does, halves that
        background row's work.
        """
        changing, coalitions = differs @ self._bits, self._coalitions
        distinct = (coalitions & ~changing == 0) & (coalitions != 0) & (coalitions != changing)
        return np.flatnonzero(distinct)

    def mixtures(self, which: Indices) -> tuple[Mask, Indices]:
        """Return their coalitions, `[mixtures, features]`, and their background rows' indices."""
        coalition, background = np.divmod(which, self._backgrounds)
        return self._members.take(coalition, axis=0), background

    def contributions(self, differs: Mask, empty: Matrix, mixed: Matrix, full: float) -> Matrix:
        """Return `[features]`, given predictions for background rows, mixtures and the row."""
        changing, columns = differs @ self._bits, np.arange(self._backgrounds)
        table = mixed.reshape(-1, self._backgrounds)
        table[0], table[changing, columns] = empty, full
        worth = table[self._coalitions & changing, columns].mean(axis=1)
        values: Matrix = (worth - full) @ self._weights
        return values


class SampledPermutations:
    """Antithetic permutation sampling: each seeded order of the features is also run in reverse.

    Such a pair is exact for interactions of two features. Every background row gets the same number
    of pairs, so the values add up exactly.
    """

    def __init__(self, features: int, backgrounds: int, budget: int) -> None:
        random = np.random.default_rng(0)
        pairs = min(max(budget // (2 * backgrounds * (features - 1)), 1), _MAX_PAIRS)
        permutations = _permutations(features, pairs, random)
        relabelled = [permutations[:, random.permutation(features)] for _ in range(backgrounds)]
        ranks = np.stack(relabelled, axis=1).reshape(-1, features)
        self._ranks = np.vstack([ranks, features - 1 - ranks])  # when each feature joins
        self._background = np.arange(len(self._ranks)) % backgrounds
        self._steps = features - 1
        self.count = len(self._ranks) * self._steps

    def needed(self, differs: Mask) -> Indices:
        return np.arange(self.count)

    def mixtures(self, which: Indices) -> tuple[Mask, Indices]:
        permutation, step = np.divmod(which, self._steps)
        return self._ranks.take(permutation, axis=0) <= step[:, None], self._background[permutation]

    def contributions(self, differs: Mask, empty: Matrix, mixed: Matrix, full: float) -> Matrix:
        walks = mixed.reshape(-1, self._steps)
        gains = np.diff(walks, axis=1, prepend=empty[self._background, None], append=full)
        values: Matrix = np.take_along_axis(gains, self._ranks, axis=1).mean(axis=0)
        return values


def _permutations(features: int, count: int, random: np.random.Generator) -> Indices:
    """Choose permutations by herding, so each of any three features is the middle equally often.

    Which feature is in the middle alone decides an antithetic pair's error on a three-way
    interaction.
    """
    if features > _BALANCED_FEATURES:
        return random.random((count, features)).argsort(axis=1)
    ranks = random.random((_CANDIDATES, features)).argsort(axis=1)
    before = ranks[:, :, None] < ranks[:, None, :]
    first, second = np.triu_indices(features, 1)
    middle = np.arange(features)[:, None]
    between = (before[:, :, first] != before[:, :, second])[
        :, (middle != first) & (middle != second)
    ]
    counts, chosen = np.zeros(between.shape[1], np.int64), []
    for _ in range(count):
        chosen.append(int((between @ counts).argmin()))
        counts += between[chosen[-1]]
    return ranks[chosen]
