"""Scoring a model against a table that holds the target."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix
from mlpserve.inference.predictor import Predictor
from mlpserve.scoring import pipeline
from mlpserve.scoring.scorer import Inputs, ScoringSummary, score, tolerate, unbroken
from mlpserve.scoring.scores import scores
from mlpserve.tables import ReadOptions
from mlpserve.tables.source import Piece

_WILD = 30  # times the error that three rows in four stay within


class _Miss(NamedTuple):
    error: float
    place: str


@dataclass(frozen=True)
class Evaluation:
    target: str
    scores: dict[str, float | None]
    coverage: float | None  # the share of rows whose target lies within the interval
    tally: ScoringSummary


def evaluate(
    predictor: Predictor,
    source: Path,
    options: ReadOptions,
    target: str | None = None,
    progress: pipeline.Progress = lambda share, rows: None,
) -> Evaluation:
    """Rows with no target are left out and counted. Raises `InvalidInput` at any other bad row."""
    target = target or predictor.schema.target
    if target is None:
        raise InvalidInput("the model does not know its target's name; give it with --target")
    inputs = Inputs.of(predictor.bundle, options)
    files, notes = pipeline.table_files(source)
    pieces = pipeline.Pieces(files, inputs)
    compare = partial(_compare, inputs, predictor, target)
    total, pairs, within, worst = ScoringSummary(notes=notes), [], 0, _Miss(0, "")
    for (actual, values, tally, miss), share in pieces.results(compare, also=[target]):
        pairs.append(np.stack([actual, values[0]]))
        if len(values) > 1:
            within += int(np.count_nonzero((values[1] <= actual) & (actual <= values[2])))
        total.add(tally)
        worst = max(worst, miss)
        progress(share, total.rows)
    if not total.rows:
        raise InvalidInput(f"{source} has no rows with a value of {quote(target)}")
    coverage = within / total.rows if predictor.bundle.manifest.intervals else None
    actual, predicted = np.hstack(pairs)
    squares = np.square(actual - predicted)
    wild = squares > _WILD**2 * np.quantile(squares, 0.75)
    if squares[wild].sum() > squares.sum() / 2:
        total.notes.append(
            f"Most of the squared error comes from {counted(int(wild.sum()), 'row')}. Check for "
            f"missing markers and totals; the worst is {worst.place}."
        )
    return Evaluation(target, scores(actual, predicted), coverage, total)


def _compare(
    inputs: Inputs, predictor: Predictor, target: str, piece: Piece
) -> tuple[Matrix, Matrix, ScoringSummary, _Miss]:
    tally = ScoringSummary()
    table = unbroken(inputs.named(piece.read()), tally)
    name = table.require(target)
    actual = table.read_numbers(name)
    if not tolerate(table, name, actual, tally):
        table.refuse_damage({name: actual})
    known = ~np.isnan(actual.array)
    if not known.all():
        first = table.where(int(known.argmin()))
        tally.remark("had no target, and did not count", int((~known).sum()), first)
        table = table.only(known)
    scored = score(table, inputs, predictor, keep_going=False)
    tally.add(scored.tally)
    truth, miss = actual.array[known], _Miss(0, "")
    if len(truth):
        errors = np.abs(truth - scored.values[0])
        row = int(errors.argmax())
        miss = _Miss(errors[row], f"{table.where(row, name)}: {table.cell(name, row)}")
    return truth, scored.values, tally, miss
