"""Intervals whose width depends on the input.

A network with intervals has three outputs: its prediction and, before a softplus, how far the
interval reaches below and above it. The reaches are fitted as quantiles of the training errors,
which flatter the network, so they are then calibrated on rows that it did not train on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve.features.schema import Schema
from mlpserve_training.backend import keras, tf
from mlpserve_training.fitting.loop import Loss
from mlpserve_training.fitting.rows import ENOUGH_SHARE
from mlpserve_training.networks.dense import dense
from mlpserve_training.networks.encoding import Floats, join

# As `p = softplus(p) - softplus(-p)`, one activation then serves the prediction and its reaches.
PARTS = np.array([[1, -1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], np.float32)

# Candidates for a constant part of each reach, as multiples of the mean reach.
_FLOORS = (0.02, 0.1, 0.3, 1.0, 3.0)
_OUTWARDS = np.array([0, -1, 1])
# The features that are blanked share this many rows, within these limits for each.
_BLANKED_ROWS = 30_000
_BLANKED_EACH = (200, 2000)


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
class Held:
    """Rows that were held back from fitting."""

    inputs: Matrix  # [rows, columns], as the graph takes them
    target: Floats  # [rows], scaled
    outputs: Floats  # [rows, 3], from networks that were not fitted on them
    # The same for some of these rows, given their places and other inputs for them.
    rerun: Callable[[slice, Matrix], Floats]


@dataclass(frozen=True)
class Calibration:
    """Each reach becomes `factor * softplus(output) + floor`."""

    factor: float
    floor: float

    @classmethod
    def of(cls, outputs: Floats, target: Floats, coverage: float) -> Self:
        """From `[rows, 3]` outputs for held rows. Of the floors, the interval score picks one."""
        (error, facing), reach = _against(outputs, target), _reaches(outputs).mean()
        scored: list[tuple[float, float, float]] = []
        # Wider than float32's rounding of the prediction, so that the ends stay in order.
        least = 1e-6 * float(np.abs(target).max())
        for floor in np.multiply(_FLOORS, reach):
            factor = conformal(error / (facing + floor), coverage)
            if scored and factor < 1:  # it would narrow rare rows that are rightly wide
                break
            missed = np.maximum(error - factor * (facing + floor), 0).mean()
            score = factor * (reach + floor) + missed / (1 - coverage)
            scored.append((score, factor, float(factor * floor) + least))
        return cls(*min(scored)[1:])

    def excess(self, outputs: Floats, target: Floats) -> Matrix:
        """How far outside its interval each target lies; negative for one inside it."""
        error, facing = _against(outputs, target)
        return error - self.factor * facing - self.floor


def calibrated(features: Any, parts: Any, schema: Schema, held: Held, coverage: float) -> Any:
    """Keras layers from `parts`, which is `outputs @ PARTS`, to prediction, lower and upper.

    `features` is the graph's input. The result is `[rows, 3]`, in the units of `held.target`.
    """
    found = Calibration.of(held.outputs, held.target, coverage)
    mix = np.array([[1, 1, 1], [-1, -1, -1], [0, -found.factor, 0], [0, 0, found.factor]])
    floors, values = found.floor * _OUTWARDS, keras.ops.softplus(parts)
    widths = _widening(found, schema, held, coverage)
    if widths.any():
        values = join([values, keras.ops.cast(keras.ops.isnan(features), "float32")])
        mix = np.vstack([mix, np.outer(widths, _OUTWARDS)])
    return dense(values, mix.astype(np.float32), floors.astype(np.float32), "linear", "interval")


def _widening(calibration: Calibration, schema: Schema, held: Held, coverage: float) -> Matrix:
    """For each column of the graph's input, how much further both ends reach when it is missing.

    A feature that the table seldom lacked is blanked in held rows, and gets what those then need.
    """
    owners = np.array([feature.name for feature, _ in schema.graph_columns])
    lacking, widths = np.isnan(held.inputs), np.zeros(len(owners))
    columns = [np.flatnonzero(owners == f.name) for f in schema.features if f.takes_null]
    seldom = [own for own in columns if lacking[:, own[0]].mean() < ENOUGH_SHARE]
    for own in seldom:
        count = int(np.clip(_BLANKED_ROWS // len(seldom), *_BLANKED_EACH))
        chosen = slice(None, None, -(-len(lacking) // count))
        rows = held.inputs[chosen].copy()
        rows[:, own] = np.nan
        excess = calibration.excess(held.rerun(chosen, rows), held.target[chosen])
        beyond = excess - np.isnan(rows) @ widths
        widths[own[0]] = max(conformal(beyond, coverage), 0)
    return widths


def _reaches(outputs: Floats) -> Matrix:
    reaches: Matrix = np.logaddexp(0, outputs[:, 1:].astype(np.float64)) + 1e-9
    return reaches


def _against(outputs: Floats, target: Floats) -> tuple[Matrix, Matrix]:
    """How far off each prediction is, and its reach on the side where the target lies."""
    error, (below, above) = target.astype(np.float64) - outputs[:, 0], _reaches(outputs).T
    return np.abs(error), np.where(error < 0, below, above)


def conformal(needed: Matrix, coverage: float) -> float:
    """What covers that share of new rows. With too few rows, the worst is all that is known."""
    rank = min(math.ceil((len(needed) + 1) * coverage), len(needed)) - 1
    return float(np.partition(needed, rank)[rank])
