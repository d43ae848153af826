"""The default model: cross-validation members of a few styles and a line, blended."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.dataset import Dataset, GraphColumns
from mlpserve_training.data.split import Fold, Indices, cross_folds
from mlpserve_training.fitting.distillation import distil
from mlpserve_training.fitting.fitted import Fitted, require_finite
from mlpserve_training.fitting.forward import Outlook, look_ahead
from mlpserve_training.fitting.intervals import PARTS, Held, calibrated
from mlpserve_training.fitting.loop import Fit, Progress, fit, stage
from mlpserve_training.fitting.member_settings import member_settings
from mlpserve_training.fitting.rows import TrainingRows
from mlpserve_training.fitting.trend import History, carried_on
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.linear import Line, fit_line
from mlpserve_training.networks.members import Members, Signals
from mlpserve_training.networks.outputs import answers, inferred_bounds, named
from mlpserve_training.networks.sizing import Size, size, student_size
from mlpserve_training.recipe.sections import Recipe

# A style or a line that would get less of the blend than this is left out of the graph.
_LEAST_SHARE = 0.2
_PIECE_ROWS = 4096
_TYPICAL_LEAD = np.full((1, 1), 0.125, np.float32)  # of the table's span


def train_ensemble(
    dataset: Dataset,
    recipe: Recipe,
    deadline: float,
    progress: Progress | None,
    styles: Collection[str] = (),
    for_serving: bool = True,
) -> Fitted:
    """`styles` limits the styles that are tried. Only a model `for_serving` is distilled."""
    rows, schema = TrainingRows.of(dataset, recipe), dataset.schema
    outlook, start = Outlook(), 0.0
    if dataset.split == "ordered":
        start, soon = 0.25, time.monotonic() + (deadline - time.monotonic()) / 4
        outlook = look_ahead(dataset, rows, recipe, soon, stage(progress, 0, start))
    signals = Signals(dataset, rows.features, outlook.unused)
    inputs: Floats = np.asarray(signals(rows.features))
    chosen = size(rows.count, signals.width, recipe.preset or "default", dataset.split == "ordered")
    if styles:
        chosen = replace(
            chosen, styles={n: s for n, s in chosen.styles.items() if n in styles} or chosen.styles
        )
    folds = cross_folds(
        dataset.train.groups, dataset.split, chosen.folds, recipe.seed, dataset.in_sequence
    )
    blend = _Blend.of(
        rows, signals, inputs, folds, chosen, recipe, deadline, stage(progress, start, 0.85)
    )

    members, weights, shares = blend.members, blend.result.weights, blend.member_shares
    error = float(np.mean((blend.held_outputs[:, 0] - rows.target[blend.held]) ** 2))
    if for_serving and recipe.preset == "default" and time.monotonic() < deadline:
        allowed = error / max(1 - blend.linear, 0.1) ** 2
        learnt = distil(
            blend.networks,
            signals,
            rows.features,
            student_size(rows.count, chosen, allowed),
            allowed,
            recipe,
            deadline,
            stage(progress, 0.85, 1),
        )
        members, weights, shares = (*learnt, np.ones(1)) if learnt else (members, weights, shares)
    if progress:
        progress(1)

    graph_input = keras.Input((rows.features.shape[1],), dtype="float64", name="features")
    head = PARTS if recipe.intervals else PARTS[:, :1]
    ramps = members.curves.ramps_of(signals(graph_input))
    kept = np.array([[1 - blend.linear], [1], [1]], np.float32)
    scaled = members.rebuild(weights, shares, ramps, kept * head)
    if blend.line and blend.linear:
        scaled += members.curves.summed(
            ramps, blend.line.curves(), np.float32(blend.linear) * head[0]
        )
    if recipe.intervals:
        held = Held(
            rows.features[blend.held],
            rows.target[blend.held],
            blend.held_outputs,
            lambda places, changed: blend.out_of_fold(np.asarray(signals(changed)), places),
        )
        scaled = calibrated(graph_input, scaled, schema, held, recipe.serving.coverage)
    if dataset.split == "ordered":
        trend, slope, spread = GraphColumns(dataset).trend, (0.0, 0.0), outlook.spread
        if trend is not None and trend not in outlook.unused:
            history = History.of(blend.predict, inputs[: rows.count], trend)
            slope = history.slope(outlook.continuation)
            # Both origins may fall in a calm spell, so the table's whole past has its say.
            spread = max(spread, history.wander(outlook.continuation))
        # With no time among the features, every row is taken to lie a typical way ahead.
        beyond = signals.beyond(graph_input) if trend is not None else _TYPICAL_LEAD
        scaled = carried_on(scaled, beyond, slope, spread)
    bounds = inferred_bounds(dataset.train.target, recipe.serving.bounds)
    serving = recipe.serving.model_copy(update={"bounds": bounds})
    outputs = named(answers(graph_input, scaled, rows.scale, schema, serving))

    guesses = answers(
        rows.features[blend.held], blend.held_outputs[:, :1], rows.scale, schema, serving
    )
    result, used = blend.result, np.flatnonzero(blend.member_shares)
    held_rows = result.held_rows[: len(folds)]
    mix = [
        *zip(chosen.styles, blend.shares * (1 - blend.linear), strict=True),
        ("linear", blend.linear),
    ]
    facts = {"Members": ", ".join(f"{share:.0%} {name}" for name, share in mix if share)}
    facts |= (
        {"Served as": "one network, distilled from them"} if members is not blend.members else {}
    )
    facts |= {"Time": outlook.summary} if dataset.split == "ordered" else {}
    return Fitted(
        keras.Model(graph_input, outputs, name="ensemble"),
        [(fitted, own) for (fitted, _), own in zip(folds, held_rows, strict=True)],
        np.split(np.asarray(guesses)[:, 0], np.cumsum([*map(len, held_rows)])[:-1]),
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
        tuple(name for name, share in zip(chosen.styles, blend.shares, strict=True) if share),
    )


@dataclass
class _Blend:
    """The trained members and the line, with the shares that their held rows chose."""

    members: Members
    result: Fit
    shares: Matrix  # of each style among the networks
    held: Indices  # every fold's held rows
    fold: Indices  # the fold of each of those
    held_outputs: Floats  # [held rows, 3]
    line: Line | None = None
    linear: float = 0  # the line's share of the prediction

    @classmethod
    def of(
        cls,
        rows: TrainingRows,
        signals: Signals,
        inputs: Floats,
        folds: list[Fold],
        chosen: Size,
        recipe: Recipe,
        deadline: float,
        progress: Progress | None,
    ) -> "_Blend":
        styles = [style for style in chosen.styles.values() for _ in folds]
        members = Members(signals, inputs, chosen.design, styles, recipe.seed)
        settings = member_settings(chosen, styles, recipe, deadline, members.curves.ramps)
        own = [*map(rows.with_copies, folds)] * len(chosen.styles)
        settings = replace(settings, team=len(folds))
        result = fit(members, inputs, rows.target, own, settings, progress, rows.weights)
        require_finite(result, "try a recipe with a [network] of your own")
        batches = np.array_split(inputs, -(-len(inputs) // settings.most_held))
        result = replace(result, weights=members.straightened(result.weights, batches, deadline))

        held_rows = result.held_rows[: len(folds)]
        held, fold = (
            np.concatenate(held_rows),
            np.repeat(np.arange(len(folds)), [*map(len, held_rows)]),
        )
        target, root = rows.target[held], rows.weights_of(held) ** 0.5
        by_style = np.concatenate(result.held_outputs).reshape(len(chosen.styles), len(held), 3)
        shares = _blend(by_style[..., 0] * root, target * root)
        outputs = np.tensordot(shares, by_style, 1).astype(np.float32)
        real = np.arange(rows.count)
        line = fit_line(
            members.curves.columns,
            inputs[real],
            rows.target[real],
            rows.weights_of(real),
            held_rows,
        )
        straight = line.predict(inputs[held], fold) if line else outputs[:, 0]
        linear = _linear_share(root * (straight - outputs[:, 0]), root * (target - outputs[:, 0]))
        outputs[:, 0] += linear * (straight - outputs[:, 0])
        return cls(members, result, shares, held, fold, outputs, line, linear)

    @property
    def member_shares(self) -> Matrix:
        folds = len(self.result.weights[0]) // len(self.shares)
        return np.repeat(self.shares, folds) / folds

    def networks(self, inputs: Floats) -> Floats:
        """`[rows, 3]` from the networks alone."""
        shares = self.member_shares
        return _in_pieces(
            self._members(shares > 0, lambda found: np.tensordot(shares[shares > 0], found, 1)),
            inputs,
        )

    def predict(self, inputs: Floats) -> Floats:
        found = self.networks(inputs)[:, 0]
        if self.line:
            found += self.linear * (self.line.predict(inputs) - found)
        return found

    def out_of_fold(self, inputs: Floats, places: slice) -> Floats:
        """`[rows, 3]` for changed copies of the held rows at `places`."""
        fold, used = self.fold[places], self.shares > 0
        found = self._members(self.member_shares > 0, np.asarray)(inputs)
        by_fold = np.tensordot(
            self.shares[used], found.reshape(used.sum(), -1, *found.shape[1:]), 1
        )
        own: Floats = by_fold[fold, np.arange(len(inputs))].astype(np.float32)
        if self.line and self.linear:
            own[:, 0] += self.linear * (self.line.predict(inputs, fold) - own[:, 0])
        return own

    def _members(
        self, used: np.ndarray, then: Callable[[Floats], np.ndarray]
    ) -> Callable[[Floats], Floats]:
        weights = [tf.constant(weight[used]) for weight in self.result.weights]
        return lambda inputs: then(np.asarray(self.members.forward(weights, inputs[None], None)))


def _in_pieces(run: Callable[[Floats], Floats], inputs: Floats) -> Floats:
    starts = range(0, len(inputs), _PIECE_ROWS)
    return np.vstack([run(inputs[at : at + _PIECE_ROWS]) for at in starts]).astype(np.float32)


def _blend(guesses: np.ndarray, target: np.ndarray) -> Matrix:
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


def _linear_share(apart: Matrix, residuals: Matrix) -> float:
    """The line's best share of the answer. Near either end, chance could explain the rest."""
    share = float(apart @ residuals / (apart @ apart or 1))
    return 0.0 if share < _LEAST_SHARE else 1.0 if share > 1 - _LEAST_SHARE else share
