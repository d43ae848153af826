"""Opening a table: a file in any of the formats, or a frame."""

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson
import polars as pl

from mlpserve.errors import InvalidInput
from mlpserve.tables.detect.layout import column_names
from mlpserve.tables.folders import Partition
from mlpserve.tables.formats import decoding, delimited, parquet, workbook
from mlpserve.tables.options import ReadOptions
from mlpserve.tables.spellings import Spellings
from mlpserve.tables.table import Table

PIECE_BYTES = 1 << 22

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class FramePiece:
    table: Table
    progress: float
    partition: Partition = field(default_factory=dict)

    @property
    def spellings(self) -> Spellings:
        return self.table.spellings

    def knowing(self, spellings: Spellings) -> Self:
        """With its own copy of them, to which reading its columns adds."""
        return replace(self, table=replace(self.table, spellings=dict(spellings)))

    def read(self) -> Table:
        return self.table.with_partition(self.partition)


Piece = delimited.TextPiece | FramePiece


class Source:
    """A table that is read piece by piece, as often as needed. Its pieces can be pickled."""

    def __init__(
        self,
        source: object,
        options: ReadOptions | None = None,
        expected: Collection[str] = (),
        partition: Partition | None = None,
        label: str | None = None,
        row_groups: range | None = None,
    ) -> None:
        """`expected` names some of its columns, which helps to find the header.

        Messages call it `label`. Of a Parquet file, only `row_groups` are read.
        """
        self._source = (
            Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
        )
        self._expected, self._partition = expected, partition or {}
        self._row_groups = row_groups
        label = label or (str(source) if isinstance(self._source, Path) else "the frame")
        self.label = label
        nowhere = np.zeros(0, dtype=np.int64)
        self._template = Table(pl.DataFrame(), label, (), nowhere, "row", options or ReadOptions())
        self.spellings = self._template.spellings

    def pieces(self, size: int | None = None) -> Iterator[Piece]:
        """At least one piece, each of about `size` bytes. Text and Parquet are never held whole."""
        return (replace(piece, partition=self._partition) for piece in self._cut(size))

    def _cut(self, size: int | None) -> Iterator[Piece]:
        path, template, size = self._source, self._template, size or PIECE_BYTES
        with self._explained():
            if not isinstance(path, Path):
                yield from _slices(self._typed(*_frame_columns(path), first=0), size)
                return
            if path.is_fifo():
                path = self._source = self._spooled(path)
            if path.is_char_device():
                raise InvalidInput("it is a device, not a file or a pipe")
            with path.open("rb") as file:
                magic = file.read(4)
            if magic == parquet.MAGIC:
                yield from self._parquet(path, size)
            elif magic in _WORKBOOKS:
                yield from _slices(workbook.read_sheet(path, template, self._expected), size)
            elif _is_json(path, template.options):
                yield from _slices(self._json(path), size)
            else:
                blocks = decoding.blocks(path, template.options.encoding, size)
                yield from delimited.pieces(
                    blocks, replace(template, place_name="line"), self._expected
                )

    def _spooled(self, pipe: Path) -> Path:
        """A pipe can be read only once, so it is copied to a file that lives as long as this."""
        handle, name = tempfile.mkstemp()
        weakref.finalize(self, os.unlink, name)
        with pipe.open("rb") as stream, os.fdopen(handle, "wb") as copy:
            shutil.copyfileobj(stream, copy)
        return Path(name)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        label = self._template.label
        try:
            yield
        except InvalidInput as error:
            gap = "," if str(error).startswith("line ") else ":"
            raise InvalidInput(f"{label}{gap} {error}") from None
        except OSError as error:
            raise InvalidInput(f"cannot read {label}: {error.strerror or error}") from None
        except pl.exceptions.PolarsError as error:
            raise InvalidInput(f"cannot read {label}: {str(error).splitlines()[0]}") from None

    def _typed(self, written: list[str], columns: list[pl.Series], first: int) -> Table:
        if not columns:
            raise InvalidInput("it has no columns")
        frame = pl.DataFrame(dict(zip(column_names(written), columns, strict=True)))
        places = np.arange(len(frame)) + first
        return replace(
            self._template, frame=frame, written=tuple(written), places=places, typed=True
        )

    def _parquet(self, path: Path, size: int) -> Iterator[Piece]:
        rows = partial(_piece_rows, size=size)
        for frame, before, progress in parquet.frames(path, rows, self._row_groups):
            table = self._typed(frame.columns, frame.get_columns(), first=before + 1)
            yield FramePiece(table, progress)

    def _json(self, path: Path) -> Table:
        blocks = decoding.blocks(path, self._template.options.encoding, PIECE_BYTES)
        data = b"".join(block for block, _ in blocks)
        if not data.strip():
            raise InvalidInput("it is empty")
        if data.lstrip().startswith(b"["):
            frame = pl.read_json(io.BytesIO(data), infer_schema_length=None)
            return self._typed(frame.columns, frame.get_columns(), first=1)
        lines = data.split(b"\n")
        places = np.array([number for number, line in enumerate(lines, 1) if line.strip()])
        try:
            frame = pl.read_ndjson(data, infer_schema_length=None)
        except pl.exceptions.PolarsError:
            for number in places:
                if not _is_object(lines[number - 1]):
                    raise InvalidInput(f"line {number}: it is not a JSON object") from None
            raise
        table = self._typed(frame.columns, frame.get_columns(), first=1)
        return replace(table, places=places, place_name="line")


def _piece_rows(width: int, size: int) -> int:
    return max(size // (8 * max(width, 8)), 1)


def _slices(table: Table, size: int) -> Iterator[Piece]:
    step = _piece_rows(table.frame.width, size)
    for at in range(0, max(len(table), 1), step):
        piece = replace(
            table,
            frame=table.frame.slice(at, step),
            places=table.places[at : at + step],
            broken={row - at: why for row, why in table.broken.items() if at <= row < at + step},
            suspects={r - at: why for r, why in table.suspects.items() if at <= r < at + step},
            notes=() if at else table.notes,
        )
        yield FramePiece(piece, min((at + step) / max(len(table), 1), 1.0))


def _is_json(path: Path, options: ReadOptions) -> bool:
    if path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
        return True
    start, _ = next(decoding.blocks(path, options.encoding, 4096), (b"", 1.0))
    return b"".join(start[:200].split()).startswith((b'{"', b'[{"'))


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(orjson.loads(line), dict)
    except orjson.JSONDecodeError:
        return False


def _frame_columns(frame: Any) -> tuple[list[str], list[pl.Series]]:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        return frame.columns, frame.get_columns()
    if not (hasattr(frame, "iloc") and hasattr(frame, "columns")):
        kind = type(frame).__name__
        raise InvalidInput(f"a table is a path or a pandas or polars frame, not {kind}")
    if any(frame.index.names) or frame.index.dtype.kind == "M":
        frame = frame.reset_index(allow_duplicates=True)
    return [str(name) for name in frame.columns], [_from_pandas(c) for _, c in frame.items()]


def _from_pandas(column: Any) -> pl.Series:
    """Mixed values become text, where polars's own conversion would fail."""
    kind = column.dtype.kind
    if kind in "fiub" and isinstance(column.dtype, np.dtype):
        return pl.Series(column.to_numpy())
    if kind in "fiu":
        return pl.Series(column.to_numpy(dtype=np.float64, na_value=np.nan))
    if kind == "M" and getattr(column.dtype, "tz", None) is None:
        return pl.Series(column.to_numpy(dtype="datetime64[us]"))
    if kind == "m":
        return pl.Series(column.to_numpy(dtype="timedelta64[us]"))
    try:
        codes, distinct = column.factorize()
    except TypeError:  # lists, dicts or arrays
        return pl.Series(column.tolist(), dtype=pl.Object)
    spelt = [
        str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
        for value in distinct
    ]
    text = pl.Series([*spelt, None], dtype=pl.String).gather(codes)
    return text.cast(pl.Categorical) if column.dtype.name == "category" else text
