"""Confidence margins that allow for serial correlation, and the split-conformal quantile."""

import math

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]

_MAX_CORRELATION = 0.98


def conformal_quantile(scores: Series, coverage: float) -> float:
    """Return the score that covers that share of new rows, or the largest if rows are too few."""
    rank = min(math.ceil((len(scores) + 1) * coverage), len(scores)) - 1
    return float(np.partition(scores, rank)[rank])


def margin(series: Series, z: float, min_inflation: float = 1) -> float:
    """Return the half-width of a confidence interval for the mean, at the normal quantile `z`."""
    effective = max(len(series) / max(variance_inflation(series), min_inflation), 2)
    return _student(z, effective - 1) * float(series.std(ddof=1)) / math.sqrt(effective)


def variance_inflation(series: Series) -> float:
    """Estimate the rows per effective sample, by Geyer's initial positive sequence."""
    centred = series - series.mean()
    spectrum = np.fft.rfft(centred, 1 << (2 * len(series)).bit_length())
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)[: len(series) // 2 * 2]
    if not (len(covariances) and covariances[0] > 0):
        return 1.0
    pairs = covariances.reshape(-1, 2).sum(axis=1) / covariances[0]
    positive = np.logical_and.accumulate(pairs > 0)
    return max(2 * float(np.minimum.accumulate(pairs[positive]).sum()) - 1, 1.0)


def lag_one_inflation(series: Series) -> float:
    """Estimate the same for an AR(1) process. A step in the series raises this far less."""
    centred = series - series.mean()
    correlation = float(centred[1:] @ centred[:-1]) / (float(centred @ centred) or 1)
    correlation = min(max(correlation, 0), _MAX_CORRELATION)
    return (1 + correlation) / (1 - correlation)


def _student(z: float, freedom: float) -> float:
    """Convert `z` to Student's t quantile at the same level, by the Cornish-Fisher expansion."""
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
