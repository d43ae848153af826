"""The recorded rows that have actual values, as a table to train on."""

from pathlib import Path

import polars as pl

from mlpserve.errors import InvalidInput, quote
from mlpserve.records.layout import ACTUAL, ModelRecords
from mlpserve.records.matching import as_text, consistently
from mlpserve.records.recent import labelled_rows, latest_columns, no_predictions
from mlpserve.tables import Source, Table
from mlpserve.tables.output import Format, writing


def export(records: ModelRecords, output: Path) -> tuple[int, str]:
    """Write the features and the target, oldest first. Returns the rows, and the target's name.

    Ids and predictions are left out, since training would learn from them.
    """
    if output.resolve().is_relative_to((records.root / records.name).resolve()):
        raise InvalidInput(f"{output} is among the records; write the table to another folder")
    if not (columns := latest_columns(records)):
        raise InvalidInput(no_predictions(records))
    kinds, target = columns[0], columns[1] or ACTUAL
    while target in kinds:
        target += "_"
    form = Format.of(output, _table(pl.DataFrame(schema=kinds)), {target: pl.Float64()})

    def write_all() -> int:
        rows = 0
        with writing(output, form) as write:
            for part in labelled_rows(records):
                recorded = part.features
                frame = pl.DataFrame([_column(recorded, *pair) for pair in kinds.items()])
                write(form.chunk(_table(frame), [pl.Series(part.actual)]))
                rows += len(frame)
            if not rows:
                raise InvalidInput(
                    f"no recorded prediction of {quote(records.name)} has an actual value yet; "
                    "`mlpserve records actuals` adds them"
                )
        return rows

    return consistently(records, write_all), target


def _column(recorded: pl.DataFrame, name: str, kind: pl.DataType) -> pl.Series:
    """An earlier version may have lacked the feature, or have had it as another kind."""
    column = recorded.get_column(name, default=pl.repeat(None, len(recorded), eager=True))
    return (as_text(column) if kind == pl.String else column.cast(kind, strict=False)).alias(name)


def _table(frame: pl.DataFrame) -> Table:
    return next(Source(frame).pieces(size=1 << 62)).read()
