"""The default model: cross-validation members, sized to the table, averaged in one graph."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpserve.schema import Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.split import folds
from mlpserve_training.dataset import Dataset
from mlpserve_training.encoding import Floats
from mlpserve_training.fitted import Fitted, require_finite
from mlpserve_training.intervals import Calibration, with_reaches
from mlpserve_training.loop import Fold, Plan, Progress, fit
from mlpserve_training.members import Design, Members, Signals
from mlpserve_training.optimisers import Optimiser
from mlpserve_training.outputs import TargetScale, answers, named
from mlpserve_training.recipe import Preset, Recipe


@dataclass(frozen=True)
class Effort:
    steps: int = 1000
    batch: int = 128
    rate: float = 0.01
    decay: float = 0.05
    epochs: int = 40


def size(rows: int, numbers: int, preset: Preset) -> tuple[Design, Effort]:
    design = Design(pieces=int(np.clip(min(rows // 12, 320 // max(numbers, 1)), 4, 48)))
    steps = int(np.clip(25 * rows**0.5, 400, 6000))
    if preset == "fast":
        return replace(design, units=(48, 48)), Effort(steps // 3, epochs=20)
    return design, Effort(steps * (4 if preset == "best" else 1))


def train_ensemble(
    dataset: Dataset, recipe: Recipe, deadline: float, progress: Progress | None
) -> Fitted:
    train, serving = dataset.train, recipe.serving
    features = dataset.schema.graph_input(train.features)
    signals, scale = Signals(dataset, features), TargetScale.of(train.target, recipe.preprocessing)
    inputs: Floats = np.asarray(signals(features))
    target = scale.apply(train.target)
    design, effort = size(len(train), len(signals.numbers), recipe.preset or "default")
    pairs = _folds(dataset, design.members, recipe.seed)
    members = Members(signals, inputs, replace(design, members=len(pairs)), recipe.seed)
    plan = Plan(
        loss=with_reaches(_squared, serving.coverage),
        optimiser=Optimiser("adamw", beta2=0.95, weight_decay=effort.decay),
        rates=[effort.rate],
        batch_size=effort.batch,
        epochs=effort.epochs,
        steps=-(-effort.steps // effort.epochs),
        seed=recipe.seed,
        schedule=_schedule,
        deadline=deadline,
    )
    result = fit(members, inputs, target, pairs, plan, progress)
    require_finite(result, "try a recipe with a [network] of your own")

    graph_input = keras.Input((features.shape[1],), dtype="float64", name="features")
    hidden, kernel, bias = members.rebuild(result.weights, signals(graph_input))
    held_outputs, held = np.concatenate(result.held_outputs), np.concatenate(result.held_rows)
    calibration = Calibration.of(held_outputs, target[held], serving.coverage)
    scaled = calibration.head(hidden, kernel, bias)
    outputs = named(answers(graph_input, scaled, scale, dataset.schema, serving))
    if not recipe.intervals:
        outputs = {"prediction": outputs["prediction"]}
    held_predictions = [
        np.asarray(answers(features[rows], found[:, :1], scale, dataset.schema, serving))[:, 0]
        for rows, found in zip(result.held_rows, result.held_outputs, strict=True)
    ]
    return Fitted(
        keras.Model(graph_input, outputs, name="ensemble"),
        [(rows, used) for (rows, _), used in zip(pairs, result.held_rows, strict=True)],
        held_predictions,
        result,
        f"MSE of {scale.name}",
        members.describe(),
    )


def _folds(dataset: Dataset, count: int, seed: int) -> list[Fold]:
    """In time order a member holds back one stretch, and fits on the rows before and after it."""
    train = dataset.train
    count = max(min(count, len(np.unique(train.groups))), 2)
    if dataset.split != "ordered":
        return folds(train, dataset.split, count, seed)
    forward = folds(train, "ordered", count - 1, seed)
    stretches = [forward[0][0], *(held for _, held in forward)]
    return [(np.delete(np.arange(len(train)), held), held) for held in stretches]


def _squared(outputs: Any, target: Any) -> Any:
    return tf.square(outputs[..., 0] - target)


def _schedule(done: Matrix) -> Matrix:
    factors: Matrix = np.minimum(done / 0.05, (1 - done) / 0.95)
    return factors
