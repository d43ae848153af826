"""Actual values from a user's table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from mlpserve.base.atomic_write import writing_to
from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import FLOAT32_MAX
from mlpserve.features.ids import MAX_ID_CHARACTERS
from mlpserve.records.actuals import store_actuals
from mlpserve.records.layout import ModelRecords
from mlpserve.records.matching import Actuals, Matches, consistently, keys_of
from mlpserve.records.recent import latest_columns, no_predictions, prediction_files
from mlpserve.tables import ReadOptions, Table, read_table


@dataclass(frozen=True)
class Added:
    stored: int
    unmatched: int  # distinct ids with no recorded prediction so far
    notes: list[str]


def add_actuals(
    records: ModelRecords,
    source: Path,
    options: ReadOptions,
    id_column: str,
    target: str | None,
) -> Added:
    """Store all of a table's values, or none. A row whose value is missing is passed over."""
    usual = target or (latest_columns(records) or (None, None))[1]
    table = read_table(source, options, [id_column, *filter(None, [usual])])
    id_name = table.require(id_column)
    name = _value_column(table, id_name, target, usual)
    table = table.silencing(other for other in table.names if other != name)
    values, notes = table.numbers(name), [*table.notes]
    known = ~np.isnan(values)
    if not known.any():
        raise InvalidInput(f"{table.label} has no value in the column {quote(name)}")
    if not known.all():
        count, first = int(np.count_nonzero(~known)), table.where(int(known.argmin()))
        notes.append(f"Passed over {counted(count, 'row')} with no value; the first: {first}.")
    table, values = table.only(known), values[known]
    if (huge := np.abs(values) > FLOAT32_MAX).any():
        raise InvalidInput(f"{table.show(name, int(huge.argmax()))} is beyond the range of float32")
    ids = _ids(table, id_name)
    with writing_to(records.root):
        store_actuals(records, ids.to_list(), values)
    if not prediction_files(records):
        notes.append(f"The values will wait, since {no_predictions(records)}")
    return Added(len(ids), _unmatched(records, ids), notes)


def _value_column(table: Table, id_name: str, target: str | None, usual: str | None) -> str:
    """The column that the user named, or the model's target, or the only other one."""
    if usual and (target or table.find([usual])):
        name = table.require(usual)
    elif len(table.names) == 2:
        (name,) = {*table.names} - {id_name}
    else:
        raise InvalidInput(f"name the column of actual values in {table.label} with --target")
    if name == id_name:
        raise InvalidInput(f"the column {quote(name)} cannot hold both the ids and the values")
    return name


def _ids(table: Table, name: str) -> pl.Series:
    """As text, exactly as written. A workbook's 7 is a float, and must not become "7.0"."""
    column = table.frame[name]
    if column.dtype.is_float():
        largest = 2**53 if column.dtype == pl.Float64 else 2**24
        inexact = (column % 1 != 0) | (column.abs() > largest)
        _refuse(table, name, inexact, "is not an exact integer; store the ids as text")
        ids = column.cast(pl.Int64).cast(pl.String)
    else:
        ids = table.text(name).str.strip_chars()
    lengths = ids.str.len_chars().fill_null(0)
    _refuse(table, name, lengths == 0, "is not an id, though the row has a value")
    _refuse(table, name, lengths > MAX_ID_CHARACTERS, f"is over {MAX_ID_CHARACTERS} characters")
    return ids


def _refuse(table: Table, name: str, bad: pl.Series, cause: str) -> None:
    if bad.any():
        raise InvalidInput(f"{table.show(name, bad.arg_true()[0])} {cause}")


def _unmatched(records: ModelRecords, ids: pl.Series) -> int:
    keys = keys_of(ids.unique()).copy()
    keys.sort()
    sent = Actuals(keys, np.zeros(len(keys)))
    matches = consistently(records, lambda: Matches.of(prediction_files(records), sent))
    return int(np.count_nonzero(matches.times == 0))
