"""The one input validator: every request, frame and file becomes `Rows` here.

Pydantic decides what is wrong with a value. Arrays are screened against the same limits in
`column_checks`.
"""

import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, starmap
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import SchemaValidator, ValidationError, core_schema

from mlpserve.errors import InvalidInput, Remark, TooLarge, quote
from mlpserve.features import column_names
from mlpserve.features.column_checks import (
    CODED_ROWS,
    PIECE_ROWS,
    ColumnChecks,
    cells_of,
    value_at,
    values_of,
)
from mlpserve.features.encoded import UNSEEN, Column, Matrix
from mlpserve.features.faults import MAX_DETAILS, Faults, named_schema
from mlpserve.features.ranges import Ranges
from mlpserve.features.schema import Schema

MAX_WARNINGS = 100
_PIECE_VALUES = 32_000  # wide rows go to pydantic in pieces of fewer than `PIECE_ROWS`
_SCREENED_VALUES = 1000  # below this, pydantic is done before NumPy has started
_UNSEEN_BYTES = struct.pack("d", UNSEEN)
_ROW_TYPES = {dict, list, tuple}
_JSON_TYPES = {*_ROW_TYPES, float, int, str, type(None)}


@dataclass(slots=True, eq=False)
class Rows:
    """Validated input. Only `Validator` makes these.

    `data` holds an encoded matrix (see `schema`), row by row. A batch is the join of its requests'
    buffers, so a small request never pays for an array of its own. An array that came as float32
    may stay so until `matrix` is asked for.
    """

    data: bytes | NDArray[Any]
    count: int
    # (row, column) -> the value as it was sent, where its warning cannot be worded from the matrix
    doubtful: dict[tuple[int, int], object] | None = None
    # With `keep_sent`: by column, the values as they were sent of each feature that is no number.
    sent: dict[int, list[object]] | None = None
    observed: bool = True  # False keeps made-up rows out of the drift window and the records
    usual: bool = False  # True if it is already known that no cell is `unusual`
    ids: list[str] | None = None  # the caller's own, one for each row

    @property
    def matrix(self) -> Matrix:
        if isinstance(self.data, bytes):
            return np.frombuffer(self.data).reshape(self.count, -1)
        self.data = self.data.astype(np.float64, copy=False)
        return self.data

    def piece(self, part: slice) -> "Rows":
        """Some of the rows, without what their warnings need."""
        encoded = self.matrix[part]
        sent = self.sent and {column: values[part] for column, values in self.sent.items()}
        return Rows(
            encoded, len(encoded), None, sent, self.observed, ids=self.ids and self.ids[part]
        )


class Validator:
    """Stateless once built, so any thread may call it."""

    def __init__(
        self, schema: Schema, max_rows: int = sys.maxsize, keep_sent: bool | Set[str] = False
    ) -> None:
        """`keep_sent` is for callers that need what encoding loses, such as a text's words.

        It may name the features to keep. True means all that are not numbers.
        """
        self.schema = schema
        self.max_rows = max_rows
        features = schema.features
        cells = [feature.cell_schema() for feature in features]
        self._checks = ColumnChecks(features, cells)
        self._named = SchemaValidator(core_schema.list_schema(named_schema(schema, cells)))
        self._listed = SchemaValidator(core_schema.list_schema(core_schema.tuple_schema(cells)))
        self._row = SchemaValidator(core_schema.tuple_schema(cells)).validate_python
        self.width, self.names = len(features), frozenset(schema.names)
        self.text_names = frozenset(feature.name for feature in features if not feature.numeric)
        self.numeric = schema.numeric  # as plain attributes, these are quicker to read
        self._faults = Faults(schema)
        self._most_keys = len(features) + len(schema.ignored)
        self._piece_rows = min(PIECE_ROWS, max(_PIECE_VALUES // len(features), 1))
        self._in_order: Callable[[dict[str, Any]], tuple[Any, ...]] = (
            itemgetter(*schema.names) if len(features) > 1 else lambda row: (row[schema.names[0]],)
        )
        self._pack = struct.Struct(f"{len(features)}d").pack
        # The columns in which `UNSEEN` draws a warning, and those that may draw one for any value.
        self._categories = [i for i, f in enumerate(features) if f.warns_of_unseen]
        self._assuming = [i for i, feature in enumerate(features) if feature.may_assume]
        kept = self.text_names if keep_sent is True else keep_sent or ()
        self._kept = [i for i, feature in enumerate(features) if feature.name in kept]
        self._only_limited = all(feature.only_limited for feature in features)
        self.usual = Ranges([feature.usual for feature in features])
        self._plain = Ranges(
            [(max(f.usual[0], f.limits[0]), min(f.usual[1], f.limits[1])) for f in features]
        )
        self._is_graph_input = not any(part for _, part in schema.graph_columns)

    def rows(self, rows: Sequence[Any]) -> Rows:
        """Rows as dicts, as lists in schema order or, for a one-feature model, as bare values."""
        if len(rows) != 1:
            return self._any_rows(rows)
        row = rows[0]
        if (kind := type(row)) not in _ROW_TYPES or len(row) != self.width:
            return self._any_rows(rows)
        try:  # the usual request, with nothing wrong, missing or extra
            data = self._pack(*self._row(self._in_order(row) if kind is dict else row))
        except (ValidationError, KeyError, TypeError, struct.error):
            data = b""
        if not data:
            return self._any_rows(rows)
        # The search can match across cells, but it cannot miss: the array then decides.
        if self._kept or self._assuming or (self._categories and _UNSEEN_BYTES in data):
            return self._with_sent_values(data, rows)
        return Rows(data, 1)

    def _any_rows(self, rows: Sequence[Any]) -> Rows:
        self.check_count(len(rows))
        if not (kinds := {*map(type, rows)}) <= _JSON_TYPES:
            rows = [*starmap(_by_label, enumerate(rows))]
            kinds = {*map(type, rows)}
        size = self._piece_rows
        starts = range(0, len(rows), size)
        try:
            data = b"".join([self._encode(rows[at : at + size], at, kinds) for at in starts])
        except InvalidInput:
            if kinds != {dict} or not (own := self.own_names(rows[0].keys())):
                raise
            return self.rows([{own.get(k, k): v for k, v in row.items()} for row in rows])
        return self._with_sent_values(data, rows)

    def _with_sent_values(self, data: bytes, rows: Sequence[Any]) -> Rows:
        """Encoded rows, with the values that warnings and `keep_sent` need as they were sent."""
        valid = Rows(data, len(rows))
        if self._assuming or (self._categories and _UNSEEN_BYTES in data):
            valid.doubtful = self._doubtful(
                valid.matrix, lambda row, column: self._sent(rows[row], column)
            )
        if self._kept:
            valid.sent = kept = {}
            plain = len(rows) == 1 and type(rows[0]) is tuple  # the usual request: calls add up
            for at in self._kept:
                kept[at] = [rows[0][at]] if plain else [self._sent(row, at) for row in rows]
        return valid

    def flat(self, values: Sequence[Any]) -> Rows:
        """An all-numeric model's values in one list, row after row."""
        if len(values) == self.width:
            return self.rows((values,))
        self.check_count(count := len(values) // self.width)
        if data := self._screen(values):
            return Rows(data, count)
        return self.rows([*zip(*[iter(values)] * self.width, strict=True)])

    def matrix(self, values: NDArray[Any]) -> Rows:
        """An array `[rows, features]` in schema order."""
        width = self.width
        if values.ndim != 2 or values.shape[1] != width:
            raise InvalidInput(f"the shape is {list(values.shape)}, not [rows, {width}]")
        self.check_count(len(values))
        if not (self._only_limited and values.dtype.kind in "fiu"):
            return self.columns(dict(zip(self.schema.names, values.T, strict=True)))
        narrow = values.dtype == np.float32 and self._is_graph_input
        encoded = np.ascontiguousarray(values, dtype=np.float32 if narrow else np.float64)
        if not encoded.flags.aligned:  # as after a request's JSON; it slows every later step
            encoded = encoded.copy()
        if len(encoded) <= self._plain.tiled_rows and self._plain.hold(encoded):
            return Rows(encoded, len(encoded), usual=True)
        encoded = encoded.astype(np.float64, copy=False)
        self._checks.refuse_faults(encoded, lambda row, column: encoded[row, column])
        return Rows(encoded, len(encoded))

    def columns(self, columns: Mapping[str, Column]) -> Rows:
        """One column for each feature, by name."""
        if self._kept and (own := self.own_names(columns.keys())):
            columns = {own.get(key, key): column for key, column in columns.items()}
        encoded, sent = self._encode_columns(columns)
        self._checks.refuse_faults(encoded, sent)
        valid = Rows(encoded, len(encoded), self._doubtful(encoded, sent))
        if self._kept:
            names = self.schema.names
            valid.sent = {at: values_of(columns.get(names[at]), valid.count) for at in self._kept}
        return valid

    def sift(self, columns: Mapping[str, Column]) -> tuple[Matrix, Iterator[Remark]]:
        """As `columns`, but a bad row does not stop the others.

        Returns every row, encoded, and the first fault of each row that must not be run.
        """
        encoded, sent = self._encode_columns(columns)
        bad = self._checks.bad_cells(encoded)
        rows = np.flatnonzero(bad.any(axis=1)).tolist() if bad.any() else []
        return encoded, (
            self._checks.fault(encoded, sent, row, int(bad[row].argmax())) for row in rows
        )

    def check_count(self, rows: int) -> None:
        if not rows:
            raise InvalidInput("there are no rows")
        if rows > self.max_rows:
            raise TooLarge(f"{rows:,} rows are more than the limit of {self.max_rows:,} a request")

    def check_names(self, names: Set[str]) -> None:
        if names != self.names:
            self._faults.check_names(names)

    def own_names(self, keys: Set[Any]) -> dict[str, str]:
        """The schema's name for each key that differs from it only in padding or Unicode form."""
        if keys == self.names or len(keys) > self._most_keys:
            return {}
        known = self.names | self.schema.ignored
        tidied = {column_names.tidy(key): key for key in keys - known if isinstance(key, str)}
        return {key: name for name, key in tidied.items() if name in known and name not in keys}

    def unusual(self, encoded: Matrix) -> NDArray[np.bool_]:
        """Which cells draw a warning."""
        return self.usual.outside(encoded)

    def warning(self, rows: Rows, row: int, column: int) -> Remark:
        """For a cell that is `unusual` or `doubtful`."""
        feature, number = self.schema.features[column], float(rows.matrix[row, column])
        value = (rows.doubtful or {}).get((row, column), number)
        return Remark(row, feature.name, feature.warning(value))

    def _encode(self, rows: Sequence[Any], first: int, kinds: set[type]) -> bytes:
        if len(rows) > 1 and (plain := self._positional(rows, kinds)):
            if self.numeric and (data := self._screen([*chain.from_iterable(plain)])):
                return data
            if not self.numeric and len(plain) >= CODED_ROWS:
                columns = map(self._checks.encode, range(self.width), zip(*plain, strict=True))
                if not self._checks.bad_cells(encoded := np.column_stack([*columns])).any():
                    return encoded.tobytes()
            with suppress(ValidationError):
                return self._packed(self._listed.validate_python(plain))
        try:
            if isinstance(rows[0], dict):
                for index, row in enumerate(rows):  # or pydantic would make an error for each key
                    if type(row) is dict and len(row) > self._most_keys + MAX_DETAILS:
                        self._faults.check_names(row.keys(), first + index)
                values = [*map(self._in_order, self._named.validate_python(rows))]
            elif isinstance(rows[0], list | tuple) or self.width > 1:
                values = self._listed.validate_python(rows)
            else:
                values = self._listed.validate_python([(value,) for value in rows])
        except ValidationError as error:
            raise self._faults.of_rows(error, rows, first) from None
        return self._packed(values)

    def _positional(self, rows: Sequence[Any], kinds: set[type]) -> Sequence[Any] | None:
        """Rows that hold exactly the features, in order: so they cost a third as much to check."""
        if kinds <= _ROW_TYPES and {*map(len, rows)} == {self.width}:
            with suppress(KeyError, TypeError):
                return [*map(self._in_order, rows)] if dict in kinds else rows
        return None

    def _screen(self, values: Sequence[Any]) -> bytes | None:
        """An all-numeric model's values, row after row, if NumPy finds nothing amiss."""
        if len(values) < _SCREENED_VALUES or not self._only_limited:
            return None
        try:
            data = struct.Struct(f"{len(values)}d").pack(*values)
        except struct.error:
            return None
        flat = np.frombuffer(data)
        # Booleans pack too, and can only have become 0 or 1.
        suspects = np.flatnonzero((flat == 0) | (flat == 1)).tolist()
        if not {*map(type, map(values.__getitem__, suspects))} <= {int, float}:
            return None
        return data if self._checks.within_limits(flat.reshape(-1, self.width)) else None

    def _packed(self, values: list[Any]) -> bytes:
        try:
            return b"".join(starmap(self._pack, values))
        except struct.error:  # a None, which NumPy turns into NaN
            return np.array(values, dtype=np.float64).tobytes()

    def _sent(self, row: Any, column: int) -> object:
        if isinstance(row, dict):
            return row.get(self.schema.names[column])
        return row[column] if isinstance(row, list | tuple) else row

    def _doubtful(
        self, encoded: Matrix, sent: Callable[[int, int], object]
    ) -> dict[tuple[int, int], object]:
        """Enough of the unseen categories and the assumptions to word all listed warnings."""
        cells = islice(cells_of(encoded[:, self._categories] == UNSEEN), MAX_WARNINGS)
        places = [(row, self._categories[index]) for row, index in cells]
        for column in self._assuming:
            assumes = self.schema.features[column].assumes
            present = np.flatnonzero(~np.isnan(encoded[:, column])).tolist()
            found = ((row, column) for row in present if assumes(sent(row, column)))
            places += islice(found, MAX_WARNINGS)
        return {place: sent(*place) for place in places}

    def _encode_columns(
        self, columns: Mapping[str, Column]
    ) -> tuple[Matrix, Callable[[int, int], object]]:
        """The encoded matrix, infinite where a value is bad, and a look-up of values as sent."""
        schema = self.schema
        if own := self.own_names(columns.keys()):
            columns = {own.get(key, key): column for key, column in columns.items()}
        self.check_names(columns.keys())
        lengths = {name: len(columns[name]) for name in schema.names if name in columns}
        leader, count = next(iter(lengths.items()), ("", 0))
        for name, length in lengths.items():
            if length != count:
                cause = f"has {length:,} rows, but {quote(leader)} has {count:,}"
                raise InvalidInput.of([Remark(None, name, cause)])
        self.check_count(count)
        encoded = np.full((len(schema.features), count), np.nan)
        for index, name in enumerate(schema.names):
            if name in columns:
                encoded[index] = self._checks.encode(index, columns[name])
        return encoded.T.copy(), lambda row, at: value_at(columns.get(schema.names[at]), row)


def _by_label(index: int, row: Any) -> Any:
    """A named tuple or a pandas series as a dict: pydantic would read it by position."""
    if isinstance(row, Set):
        raise InvalidInput.of([Remark(index, None, "a set has no order; use a list or a dict")])
    if hasattr(row, "_asdict"):
        return row._asdict()
    return dict(row.items()) if hasattr(row, "items") else row
