"""Distillation: one student network learns the blend's outputs, and replaces it if it is close.

The student is trained on synthetic rows near the real ones, which the blend labels. It is validated
on real rows and on further synthetic ones, none of which it has seen.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import tf
from mlpserve_training.data.split import pieces
from mlpserve_training.fitting.loop import Progress, fit
from mlpserve_training.fitting.member_settings import member_settings
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.members import MemberStack, Preprocessor
from mlpserve_training.networks.presets import EnsembleConfig
from mlpserve_training.recipe.sections import Recipe

# The student's squared difference from the blend adds to the blend's MSE. This share of that MSE
# raises the RMSE by under 1%.
_MAX_EXTRA_MSE = 0.02
_VALIDATION_ROWS = 1500
_SYNTHETIC_ROWS_PER_STEP = 40
_MAX_SYNTHETIC_CELLS = 4_000_000
_HALF_WIDTH_WEIGHT = 0.01  # in the loss, relative to the prediction's weight


def distil(
    teacher: Callable[[Floats], Floats],
    preprocessor: Preprocessor,
    features: Matrix,
    config: EnsembleConfig,
    teacher_mse: float,
    recipe: Recipe,
    deadline: float,
    progress: Progress | None,
) -> tuple[MemberStack, list[Floats]] | None:
    """Return the student and its weights, or None if it would cost accuracy.

    `teacher` maps preprocessed rows to `[rows, 3]`. `teacher_mse` is measured on held-out rows.
    """
    random = np.random.default_rng([recipe.seed, 2])
    count = max(4 * len(features), config.steps * _SYNTHETIC_ROWS_PER_STEP)
    count = min(count, _MAX_SYNTHETIC_CELLS // preprocessor.count)
    real = features[random.permutation(len(features))[:_VALIDATION_ROWS]]
    synthetic = _synthetic_rows(features, preprocessor, count + _VALIDATION_ROWS, random)
    inputs = np.asarray(preprocessor(np.vstack([synthetic, real])))
    labels = teacher(inputs)
    training, variants = np.asarray(preprocessor(features)), [*config.variants.values()]
    student = MemberStack(preprocessor, training, config.architecture, variants, recipe.seed)
    shares = np.array([1, *[_HALF_WIDTH_WEIGHT * min(teacher_mse * 10, 1)] * 2], np.float32)

    def loss(outputs: Any, target: Any) -> Any:
        return tf.reduce_sum(shares * tf.square(outputs - target), axis=-1)

    settings = member_settings(config, student, recipe, deadline)
    settings = replace(settings, loss=loss, ema_decay=0, keep_best=False, early_stop_after=np.inf)
    fold = np.arange(count), np.arange(count, len(inputs))
    result = fit(student, inputs, labels, [fold], settings, progress)
    extra_mse = np.mean((result.held_outputs[0][:, 0] - labels[result.held_rows[0], 0]) ** 2)
    if result.cut_short or not extra_mse <= _MAX_EXTRA_MSE * teacher_mse:
        return None
    batches = pieces(inputs, settings.max_held_rows)
    return student, student.shift_breakpoints(result.weights, batches, deadline)


def _synthetic_rows(
    features: Matrix, preprocessor: Preprocessor, count: int, random: np.random.Generator
) -> Matrix:
    """Pair up real rows. Swap in a few of the other's values, and jitter numbers towards it."""
    rows, others = features[random.integers(len(features), size=(2, count))]
    continuous = np.isin(np.arange(features.shape[1]), preprocessor.continuous)
    moved = rows + continuous * random.normal(0, 0.05, rows.shape) * np.nan_to_num(others - rows)
    chance = random.exponential(min(0.2 / features.shape[1] ** 0.5, 0.15), (count, 1))
    return np.asarray(np.where(random.random(rows.shape) < chance, others, moved))
