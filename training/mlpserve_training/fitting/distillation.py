"""Distillation: one network learns the blend's outputs, and is served in its place if it can be.

The student is trained on made-up rows near the real ones, which the blend labels. It is judged on
real rows and on further made-up ones, neither of which it has seen.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import tf
from mlpserve_training.fitting.loop import Progress, fit
from mlpserve_training.fitting.member_settings import member_settings
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.members import Members, Signals
from mlpserve_training.networks.sizing import Size
from mlpserve_training.recipe.sections import Recipe

# The student's squared gap from the blend adds to the blend's squared error. This share of that
# error is a rise of under 1% in RMSE.
_ALLOWED = 0.02
_JUDGED_ROWS = 1500
_ROWS_A_STEP = 40  # made-up ones
_MADE_CELLS = 4_000_000
_WIDTH_WEIGHT = 0.01  # of an interval's outputs in the loss, against the prediction


def distil(
    teacher: Callable[[Floats], Floats],
    signals: Signals,
    features: Matrix,
    size: Size,
    error: float,
    recipe: Recipe,
    deadline: float,
    progress: Progress | None,
) -> tuple[Members, list[Floats]] | None:
    """The student and its weights, or None if it would cost accuracy.

    `teacher` takes signals to `[rows, 3]`, and `error` is its mean squared error on held rows.
    """
    random = np.random.default_rng([recipe.seed, 2])
    count = min(max(4 * len(features), size.steps * _ROWS_A_STEP), _MADE_CELLS // signals.count)
    real = features[random.permutation(len(features))[:_JUDGED_ROWS]]
    made = _near(features, signals, count + _JUDGED_ROWS, random)
    inputs = np.asarray(signals(np.vstack([made, real])))
    wanted = teacher(inputs)
    styles = [*size.styles.values()]
    student = Members(signals, np.asarray(signals(features)), size.design, styles, recipe.seed)
    shares = np.array([1, *[_WIDTH_WEIGHT * min(error * 10, 1)] * 2], np.float32)

    def loss(outputs: Any, target: Any) -> Any:
        return tf.reduce_sum(shares * tf.square(outputs - target), axis=-1)

    settings = member_settings(size, styles, recipe, deadline, student.curves.ramps)
    settings = replace(settings, loss=loss, averaging=0, keep_best=False, give_up_after=np.inf)
    fold = np.arange(count), np.arange(count, len(inputs))
    result = fit(student, inputs, wanted, [fold], settings, progress)
    gap = np.mean((result.held_outputs[0][:, 0] - wanted[result.held_rows[0], 0]) ** 2)
    if result.hurried or not gap <= _ALLOWED * error:
        return None
    batches = np.array_split(inputs, -(-len(inputs) // settings.most_held))
    return student, student.straightened(result.weights, batches, deadline)


def _near(features: Matrix, signals: Signals, count: int, random: np.random.Generator) -> Matrix:
    """Real rows in which a few values are another row's, and numbers move a little towards it."""
    rows, others = features[random.integers(len(features), size=(2, count))]
    smooth = np.isin(np.arange(features.shape[1]), signals.continuous)
    moved = rows + smooth * random.normal(0, 0.05, rows.shape) * np.nan_to_num(others - rows)
    chance = random.exponential(min(0.2 / features.shape[1] ** 0.5, 0.15), (count, 1))
    return np.asarray(np.where(random.random(rows.shape) < chance, others, moved))
