"""What several versions answer for the same rows, taken from a table or from the records."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import polars as pl

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix
from mlpserve.inference.predictor import Predictor
from mlpserve.records.layout import ModelRecords
from mlpserve.records.recent import latest_rows
from mlpserve.scoring.evaluation import evaluate
from mlpserve.scoring.frames import frame_columns
from mlpserve.scoring.scorer import run_each
from mlpserve.tables import ReadOptions


@dataclass(frozen=True)
class Answers:
    values: list[Matrix]  # `[outputs, rows]` for each version
    actual: Matrix | None  # None for records that have no actual values yet
    seconds: Matrix | None  # when each row was recorded, if it was
    notes: list[str]


def on_table(
    predictors: Sequence[Predictor],
    source: Path,
    options: ReadOptions,
    target: str | None,
    keep_going: bool,
) -> Answers:
    """The rows that have a target, and that every version can score."""
    found = [
        evaluate(one, source, options, target, keep_going=keep_going, keep_rows=True)
        for one in predictors
    ]
    scored = [one.rows for one in found if one.rows]
    shared = reduce(np.intersect1d, [rows.keys for rows in scored])
    if not len(shared):
        raise InvalidInput(f"{source} has no row that every version can score")
    kept = [np.isin(rows.keys, shared) for rows in scored]
    notes = [note for one in found for note in one.tally.notes]
    notes += [f"warning: {text}" for one in found for text in one.tally.warnings]
    values = [rows.values[:, mask] for rows, mask in zip(scored, kept, strict=True)]
    return Answers(values, scored[0].actual[kept[0]], None, [*dict.fromkeys(notes)])


def on_records(predictors: Sequence[Predictor], records: ModelRecords, count: int) -> Answers:
    """The latest rows, scored anew. Any that a version refuses are left out and counted."""
    recorded, notes = latest_rows(records, count), list[str]()
    values = [_rescore(one, recorded.features, notes) for one in predictors]
    kept = ~np.isnan(sum(answers[0] for answers in values))
    if not kept.any():
        raise InvalidInput(" ".join(["no recorded row can be scored.", *notes]))
    actual = None if recorded.actual is None else recorded.actual[kept]
    return Answers([answers[:, kept] for answers in values], actual, recorded.seconds[kept], notes)


def _rescore(predictor: Predictor, frame: pl.DataFrame, notes: list[str]) -> Matrix:
    """The outputs, with NaN for the rows that are refused."""
    label = f"{predictor.bundle.name}:{predictor.bundle.version}"
    for feature in predictor.schema.features:
        if feature.name not in frame.columns and not feature.optional:
            raise InvalidInput(
                f"{label} needs the feature {quote(feature.name)}, which the recorded rows lack; "
                "use a table that has it"
            )
        if feature.numeric and frame.schema.get(feature.name) == pl.String:
            # Another version had it as a category, so its numbers were recorded as text.
            numbers = frame[feature.name].cast(pl.Float64, strict=False)
            if numbers.null_count() == frame[feature.name].null_count():
                frame = frame.with_columns(numbers)
    encoded, refusals = predictor.validator.sift(frame_columns(frame, predictor.schema.names))
    good = np.ones(len(frame), bool)
    if faults := [*refusals]:
        good[[fault.row or 0 for fault in faults]] = False
        cause = f"{quote(faults[0].feature)}: {faults[0].message}"
        notes.append(
            f"Left out {counted(len(faults), 'row')} that {label} refuses; the first: {cause}."
        )
    values = np.full((len(predictor.bundle.manifest.outputs), len(frame)), np.nan)
    if good.any():
        values[:, good] = run_each(predictor, encoded[good])
    return values
