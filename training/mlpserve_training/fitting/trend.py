"""Predicting after the table's last time: the trend is extrapolated, and intervals widen."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras
from mlpserve_training.data.split import thin
from mlpserve_training.fitting.intervals import OUTWARDS
from mlpserve_training.networks.encoding import Floats, take

_SAMPLE_ROWS = 500
_STEPS = 20


class Extrapolation(NamedTuple):
    window: float  # The slope is measured over this final share of the table's time span.
    damping: float  # This share of the slope continues.

    def __str__(self) -> str:
        if not self.damping:
            return "stays level"
        return "goes on" if self.damping == 1 else "goes on at half its slope"


DAMPED, FLAT = Extrapolation(0.9, 0.5), Extrapolation(0.9, 0)
_RECENT = Extrapolation(0.35, 0.5), Extrapolation(0.35, 1)
EXTRAPOLATIONS = (DAMPED, FLAT, Extrapolation(0.9, 1), *_RECENT)


@dataclass(frozen=True)
class PartialDependence:
    """The trend that a model learned: its predictions for sample rows as their time is varied."""

    predictions: Matrix  # [times, rows], at even steps from the table's first time to its last

    @classmethod
    def of(cls, predict: Callable[[Floats], Floats], inputs: Floats, column: int) -> Self:
        times = np.linspace(inputs[:, column].min(), inputs[:, column].max(), _STEPS + 1)
        rows = thin(inputs, _SAMPLE_ROWS)
        moved = np.tile(rows, (len(times), 1))
        moved[:, column] = times.repeat(len(rows))
        return cls(predict(moved).reshape(len(times), -1).astype(np.float64))

    def slope(self, extrapolation: Extrapolation) -> tuple[float, float]:
        """Return `(base, share)`: a prediction `p` rises by `base + share * p` per table span."""
        count = round(extrapolation.window * _STEPS) + 1
        slopes, level = np.polyfit(np.arange(1 - count, 1) / _STEPS, self.predictions[-count:], 1)
        spread = level - level.mean()
        share = float(spread @ slopes / (spread @ spread + 1e-3 * len(level)))
        base = float(slopes.mean() - share * level.mean())
        return extrapolation.damping * base, extrapolation.damping * share

    def random_walk_std(self, extrapolation: Extrapolation) -> float:
        """Treat departures from the slope as a random walk, and return its deviation per span."""
        base, share = self.slope(extrapolation)
        ahead = _STEPS // 4
        moves = self.predictions[ahead:] - self.predictions[:-ahead]
        expected = (base + share * self.predictions[:-ahead]) * ahead / _STEPS
        return float(np.sqrt(np.mean((moves - expected) ** 2) * _STEPS / ahead))


def extrapolate(scaled: Any, horizon: Any, slope: tuple[float, float], widening: float) -> Any:
    """Adjust `[rows, outputs]` for rows that lie `horizon` table spans after the last time.

    Each half-width grows by `widening * sqrt(horizon)`, as a random walk's would. `horizon` is a
    Keras tensor or an array.
    """
    base, share = slope
    if base or share:
        scaled = scaled + horizon * (take(scaled, [0]) * share + base)
    if widening and scaled.shape[1] > 1:
        root = np.sqrt(horizon) if isinstance(horizon, np.ndarray) else keras.ops.sqrt(horizon)
        scaled = scaled + root * (np.float32(widening) * OUTWARDS)
    return scaled
