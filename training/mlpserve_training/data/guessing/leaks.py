"""Detects target leakage: a few columns from which the target can be computed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix
from mlpserve_training.data.column import flag

_MAX_COLUMNS = 3
_SELECTION_STEPS = 8
_MIN_ROWS = 15
_SAMPLE_ROWS = 4000
# These are shares of the target's variance that are left unexplained.
_EXACT = 1e-10
_LIKELY = 2e-3


@dataclass(frozen=True)
class Leak:
    columns: tuple[str, ...]
    unexplained: float
    unit_weights: bool  # a copy, a sum or a difference: every weight is 1 or -1

    def is_clear(self, features: int) -> bool:
        """A formula that uses nearly every feature is no leak: it is what the user wants learnt."""
        few = len(self.columns)
        return self.unexplained < _EXACT and features >= (
            few + 2 if self.unit_weights else 2 * few + 2
        )


def check_leaks(
    label: str, numbers: Mapping[str, Matrix], target: Matrix, features: int, allowed: bool
) -> list[str]:
    """Raises `InvalidInput` on a clear leak, and returns a caution for a likely one."""
    leak = find_leak(numbers, target) if features > 1 else None
    if leak is None or features == len(leak.columns):
        return []
    *others, last = map(quote, leak.columns)
    names = f"{', '.join(others)} and {last} reproduce" if others else f"{last} reproduces"
    drops = " ".join(flag("drop", name) for name in leak.columns)
    if leak.is_clear(features) and not allowed:
        raise InvalidInput(
            f"{label}: {names} the target exactly, so the scores would mean nothing. "
            f"Pass {drops}, or --allow-leak if such values are known before the target is"
        )
    if leak.unexplained >= _EXACT and features < 2 * len(leak.columns) + 2:
        return []
    almost = f"almost exactly (R² {1 - leak.unexplained:.4f})"
    how = "exactly" if leak.unexplained < _EXACT else almost
    return [
        f"Likely leak: {names} the target {how}. If such values are not known before the target "
        f"is, pass {drops}."
    ]


def find_leak(numbers: Mapping[str, Matrix], target: Matrix) -> Leak | None:
    """Find a weighted sum, or a product of powers, of a few columns that nearly is the target."""
    if not numbers or len(target) < _MIN_ROWS:
        return None
    rows = np.random.default_rng(0).permutation(len(target))[:_SAMPLE_ROWS]
    x, y = np.column_stack([values[rows] for values in numbers.values()]), target[rows]
    logs = [np.log(np.where(values > 0, values, np.nan)) for values in (x, y)]
    names = [*numbers]
    found = [
        Leak(tuple(names[at] for at in sorted(chosen)), unexplained, unit_weights)
        for inputs, output in ((x, y), logs)
        for chosen, unexplained, unit_weights in _stepwise_fits(inputs, output)
        if unexplained < _LIKELY
    ]
    return min(found, key=lambda f: (f.unexplained >= _EXACT, len(f.columns)), default=None)


def _stepwise_fits(x: Matrix, y: Matrix) -> Iterator[tuple[list[int], float, bool]]:
    """Yield small sets of columns and their fits, by forward selection and backward elimination."""
    known = ~np.isnan(y)
    if known.mean() < 0.9:
        return
    x, y = x[known], y[known]
    chosen: list[int] = []
    for column in _forward_selection(x, y):
        chosen.append(column)
        if len(chosen) <= _MAX_COLUMNS:
            yield ([*chosen], *_least_squares(x[:, chosen], y))
    if _least_squares(x[:, chosen], y)[0] < _LIKELY:
        while len(chosen) > 1:
            smaller = [[other for other in chosen if other != column] for column in chosen]
            chosen = min(smaller, key=lambda kept: _least_squares(x[:, kept], y)[0])
            if len(chosen) <= _MAX_COLUMNS:
                yield (chosen, *_least_squares(x[:, chosen], y))


def _forward_selection(x: Matrix, y: Matrix) -> Iterator[int]:
    """Yield the column that most reduces the residual at each step (orthogonal least squares)."""
    present = ~np.isnan(x)
    means = np.nansum(x, axis=0) / np.maximum(present.sum(axis=0), 1)
    rest, residual = np.where(present, x - means, 0), y - y.mean()
    sizes = (rest**2).sum(axis=0)
    for _ in range(min(_SELECTION_STEPS, len(y) // 4)):
        left = (rest**2).sum(axis=0)
        usable = (left > 1e-14 * sizes) & (present.mean(axis=0) > 0.5)
        if not usable.any():
            return
        gains = (residual @ rest) ** 2 / np.where(usable, left, 1)
        best = int(np.where(usable, gains, -1).argmax())
        yield best
        direction = rest[:, best] / np.sqrt(left[best])
        residual = residual - direction * (direction @ residual)
        rest = rest - np.outer(direction, direction @ rest)


def _least_squares(x: Matrix, y: Matrix) -> tuple[float, bool]:
    """Fit complete rows. Return the unexplained variance share, and whether all weights are ±1."""
    complete = ~np.isnan(x).any(axis=1)
    least = max(_MIN_ROWS, len(y) / 2)
    x, y = x[complete], y[complete]
    if len(y) < least or not x.shape[1] or not np.ptp(y):
        return 1.0, False
    x, y = x - x.mean(axis=0), y - y.mean()
    scale = np.abs(x).max(axis=0).clip(1e-300)
    weights = np.linalg.lstsq(x / scale, y)[0] / scale
    return float(np.mean((y - x @ weights) ** 2) / y.var()), np.allclose(np.abs(weights), 1)
