"""Fits a correction to recent errors: least squares for bias, then split conformal for widths."""

import math
from dataclasses import replace

import numpy as np

from mlpserve.base.uncertainty import conformal_quantile, margin, variance_inflation
from mlpserve.features.encoded import Matrix
from mlpserve_training.recalibration.correction import Correction

MIN_ROWS = 50

_Z = 3.0
_CHANGE_Z = 4.5  # It is high because it is applied to the largest of thousands of tests.
_FLOORS = (0.02, 0.3, 3.0)  # candidates, as multiples of the intervals' mean half-width


def latest_change(errors: Matrix) -> int:
    """Return the last change point in the errors' mean or spread, or 0, by binary segmentation."""
    start = 0
    while len(recent := errors[start:]) >= 2 * MIN_ROWS:
        # Ranks keep a few outliers from being taken for a change.
        step = _change_point(_ranks(recent)) or _change_point(
            _ranks(np.abs(recent - np.median(recent)))
        )
        if not step:
            break
        start += step
    return start


def _ranks(values: Matrix) -> Matrix:
    return np.searchsorted(np.sort(values), values) / len(values)


def _change_point(series: Matrix) -> int:
    """Return where the standardised CUSUM statistic peaks if that is significant, and else 0."""
    count = len(series)
    before = np.arange(MIN_ROWS, count - MIN_ROWS + 1)
    sums = np.cumsum(series - series.mean())[before - 1]
    steps = np.abs(sums) / np.sqrt(before * (count - before) / count)
    at = int(before[steps.argmax()])
    rest = np.concatenate([part - part.mean() for part in np.split(series, [at])])
    return at if steps.max() > _CHANGE_Z * rest.std() * math.sqrt(variance_inflation(rest)) else 0


def without_bias(start: Correction, predicted: Matrix, actual: Matrix) -> Correction:
    """Fit a slope and an offset by least squares, and keep each only if it is significant."""
    free = ~np.isin(predicted, start.pinned)
    if np.count_nonzero(free) < MIN_ROWS // 2:
        return start
    predicted, errors = predicted[free], (actual - predicted)[free]
    centred, extra_slope = predicted - predicted.mean(), 0.0
    if np.ptp(predicted):
        fitted = float(centred @ errors / (centred @ centred))
        residuals = errors - errors.mean() - fitted * centred
        # A slope of zero or less would discard the model. That calls for retraining instead.
        if abs(fitted) > margin(centred * residuals, _Z) / centred.var() and fitted > -1:
            extra_slope = fitted
    if not extra_slope and abs(errors.mean()) <= margin(errors, _Z):
        return start
    return replace(
        start, slope=1 + extra_slope, offset=float(np.mean(errors - extra_slope * predicted))
    )


def with_widths(start: Correction, values: Matrix, actual: Matrix, coverage: float) -> Correction:
    """Scale a few candidate widths to `coverage`, and return the best by interval score."""
    if len(values) > 1 and (half := float(np.mean(values[2] - values[1])) / 2) > 0:
        candidates = [replace(start, floor=share * half) for share in _FLOORS]
    else:
        size = float(np.abs(values[0]).mean()) or 1
        candidates = [replace(start, floor=size), replace(start, floor=size / 10, relative=1)]
    scaled = [
        replace(candidate, factor=_factor(candidate, values, actual, coverage))
        for candidate in candidates
    ]
    return min(scaled, key=lambda one: _interval_score(one(values), actual, coverage))


def _factor(candidate: Correction, values: Matrix, actual: Matrix, coverage: float) -> float:
    """Return the split-conformal quantile of the factor that each row needs to be covered."""
    predicted = candidate(values)[0]
    middle, lower, upper = replace(candidate, lowest=None, highest=None)(values)
    width = np.where(actual < predicted, middle - lower, upper - middle)
    error = np.abs(actual - predicted)
    possible = (width > 0) & (np.clip(actual, candidate.lowest, candidate.highest) == actual)
    needed = np.divide(error, width, out=np.where(error > 0, np.inf, 0), where=possible)
    factor = min(conformal_quantile(needed, coverage), needed.max(initial=0, where=needed < np.inf))
    return float(factor) * (1 + 1e-9)  # Rounding must not uncover the rows at the edge.


def _interval_score(values: Matrix, actual: Matrix, coverage: float) -> float:
    _, lower, upper = values
    missed = np.maximum(lower - actual, 0) + np.maximum(actual - upper, 0)
    return float(np.mean(upper - lower + 2 / (1 - coverage) * missed))
