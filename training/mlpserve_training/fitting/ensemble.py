"""The default model: cross-validation members of a few styles, sized to the table and blended."""

import math
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.data.split import MAX_HELD_ROWS, Fold, folds
from mlpserve_training.fitting.fitted import Fitted, require_finite
from mlpserve_training.fitting.intervals import PARTS, Held, calibrated, with_reaches
from mlpserve_training.fitting.loop import FitSettings, Loss, Progress, fit
from mlpserve_training.fitting.missing_values import blanked_copies
from mlpserve_training.fitting.optimisers import Optimiser
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.linear import fit_line
from mlpserve_training.networks.members import Members, Signals
from mlpserve_training.networks.outputs import TargetScale, answers, named
from mlpserve_training.networks.sizing import Size, Style, size
from mlpserve_training.recipe.sections import Limits, Recipe

_AVERAGING = 0.6
_HELD_RAMPS = 6_000_000  # a member's held rows times its ramps, which bounds validation's memory
_STEPS_PER_CLOCK_CHECK = 50
# A style that would get less of the blend than this is left out of the graph.
_LEAST_SHARE = 0.2


def train_ensemble(
    dataset: Dataset, recipe: Recipe, deadline: float, progress: Progress | None
) -> Fitted:
    train, schema = dataset.train, dataset.schema
    sources, copies = blanked_copies(dataset, recipe.seed)
    features = schema.graph_input(np.vstack([train.features, copies]))
    signals, scale = Signals(dataset, features), TargetScale.of(train.target, recipe.preprocessing)
    inputs: Floats = np.asarray(signals(features))
    target = scale.apply(np.concatenate([train.target, train.target[sources]]))
    chosen = size(
        len(train), len(signals.numbers) + len(signals.categories), recipe.preset or "default"
    )
    pairs = _folds(dataset, chosen.folds, recipe.seed)
    styles = [style for style in chosen.styles.values() for _ in pairs]
    members = Members(signals, inputs, chosen.design, styles, recipe.seed)
    plan = _plan(chosen, styles, recipe, deadline, members.curves.ramps)
    # A copy is fitted on where its source is, and is never held back.
    with_copies = [
        (np.concatenate([rows, len(train) + np.flatnonzero(np.isin(sources, rows))]), held)
        for rows, held in pairs
    ]
    result = fit(members, inputs, target, with_copies * len(chosen.styles), plan, progress)
    require_finite(result, "try a recipe with a [network] of your own")

    batches = np.array_split(inputs, -(-len(inputs) // plan.most_held))
    result = replace(result, weights=members.straightened(result.weights, batches, deadline))

    held_rows = result.held_rows[: len(pairs)]
    held = np.concatenate(held_rows)
    by_style = np.concatenate(result.held_outputs).reshape(len(chosen.styles), len(held), 3)
    blend = _blend(by_style[..., 0], target[held])
    outputs = np.tensordot(blend, by_style, 1).astype(np.float32)
    fold = np.repeat(np.arange(len(pairs)), [*map(len, held_rows)])
    line = fit_line(members.curves.columns, inputs[: len(train)], target[: len(train)], held_rows)
    straight = line.predict(inputs[held], fold) if line else outputs[:, 0]
    linear = _linear_share(straight, outputs[:, 0], target[held])
    outputs[:, 0] += linear * (straight - outputs[:, 0])
    shares = np.repeat(blend, len(pairs)) / len(pairs)
    serving = recipe.serving.model_copy(
        update={"bounds": _bounds(train.target, recipe.serving.bounds)}
    )

    graph_input = keras.Input((features.shape[1],), dtype="float64", name="features")
    head = PARTS if recipe.intervals else PARTS[:, :1]
    ramps = members.curves.ramps_of(signals(graph_input))
    kept = np.array([[1 - linear], [1], [1]], np.float32)
    scaled = members.rebuild(result.weights, shares, ramps, kept * head)
    if line and linear:
        curves, intercept = line.curves()
        curves[0] = curves[0] + intercept
        scaled = scaled + members.curves.summed(ramps, curves, np.float32(linear) * head[0])
    if recipe.intervals:
        weights = [*map(tf.constant, result.weights)]

        def rerun(places: slice, changed: Matrix) -> Floats:
            found = np.asarray(members.forward(weights, signals(changed)[None], None))
            by_fold = np.tensordot(blend, found.reshape(len(blend), len(pairs), -1, 3), 1)
            own = np.asarray(by_fold[fold[places], np.arange(len(changed))], np.float32)
            if line and linear:
                straight = line.predict(np.asarray(signals(changed)), fold[places])
                own[:, 0] += linear * (straight - own[:, 0])
            return own

        rows = Held(features[held], target[held], outputs, rerun)
        scaled = calibrated(graph_input, scaled, schema, rows, serving.coverage)
    model = keras.Model(
        graph_input, named(answers(graph_input, scaled, scale, schema, serving)), name="ensemble"
    )
    guesses = np.asarray(answers(features[held], outputs[:, :1], scale, schema, serving))[:, 0]
    used = np.flatnonzero(shares)
    mix = [*zip(chosen.styles, blend * (1 - linear), strict=True), ("linear", linear)]
    return Fitted(
        model,
        [(rows, own) for (rows, _), own in zip(pairs, held_rows, strict=True)],
        np.split(guesses, np.cumsum([len(rows) for rows in held_rows])[:-1]),
        replace(result, train_loss=result.train_loss[:, used], held_loss=result.held_loss[:, used]),
        f"MSE of {scale.name}",
        members.describe(len(used)),
        {"Members": ", ".join(f"{share:.0%} {name}" for name, share in mix if share)},
        len(used),
        serving.bounds,
    )


def _plan(
    chosen: Size, styles: list[Style], recipe: Recipe, deadline: float, ramps: int
) -> FitSettings:
    steps = -(-chosen.steps // chosen.epochs)
    if deadline < math.inf:
        steps = min(steps, _STEPS_PER_CLOCK_CHECK)
    epochs = -(-chosen.steps // steps)
    return FitSettings(
        loss=with_reaches(_squared([style.clip for style in styles]), recipe.serving.coverage),
        optimiser=Optimiser("adamw", beta2=0.95, weight_decay=1),
        rates=[style.rate for style in styles],
        batch_size=chosen.batch,
        epochs=epochs,
        steps=steps,
        seed=recipe.seed,
        schedule=_schedule,
        averaging=_AVERAGING,
        team=len(styles) // len(chosen.styles),
        give_up_after=epochs / 3,
        most_held=min(max(_HELD_RAMPS // ramps, 500), MAX_HELD_ROWS),
        deadline=deadline,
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


def _blend(guesses: Floats, target: Floats) -> Matrix:
    """Each style's share: the one style or pair with the least error on `[styles, held rows]`."""
    errors, alone = guesses.astype(np.float64) - target, np.eye(len(guesses))
    blends = [*alone]
    for one, other in combinations(range(len(guesses)), 2):
        apart = errors[other] - errors[one]
        share = apart @ errors[other] / (apart @ apart or 1)
        if _LEAST_SHARE < share < 1 - _LEAST_SHARE:
            blends.append(share * alone[one] + (1 - share) * alone[other])
    best: Matrix = min(blends, key=lambda shares: float(np.square(shares @ errors).sum()))
    return best


def _linear_share(line: Matrix | Floats, networks: Floats, target: Floats) -> float:
    """The line's best share of the answer. Near either end, chance could explain the rest."""
    apart = line - networks
    share = float(apart @ (target - networks) / (apart @ apart or 1))
    return 0.0 if share < _LEAST_SHARE else 1.0 if share > 1 - _LEAST_SHARE else share


def _bounds(target: Matrix, declared: Limits) -> Limits:
    """The declared bounds or, for an open end, the target's whole range beyond its last value.

    An end at which rows pile up is a bound itself, and so is zero for an amount: a target that is
    never negative and is skewed to the right.
    """
    values, counts = np.unique(target, return_counts=True)
    low, high = values[0] - np.ptp(values), values[-1] + np.ptp(values)
    if values[0] >= 0 and target.mean() > np.median(target) + 0.1 * target.std():
        low = max(low, 0)
    many = max(5, 0.01 * len(target))
    if counts[0] >= max(many, 3 * counts[:2][-1]):
        low = values[0]
    if counts[-1] >= max(many, 3 * counts[-2:][0]):
        high = values[-1]
    low = float(low) if declared.minimum is None else declared.minimum
    high = float(high) if declared.maximum is None else declared.maximum
    return Limits(minimum=low, maximum=high) if low <= high else declared


def _squared(clips: list[float]) -> Loss:
    """The squared error, whose gradient sees each member's errors clipped as its style says."""
    factors = np.array(clips, np.float32)[:, None]

    def loss(outputs: Any, target: Any) -> Any:
        error = outputs[..., 0] - target
        limit = factors * tf.sqrt(tf.reduce_mean(tf.square(error), axis=1, keepdims=True) + 1e-20)
        pull = 2 * error * tf.stop_gradient(tf.clip_by_value(error, -limit, limit))
        return tf.stop_gradient(tf.square(error)) + (pull - tf.stop_gradient(pull))

    return loss


def _schedule(done: Matrix) -> Matrix:
    factors: Matrix = np.minimum(done / 0.05, (1 - done) / 0.95)
    return factors
