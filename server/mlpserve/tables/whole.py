"""Reading a table whole, to learn from it: with only the rows and columns that hold data."""

import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import methodcaller
from pathlib import Path

import numpy as np
import polars as pl

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.tables.detect import grid, totals
from mlpserve.tables.folders import table_files
from mlpserve.tables.options import ReadOptions
from mlpserve.tables.source import Source
from mlpserve.tables.table import Suspicion, Table


def read_table(
    source: object,
    options: ReadOptions | None = None,
    expected: Collection[str] = (),
    target: str | None = None,
) -> Table:
    """Read a file, a folder of them, or a pandas or polars frame. Raises `InvalidInput`.

    With `target`, a row of totals is found even if it has no label.
    """
    if not (isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()):
        table = _read_one(Source(source, options, expected), target)
    else:
        files, notes = table_files(Path(source).expanduser())
        sources = (Source(file, options, expected, partition) for file, partition in files.items())
        table = _one_table(os.fspath(source), [_read_one(one, target) for one in sources], notes)
    if not len(table):
        raise InvalidInput(f"{table.label} has no rows of data")
    return _without_margins(table) if table.has_header else table


def _read_one(source: Source, target: str | None) -> Table:
    with ThreadPoolExecutor(2) as pool:  # polars parses on every core while the next piece is cut
        parts = [*pool.map(methodcaller("read"), source.pieces())]
    starts = [*zip(np.cumsum([0, *map(len, parts)]).tolist(), parts, strict=False)]
    table: Table = replace(
        parts[0],
        frame=pl.concat([part.frame for part in parts], rechunk=False),
        places=np.concatenate([part.places for part in parts]),
        broken={at + row: why for at, part in starts for row, why in part.broken.items()},
        suspects={at + row: why for at, part in starts for row, why in part.suspects.items()},
        notes=tuple(note for part in parts for note in part.notes),
    ).whole()
    # None of these holds a number, so none has a target.
    valueless = [row for row, why in table.suspects.items() if why is not Suspicion.TOTALS]
    worded = sorted(row for row in valueless if table.suspects[row] is not Suspicion.EMPTY)
    table = table.without(valueless, grid.describe(table, worded) if worded else None)
    rows = totals.summary_rows(table, table.find([target]).get(target) if target else None)
    return table.without(rows, f"Skipped {table.list_rows(rows)}, whose numbers sum up the others.")


def _one_table(label: str, tables: Sequence[Table], notes: list[str]) -> Table:
    first = tables[0]
    frames = [pl.DataFrame(dict(zip(first.names, t.columns_like(first.names), strict=True)))
              for t in tables]  # fmt: skip
    labels = pl.Series([table.label for table in tables], dtype=pl.Categorical)
    try:
        frame = pl.concat(frames, how="vertical_relaxed")
    except pl.exceptions.PolarsError as error:
        cause = quote(str(error).splitlines()[0], 200)
        raise InvalidInput(f"{label}: its files' columns differ in type: {cause}") from None
    return replace(
        first,
        frame=frame,
        label=label,
        places=np.concatenate([table.places for table in tables]),
        files=labels.gather(np.repeat(np.arange(len(tables)), [*map(len, tables)])),
        suspects={},
        notes=(*notes, *(f"{table.label}: {note}" for table in tables for note in table.notes)),
    )


def _without_margins(table: Table) -> Table:
    """Without the columns that have neither a name nor a value."""
    kept = [
        (heading, column)
        for heading, column in zip(table.written, table.frame, strict=True)
        if heading.strip()
        or (
            column.count() and (column.dtype != pl.String or (column.str.strip_chars() != "").any())
        )
    ]
    if len(kept) == len(table.written):
        return table
    note = f"Dropped {counted(len(table.written) - len(kept), 'empty column')}."
    written, columns = zip(*kept, strict=True)
    return replace(table, frame=pl.DataFrame(columns), written=written, notes=(*table.notes, note))
