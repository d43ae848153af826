"""The default model's linear path: a ridge regression on the columns, beside the networks.

On a small, nearly linear table no network matches a line, so the blend may give this any share.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.data.split import Indices
from mlpserve_training.networks.embedding import Shapes
from mlpserve_training.networks.encoding import Floats

# Beyond these sizes a network has the rows to find a line itself.
_MOST_ROWS = 20_000
_MOST_TERMS = 1000
_PENALTIES = (1e-6, 0.3, 3.0, 30.0, 300.0)  # in rows


@dataclass(frozen=True)
class Line:
    """One fit for each fold. Each column's part in it is a curve through that column's knots."""

    columns: Sequence[Shapes]
    weights: Matrix  # [folds, terms + 1]; the last is the intercept

    def predict(self, inputs: Floats, fold: Indices | None = None) -> Matrix:
        """For each row, the answer of the fit that held `fold` back, or else of the mean fit."""
        weights = self.weights.mean(axis=0) if fold is None else self.weights[fold]
        answers: Matrix = (_terms(self.columns, inputs) * weights).sum(axis=1)
        return answers

    def curves(self) -> list[Matrix]:
        """The mean fit: each column's values at its knots. The first holds the intercept too."""
        *weights, intercept = self.weights.mean(axis=0)
        bases = [column.linear for column in self.columns]
        parts = np.split(np.array(weights), np.cumsum([basis.shape[1] for basis in bases])[:-1])
        first, *others = (basis @ part for basis, part in zip(bases, parts, strict=True))
        return [first + intercept, *others]


def fit_line(
    columns: Sequence[Shapes],
    inputs: Floats,
    target: Floats,
    weights: Matrix,
    held: Sequence[Indices],
) -> Line | None:
    """`held` is each fold's rows. The penalty is the one with the least error on them."""
    if len(inputs) > _MOST_ROWS or sum(one.linear.shape[1] for one in columns) > _MOST_TERMS:
        return None
    plain, root = _terms(columns, inputs), weights**0.5
    terms, wanted = plain * root[:, None], target * root
    gram, moments = terms.T @ terms, terms.T @ wanted
    # A number is penalised in units of its spread, and a level as it is.
    wavy = np.concatenate([[one.waves] * one.linear.shape[1] for one in columns])
    scale = np.diag(np.append(np.where(wavy, plain[:, :-1].var(axis=0) + 1e-9, 0.25), 1e-9))
    fits = np.empty((len(_PENALTIES), len(held), len(gram)))
    errors = np.zeros(len(_PENALTIES))
    for fold, rows in enumerate(held):
        own = terms[rows]
        left, right = gram - own.T @ own, moments - own.T @ wanted[rows]
        fits[:, fold] = [np.linalg.solve(left + penalty * scale, right) for penalty in _PENALTIES]
        errors += np.square(fits[:, fold] @ own.T - wanted[rows]).sum(axis=1)
    return Line(columns, fits[errors.argmin()])


def _terms(columns: Sequence[Shapes], inputs: Floats) -> Matrix:
    curves = [
        np.interp(inputs[:, c.column], c.knots, basis) for c in columns for basis in c.linear.T
    ]
    return np.column_stack([*curves, np.ones(len(inputs))])
