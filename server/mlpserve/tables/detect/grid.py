"""What text files and sheets share: a grid of text with other things around and among its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from mlpserve.base.formatting import counted
from mlpserve.errors import quote
from mlpserve.features.column_names import tidy
from mlpserve.tables.detect import totals
from mlpserve.tables.detect.layout import SAMPLE_ROWS, Layout, Row, footnotes
from mlpserve.tables.table import Suspicion, Table

_FOOTER_ROWS = 30


def blank(template: Table, layout: Layout, rows: Sequence[Row]) -> Table:
    """The table that `layout` found in `rows`, as yet without data."""
    notes = []
    if titles := [text for row in rows[: layout.top] if (text := _text(row))]:
        lines = counted(len(titles), template.place_name)
        notes.append(f"Skipped {lines} above the table, starting {quote(titles[0])}.")
    frame = pl.DataFrame(schema=dict.fromkeys(layout.names, pl.String))
    return replace(template, frame=frame, written=layout.written, notes=tuple(notes))


def marked(table: Table, at_top: Mapping[int, Suspicion], last: bool) -> Table:
    """With the rows that may be no data marked, and a repeated header broken.

    `at_top` is by place in the file. All that goes is what is not a row in any case: titles, units
    and notes that are too short for one, and the empty rows that end a file's `last` piece.
    """
    frame, broken = table.frame, dict(table.broken)
    first = frame.to_series().str.strip_chars()
    empty = _rows_of(frame, first, [""] * frame.width)
    tops = np.flatnonzero(np.isin(table.places[:SAMPLE_ROWS], [*at_top])).tolist()
    suspects = {row: at_top[table.places[row]] for row in tops}
    if table.has_header:
        repeats = _rows_of(frame, first, table.written).tolist()
        broken |= dict.fromkeys(repeats, "the header is repeated")
    filled = np.delete(np.arange(len(frame)), empty) if last else empty[:0]
    if len(tail := filled[-_FOOTER_ROWS:]):
        rows = frame[tail].fill_null("").rows()
        gaps = np.diff(table.places[tail], prepend=table.places[tail[:1]]) > 1
        notes = tail[len(tail) - footnotes(rows, gaps.tolist()) :]
        labelled = tail[[any(map(totals.is_label, row)) for row in rows]][-totals.OUTER_ROWS :]
        near_end = labelled[labelled >= tail[-totals.OUTER_ROWS :][0]]
        suspects |= dict.fromkeys({*near_end.tolist()} - {*broken}, Suspicion.TOTALS)
        suspects |= dict.fromkeys(notes.tolist(), Suspicion.NOTE)
    short = sorted(suspects.keys() & broken.keys())
    if last:
        end = np.setdiff1d(tail, short).max(initial=-1)
        gone, empty = empty[empty > end].tolist(), empty[empty <= end]
    else:
        gone = []
    suspects |= dict.fromkeys(empty.tolist(), Suspicion.EMPTY)
    note = describe(table, short) if short else None
    return replace(table, broken=broken, suspects=suspects).without(short + gone, note)


def describe(table: Table, rows: Sequence[int]) -> str:
    """The note for rows that are skipped because they hold no data."""
    text = _text([cell or "" for cell in table.frame.row(rows[0])])
    count = counted(len(rows), table.place_name)
    return f"Skipped {count} with no data, starting {quote(text)} on {table.list_rows(rows[:1])}."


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
