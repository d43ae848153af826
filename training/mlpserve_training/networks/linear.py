"""A ridge regression on the columns, which the default model blends with its networks.

On a small, nearly linear table no network matches it, so it may take any share of the blend.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.data.split import Indices
from mlpserve_training.networks.embedding import Basis
from mlpserve_training.networks.encoding import Floats

# The model is skipped beyond these sizes, where a network has enough rows to learn it.
_MAX_ROWS = 20_000
_MAX_TERMS = 1000
_PENALTIES = (1e-6, 0.3, 3.0, 30.0, 300.0)  # Each weighs as much as this many rows.


@dataclass(frozen=True)
class LinearModel:
    """One fit for each fold. A column's contribution is a curve through that column's knots."""

    bases: Sequence[Basis]
    weights: Matrix  # [folds, terms + 1]; the last is the intercept

    def predict(self, inputs: Floats, fold: Indices | None = None) -> Matrix:
        """Predict each row with the fit that held out its `fold`, or else with the mean fit."""
        weights = self.weights.mean(axis=0) if fold is None else self.weights[fold]
        return np.asarray((_terms(self.bases, inputs) * weights).sum(axis=1))

    def curves(self) -> list[Matrix]:
        """Return the mean fit's values at each basis's knots. The first includes the intercept."""
        *weights, intercept = self.weights.mean(axis=0)
        terms = [basis.linear_terms for basis in self.bases]
        parts = np.split(np.array(weights), np.cumsum([own.shape[1] for own in terms])[:-1])
        first, *others = (own @ part for own, part in zip(terms, parts, strict=True))
        return [first + intercept, *others]


def fit_linear(
    bases: Sequence[Basis], inputs: Floats, target: Floats, weights: Matrix, held: Sequence[Indices]
) -> LinearModel | None:
    """Fit once without each fold's `held` rows, using the penalty that predicts those rows best."""
    numeric = np.concatenate([[one.numeric] * one.linear_terms.shape[1] for one in bases])
    if len(inputs) > _MAX_ROWS or len(numeric) > _MAX_TERMS:
        return None
    unweighted, root = _terms(bases, inputs), weights**0.5
    terms, wanted = unweighted * root[:, None], target * root
    gram, moments = terms.T @ terms, terms.T @ wanted
    # A number's penalty is scaled by its variance, and a level's is constant.
    scale = np.diag(np.append(np.where(numeric, unweighted[:, :-1].var(axis=0) + 1e-9, 0.25), 1e-9))
    fits = np.empty((len(_PENALTIES), len(held), len(gram)))
    errors = np.zeros(len(_PENALTIES))
    for fold, rows in enumerate(held):
        own = terms[rows]
        left, right = gram - own.T @ own, moments - own.T @ wanted[rows]
        fits[:, fold] = [np.linalg.solve(left + penalty * scale, right) for penalty in _PENALTIES]
        errors += np.square(fits[:, fold] @ own.T - wanted[rows]).sum(axis=1)
    return LinearModel(bases, fits[errors.argmin()])


def _terms(bases: Sequence[Basis], inputs: Floats) -> Matrix:
    curves = [
        np.interp(inputs[:, c.column], c.knots, basis) for c in bases for basis in c.linear_terms.T
    ]
    return np.column_stack([*curves, np.ones(len(inputs))])
