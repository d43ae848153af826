"""Forward (rolling-origin) validation, which chooses how the default model uses a table's time.

At each of two origins, quick networks are fitted on the earlier rows: with every part of the time,
without its trend, and without its season. Their errors on the following rows choose among those
three, choose how the trend is extrapolated, and show how much the intervals must widen after the
last row.
"""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from mlpserve.base.uncertainty import conformal_quantile
from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import tf
from mlpserve_training.data.dataset import Dataset, GraphColumns
from mlpserve_training.data.split import Fold, Indices, cross_folds, thin
from mlpserve_training.fitting.intervals import Calibration
from mlpserve_training.fitting.loop import Progress, fit
from mlpserve_training.fitting.member_settings import member_settings
from mlpserve_training.fitting.rows import TrainingRows
from mlpserve_training.fitting.trend import (
    DAMPED,
    EXTRAPOLATIONS,
    FLAT,
    Extrapolation,
    PartialDependence,
)
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.members import MemberStack, Preprocessor
from mlpserve_training.networks.presets import trial_config
from mlpserve_training.recipe.sections import Recipe

_ORIGINS = (0.6, 0.8)  # Each is scored on the next fifth of the rows.
_MIN_ROWS = 60
_MIN_TIMES = 8
_MAX_ROWS = 60_000
# An alternative replaces the default only if its MSE is under this share at every origin.
_CLEAR_GAIN = 0.97


@dataclass(frozen=True)
class TimeChoices:
    """How to predict for times after the table's last."""

    unused: tuple[int, ...] = ()  # the columns of the graph's input that the networks omit
    extrapolation: Extrapolation = DAMPED
    widening: float = 0  # See `trend.extrapolate`.
    summary: str = "too few rows to validate forward"


@dataclass(frozen=True)
class _Forecast:
    """One network's outputs for the rows after its origin."""

    outputs: Floats  # [rows, 3]
    rows: Indices
    horizon: Matrix  # each row's time after the origin, in spans of the earlier rows
    dependence: PartialDependence | None
    calibration: Calibration  # from the held-out rows before the origin

    def extrapolated(self, extrapolation: Extrapolation) -> Floats:
        outputs = self.outputs.copy()
        if self.dependence:
            base, share = self.dependence.slope(extrapolation)
            outputs[:, 0] += self.horizon * (base + share * outputs[:, 0])
        return outputs


def validate_forward(
    dataset: Dataset, rows: TrainingRows, recipe: Recipe, deadline: float, progress: Progress | None
) -> TimeChoices:
    columns = GraphColumns(dataset)
    # These are the rows at which the time changes. An origin may fall only on one of them.
    starts = np.flatnonzero(np.diff(dataset.train.groups, prepend=-1))
    if rows.count < _MIN_ROWS or len(starts) < _MIN_TIMES:
        return TimeChoices(tuple(columns.replaced))
    # An unsorted table is a sample of its period. Callers may ask about any time in that period, so
    # it always keeps its trend.
    optional = [
        [columns.trend] if columns.trend is not None and dataset.in_sequence else [],
        columns.season,
    ]
    ablations = [[], *(part for part in optional if 0 < len(part) < columns.count)]
    forecasts = _forecasts(dataset, rows, ablations, starts, recipe, deadline, progress)

    def errors(ablation: int, extrapolation: Extrapolation) -> Matrix:
        """Return the MSE after each origin."""
        found = []
        for one in forecasts[ablation]:
            error = one.extrapolated(extrapolation)[:, 0] - rows.target[one.rows]
            found.append(np.average(error**2, weights=rows.weights_of(one.rows)))
        return np.array(found)

    def best(trials: list[Matrix]) -> int:
        """Return the best trial that clearly beats the first, which is the default, or else 0."""
        clear = (np.array(trials) < _CLEAR_GAIN * trials[0]).all(axis=1)
        return int(np.where(clear, np.sum(trials, axis=1), np.inf).argmin())

    extrapolation = EXTRAPOLATIONS[best([errors(0, way) for way in EXTRAPOLATIONS])]
    ablation = best([errors(at, extrapolation) for at in range(len(ablations))])
    unused, chosen = ablations[ablation], forecasts[ablation]
    trendless = columns.trend in (None, *unused)
    excess = [
        one.calibration.excess(one.extrapolated(extrapolation), rows.target[one.rows])
        for one in chosen
    ]
    needed = np.concatenate(excess) / np.concatenate([one.horizon for one in chosen]) ** 0.5
    season = "no season" if {*columns.season} <= {*unused} else "a season"
    return TimeChoices(
        (*columns.replaced, *unused),
        FLAT if trendless else extrapolation,
        max(conformal_quantile(needed, recipe.serving.coverage), 0),
        f"{season}, and {'no trend' if trendless else f'a trend that {extrapolation}'}",
    )


def _forecasts(
    dataset: Dataset,
    rows: TrainingRows,
    ablations: list[list[int]],
    starts: Indices,
    recipe: Recipe,
    deadline: float,
    progress: Progress | None,
) -> list[list[_Forecast]]:
    """Return a forecast for each ablation and origin. An ablation lists the columns to omit."""
    columns, step = GraphColumns(dataset), -(-rows.count // _MAX_ROWS)
    trend, groups = columns.trend, dataset.train.groups
    nearest = np.abs(starts[3:, None] - np.multiply(_ORIGINS, rows.count)).argmin(axis=0)
    cuts = [*np.unique(starts[3:][nearest]).tolist(), rows.count]
    preprocessor = Preprocessor(dataset, rows.features, columns.replaced)
    inputs = np.asarray(preprocessor(rows.features[: rows.count]))
    trials = [*product(ablations, pairwise(cuts))]
    # Every trial gets its own copy of the earlier rows, with its omitted columns set to zero.
    blocks, picks, folds = list[Floats](), list[Indices](), list[Fold]()
    for unused, (cut, _) in trials:
        picks.append(pick := np.arange(0, cut, step))
        fitted, held = cross_folds(groups[pick], "ordered", 6, recipe.seed, dataset.in_sequence)[0]
        folds.append((fitted + (start := sum(map(len, blocks))), held + start))
        blocks.append(inputs[pick])
        blocks[-1][:, preprocessor.derived_from(unused)] = 0
    config = trial_config(len(inputs) // step, preprocessor.width, recipe.preset or "default")
    each, chosen = [*config.variants.values()] * len(trials), np.concatenate(picks)
    members = MemberStack(preprocessor, inputs, config.architecture, each, recipe.seed)
    origins, target, weights = len(cuts) - 1, rows.target[chosen], rows.weights_of(chosen)
    settings = member_settings(config, members, recipe, deadline, group_size=origins)
    result = fit(members, np.vstack(blocks), target, folds, settings, progress, weights)

    def forecast(member: int) -> _Forecast:
        unused, (cut, end) = trials[member]
        own = [tf.constant(weight[member : member + 1]) for weight in result.weights]

        def run(block: Floats) -> Floats:
            return np.asarray(members.forward(own, block[None], None)[0])

        later = thin(np.arange(cut, end), settings.max_held_rows)
        block, dependence = inputs[later], None
        block[:, preprocessor.derived_from(unused)] = 0
        horizon = (later + 1 - cut) / cut
        if trend is not None:
            first, last = inputs[:cut, trend].min(), inputs[:cut, trend].max()
            horizon = np.maximum((inputs[later, trend] - last) / (last - first or 1), 1e-6)
        if trend is not None and trend not in unused:
            block[:, trend] = np.minimum(block[:, trend], last)
            dependence = PartialDependence.of(lambda moved: run(moved)[:, 0], blocks[member], trend)
        held = target[result.held_rows[member]]
        calibration = Calibration.of(result.held_outputs[member], held, recipe.serving.coverage)
        return _Forecast(run(block), later, horizon, dependence, calibration)

    found = [*map(forecast, range(len(trials)))]
    return [found[at : at + origins] for at in range(0, len(found), origins)]
