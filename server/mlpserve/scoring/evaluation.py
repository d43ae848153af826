"""Scoring a model against a table that holds the target."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix
from mlpserve.inference.predictor import Predictor
from mlpserve.scoring import pipeline
from mlpserve.scoring.scorer import KEEP_GOING, Inputs, ScoringSummary, score, tolerate, unbroken
from mlpserve.scoring.scores import scores
from mlpserve.tables import ReadOptions
from mlpserve.tables.detect.totals import OUTER_ROWS, outer_sum
from mlpserve.tables.source import Piece, Source
from mlpserve.tables.table import Table

_WILD = 30  # times the error that three rows in four stay within
_CHANCE_ROWS = 50  # among more, no real row is the sum of all the others


class ScoredRows(NamedTuple):
    keys: NDArray[np.int64]  # rising, and the same for a row whichever version scored it
    actual: Matrix
    values: Matrix  # [outputs, rows]


@dataclass(frozen=True)
class Evaluation:
    target: str
    scores: dict[str, float | None]
    coverage: float | None  # the share of rows whose target lies within the interval
    tally: ScoringSummary
    rows: ScoredRows | None = None


class _Compared(NamedTuple):
    """The rows of one piece that count."""

    actual: Matrix
    values: Matrix  # [outputs, rows]
    tally: ScoringSummary
    places: dict[int, str]  # of the worst row and those at either end, for messages
    numbers: NDArray[np.int64]  # each row's number in its file
    weights: Matrix


def evaluate(
    predictor: Predictor,
    source: object,
    options: ReadOptions,
    target: str | None = None,
    progress: pipeline.Progress = lambda share, rows: None,
    keep_going: bool = False,
    keep_rows: bool = False,
    weight: str | None = None,
) -> Evaluation:
    """`source` is a path or a frame.

    Rows with no target are left out and counted, and with `keep_going` so are bad ones.
    """
    target = target or predictor.schema.target
    if target is None:
        raise InvalidInput("the model does not know its target's name; give it with --target")
    inputs = Inputs.of(predictor.bundle, options)
    sources, notes = (
        inputs.open(source) if isinstance(source, Path) else ([Source(source, inputs.options)], [])
    )
    compare = partial(_compare, inputs, predictor, target, weight, keep_going)
    total, parts, places = ScoringSummary(notes=notes), [], dict[int, str]()
    kept, also = list[ScoredRows](), [target, *filter(None, [weight])]
    for piece, share in pipeline.Pieces(sources, inputs).results(compare, also=also):
        actual, (guess, *ends) = piece.actual, piece.values
        within = (ends[0] <= actual) & (actual <= ends[1]) if ends else np.zeros(len(actual))
        parts.append(np.stack([actual, guess, within, piece.weights]))
        if keep_rows:
            kept.append(ScoredRows((len(kept) << 40) + piece.numbers, actual, piece.values))
        places |= {total.rows + row: place for row, place in piece.places.items()}
        total.add(piece.tally)
        progress(share, total.rows)
    if not total.rows:
        cause = f": {total.warnings[0]}" if total.failed else ""
        label = source if isinstance(source, Path) else sources[0].label
        raise InvalidInput(f"{label} has no usable rows with a value of {quote(target)}{cause}")
    actual, predicted, within, weights = columns = np.hstack(parts)
    rows = ScoredRows(*map(np.hstack, zip(*kept, strict=True))) if keep_rows else None
    squares = np.square(actual - predicted)
    wild = squares > _WILD**2 * np.quantile(squares, 0.75)
    if (
        (row := outer_sum(actual)) in places
        and row is not None
        and _is_totals(row, actual, predicted)
    ):
        fault = f"{places[row]} is the sum of the other rows, so it would swamp the scores"
        if not keep_going:
            raise InvalidInput(f"{fault}{KEEP_GOING}")
        total.add(ScoringSummary(rows=-1, failed=1, remarks={"could not be scored": (1, fault)}))
        actual, predicted, within, weights = np.delete(columns, row, axis=1)
        rows = rows and ScoredRows._make(np.delete(part, row, axis=-1) for part in rows)
    elif squares[wild].sum() > squares.sum() / 2:
        total.notes.append(
            f"Most of the squared error comes from {counted(int(wild.sum()), 'row')}. Check for "
            f"missing markers and totals; the worst is {places[int(squares.argmax())]}."
        )
    if not weights.any():
        raise InvalidInput(f"every weight in {quote(weight)} is 0")
    coverage = float(within.mean()) if predictor.bundle.manifest.intervals else None
    return Evaluation(target, scores(actual, predicted, weights), coverage, total, rows)


def _is_totals(row: int, actual: Matrix, predicted: Matrix) -> bool:
    """A real row that happens to equal the sum is predicted about as well as the others."""
    errors = np.abs(actual - predicted)
    return bool(errors[row] > 3 * np.delete(errors, row).max() or len(errors) > _CHANCE_ROWS)


def _compare(
    inputs: Inputs,
    predictor: Predictor,
    target: str,
    weight: str | None,
    keep_going: bool,
    piece: Piece,
) -> _Compared:
    table, tally = inputs.named(piece.read()), ScoringSummary()
    if not keep_going:
        table = unbroken(table, tally)
    name = table.require(target)
    actual = table.read_numbers(name)
    known, broken = ~np.isnan(actual.array), dict(table.broken)
    if not tolerate(table, name, actual, tally):
        damaged = np.setdiff1d(actual.damaged, [*table.suspects, *broken]).astype(np.int64)
        if not keep_going:
            table.refuse_damage({name: replace(actual, damaged=damaged)})
        broken |= {row: table.damage(name, actual, row) for row in damaged.tolist()}
    known[[*broken]] = True  # so that they are counted as bad rows
    if not known.all():
        first = table.where(int(known.argmin()))
        tally.remark("had no target, and did not count", int((~known).sum()), first)
    table = replace(table, broken=broken).only(known)
    scored = score(table, inputs, predictor, keep_going)
    tally.add(replace(scored.tally, rows=len(table) - len(scored.errors)))
    rows = np.delete(np.arange(len(table)), [*scored.errors])
    truth, values = actual.array[known][rows], scored.values[:, rows]
    worst = [int(np.abs(truth - values[0]).argmax())] if len(rows) else []
    ends = [*range(len(rows))[:OUTER_ROWS], *range(len(rows))[-OUTER_ROWS:]]
    places = {at: table.show(name, rows[at]) for at in worst + ends}
    weights = _weights(table, table.require(weight), rows) if weight else np.ones(len(rows))
    return _Compared(truth, values, tally, places, table.places[rows], weights)


def _weights(table: Table, name: str, rows: NDArray[np.int64]) -> Matrix:
    weights = table.read_numbers(name).array[rows]
    if len(bad := rows[~(weights >= 0)]):
        raise InvalidInput(f"{table.show(name, bad[0])} is no weight, which is a number from 0 up")
    return weights
