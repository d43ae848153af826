"""Sparse ridge regression, solved for several subsets of the rows at once."""

import numpy as np
from scipy import sparse

from mlpserve.features.encoded import Matrix

_MOST_STEPS = 60
_TOLERANCE = 1e-5  # of the first residual's squared size
_KNOTS = 7
_MOST_LEVELS = 400


def solve(terms: sparse.csr_array, target: Matrix, weights: Matrix, penalties: Matrix) -> Matrix:
    """Coefficients `[terms, fits]`, by preconditioned conjugate gradients.

    `weights` is `[rows, fits]`, with 0 for a row that a fit leaves out. `penalties` spreads over
    `[terms, fits]`.
    """
    flipped = terms.T
    diagonal = flipped.power(2) @ weights + penalties
    residual = flipped @ (weights * target[:, None])
    found, direction = np.zeros_like(residual), residual / diagonal
    size = first = (residual * direction).sum(axis=0)
    for _ in range(_MOST_STEPS):
        if (size <= _TOLERANCE * first).all():
            break
        image = flipped @ (weights * (terms @ direction)) + penalties * direction
        step = size / np.maximum((direction * image).sum(axis=0), 1e-300)
        found += step * direction
        residual -= step * image
        before, size = size, (residual**2 / diagonal).sum(axis=0)
        direction = residual / diagonal + size / np.maximum(before, 1e-300) * direction
    return np.asarray(found)


def indicators(keys: np.ndarray, width: int, values: Matrix | float = 1.0) -> sparse.csr_array:
    """`[rows, width]`, with `values` in the columns that `keys`, `[rows, n]`, names; -1 is none."""
    rows, count = keys.shape
    cells = np.where(keys >= 0, values, 0.0).ravel()
    places = (np.maximum(keys, 0).ravel(), np.arange(0, rows * count + 1, count))
    return sparse.csr_array((cells, *places), (rows, width))


def level_terms(codes: Matrix) -> sparse.csr_array:
    """One term for each value, missing included."""
    distinct, keys = np.unique(codes, return_inverse=True)
    return indicators(
        np.where(keys < _MOST_LEVELS, keys, -1)[:, None], min(len(distinct), _MOST_LEVELS)
    )


def curve_terms(values: Matrix, knots: int = _KNOTS) -> sparse.csr_array:
    """A piecewise-linear curve through quantiles of a number, and one term for missing."""
    present = ~np.isnan(values)
    places = (
        np.unique(np.quantile(values[present], np.linspace(0, 1, knots)))
        if present.any()
        else np.zeros(0)
    )
    if len(places) < 2:
        return level_terms(values)
    along = np.interp(np.nan_to_num(values), places, np.arange(len(places)))
    left = np.minimum(along.astype(np.int64), len(places) - 2)
    keys = np.where(present[:, None], np.column_stack([left, left + 1]), [len(places), -1])
    shares = np.where(present[:, None], np.column_stack([left + 1 - along, along - left]), 1)
    return indicators(keys, len(places) + 1, shares)
