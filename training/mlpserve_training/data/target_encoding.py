"""Target encoding: one number for each value of a text, a many-level category or a day.

That number is the value's contribution in an additive ridge regression on all of the columns, so it
holds only what the other columns do not explain. Networks train on out-of-fold encodings, since a
row's own target would otherwise leak into its input.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlpserve.features.encoded import Matrix
from mlpserve_training.data import ridge
from mlpserve_training.data.split import Indices

FOLDS = 5

_PENALTIES = np.array([0.25, 1, 4, 16, 64])  # Each weighs as much as this many rows.
_ORDINARY_PENALTY = 1.0
_MAX_SKEWNESS = 1.0
_TRIAL_ROWS = 300_000  # From this many rows, one fold is enough for a trial.
_ENCODED = "\0"  # This prefix keeps a time's encoded days apart from its ordinary terms.


@dataclass(frozen=True)
class Trial:
    """How much of the ordinary columns' residuals some terms explain, on held-out rows."""

    penalty: float
    gain: float  # the fall in mean squared error; the target's variance is 1
    standard_errors: float  # the gain divided by its standard error


class AdditiveModel:
    """The regression on the training rows. `ordinary` maps each other column to its terms."""

    def __init__(
        self,
        ordinary: Mapping[str, sparse.csr_array],
        target: Matrix,
        weights: Matrix,
        fold: Indices,
    ) -> None:
        self._ordinary, self._fold, self._weights = ordinary, fold, weights
        # Skewed targets, such as prices and counts, are more often multiplicative than additive.
        centred = target - target.mean()
        if target.min() > 0 and np.mean(centred**3) > _MAX_SKEWNESS * target.std() ** 3:
            target = np.log(target)
        self._target = (target - np.average(target, weights=weights)) / (target.std() or 1)
        # These are row weights, `[rows, fits]`: a fit for each fold, and a last one on all rows.
        self._used = weights[:, None] * (fold[:, None] != np.arange(FOLDS + 1))
        self._residual: Matrix | None = None
        self.explained: dict[str, float] = {}  # the variance of each column's contribution

    def trial(self, terms: sparse.csr_array) -> Trial:
        """Fit `terms` to the ordinary columns' residuals, and report on the best penalty."""
        if self._residual is None:
            parts = {name: part for name, (_, part) in self._fit({}).items()}
            self.explained = {name: float(part.var()) for name, part in parts.items()}
            self._residual = self._target - sum(parts.values())
        residual = self._residual - self._residual.mean()
        folds = FOLDS if len(residual) < _TRIAL_ROWS else 1
        used, penalties = np.tile(self._used[:, :folds], len(_PENALTIES)), _PENALTIES.repeat(folds)
        rows = np.flatnonzero(self._fold < folds)
        fitted = terms[rows] @ ridge.solve(terms, residual, used, penalties)
        held = fitted.reshape(len(rows), -1, folds)[np.arange(len(rows)), :, self._fold[rows]]
        before = residual[rows, None]
        gains = self._weights[rows, None] * (before**2 - (before - held) ** 2)
        chosen = gains.mean(axis=0).argmax()
        best, penalty = gains[:, chosen], _PENALTIES[chosen]
        noise = best.std() / len(best) ** 0.5
        return Trial(float(penalty), float(best.mean()), float(best.mean() / (noise or np.inf)))

    def effects(
        self, encoded: Mapping[str, tuple[sparse.csr_array, float]]
    ) -> dict[str, tuple[Matrix, Matrix]]:
        """Map each column's terms and penalty to coefficients and out-of-fold encodings."""
        found = self._fit(encoded) if encoded else {}
        return {name: found[_ENCODED + name] for name in encoded}

    def _fit(
        self, encoded: Mapping[str, tuple[sparse.csr_array, float]]
    ) -> dict[str, tuple[Matrix, Matrix]]:
        blocks = {name: (terms, _ORDINARY_PENALTY) for name, terms in self._ordinary.items()}
        blocks |= {_ENCODED + name: block for name, block in encoded.items()}
        if not blocks:
            return {}
        matrices: Sequence[sparse.csr_array] = [terms for terms, _ in blocks.values()]
        widths = [terms.shape[1] for terms in matrices]
        penalties = np.repeat([penalty for _, penalty in blocks.values()], widths)[:, None]
        solved = ridge.solve(sparse.hstack(matrices, "csr"), self._target, self._used, penalties)
        own = np.arange(len(self._fold)), self._fold
        pairs = zip(blocks, matrices, np.split(solved, np.cumsum(widths)[:-1]), strict=True)
        return {name: (weights[:, -1], (terms @ weights)[own]) for name, terms, weights in pairs}
