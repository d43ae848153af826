"""One sheet of a workbook."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from mlpserve import headings
from mlpserve.errors import InvalidInput, quote
from mlpserve.tables import grid
from mlpserve.tables.layout import SAMPLE_ROWS, locate
from mlpserve.tables.table import Table


def read_sheet(path: Path, template: Table, expected: Collection[str]) -> Table:
    options = template.options
    try:
        book = fastexcel.read_excel(path.read_bytes())
        sheets = book.sheet_names
        wanted = sheets[0] if options.sheet is None else options.sheet
        found = headings.match([wanted], sheets)
        if not found:
            known = ", ".join(map(quote, sheets))
            raise InvalidInput(f"it has no sheet {quote(wanted)}, only {known}")
        text, numbers = (
            pl.DataFrame(book.load_sheet(found[wanted], header_row=None, skip_rows=0, dtypes=kind))
            for kind in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InvalidInput(f"it cannot be read as a workbook: {cause}") from None
    cells = [_precise(*pair) for pair in zip(text, numbers, strict=True)]
    skipped = options.skip_lines or 0
    frame = pl.DataFrame([column for column in cells if column.count()]).slice(skipped)
    rows = frame.head(SAMPLE_ROWS).fill_null("").rows()
    if not any(cell.strip() for row in rows for cell in row):
        raise InvalidInput(f"its sheet {quote(wanted)} is empty; --sheet names another")
    layout = locate(rows, options.header, expected)
    places = np.arange(len(frame)) + skipped + 1
    table = grid.blank(template, layout, rows, places.tolist())
    notes = table.notes
    if len(sheets) > 1 and options.sheet is None:
        table = replace(table, other_sheets=tuple(sheets[1:]))
        notes += (
            f"Read the first of {len(sheets)} sheets, {quote(wanted)}; --sheet names another.",
        )
    if options.decimal == ",":
        # The option speaks of text. A cell that holds a real number was given a point above.
        body = book.load_sheet(
            found[wanted], header_row=None, skip_rows=skipped + layout.data, schema_sample_rows=None
        )
        real = {c.name for c in body.selected_columns if c.dtype in ("float", "int")}
        named = zip(table.names, frame.columns, strict=True)
        table.spellings.update((name, ".") for name, own in named if own in real)
    frame = frame.slice(layout.data).rename(dict(zip(frame.columns, table.names, strict=True)))
    return grid.trimmed(
        replace(table, frame=frame, places=places[layout.data :], notes=notes), True
    )


def _precise(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """As text, the library rounds a number to nine decimals; this puts the rest back."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(value=False)
    return numbers.cast(pl.String).zip_with(rounded, text)
