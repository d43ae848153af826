"""Sparse ridge regression, solved for several subsets of the rows at once."""

import numpy as np
from scipy import sparse

from mlpserve.features.encoded import Matrix

_MAX_STEPS = 60
_TOLERANCE = 1e-5  # relative to the first residual's squared norm
_KNOTS = 7
_MAX_LEVELS = 400


def solve(terms: sparse.csr_array, target: Matrix, weights: Matrix, penalties: Matrix) -> Matrix:
    """Return coefficients `[terms, fits]`, by Jacobi-preconditioned conjugate gradients.

    `weights` is `[rows, fits]`, with 0 for a row that a fit leaves out. `penalties` broadcasts
    against `[terms, fits]`.
    """
    transposed = terms.T
    diagonal = transposed.power(2) @ weights + penalties
    residual = transposed @ (weights * target[:, None])
    found, direction = np.zeros_like(residual), residual / diagonal
    size = first = (residual * direction).sum(axis=0)
    for _ in range(_MAX_STEPS):
        if (size <= _TOLERANCE * first).all():
            break
        image = transposed @ (weights * (terms @ direction)) + penalties * direction
        step = size / np.maximum((direction * image).sum(axis=0), 1e-300)
        found += step * direction
        residual -= step * image
        before, size = size, (residual**2 / diagonal).sum(axis=0)
        direction = residual / diagonal + size / np.maximum(before, 1e-300) * direction
    return np.asarray(found)


def indicators(keys: np.ndarray, width: int, values: Matrix | float = 1.0) -> sparse.csr_array:
    """Scatter `values` into `[rows, width]` at the columns `keys`, `[rows, n]`; -1 is skipped."""
    rows, count = keys.shape
    cells = np.where(keys >= 0, values, 0.0).ravel()
    places = (np.maximum(keys, 0).ravel(), np.arange(0, rows * count + 1, count))
    return sparse.csr_array((cells, *places), (rows, width))


def one_hot(codes: Matrix) -> sparse.csr_array:
    """Return one term for each value, counting missing as a value."""
    distinct, keys = np.unique(codes, return_inverse=True)
    keys = np.where(keys < _MAX_LEVELS, keys, -1)
    return indicators(keys[:, None], min(len(distinct), _MAX_LEVELS))


def linear_spline(values: Matrix, knots: int = _KNOTS) -> sparse.csr_array:
    """Return a linear spline basis with knots at quantiles, and one term for missing values."""
    present = ~np.isnan(values)
    levels = np.linspace(0, 1, knots)
    places = np.unique(np.quantile(values[present], levels)) if present.any() else np.zeros(0)
    if len(places) < 2:
        return one_hot(values)
    along = np.interp(np.nan_to_num(values), places, np.arange(len(places)))
    left = np.minimum(along.astype(np.int64), len(places) - 2)
    keys = np.where(present[:, None], np.column_stack([left, left + 1]), [len(places), -1])
    shares = np.where(present[:, None], np.column_stack([left + 1 - along, along - left]), 1)
    return indicators(keys, len(places) + 1, shares)
