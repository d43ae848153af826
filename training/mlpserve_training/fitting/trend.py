"""What a model answers after its table's last time: a trend that goes on, and wider intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras
from mlpserve_training.networks.encoding import Floats, take

ops = keras.ops

Predict = Callable[[Floats], Floats]  # signals to scaled predictions

_MOVED_ROWS = 500
_STEPS = 20
_OUTWARDS = np.array([0, -1, 1], np.float32)


class Continuation(NamedTuple):
    window: float  # the share of the table's span, up to its end, over which the slope is taken
    damping: float  # the share of that slope which goes on

    def __str__(self) -> str:
        if not self.damping:
            return "stays level"
        return "goes on" if self.damping == 1 else "goes on at half its slope"


DAMPED, LEVEL = Continuation(0.9, 0.5), Continuation(0.9, 0)
CONTINUATIONS = (
    DAMPED,
    LEVEL,
    Continuation(0.9, 1),
    Continuation(0.35, 0.5),
    Continuation(0.35, 1),
)


@dataclass(frozen=True)
class History:
    """A model's own trend: its answers for some rows, as if each fell at each of several times."""

    answers: Matrix  # [times, rows], at even steps from the table's first time to its last

    @classmethod
    def of(cls, predict: Predict, inputs: Floats, column: int) -> Self:
        times = np.linspace(inputs[:, column].min(), inputs[:, column].max(), _STEPS + 1)
        rows = inputs[:: -(-len(inputs) // _MOVED_ROWS)]
        moved = np.tile(rows, (len(times), 1))
        moved[:, column] = times.repeat(len(rows))
        return cls(predict(moved).reshape(len(times), -1).astype(np.float64))

    def slope(self, continuation: Continuation) -> tuple[float, float]:
        """A prediction `p` rises by `base + share * p` in each span of the table: both of those."""
        count = round(continuation.window * _STEPS) + 1
        slopes, level = np.polyfit(np.arange(1 - count, 1) / _STEPS, self.answers[-count:], 1)
        spread = level - level.mean()
        share = float(spread @ slopes / (spread @ spread + 1e-3 * len(level)))
        base = float(slopes.mean() - share * level.mean())
        return continuation.damping * base, continuation.damping * share

    def wander(self, continuation: Continuation) -> float:
        """The deviation of a random walk over one span that strays from the slope as this did."""
        base, share = self.slope(continuation)
        ahead = _STEPS // 4
        moves = self.answers[ahead:] - self.answers[:-ahead]
        expected = (base + share * self.answers[:-ahead]) * ahead / _STEPS
        return float(np.sqrt(np.mean((moves - expected) ** 2) * _STEPS / ahead))


def carried_on(scaled: Any, beyond: Any, slope: tuple[float, float], spread: float) -> Any:
    """`[rows, outputs]` for rows that lie `beyond` the last time, in spans of the table.

    Each end of an interval moves out by `spread` times the root of that, as a random walk would.
    It runs on Keras tensors and on arrays alike.
    """
    base, share = slope
    if base or share:
        scaled = scaled + beyond * (take(scaled, [0]) * share + base)
    if spread and scaled.shape[1] > 1:
        root = np.sqrt(beyond) if isinstance(beyond, np.ndarray) else ops.sqrt(beyond)
        scaled = scaled + root * (np.float32(spread) * _OUTWARDS)
    return scaled
