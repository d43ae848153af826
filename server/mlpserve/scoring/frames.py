"""Rows as a Python caller holds them, on their way to the validator. Imports no frame library.

A frame's numbers and plain datetimes become arrays, with NaN or NaT for missing. Other columns are
dictionary-encoded, with None for missing, so that each distinct value is checked once.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mlpserve.errors import InvalidInput, quote
from mlpserve.features import column_names
from mlpserve.features.encoded import Coded, Column
from mlpserve.features.validator import Rows, Validator


def to_rows(rows: Any, validator: Validator) -> Rows:
    """Validate a frame, one dict, a dict of columns, a list of dicts or of lists, or an array."""
    names = validator.schema.names
    if isinstance(rows, dict):
        if _has_items(next(iter(rows.values()), None)):
            return validator.columns({name: _column(name, cells) for name, cells in rows.items()})
        return validator.rows([rows])
    if isinstance(rows, list | tuple):
        if rows and isinstance(rows[0], np.ndarray):
            # In an array, NaN means missing.
            rows = [[None if v != v else v for v in np.ravel(row).tolist()] for row in rows]
        elif rows and len(names) > 1 and isinstance(rows[0], int | float | str | np.number):
            rows = [rows]
        return validator.rows(rows)
    if hasattr(rows, "collect_schema") and not hasattr(rows, "height"):  # a polars LazyFrame
        rows = rows.collect()
    if hasattr(rows, "columns") and hasattr(rows, "dtypes") and not _is_matrix(rows, names):
        return validator.columns(frame_columns(rows, names))
    if hasattr(rows, "iloc") and _is_one_row(rows, names):
        return to_rows(rows.to_frame().T, validator)
    if not hasattr(rows, "__array__"):
        kind = type(rows).__name__
        raise InvalidInput(f"rows are a frame, dicts, lists or an array, not {kind}")
    array = np.asarray(rows)
    if array.ndim == 1:
        array = array[:, None] if len(names) == 1 else array[None, :]
    return validator.matrix(array)


def _has_items(cells: object) -> bool:
    return isinstance(cells, list | tuple) or bool(getattr(cells, "shape", ()))


def _column(name: str, cells: Any) -> Column:
    if not _has_items(cells) or len(getattr(cells, "shape", ())) > 1:
        raise InvalidInput(f"{quote(name)} must be a column with one value for each row")
    if isinstance(cells, list | tuple | np.ndarray):
        return cells
    if hasattr(cells, "factorize"):
        return _from_pandas(cells)
    return _from_polars(cells) if hasattr(cells, "drop_nulls") else np.asarray(cells)


def _is_matrix(frame: Any, names: Sequence[str]) -> bool:
    """Whether pandas numbered a frame's columns for want of names, and no feature is so named."""
    return type(frame.columns).__name__ == "RangeIndex" and not any(map(str.isdigit, names))


def _is_one_row(series: Any, names: Sequence[str]) -> bool:
    """Whether a pandas series is labelled by column names, and so is not a column itself."""
    if series.ndim > 1 or series.index.dtype.kind != "O":
        return False
    return len(names) > 1 or column_names.fold(str(series.name)) != column_names.fold(names[0])


def frame_columns(frame: Any, names: Iterable[str]) -> dict[str, Column]:
    """Those of `names` that the frame has, in whatever order and letter case it has them."""
    wanted = [*names]
    if not hasattr(frame, "iloc"):
        places = column_names.match(wanted, frame.columns)
        return {name: _from_polars(frame.to_series(at)) for name, at in places.items()}
    own = frame.columns.tolist()
    # As in training, a nameless index counts only if it holds times.
    nameless = "index" if frame.index.dtype.kind == "M" and "index" not in own else ""
    labels = [*map(str, own), *(str(level or nameless) for level in frame.index.names)]
    columns = {}
    for name, at in column_names.match(wanted, labels).items():
        column = frame[own[at]] if at < len(own) else frame.index.get_level_values(at - len(own))
        columns[name] = _from_pandas(column)
    return columns


def _from_pandas(column: Any) -> Column:
    kind, plain = column.dtype.kind, isinstance(column.dtype, np.dtype)
    if kind in "fiumM" and plain:
        return np.asarray(column.to_numpy())
    if kind in "fiu":
        return np.asarray(column.to_numpy(dtype=np.float64, na_value=np.nan))
    try:
        codes, distinct = column.factorize()
    except TypeError:  # lists or dicts, which the validator refuses by row
        return list(column)
    # A missing cell has the code -1, which picks the last value.
    return Coded([*distinct.tolist(), None], codes)


def _from_polars(column: Any) -> Column:
    kind = column.dtype
    if kind.is_numeric():
        return np.asarray((column.cast(float) if kind.is_decimal() else column).to_numpy())
    if kind.base_type().__name__ in ("Date", "Datetime") and not getattr(kind, "time_zone", None):
        return np.asarray(column.to_numpy())
    if kind.is_nested() or kind.is_object() or len(column) <= 64:
        return list(column.to_list())
    distinct = column.drop_nulls().unique()
    if distinct.is_empty():
        return Coded([None], np.zeros(len(column), dtype=np.intp))
    codes = column.replace_strict(distinct, range(len(distinct)), default=len(distinct))
    return Coded([*distinct.to_list(), None], codes.to_numpy())
