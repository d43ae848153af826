"""Prediction intervals by conformalised quantile regression, so their width follows the input.

A network with intervals has three outputs: its prediction and, before a softplus, the interval's
half-widths below and above it. The half-widths are fitted as quantiles of the training errors.
Those errors are too small, so split conformal prediction then calibrates them on held-out rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlpserve.base.uncertainty import conformal_quantile
from mlpserve.features.encoded import Matrix
from mlpserve.features.schema import Schema
from mlpserve_training.backend import keras, tf
from mlpserve_training.fitting.loop import Loss
from mlpserve_training.fitting.rows import MIN_NULL_SHARE
from mlpserve_training.networks.dense import dense
from mlpserve_training.networks.encoding import Floats, join

# Since `p = softplus(p) - softplus(-p)`, one softplus node serves all three outputs if they are
# first multiplied by this matrix.
SOFTPLUS_HEAD = np.array([[1, -1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], np.float32)
OUTWARDS = np.array([0, -1, 1], np.float32)  # how widening moves prediction, lower and upper

_FLOORS = (0.02, 0.1, 0.3, 1.0, 3.0)  # candidates, as multiples of the mean half-width
# The features that are masked share this many rows, within these limits for each.
_MASKED_ROWS = 30_000
_MASKED_ROWS_EACH = (200, 2000)


def with_pinball(loss: Loss, coverage: float, unit: float = 1) -> Loss:
    """Add the gradient of the half-widths' pinball loss to `loss`, but not its value.

    The prediction alone therefore chooses the best epoch. `unit` is the target's standard
    deviation.
    """
    tail = (1 - coverage) / 2

    def combined(outputs: Any, target: Any) -> Any:
        error = tf.stop_gradient(target - outputs[..., 0])
        excess = tf.stack([-error, error], axis=-1) - unit * tf.nn.softplus(outputs[..., 1:])
        pinball = tf.reduce_sum(tf.nn.relu(excess) - tail * excess, axis=-1)
        return loss(outputs, target) + (pinball - tf.stop_gradient(pinball))

    return combined


@dataclass(frozen=True)
class HeldOut:
    """Rows that were held out from fitting."""

    inputs: Matrix  # [rows, columns], as the graph takes them
    target: Floats  # [rows], scaled
    outputs: Floats  # [rows, 3], from networks that were not fitted on them
    # This gives the outputs for a slice of these rows when their inputs are replaced.
    rerun: Callable[[slice, Matrix], Floats]


@dataclass(frozen=True)
class Calibration:
    """Each half-width becomes `factor * softplus(output) + floor`."""

    factor: float
    floor: float

    @classmethod
    def of(cls, outputs: Floats, target: Floats, coverage: float) -> Self:
        """Calibrate on held-out outputs, `[rows, 3]`. The interval score chooses the floor."""
        error, half_width = _errors_and_half_widths(outputs, target)
        mean_width = _half_widths(outputs).mean()
        scored: list[tuple[float, float, float]] = []
        # This exceeds float32's rounding of the prediction, so the interval's ends stay in order.
        epsilon = 1e-6 * float(np.abs(target).max())
        for floor in np.multiply(_FLOORS, mean_width):
            factor = conformal_quantile(error / (half_width + floor), coverage)
            if scored and factor < 1:  # It would narrow the rare rows that are rightly wide.
                break
            missed = np.maximum(error - factor * (half_width + floor), 0).mean()
            score = factor * (mean_width + floor) + missed / (1 - coverage)
            scored.append((score, factor, float(factor * floor) + epsilon))
        return cls(*min(scored)[1:])

    def excess(self, outputs: Floats, target: Floats) -> Matrix:
        """Return how far outside its interval each target lies, which is negative if inside."""
        error, half_width = _errors_and_half_widths(outputs, target)
        return error - self.factor * half_width - self.floor


def calibrated(features: Any, parts: Any, schema: Schema, held: HeldOut, coverage: float) -> Any:
    """Map `parts`, which is `outputs @ SOFTPLUS_HEAD`, to prediction, lower and upper, in Keras.

    `features` is the graph's input. The result is `[rows, 3]`, in the units of `held.target`.
    """
    found = Calibration.of(held.outputs, held.target, coverage)
    mix = np.array([[1, 1, 1], [-1, -1, -1], [0, -found.factor, 0], [0, 0, found.factor]])
    floors, values = found.floor * OUTWARDS, keras.ops.softplus(parts)
    widths = _null_widening(found, schema, held, coverage)
    if widths.any():
        values = join([values, keras.ops.cast(keras.ops.isnan(features), "float32")])
        mix = np.vstack([mix, np.outer(widths, OUTWARDS)])
    return dense(values, mix.astype(np.float32), floors.astype(np.float32), "linear", "interval")


def _null_widening(
    calibration: Calibration, schema: Schema, held: HeldOut, coverage: float
) -> Matrix:
    """Return `[graph columns]`: what a null in each column adds to both half-widths.

    A feature that was rarely null in training is masked in held-out rows. It gets the widening that
    restores their coverage.
    """
    owners = np.array([feature.name for feature, _ in schema.graph_columns])
    missing, widths = np.isnan(held.inputs), np.zeros(len(owners))
    columns = [np.flatnonzero(owners == f.name) for f in schema.features if f.takes_null]
    rarely_null = [own for own in columns if missing[:, own[0]].mean() < MIN_NULL_SHARE]
    for own in rarely_null:
        count = int(np.clip(_MASKED_ROWS // len(rarely_null), *_MASKED_ROWS_EACH))
        chosen = slice(None, None, -(-len(missing) // count))
        rows = held.inputs[chosen].copy()
        rows[:, own] = np.nan
        excess = calibration.excess(held.rerun(chosen, rows), held.target[chosen])
        widths[own[0]] = max(conformal_quantile(excess - np.isnan(rows) @ widths, coverage), 0)
    return widths


def _half_widths(outputs: Floats) -> Matrix:
    return np.asarray(np.logaddexp(0, outputs[:, 1:].astype(np.float64)) + 1e-9)


def _errors_and_half_widths(outputs: Floats, target: Floats) -> tuple[Matrix, Matrix]:
    """Return each row's absolute error, and its half-width on the side where the target lies."""
    error, (below, above) = target.astype(np.float64) - outputs[:, 0], _half_widths(outputs).T
    return np.abs(error), np.where(error < 0, below, above)
