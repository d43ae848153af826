"""Choosing a correction from recent errors: a linear fit for the bias, then conformal widths."""

import math
from dataclasses import replace

import numpy as np

from mlpserve.base.uncertainty import margin, variance_inflation
from mlpserve.features.encoded import Matrix
from mlpserve_training.recalibration.correction import Correction

MIN_ROWS = 50

_Z = 3.0
_CHANGE_Z = 4.5  # the largest of thousands of tests must pass it
_FLOORS = (0.02, 0.3, 3.0)  # candidates, as multiples of the intervals' mean half-width


def latest_change(errors: Matrix) -> int:
    """The row at which the errors last changed in mean or in size, or 0, by binary segmentation."""
    start = 0
    while len(recent := errors[start:]) >= 2 * MIN_ROWS:
        # Ranks keep a few wild errors from passing for a change.
        step = _change(_ranks(recent)) or _change(_ranks(np.abs(recent - np.median(recent))))
        if not step:
            break
        start += step
    return start


def _ranks(values: Matrix) -> Matrix:
    return np.searchsorted(np.sort(values), values) / len(values)


def _change(series: Matrix) -> int:
    """Where the standardised cumulative sum peaks, if the step there is beyond chance."""
    count = len(series)
    before = np.arange(MIN_ROWS, count - MIN_ROWS + 1)
    sums = np.cumsum(series - series.mean())[before - 1]
    steps = np.abs(sums) / np.sqrt(before * (count - before) / count)
    at = int(before[steps.argmax()])
    rest = np.concatenate([part - part.mean() for part in np.split(series, [at])])
    return at if steps.max() > _CHANGE_Z * rest.std() * math.sqrt(variance_inflation(rest)) else 0


def without_bias(start: Correction, predicted: Matrix, actual: Matrix) -> Correction:
    """A slope and an offset by least squares, each only if the rows clearly call for it."""
    free = ~np.isin(predicted, start.pinned)
    if np.count_nonzero(free) < MIN_ROWS // 2:
        return start
    predicted, shortfall = predicted[free], (actual - predicted)[free]
    centred, tilt = predicted - predicted.mean(), 0.0
    if np.ptp(predicted):
        fitted = float(centred @ shortfall / (centred @ centred))
        residuals = shortfall - shortfall.mean() - fitted * centred
        # A slope of zero or less would discard the model, which is for retraining to do.
        if abs(fitted) > margin(centred * residuals, _Z) / centred.var() and fitted > -1:
            tilt = fitted
    if not tilt and abs(shortfall.mean()) <= margin(shortfall, _Z):
        return start
    return replace(start, slope=1 + tilt, offset=float(np.mean(shortfall - tilt * predicted)))


def with_widths(start: Correction, values: Matrix, actual: Matrix, aim: float) -> Correction:
    """Of a few shapes, each scaled to cover `aim`, the one with the best interval score."""
    if len(values) > 1 and (half := float(np.mean(values[2] - values[1])) / 2) > 0:
        shapes = [replace(start, floor=share * half) for share in _FLOORS]
    else:
        size = float(np.abs(values[0]).mean()) or 1
        shapes = [replace(start, floor=size), replace(start, floor=size / 10, relative=1)]
    scaled = [replace(shape, factor=_factor(shape, values, actual, aim)) for shape in shapes]
    return min(scaled, key=lambda one: _interval_score(one(values), actual, aim))


def _factor(shape: Correction, values: Matrix, actual: Matrix, aim: float) -> float:
    """The split-conformal quantile of the factor that each row would need."""
    predicted = shape(values)[0]
    middle, lower, upper = replace(shape, lowest=None, highest=None)(values)
    width = np.where(actual < predicted, middle - lower, upper - middle)
    beyond = np.abs(actual - predicted)
    possible = (width > 0) & (np.clip(actual, shape.lowest, shape.highest) == actual)
    needed = np.divide(beyond, width, out=np.where(beyond > 0, np.inf, 0), where=possible)
    rank = min(math.ceil((len(needed) + 1) * aim), len(needed)) - 1
    factor = min(np.partition(needed, rank)[rank], needed.max(initial=0, where=needed < np.inf))
    return float(factor) * (1 + 1e-9)  # so that rounding cannot uncover the rows at the edge


def _interval_score(values: Matrix, actual: Matrix, aim: float) -> float:
    _, lower, upper = values
    missed = np.maximum(lower - actual, 0) + np.maximum(actual - upper, 0)
    return float(np.mean(upper - lower + 2 / (1 - aim) * missed))
