"""The default model: a cross-validation ensemble of MLPs, blended with a linear model."""

import time
from collections.abc import Collection
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.dataset import Dataset, GraphColumns
from mlpserve_training.data.split import Fold, cross_folds, pieces
from mlpserve_training.fitting.distillation import distil
from mlpserve_training.fitting.fitted import Fitted, require_finite
from mlpserve_training.fitting.forward_validation import TimeChoices, validate_forward
from mlpserve_training.fitting.intervals import SOFTPLUS_HEAD, HeldOut, calibrated
from mlpserve_training.fitting.loop import Progress, fit, stage
from mlpserve_training.fitting.member_settings import member_settings
from mlpserve_training.fitting.rows import TrainingRows
from mlpserve_training.fitting.trend import PartialDependence, extrapolate
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.linear import fit_linear
from mlpserve_training.networks.members import MemberStack, Preprocessor
from mlpserve_training.networks.outputs import answers, inferred_bounds, named
from mlpserve_training.networks.presets import EnsembleConfig, ensemble_config, student_config
from mlpserve_training.recipe.sections import Recipe

_MIN_SHARE = 0.2  # A variant or the linear model is left out if it earns less of the blend.
_PIECE_ROWS = 4096
_TYPICAL_HORIZON = np.full((1, 1), 0.125, np.float32)  # as a share of the table's time span


def train_ensemble(
    dataset: Dataset,
    recipe: Recipe,
    deadline: float,
    progress: Progress | None,
    variants: Collection[str] = (),
) -> Fitted:
    """Train the default model. If `variants` names any, only those are tried."""
    rows, schema = TrainingRows.of(dataset, recipe), dataset.schema
    timed, choices, start = dataset.split == "ordered", TimeChoices(), 0.0
    if timed:
        start, soon = 0.25, time.monotonic() + (deadline - time.monotonic()) / 4
        choices = validate_forward(dataset, rows, recipe, soon, stage(progress, 0, start))
    preprocessor = Preprocessor(dataset, rows.features, choices.unused)
    config = ensemble_config(rows.count, preprocessor.width, recipe.preset or "default", timed)
    if chosen := {name: one for name, one in config.variants.items() if name in variants}:
        config = replace(config, variants=chosen)
    groups = dataset.train.groups
    folds = cross_folds(groups, dataset.split, config.folds, recipe.seed, dataset.in_sequence)
    fitting, distilling = stage(progress, start, 0.85), stage(progress, 0.85, 1)
    blend = _Blend(rows, preprocessor, folds, config, recipe, deadline, fitting)
    held, linear = blend.held_out, blend.linear_share

    members, weights, shares = blend.members, blend.result.weights, blend.member_shares
    # A model that will be refitted is only scored, so it is not worth distilling.
    if dataset.whole is None and recipe.preset == "default" and time.monotonic() < deadline:
        # The student replaces only the networks, so their share scales down its error.
        mse = float(np.mean((held.outputs[:, 0] - held.target) ** 2)) / max(1 - linear, 0.1) ** 2
        small = student_config(rows.count, config, mse)
        if student := distil(
            blend.networks, preprocessor, rows.features, small, mse, recipe, deadline, distilling
        ):
            members, weights, shares = *student, np.ones(1)
    if progress:
        progress(1)

    features = keras.Input((rows.features.shape[1],), dtype="float64", name="features")
    head = SOFTPLUS_HEAD if recipe.intervals else SOFTPLUS_HEAD[:, :1]
    encoded = members.embedding.encode(preprocessor(features))
    network_shares = np.array([[1 - linear], [1], [1]], np.float32)
    scaled = members.to_keras(weights, shares, encoded, network_shares * head)
    if blend.linear and linear:
        curves = blend.linear.curves()
        scaled += members.embedding.sum_curves(encoded, curves, np.float32(linear) * head[0])
    if recipe.intervals:
        scaled = calibrated(features, scaled, schema, held, recipe.serving.coverage)
    if timed:
        scaled = _after_last_time(features, scaled, GraphColumns(dataset).trend, blend, choices)
    bounds = inferred_bounds(dataset.train.target, recipe.serving.bounds)
    serving = recipe.serving.model_copy(update={"bounds": bounds})
    outputs = named(answers(features, scaled, rows.scale, schema, serving))

    predicted = answers(held.inputs, held.outputs[:, :1], rows.scale, schema, serving)
    result, used = blend.result, np.flatnonzero(blend.member_shares)
    mix = [*zip(config.variants, blend.shares * (1 - linear), strict=True), ("linear", linear)]
    facts = {"Members": ", ".join(f"{share:.0%} {name}" for name, share in mix if share)}
    if members is not blend.members:
        facts["Served as"] = "one network, distilled from them"
    if timed:
        facts["Time"] = choices.summary
    return Fitted(
        keras.Model(features, outputs, name="ensemble"),
        [(fitted, own) for (fitted, _), own in zip(folds, blend.held_rows, strict=True)],
        np.split(np.asarray(predicted)[:, 0], np.cumsum([*map(len, blend.held_rows)])[:-1]),
        replace(
            result,
            train_loss=result.train_loss[:, used],
            held_loss=result.held_loss[:, used],
            kept_epochs=result.kept_epochs[used],
        ),
        f"MSE of {rows.scale.name}",
        members.describe(int(np.count_nonzero(shares))),
        facts,
        len(used),
        bounds,
        tuple(name for name, share in zip(config.variants, blend.shares, strict=True) if share),
        served_members=int(np.count_nonzero(shares)),
    )


class _Blend:
    """Trains the members and the linear model, and chooses their shares on out-of-fold rows.

    `shares`, `[variants]`, divides the networks' part. `linear_share` is the linear model's part
    of the prediction; the half-widths come from the networks alone.
    """

    def __init__(
        self,
        rows: TrainingRows,
        preprocessor: Preprocessor,
        folds: list[Fold],
        config: EnsembleConfig,
        recipe: Recipe,
        deadline: float,
        progress: Progress | None,
    ) -> None:
        self.preprocessor, inputs = preprocessor, np.asarray(preprocessor(rows.features))
        self.inputs: Floats = inputs[: rows.count]  # without the copies that lack a feature
        each = [variant for variant in config.variants.values() for _ in folds]
        self.members = members = MemberStack(
            preprocessor, inputs, config.architecture, each, recipe.seed
        )
        settings = member_settings(config, members, recipe, deadline, group_size=len(folds))
        own_folds = [*map(rows.with_copies, folds)] * len(config.variants)
        result = fit(members, inputs, rows.target, own_folds, settings, progress, rows.weights)
        require_finite(result, "try a recipe with a [network] of your own")
        batches = pieces(inputs, settings.max_held_rows)
        weights = members.shift_breakpoints(result.weights, batches, deadline)
        self.result = replace(result, weights=weights)

        self.held_rows = result.held_rows[: len(folds)]
        held = np.concatenate(self.held_rows)
        self._fold_of = np.repeat(np.arange(len(folds)), [*map(len, self.held_rows)])
        target, root = rows.target[held], rows.weights_of(held) ** 0.5
        by_variant = np.concatenate(result.held_outputs).reshape(-1, len(held), 3)
        self.shares = _variant_shares(by_variant[..., 0] * root, target * root)
        self.member_shares = np.repeat(self.shares, len(folds)) / len(folds)
        outputs = np.tensordot(self.shares, by_variant, 1).astype(np.float32)
        real, bases = np.arange(rows.count), members.embedding.bases
        self.linear = fit_linear(
            bases, self.inputs, rows.target[real], rows.weights_of(real), self.held_rows
        )
        self.linear_share = 0.0
        if self.linear:
            difference = self.linear.predict(inputs[held], self._fold_of) - outputs[:, 0]
            self.linear_share = _linear_share(root * difference, root * (target - outputs[:, 0]))
            outputs[:, 0] += self.linear_share * difference
        self.held_out = HeldOut(rows.features[held], target, outputs, self._out_of_fold)

    def networks(self, inputs: Floats) -> Floats:
        """Return the blended networks' outputs, `[rows, 3]`, without the linear model."""
        shares, starts = self.member_shares, range(0, len(inputs), _PIECE_ROWS)
        found = (self._run_members(inputs[at : at + _PIECE_ROWS]) for at in starts)
        blended = [np.tensordot(shares[shares > 0], piece, 1) for piece in found]
        return np.vstack(blended).astype(np.float32)

    def predict(self, inputs: Floats) -> Floats:
        found = self.networks(inputs)[:, 0]
        if self.linear:
            found += self.linear_share * (self.linear.predict(inputs) - found)
        return found

    def _out_of_fold(self, positions: slice, features: Matrix) -> Floats:
        """Return `[rows, 3]` for altered held-out rows, from the members that held each out."""
        inputs, fold = np.asarray(self.preprocessor(features)), self._fold_of[positions]
        shares = self.shares[self.shares > 0]
        by_variant = self._run_members(inputs).reshape(len(shares), -1, len(inputs), 3)
        by_fold = np.tensordot(shares, by_variant, 1)
        own: Floats = by_fold[fold, np.arange(len(inputs))].astype(np.float32)
        if self.linear and self.linear_share:
            own[:, 0] += self.linear_share * (self.linear.predict(inputs, fold) - own[:, 0])
        return own

    def _run_members(self, inputs: Floats) -> Floats:
        """Return `[members, rows, 3]` from the members that have a share."""
        weights = [tf.constant(weight[self.member_shares > 0]) for weight in self.result.weights]
        return np.asarray(self.members.forward(weights, inputs[None], None))


def _after_last_time(
    features: Any, scaled: Any, trend: int | None, blend: _Blend, choices: TimeChoices
) -> Any:
    """Extrapolate the trend and widen the intervals. `trend` is its column, if there is one."""
    slope, widening = (0.0, 0.0), choices.widening
    if trend is not None and trend not in choices.unused:
        dependence = PartialDependence.of(blend.predict, blend.inputs, trend)
        slope = dependence.slope(choices.extrapolation)
        # Both forward trials may fall in a calm period, so the whole table's variation counts too.
        widening = max(widening, dependence.random_walk_std(choices.extrapolation))
    # With no time among the features, every row is assumed to lie a typical distance ahead.
    horizon = _TYPICAL_HORIZON if trend is None else blend.preprocessor.horizon(features)
    return extrapolate(scaled, horizon, slope, widening)


def _variant_shares(predicted: np.ndarray, target: np.ndarray) -> Matrix:
    """From `[variants, rows]`, return the shares of the variant or pair with the least error."""
    errors, alone = predicted.astype(np.float64) - target, np.eye(len(predicted))
    blends = [*alone]
    for one, other in combinations(range(len(predicted)), 2):
        difference = errors[other] - errors[one]
        share = difference @ errors[other] / (difference @ difference or 1)
        if _MIN_SHARE < share < 1 - _MIN_SHARE:
            blends.append(share * alone[one] + (1 - share) * alone[other])
    best: Matrix = min(blends, key=lambda shares: float(np.square(shares @ errors).sum()))
    return best


def _linear_share(difference: Matrix, residuals: Matrix) -> float:
    """Return the least-squares share, rounded to 0 or 1 where chance could explain the rest."""
    share = float(difference @ residuals / (difference @ difference or 1))
    return 0.0 if share < _MIN_SHARE else 1.0 if share > 1 - _MIN_SHARE else share
