"""Parquet, a few rows at a time. polars would hold several whole row groups, of any size."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from mlpserve.errors import InvalidInput, quote

MAGIC = b"PAR1"

_BUFFER_BYTES = 1 << 16
_ROW_GROUP_BYTES = 1 << 23
_PART_HOURS = re.compile(r"[-+][0-9]{2}:(?!00)[0-9]{2}")


def frames(
    path: Path, rows: Callable[[int], int], groups: range | None = None
) -> Iterator[tuple[pl.DataFrame, int, float]]:
    """At least one frame, each with the count of the file's rows before it, and the share read.

    `rows` gives their size from their width. `groups` are the row groups to read, if not all.
    """
    with _opened(path) as file:
        counts = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
        groups = range(len(counts)) if groups is None else groups
        before, total, done = sum(counts[: groups.start]), sum(counts[at] for at in groups), 0
        if not total:
            yield _frame(file.schema_arrow.empty_table()), before, 1.0
            return
        size = rows(len(file.schema_arrow))
        for batch in file.iter_batches(size, row_groups=[*groups], use_threads=False):
            yield _frame(pa.Table.from_batches([batch])), before + done, (done + len(batch)) / total
            done += len(batch)


def row_group_spans(path: Path) -> list[range]:
    """The bytes that each row group takes up. Only the footer is read."""
    spans = []
    with _opened(path) as file:
        for group in map(file.metadata.row_group, range(file.num_row_groups)):
            chunks = [*map(group.column, range(group.num_columns))]
            starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
            ends = [at + c.total_compressed_size for at, c in zip(starts, chunks, strict=True)]
            spans.append(range(min(starts), max(ends)) if group.num_rows and chunks else range(0))
    return spans


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with (
            pa.OSFile(bytes(path)) as stored,
            pq.ParquetFile(stored, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            yield file
    except pa.ArrowException as error:
        raise InvalidInput(f"it cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _frame(rows: pa.Table) -> pl.DataFrame:
    """polars has no offset such as +05:30 and no 256-bit decimal, so those become text."""
    for at, field in enumerate(rows.schema):
        zone = getattr(field.type, "tz", None) or ""
        if _PART_HOURS.fullmatch(zone) or pa.types.is_decimal256(field.type):
            rows = rows.set_column(at, field.name, rows.column(at).cast(pa.string()))
        elif "decimal256" in str(field.type):
            raise InvalidInput(f"its column {quote(field.name)} has 256-bit decimals inside it")
    return pl.DataFrame(rows)


@contextmanager
def writing(
    file: IO[bytes], schema: Mapping[str, pl.DataType]
) -> Iterator[Callable[[pl.DataFrame], None]]:
    held: list[pa.Table] = []

    def flush() -> None:
        group = pa.concat_tables(held)
        held.clear()
        writer.write_table(group)

    def write(frame: pl.DataFrame) -> None:
        held.append(frame.to_arrow())
        if sum(table.nbytes for table in held) >= _ROW_GROUP_BYTES:
            flush()

    # Floats seldom repeat, and trying a dictionary on them takes most of the time.
    repeating = [name for name, kind in schema.items() if not kind.is_float()]
    try:
        arrow = pl.DataFrame(schema=schema).to_arrow().schema
        writer = pq.ParquetWriter(file, arrow, use_dictionary=repeating)
    except pa.ArrowException:
        for name, kind in schema.items():  # pyarrow does not always say which column it was
            _require_writable(name, kind)
        raise
    try:
        yield write
        if held:
            flush()
        writer.close()
    finally:
        with suppress(OSError):  # the first failure is the one to report
            writer.close()


def _require_writable(name: str, kind: pl.DataType) -> None:
    try:
        pq.write_table(pl.DataFrame(schema={name: kind}).to_arrow(), pa.BufferOutputStream())
    except pa.ArrowException:
        raise InvalidInput(
            f"Parquet cannot hold the column {quote(name)}, which is {kind}; write another format"
        ) from None
