"""Parquet, a few rows at a time. polars would hold several whole row groups, of any size."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from mlpserve.errors import InvalidInput

_BUFFER_BYTES = 1 << 16
_ROW_GROUP_BYTES = 1 << 23


def frames(path: Path, rows: Callable[[int], int]) -> Iterator[tuple[pl.DataFrame, float]]:
    """At least one frame, each with the share read. `rows` gives their size from their width."""
    try:
        with (
            pa.OSFile(bytes(path)) as stored,
            pq.ParquetFile(stored, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            total, done = file.metadata.num_rows, 0
            if not total:
                yield pl.DataFrame(file.schema_arrow.empty_table()), 1.0
            for batch in file.iter_batches(rows(len(file.schema_arrow)), use_threads=False):
                done += len(batch)
                yield pl.DataFrame(pa.Table.from_batches([batch])), done / total
    except pa.ArrowException as error:
        raise InvalidInput(f"it cannot be read as Parquet: {str(error).splitlines()[0]}") from None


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
    arrow = pl.DataFrame(schema=schema).to_arrow().schema
    writer = pq.ParquetWriter(file, arrow, use_dictionary=repeating)
    try:
        yield write
        if held:
            flush()
        writer.close()
    finally:
        with suppress(OSError):  # the first failure is the one to report
            writer.close()
