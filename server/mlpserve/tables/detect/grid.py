"""What text files and sheets share: a grid of text with other things around and among its rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from mlpserve.base.formatting import counted
from mlpserve.errors import quote
from mlpserve.features.column_names import fold, tidy
from mlpserve.tables.detect.layout import Layout, Row, footer
from mlpserve.tables.table import Table

_FOOTER_ROWS = 30


def blank(template: Table, layout: Layout, rows: Sequence[Row], places: Sequence[int]) -> Table:
    """The table that `layout` found in `rows`, as yet without data."""
    notes = []
    top = layout.data if layout.header is None else layout.header
    if titles := [text for row in rows[:top] if (text := _text(row))]:
        lines = counted(len(titles), template.place_name)
        notes.append(f"Skipped {lines} above the table, starting {quote(titles[0])}.")
    if layout.data > top + 1:
        notes.append(f"Skipped the units on {template.place_name} {places[layout.data - 1]}.")
    frame = pl.DataFrame(schema=dict.fromkeys(layout.names, pl.String))
    return replace(template, frame=frame, written=layout.written, notes=tuple(notes))


def trimmed(table: Table, last: bool) -> Table:
    """Without empty rows or, in a file's `last` piece, a footer. A repeated header is broken."""
    frame, broken, notes = table.frame, dict(table.broken), table.notes
    kept = np.ones(len(frame), dtype=bool)
    first = frame.to_series().str.strip_chars()
    kept[_rows_of(frame, first, [""] * frame.width)] = False
    if table.has_header:
        repeats = _rows_of(frame, first, table.written).tolist()
        broken |= dict.fromkeys(repeats, "the header is repeated")
    if last:
        tail = np.flatnonzero(kept)[-_FOOTER_ROWS:]
        rows = frame[tail].fill_null("").rows()
        gaps = np.diff(table.places[tail], prepend=table.places[tail[:1]]) > 1
        if extra := footer(rows, gaps.tolist(), partial(_is_level, table)):
            kept[tail[-extra:]] = False
            lines = counted(extra, table.place_name)
            notes += (f"Skipped {lines} below the table, starting {quote(_text(rows[-extra]))}.",)
    table = replace(table, broken=broken, notes=notes)
    return table if kept.all() else table.only(kept)


def _is_level(table: Table, at: int, word: str) -> bool:
    if fold(word) in map(fold, table.levels):
        return True
    return len(_holding(table.frame.to_series(at).str.strip_chars(), word)) > 1


def _rows_of(frame: pl.DataFrame, first: pl.Series, cells: Row) -> np.ndarray:
    """The rows that hold just these cells, give or take padding.

    Most rows fail at `first`, the first column without its padding.
    """
    rows = _holding(first, cells[0])
    for at, cell in enumerate(cells[1:], 1):
        if rows.is_empty():
            break
        rows = rows.gather(_holding(frame.to_series(at).gather(rows).str.strip_chars(), cell))
    return rows.to_numpy()


def _holding(text: pl.Series, cell: str) -> pl.Series:
    return (text == cell.strip()).fill_null(not cell.strip()).arg_true()


def _text(row: Row) -> str:
    return tidy(" ".join(row))
