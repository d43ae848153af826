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

_BUFFER_BYTES = 1 << 16
_ROW_GROUP_BYTES = 1 << 23
_PART_HOURS = re.compile(r"[-+][0-9]{2}:(?!00)[0-9]{2}")


def frames(path: Path, rows: Callable[[int], int]) -> Iterator[tuple[pl.DataFrame, float]]:
    """At least one frame, each with the share read. `rows` gives their size from their width."""
    try:
        with (
            pa.OSFile(bytes(path)) as stored,
            pq.ParquetFile(stored, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            total, done = file.metadata.num_rows, 0
            if not total:
                yield _frame(file.schema_arrow.empty_table()), 1.0
            for batch in file.iter_batches(rows(len(file.schema_arrow)), use_threads=False):
                done += len(batch)
                yield _frame(pa.Table.from_batches([batch])), done / total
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
