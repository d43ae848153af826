"""Forward validation: choosing how to use a table's time, on rows later than those fitted.

Quick networks are fitted on the rows before each of two origins: with every part of the time,
without its trend, and without its season. Their errors on the rows that follow choose among those,
choose how the trend goes on, and show how much wider intervals must be after the last row.
"""

from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import tf
from mlpserve_training.data.dataset import Dataset, GraphColumns
from mlpserve_training.data.split import Fold, Indices, cross_folds
from mlpserve_training.fitting.intervals import Calibration, conformal
from mlpserve_training.fitting.loop import Progress, fit
from mlpserve_training.fitting.member_settings import member_settings
from mlpserve_training.fitting.rows import TrainingRows
from mlpserve_training.fitting.trend import CONTINUATIONS, DAMPED, LEVEL, Continuation, History
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.members import Members, Signals
from mlpserve_training.networks.sizing import trial_size
from mlpserve_training.recipe.sections import Recipe

_ORIGINS = (0.6, 0.8)  # each is followed by a fifth of the rows
_LEAST_ROWS = 60
_LEAST_TIMES = 8
_MOST_ROWS = 60_000
# A change from the usual choice must leave under this share of its squared error, at every origin.
_CLEAR_GAIN = 0.97


@dataclass(frozen=True)
class Outlook:
    """How to answer for times after the table's last."""

    unused: tuple[int, ...] = ()  # columns of the graph's input that the networks go without
    continuation: Continuation = DAMPED
    spread: float = 0  # see `trend.carried_on`
    summary: str = "too few rows to validate forward"


@dataclass(frozen=True)
class _Forecast:
    """One network's outputs for the rows after its origin."""

    outputs: Floats  # [rows, 3]
    rows: Indices
    beyond: Matrix  # how far each lies after the origin, in spans of the rows before it
    history: History | None
    calibration: Calibration  # on rows before the origin that the network held back

    def continued(self, continuation: Continuation) -> Floats:
        outputs = self.outputs.copy()
        if self.history:
            base, share = self.history.slope(continuation)
            outputs[:, 0] += self.beyond * (base + share * outputs[:, 0])
        return outputs


def look_ahead(
    dataset: Dataset, rows: TrainingRows, recipe: Recipe, deadline: float, progress: Progress | None
) -> Outlook:
    columns = GraphColumns(dataset)
    starts = np.flatnonzero(np.diff(dataset.train.groups, prepend=-1))
    if rows.count < _LEAST_ROWS or len(starts) < _LEAST_TIMES:
        return Outlook(tuple(columns.replaced))
    # A sample's callers may ask about any of its times, so it keeps its trend.
    optional = [
        [columns.trend] if columns.trend is not None and dataset.in_sequence else [],
        columns.season,
    ]
    variants = [[], *(part for part in optional if 0 < len(part) < columns.count)]
    forecasts = _forecasts(dataset, rows, variants, starts, recipe, deadline, progress)

    def errors(variant: int, continuation: Continuation) -> Matrix:
        """The mean squared error after each origin."""
        gaps = (
            (one, one.continued(continuation)[:, 0] - rows.target[one.rows])
            for one in forecasts[variant]
        )
        return np.array(
            [np.average(gap**2, weights=rows.weights_of(one.rows)) for one, gap in gaps]
        )

    def best(trials: list[Matrix]) -> int:
        clear = (np.array(trials) < _CLEAR_GAIN * trials[0]).all(axis=1)
        return int(np.where(clear, np.sum(trials, axis=1), np.inf).argmin())

    continuation = CONTINUATIONS[best([errors(0, way) for way in CONTINUATIONS])]
    variant = best([errors(at, continuation) for at in range(len(variants))])
    unused, chosen = variants[variant], forecasts[variant]
    trendless = columns.trend in (None, *unused)
    needed = [
        one.calibration.excess(one.continued(continuation), rows.target[one.rows]) / one.beyond**0.5
        for one in chosen
    ]
    season = "no season" if {*columns.season} <= {*unused} else "a season"
    return Outlook(
        (*columns.replaced, *unused),
        LEVEL if trendless else continuation,
        max(conformal(np.concatenate(needed), recipe.serving.coverage), 0),
        f"{season}, and {'no trend' if trendless else f'a trend that {continuation}'}",
    )


def _forecasts(
    dataset: Dataset,
    rows: TrainingRows,
    variants: list[list[int]],
    starts: Indices,
    recipe: Recipe,
    deadline: float,
    progress: Progress | None,
) -> list[list[_Forecast]]:
    """For each variant, which lists the columns that it goes without, one for each origin."""
    columns, step = GraphColumns(dataset), -(-rows.count // _MOST_ROWS)
    trend, groups = columns.trend, dataset.train.groups
    nearest = np.abs(starts[3:, None] - np.multiply(_ORIGINS, rows.count)).argmin(axis=0)
    cuts = [*np.unique(starts[3:][nearest]).tolist(), rows.count]
    signals = Signals(dataset, rows.features, columns.replaced)
    inputs = np.asarray(signals(rows.features[: rows.count]))
    trials = [*product(variants, pairwise(cuts))]
    # Every trial gets its own copy of the earlier rows, in which what it goes without is constant.
    blocks, picks, folds = list[Floats](), list[Indices](), list[Fold]()
    for unused, (cut, _) in trials:
        picks.append(pick := np.arange(0, cut, step))
        fitted, held = cross_folds(groups[pick], "ordered", 6, recipe.seed, dataset.in_sequence)[0]
        folds.append((fitted + (start := sum(map(len, blocks))), held + start))
        blocks.append(inputs[pick])
        blocks[-1][:, signals.made_from(unused)] = 0
    size = trial_size(len(inputs) // step, signals.width, recipe.preset or "default")
    styles, chosen = [*size.styles.values()] * len(trials), np.concatenate(picks)
    members = Members(signals, inputs, size.design, styles, recipe.seed)
    settings = member_settings(size, styles, recipe, deadline, members.curves.ramps)
    settings, weights = replace(settings, team=len(cuts) - 1), rows.weights_of(chosen)
    result = fit(
        members, np.vstack(blocks), rows.target[chosen], folds, settings, progress, weights
    )

    def forecast(member: int) -> _Forecast:
        unused, (cut, end) = trials[member]
        own = [tf.constant(weight[member : member + 1]) for weight in result.weights]

        def run(block: Floats) -> Floats:
            return np.asarray(members.forward(own, block[None], None)[0])

        later = np.arange(cut, end, -(-(end - cut) // settings.most_held))
        block, history = inputs[later], None
        block[:, signals.made_from(unused)] = 0
        beyond = (later + 1 - cut) / cut
        if trend is not None:
            first, last = inputs[:cut, trend].min(), inputs[:cut, trend].max()
            beyond = np.maximum((inputs[later, trend] - last) / (last - first or 1), 1e-6)
        if trend is not None and trend not in unused:
            block[:, trend] = np.minimum(block[:, trend], last)
            history = History.of(lambda moved: run(moved)[:, 0], blocks[member], trend)
        held = rows.target[chosen[result.held_rows[member]]]
        calibration = Calibration.of(result.held_outputs[member], held, recipe.serving.coverage)
        return _Forecast(run(block), later, beyond, history, calibration)

    found, origins = [*map(forecast, range(len(trials)))], len(cuts) - 1
    return [found[at : at + origins] for at in range(0, len(found), origins)]
