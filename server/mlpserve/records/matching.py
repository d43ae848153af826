"""Joining predictions to their actual values, a bounded number of rows at a time.

Ids are compared by a 64-bit hash, which keeps ten million of them in 80 MB. Among that many, the
chance that any two collide is about 1 in 400,000.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from mlpserve.errors import InvalidInput
from mlpserve.features.encoded import Matrix
from mlpserve.prediction import OUTPUTS
from mlpserve.records.layout import ACTUAL, ID, TIME, ModelRecords, Segment, segments

Integers = NDArray[np.int64]
Keys = NDArray[np.uint64]
Chunk = dict[str, NDArray[Any]]  # some rows by column, with keys in place of ids
_T = TypeVar("_T")

_CHUNK_ROWS = 500_000
_SEARCH_ROWS = 512
_PLACE = "place"
_ATTEMPTS = 5


def consistently(records: ModelRecords, read: Callable[[], _T]) -> _T:
    """Call `read` again if a writer merged or expired one of the files that it had listed."""
    for _ in range(_ATTEMPTS):
        try:
            return read()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InvalidInput(f"cannot read the records in {records.root}: {error}") from None
    raise InvalidInput(f"the records in {records.root} kept changing while they were read")


def read_file(segment: Segment, columns: Sequence[str] | None = None) -> pa.Table:
    """Those of `columns` that the file has."""
    try:
        with pq.ParquetFile(segment.path) as file:
            return file.read(columns, use_threads=False)
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, pa.ArrowException) as error:
        cause = str(error).splitlines()[0]
        raise InvalidInput(f"{segment.path} is damaged; remove it to go on: {cause}") from None


@dataclass(frozen=True)
class Actuals:
    """The latest value of each id, in the order of their keys. A slot is an index into both."""

    keys: Keys
    values: Matrix

    @classmethod
    def of(cls, records: ModelRecords) -> Self:
        # A bytearray grows in place, where a list of arrays would need as much again to be joined.
        held = {column: bytearray() for column in (ID, TIME, ACTUAL)}
        for chunk in _chunks(segments(records.actuals), [TIME, ACTUAL], []):
            for column, content in held.items():
                content += chunk[column].data
        keys, order = _sorted(np.frombuffer(held.pop(ID), np.uint64))
        if (repeated := keys[1:] == keys[:-1]).any():
            repeats = np.flatnonzero(np.append(repeated, False) | np.append(False, repeated))
            times = np.frombuffer(held[TIME], np.int64)[order[repeats]]
            order[repeats] = order[repeats][np.lexsort((times, keys[repeats]))]
            last = np.append(~repeated, True)
            keys, order = keys[last], order[last]
        del held[TIME]
        return cls(keys, np.frombuffer(held[ACTUAL])[order])

    def find(self, chunk: Chunk) -> tuple[Integers, Chunk]:
        """The slots of the rows that have an actual value, in rising order, and those rows."""
        # A search for sorted keys, in one short range at a time, stays within the CPU's cache.
        keys, rows = _sorted(chunk.pop(ID))
        slots = np.empty(len(keys), np.int64)
        starts = np.searchsorted(self.keys, keys[::_SEARCH_ROWS]).tolist()
        for at, (low, high) in enumerate(pairwise([*starts, len(self.keys)])):
            part = slice(at * _SEARCH_ROWS, (at + 1) * _SEARCH_ROWS)
            slots[part] = np.searchsorted(self.keys[low:high], keys[part]) + low
        found = self.keys.take(slots, mode="clip") == keys
        rows = rows[found]
        return slots[found], {name: column[rows] for name, column in chunk.items()}


@dataclass(frozen=True)
class Matches:
    """For each slot of `Actuals`, its latest prediction among some files."""

    files: Sequence[Segment]
    starts: Integers  # the place of each file's first row; places count rows through all the files
    times: Integers  # in microseconds; 0 where the id was never predicted
    places: Integers
    errors: Matrix  # the prediction less the actual value
    covered: NDArray[np.bool_]  # whether the interval held the actual value

    @classmethod
    def of(cls, files: Sequence[Segment], actuals: Actuals) -> Self:
        size = len(actuals.keys)
        times, places = np.zeros(size, np.int64), np.zeros(size, np.int64)
        errors, covered = np.zeros(size), np.zeros(size, bool)
        starts: list[int] = []
        for slots, chunk in map(
            actuals.find, _chunks(files if size else (), [TIME, *OUTPUTS], starts)
        ):
            np.maximum.at(times, slots, chunk[TIME])
            if not (latest := times[slots] == chunk[TIME]).all():
                slots, chunk = slots[latest], {key: one[latest] for key, one in chunk.items()}
            actual = actuals.values[slots]
            # Where one request repeats an id, the later row is assigned last, and so is kept.
            places[slots], errors[slots] = chunk[_PLACE], chunk["prediction"] - actual
            if "lower" in chunk:
                covered[slots] = (chunk["lower"] <= actual) & (actual <= chunk["upper"])
        return cls(files, np.array(starts), times, places, errors, covered)

    def latest(self, count: int | None = None) -> Integers:
        """The slots of the `count` latest predictions, or of all, the oldest first."""
        since = 1
        if count is not None and count < len(self.times):
            since = max(int(np.partition(self.times, -count)[-count]), 1)
        slots = self._in_order(self.times >= since)
        return slots if count is None else slots[-count:]

    def earliest(self, count: int) -> Integers:
        """The slots of the first `count` predictions, of which there must be that many."""
        last = len(self.times) - int(np.count_nonzero(self.times)) + count - 1
        until = np.partition(self.times, last)[last]
        return self._in_order((self.times > 0) & (self.times <= until))[:count]

    def rows(self, slots: Integers, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """What was recorded for these slots, in their order. A column that a file lacks is null."""
        order = np.argsort(self.places[slots])
        places = self.places[slots][order]
        indices, firsts = np.unique(
            np.searchsorted(self.starts, places, "right") - 1, return_index=True
        )
        frames = (
            pl.DataFrame(read_file(self.files[index], columns))[wanted - self.starts[index]]
            for index, wanted in zip(indices, np.split(places, firsts[1:]), strict=True)
        )
        return joined(frames)[np.argsort(order)]

    def _in_order(self, chosen: NDArray[np.bool_]) -> Integers:
        slots = np.flatnonzero(chosen)
        return slots[np.lexsort((self.places[slots], self.times[slots]))]


def joined(tables: Iterable[pa.Table | pl.DataFrame]) -> pl.DataFrame:
    """Versions may differ in their features, and in a feature's type."""
    frames = [pl.DataFrame(table) for table in tables]
    schemas = {tuple(frame.schema.items()) for frame in frames}
    if len(schemas) == 1:
        return pl.concat(frames)
    text = {name for schema in schemas for name, kind in schema if kind == pl.String}
    frames = [f.with_columns(*map(as_text, f.select(text & {*f.columns}))) for f in frames]
    return pl.concat(frames, how="diagonal_relaxed")


def as_text(column: pl.Series) -> pl.Series:
    """The number 5 becomes "5", as it is recorded for a version that has it as a category."""
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def keys_of(ids: pl.Series) -> Keys:
    """These hashes hold only within one process, so they are never stored."""
    return ids.hash().to_numpy()


def _chunks(files: Iterable[Segment], columns: Sequence[str], starts: list[int]) -> Iterator[Chunk]:
    """The files' rows that have an id, each with its place. Each file's first goes to `starts`."""
    held, first, end = list[pa.Table](), 0, 0
    for segment in files:
        starts.append(end)
        table = read_file(segment, [ID, *columns])
        for start in range(0, len(table), _CHUNK_ROWS):
            held.append(table.slice(start, _CHUNK_ROWS))
            if (end := end + len(held[-1])) - first >= _CHUNK_ROWS:
                yield _chunk(held, first)
                held, first = [], end
    if held:
        yield _chunk(held, first)


def _chunk(tables: list[pa.Table], first: int) -> Chunk:
    table = pa.concat_tables(tables, promote_options="default")
    frame = pl.DataFrame(table.drop_columns(ID))
    chunk = {column.name: column.to_physical().to_numpy() for column in frame}
    ids = pl.Series(table[ID])
    chunk |= {ID: keys_of(ids), _PLACE: np.arange(first, first + len(table))}
    if not ids.null_count():
        return chunk
    named = ids.is_not_null().to_numpy()
    return {name: column[named] for name, column in chunk.items()}


def _sorted(keys: Keys) -> tuple[Keys, Integers]:
    """A stable sort and its order, in a fraction of the time that `argsort` takes.

    Each key's low bits make way for its index, so that NumPy's vectorised sort applies. The few
    keys whose high bits tie are then put right.
    """
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys & ~low
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= low
    order = packed.view(np.int64)
    keys = keys[order]
    for high in np.unique(keys[1:][keys[1:] < keys[:-1]] & ~low):
        tied = slice(np.searchsorted(keys, high), np.searchsorted(keys, high | low, "right"))
        within = np.argsort(keys[tied], kind="stable")
        keys[tied], order[tied] = keys[tied][within], order[tied][within]
    return keys, order
