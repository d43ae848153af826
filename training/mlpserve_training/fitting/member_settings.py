"""How the default model's networks are optimised."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import tf
from mlpserve_training.data.split import MAX_HELD_ROWS
from mlpserve_training.fitting.intervals import with_reaches
from mlpserve_training.fitting.loop import FitSettings, Loss
from mlpserve_training.fitting.optimisers import Optimiser
from mlpserve_training.networks.sizing import Size, Style
from mlpserve_training.recipe.sections import Recipe

_AVERAGING = 0.6
_HELD_RAMPS = 6_000_000  # a member's held rows times its ramps, which bounds validation's memory
_STEPS_PER_CLOCK_CHECK = 50


def member_settings(
    size: Size, styles: Sequence[Style], recipe: Recipe, deadline: float, ramps: int
) -> FitSettings:
    """For one member of each of `styles`."""
    steps = -(-size.steps // size.epochs)
    if deadline < math.inf:
        steps = min(steps, _STEPS_PER_CLOCK_CHECK)
    epochs = -(-size.steps // steps)
    return FitSettings(
        loss=with_reaches(_clipped_squares([s.clip for s in styles]), recipe.serving.coverage),
        optimiser=Optimiser("adamw", beta2=0.95, weight_decay=1),
        rates=[style.rate for style in styles],
        batch_size=size.batch,
        epochs=epochs,
        steps=steps,
        seed=recipe.seed,
        schedule=_warm_up_and_decay,
        averaging=_AVERAGING,
        give_up_after=epochs / 3,
        most_held=min(max(_HELD_RAMPS // ramps, 500), MAX_HELD_ROWS),
        deadline=deadline,
    )


def _clipped_squares(clips: list[float]) -> Loss:
    """The squared error, whose gradient sees each member's errors clipped as its style says."""
    factors = np.array(clips, np.float32)[:, None]

    def loss(outputs: Any, target: Any) -> Any:
        error = outputs[..., 0] - target
        limit = factors * tf.sqrt(tf.reduce_mean(tf.square(error), axis=1, keepdims=True) + 1e-20)
        pull = 2 * error * tf.stop_gradient(tf.clip_by_value(error, -limit, limit))
        return tf.stop_gradient(tf.square(error)) + (pull - tf.stop_gradient(pull))

    return loss


def _warm_up_and_decay(done: Matrix) -> Matrix:
    factors: Matrix = np.minimum(done / 0.05, (1 - done) / 0.95)
    return factors
