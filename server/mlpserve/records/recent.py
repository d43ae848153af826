"""A model's recorded rows as a frame of features, whichever version answered them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from mlpserve.errors import InvalidInput, nearest, quote
from mlpserve.features.encoded import Matrix
from mlpserve.records.layout import (
    TARGET_KEY,
    TIME,
    ModelRecords,
    Segment,
    feature_of,
    recorded_models,
    segments,
)
from mlpserve.records.matching import Actuals, Matches, consistently, joined, read_file

_EXPORTED_ROWS = 500_000


@dataclass(frozen=True)
class RecordedRows:
    """The oldest row comes first. Numbers are floats, and other features the text that was sent."""

    features: pl.DataFrame
    seconds: Matrix  # since 1970
    actual: Matrix | None

    @classmethod
    def of(cls, recorded: pl.DataFrame, actual: Matrix | None) -> Self:
        names = {column: name for column in recorded.columns if (name := feature_of(column))}
        features = pl.DataFrame([recorded[column].alias(name) for column, name in names.items()])
        return cls(features, recorded[TIME].to_physical().to_numpy() / 1e6, actual)


def prediction_files(records: ModelRecords) -> list[Segment]:
    """Of every version, in the order in which they were finished."""
    files = [
        file for version in records.versions() for file in segments(records.predictions(version))
    ]
    return sorted(files, key=lambda file: file.last)


def no_predictions(records: ModelRecords) -> str:
    others = [model.name for model in recorded_models(records.root) if model != records]
    hint = nearest(records.name, others) or "; `mlpserve serve --records DIR` records them"
    return f"{records.root} holds no predictions of {quote(records.name)}{hint}"


def latest_rows(records: ModelRecords, count: int) -> RecordedRows:
    """The latest rows that have actual values, one for each id; with none, the latest of all."""

    def read() -> RecordedRows:
        if not (files := prediction_files(records)):
            raise InvalidInput(no_predictions(records))
        actuals = Actuals.of(records)
        matches = Matches.of(files, actuals)
        if len(slots := matches.latest(count)):
            return RecordedRows.of(matches.rows(slots), actuals.values[slots])
        tables, rows = [], 0
        while files and rows < count:
            tables.append(read_file(files.pop()))
            rows += len(tables[-1])
        recorded = joined(reversed(tables)).sort(TIME, maintain_order=True)
        return RecordedRows.of(recorded.tail(count), None)

    return consistently(records, read)


def labelled_rows(records: ModelRecords) -> Iterator[RecordedRows]:
    """Every row that has an actual value, one for each id, in parts. Call it `consistently`."""
    actuals = Actuals.of(records)
    matches = Matches.of(prediction_files(records), actuals)
    slots = matches.latest()
    for part in np.split(slots, range(_EXPORTED_ROWS, len(slots), _EXPORTED_ROWS)):
        if len(part):
            yield RecordedRows.of(matches.rows(part), actuals.values[part])


def latest_columns(records: ModelRecords) -> tuple[dict[str, pl.DataType], str | None] | None:
    """The features and the target of the version that answered last, if any has answered."""

    def read() -> tuple[dict[str, pl.DataType], str | None] | None:
        if not (files := prediction_files(records)):
            return None
        schema = read_file(files[-1]).schema
        features = RecordedRows.of(pl.DataFrame(schema.empty_table()), None).features
        return dict(features.schema), (schema.metadata or {}).get(TARGET_KEY, b"").decode() or None

    return consistently(records, read)
