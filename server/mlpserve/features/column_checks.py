"""The column form of validation: whole arrays are encoded and screened in NumPy.

Only the cells that fail go to pydantic, so that a column and a row give the same message.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import SchemaValidator, ValidationError, core_schema

from mlpserve.errors import InvalidInput, Remark, quote
from mlpserve.features.encoded import Coded, Column, Matrix
from mlpserve.features.faults import MAX_DETAILS
from mlpserve.features.kinds import Feature

# Values go to pydantic in pieces, which bounds the errors it collects and its hold on the GIL.
PIECE_ROWS = 1000
CODED_ROWS = 64  # from this many, text is checked once for each distinct value


class ColumnChecks:
    """Stateless once built, so any thread may call it."""

    def __init__(
        self, features: Sequence[Feature], cells: Sequence[core_schema.CoreSchema]
    ) -> None:
        """`cells` holds each feature's `cell_schema`."""
        self._features = features
        self._cells = [SchemaValidator(core_schema.list_schema(cell)) for cell in cells]
        self._takes_null = np.array([feature.takes_null for feature in features])
        self._lowest, self._highest = np.array([f.limits for f in features]).T.copy()
        self._tightest = self._lowest.max(), self._highest.min()

    def encode(self, index: int, column: Column) -> NDArray[Any]:
        """One feature's column, infinite where a value is bad."""
        if isinstance(column, Coded):
            return self.encode(index, column.values).take(column.codes)
        if isinstance(column, np.ndarray):
            if (direct := self._features[index].encode_array(column)) is not None:
                return direct
            if column.dtype.kind not in "fiu":
                return self.encode(index, [value_at(column, i) for i in range(len(column))])
            values, codes = np.unique(column, return_inverse=True)
            distinct = [value_at(values, i) for i in range(len(values))]
            return self.encode(index, Coded(distinct, codes))
        if len(column) >= CODED_ROWS and (coded := _as_coded(column)):
            return self.encode(index, coded)
        encoded = np.full(len(column), np.inf)
        for at in range(0, len(column), PIECE_ROWS):
            piece = column[at : at + PIECE_ROWS]
            try:
                encoded[at : at + len(piece)] = self._cells[index].validate_python(piece)
            except ValidationError as error:
                bad = {found["loc"][0] for found in error.errors(include_url=False)}
                good = [row for row in range(len(piece)) if row not in bad]
                encoded[at:][good] = self._cells[index].validate_python([piece[i] for i in good])
        return encoded

    def refuse_faults(self, encoded: Matrix, sent: Callable[[int, int], object]) -> None:
        if self.within_limits(encoded):
            return
        bad = self.bad_cells(encoded)
        cells = islice(cells_of(bad), MAX_DETAILS)
        if faults := [self.fault(encoded, sent, row, column) for row, column in cells]:
            raise InvalidInput.of(faults, int(np.count_nonzero(bad)))

    def within_limits(self, encoded: Matrix) -> bool:
        """False if any cell is missing."""
        low, high = self._tightest
        if low <= encoded.min() and encoded.max() <= high:
            return True
        return bool(((encoded >= self._lowest) & (encoded <= self._highest)).all())

    def bad_cells(self, encoded: Matrix) -> NDArray[np.bool_]:
        within = (encoded >= self._lowest) & (encoded <= self._highest)
        bad: NDArray[np.bool_] = ~(within | (np.isnan(encoded) & self._takes_null))
        return bad

    def fault(
        self, encoded: Matrix, sent: Callable[[int, int], object], row: int, column: int
    ) -> Remark:
        feature = self._features[column]
        value = None if np.isnan(encoded[row, column]) else sent(row, column)
        try:
            self._cells[column].validate_python([value])
        except ValidationError as error:
            return Remark(row, feature.name, feature.fault(error.errors()[0]))
        raise AssertionError(f"the array check and pydantic disagree about {quote(value)}")


def _as_coded(column: Sequence[Any]) -> Coded | None:
    """Text with repeats, as codes. Among other types, 1, 1.0 and True would count as one value."""
    if not {*map(type, column)} <= {str, type(None)}:
        return None
    distinct = dict.fromkeys(column)
    if len(distinct) > len(column) // 2:
        return None
    codes = dict(zip(distinct, range(len(distinct)), strict=True))
    return Coded([*distinct], np.fromiter(map(codes.__getitem__, column), np.intp, len(column)))


def cells_of(mask: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """Each true cell's (row, column), row by row."""
    return (divmod(int(flat), mask.shape[1]) for flat in np.flatnonzero(mask))


def values_of(column: Column | None, count: int) -> list[object]:
    if isinstance(column, Coded):
        return [*map(column.values.__getitem__, column.codes.tolist())]
    if isinstance(column, list | tuple):
        return [*column]
    return [value_at(column, row) for row in range(count)]


def value_at(column: Column | None, row: int) -> object:
    if not isinstance(column, np.ndarray):
        return None if column is None else column[row]
    timed = column.dtype.kind in "mM"  # in nanoseconds, these would become integers
    value = column[row].astype(f"{column.dtype.kind}8[us]").item() if timed else column.item(row)
    return None if value != value else value
