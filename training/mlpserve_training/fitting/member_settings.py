"""The loss, optimiser and learning-rate schedule of the default model's networks."""

import math
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import tf
from mlpserve_training.data.split import MAX_HELD_ROWS
from mlpserve_training.fitting.intervals import with_pinball
from mlpserve_training.fitting.loop import FitSettings, Loss
from mlpserve_training.fitting.optimisers import Optimiser
from mlpserve_training.networks.members import MemberStack
from mlpserve_training.networks.presets import EnsembleConfig
from mlpserve_training.recipe.sections import Recipe

_EMA_DECAY = 0.6
_MAX_HELD_VALUES = 6_000_000  # in one member's encoded held-out rows, which bounds the memory
_STEPS_PER_CLOCK_CHECK = 50


def member_settings(
    config: EnsembleConfig,
    members: MemberStack,
    recipe: Recipe,
    deadline: float,
    group_size: int = 1,
) -> FitSettings:
    steps = -(-config.steps // config.epochs)
    if deadline < math.inf:
        steps = min(steps, _STEPS_PER_CLOCK_CHECK)
    epochs = -(-config.steps // steps)
    loss = _clipped_mse([member.clip for member in members.settings])
    return FitSettings(
        loss=with_pinball(loss, recipe.serving.coverage),
        optimiser=Optimiser("adamw", beta2=0.95, weight_decay=1),
        rates=[member.rate for member in members.settings],
        batch_size=config.batch,
        epochs=epochs,
        steps=steps,
        seed=recipe.seed,
        schedule=_warm_up_and_decay,
        ema_decay=_EMA_DECAY,
        early_stop_after=epochs / 3,
        max_held_rows=min(
            max(_MAX_HELD_VALUES // members.embedding.encoded_width, 500), MAX_HELD_ROWS
        ),
        group_size=group_size,
        deadline=deadline,
    )


def _clipped_mse(clips: list[float]) -> Loss:
    """Return the squared error, with a gradient that clips errors at `clips` times the RMSE."""
    factors = np.array(clips, np.float32)[:, None]

    def loss(outputs: Any, target: Any) -> Any:
        error = outputs[..., 0] - target
        limit = factors * tf.sqrt(tf.reduce_mean(tf.square(error), axis=1, keepdims=True) + 1e-20)
        surrogate = 2 * error * tf.stop_gradient(tf.clip_by_value(error, -limit, limit))
        return tf.stop_gradient(tf.square(error)) + (surrogate - tf.stop_gradient(surrogate))

    return loss


def _warm_up_and_decay(done: Matrix) -> Matrix:
    return np.asarray(np.minimum(done / 0.05, (1 - done) / 0.95))
