"""Intervals whose width depends on the input.

A network with intervals has three outputs: its prediction and, before a softplus, how far the
interval reaches below and above it. The reaches are fitted as quantiles of the training errors,
which flatter the network, so they are then calibrated on rows that it did not train on.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlpserve_training.backend import keras, tf
from mlpserve_training.dense import dense
from mlpserve_training.encoding import Floats
from mlpserve_training.loop import Loss

# As `p = softplus(p) - softplus(-p)`, one activation then serves the prediction and its reaches.
PARTS = np.array([[1, -1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], np.float32)

# Candidates for a constant part of each reach, as multiples of the mean reach.
_FLOORS = (0.02, 0.1, 0.3, 1.0, 3.0)


def with_reaches(loss: Loss, coverage: float, unit: float = 1) -> Loss:
    """`loss` with the same value, and a gradient that also fits the reaches.

    The best epoch is thus still chosen by the prediction alone. `unit` is the target's spread.
    """
    tail = (1 - coverage) / 2

    def both(outputs: Any, target: Any) -> Any:
        error = tf.stop_gradient(target - outputs[..., 0])
        beyond = tf.stack([-error, error], axis=-1) - unit * tf.nn.softplus(outputs[..., 1:])
        pinball = tf.reduce_sum(tf.nn.relu(beyond) - tail * beyond, axis=-1)
        return loss(outputs, target) + (pinball - tf.stop_gradient(pinball))

    return both


@dataclass(frozen=True)
class Calibration:
    """Each reach becomes `factor * softplus(output) + floor`."""

    factor: float
    floor: float

    @classmethod
    def of(cls, outputs: Floats, target: Floats, coverage: float) -> Self:
        """From `[rows, 3]` outputs for held rows. Of the floors, the interval score picks one."""
        error = target.astype(np.float64) - outputs[:, 0]
        reaches = np.logaddexp(0, outputs[:, 1:].astype(np.float64)) + 1e-9
        facing = np.where(error < 0, reaches[:, 0], reaches[:, 1])
        # Too few rows to reach the coverage: the worst of them is the best that can be known.
        rank = min(math.ceil((len(error) + 1) * coverage), len(error)) - 1
        scored: list[tuple[float, float, float]] = []
        # Wider than float32's rounding of the prediction, so that the ends stay in order.
        least = 1e-6 * float(np.abs(target).max())
        for floor in np.multiply(_FLOORS, reaches.mean()):
            factor = np.partition(np.abs(error) / (facing + floor), rank)[rank]
            if scored and factor < 1:  # it would narrow rare rows that are rightly wide
                break
            missed = np.maximum(np.abs(error) - factor * (facing + floor), 0).mean()
            score = factor * (reaches.mean() + floor) + missed / (1 - coverage)
            scored.append((score, float(factor), float(factor * floor) + least))
        return cls(*min(scored)[1:])

    def ends(self, parts: Any) -> Any:
        """`outputs @ PARTS` to `[rows, 3]`: prediction, lower and upper."""
        mix = np.array(
            [[1, 1, 1], [-1, -1, -1], [0, -self.factor, 0], [0, 0, self.factor]], np.float32
        )
        floors = np.array([0, -self.floor, self.floor], np.float32)
        return dense(keras.ops.softplus(parts), mix, floors, "linear", "interval")
