"""Target statistics: one number for each value of a text, a many-level category or a day.

That number is the value's part in an additive ridge regression on all of the table's columns, so
it holds what the value says beyond what the others do. A network is trained on numbers that were
fitted without its own row (out of fold), since the row's own target would otherwise leak into them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlpserve.features.encoded import Matrix
from mlpserve_training.data import ridge
from mlpserve_training.data.split import Indices

FOLDS = 5

_PENALTIES = np.array([0.25, 1, 4, 16, 64])  # in rows
_SMOOTH_PENALTY = 1.0
_SKEWED = 1.0
_TRIAL_ROWS = 300_000


@dataclass(frozen=True)
class Trial:
    """What some terms explain, on held rows, of what the plain columns leave."""

    penalty: float
    gain: float  # the fall in mean squared error; the target's variance is 1
    standard_errors: float  # how sure that gain is


class Additive:
    """The regression, on training rows. `plain` holds the terms of each ordinary column."""

    def __init__(
        self, plain: Mapping[str, sparse.csr_array], target: Matrix, weights: Matrix, fold: Indices
    ) -> None:
        self._plain, self._fold, self._weights = plain, fold, weights
        # Prices and counts are products of their causes more often than sums.
        spread = target - target.mean()
        if target.min() > 0 and np.mean(spread**3) > _SKEWED * target.std() ** 3:
            target = np.log(target)
        self._target = (target - np.average(target, weights=weights)) / (target.std() or 1)
        # One fit for each fold, and a last one on every row.
        self._used = weights[:, None] * (fold[:, None] != np.arange(FOLDS + 1))
        self._residual: Matrix | None = None
        self.explained: dict[str, float] = {}  # the variance of each plain column's part

    def trial(self, terms: sparse.csr_array) -> Trial:
        """Fit `terms` to the plain columns' residuals, with each penalty."""
        if self._residual is None:
            parts = {name: part for name, (_, part) in self._fit({}).items()}
            self.explained = {name: float(part.var()) for name, part in parts.items()}
            self._residual = self._target - sum(parts.values())
        residual = self._residual - self._residual.mean()
        folds = FOLDS if len(residual) < _TRIAL_ROWS else 1  # one fold has rows enough
        used, penalties = np.tile(self._used[:, :folds], len(_PENALTIES)), _PENALTIES.repeat(folds)
        rows = np.flatnonzero(self._fold < folds)
        fitted = terms[rows] @ ridge.solve(terms, residual, used, penalties)
        held = fitted.reshape(len(rows), -1, folds)[np.arange(len(rows)), :, self._fold[rows]]
        left = residual[rows, None]
        saved = self._weights[rows, None] * (left**2 - (left - held) ** 2)
        best = saved[:, saved.mean(axis=0).argmax()]
        noise = best.std() / len(best) ** 0.5
        penalty = _PENALTIES[saved.mean(axis=0).argmax()]
        return Trial(float(penalty), float(best.mean()), float(best.mean() / (noise or np.inf)))

    def effects(
        self, wide: Mapping[str, tuple[sparse.csr_array, float]]
    ) -> dict[str, tuple[Matrix, Matrix]]:
        """For each wide column's terms and penalty: their weights, and its part out of fold."""
        found = self._fit(wide) if wide else {}
        return {name: found[_WIDE + name] for name in wide}

    def _fit(
        self, wide: Mapping[str, tuple[sparse.csr_array, float]]
    ) -> dict[str, tuple[Matrix, Matrix]]:
        blocks = {name: (terms, _SMOOTH_PENALTY) for name, terms in self._plain.items()}
        blocks |= {_WIDE + name: block for name, block in wide.items()}
        if not blocks:
            return {}
        matrices: Sequence[sparse.csr_array] = [terms for terms, _ in blocks.values()]
        widths = [terms.shape[1] for terms in matrices]
        penalties = np.repeat([penalty for _, penalty in blocks.values()], widths)[:, None]
        solved = ridge.solve(sparse.hstack(matrices, "csr"), self._target, self._used, penalties)
        own = np.arange(len(self._fold)), self._fold
        pairs = zip(blocks, matrices, np.split(solved, np.cumsum(widths)[:-1]), strict=True)
        return {name: (weights[:, -1], (terms @ weights)[own]) for name, terms, weights in pairs}


_WIDE = "\0"  # keeps a time's days apart from its plain parts
