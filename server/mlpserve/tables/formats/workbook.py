"""One sheet of a workbook."""

import io
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl
import python_calamine as calamine

from mlpserve.errors import InvalidInput, quote
from mlpserve.features import column_names
from mlpserve.tables.detect import grid
from mlpserve.tables.detect.layout import SAMPLE_ROWS, locate
from mlpserve.tables.table import Table
from mlpserve.tables.values import numbers

_SHOWN = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}

_Merge = tuple[tuple[int, int], tuple[int, int]]  # the row and column of its first and last cell
_Origins = dict[str, dict[int, tuple[int, str]]]  # column -> row -> the cell that holds its value


def read_sheet(path: Path, template: Table, expected: Collection[str]) -> Table:
    options = template.options
    try:
        content = path.read_bytes()
        merged = b"opendocument" not in content[:100]  # the library reads none from such a file
        outline = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names, listed = outline.sheet_names, outline.sheets_metadata
        sheets = [one.name for one in listed if (one.typ, one.visible) == _SHOWN] or names
        wanted = sheets[0] if options.sheet is None else options.sheet
        found = column_names.match([wanted], names)
        if not found:
            known = ", ".join(map(quote, names))
            raise InvalidInput(f"it has no sheet {quote(wanted)}, only {known}")
        merges = (
            outline.get_sheet_by_index(found[wanted], load_merged_cells=merged).merged_cell_ranges
            if merged
            else []
        )
        book = fastexcel.read_excel(content)
        sheet = partial(book.load_sheet, found[wanted], header_row=None, skip_rows=0)
        loaded = sheet(dtypes="string")
        letters = [column.absolute_index for column in loaded.available_columns()]
        text = _with_errors(loaded)
        # Only a cell that holds a real number, and not text like one, can be read as a boolean.
        values, truths = (pl.DataFrame(sheet(dtypes=kind)) for kind in ("float", "boolean"))
    except (fastexcel.FastExcelError, calamine.CalamineError) as error:
        cause = str(error).splitlines()[0]
        raise InvalidInput(f"it cannot be read as a workbook: {cause}") from None
    cells = [_precise(*pair) for pair in zip(text, values, strict=True)]
    skipped = options.skip_lines or 0
    frame = pl.DataFrame([column for column in cells if column.count()]).slice(skipped)
    rows = frame.head(SAMPLE_ROWS).fill_null("").rows()
    if not any(cell.strip() for row in rows for cell in row):
        raise InvalidInput(f"its sheet {quote(wanted)} is empty; --sheet names another")
    layout = locate(rows, options.header, expected)
    places = np.arange(len(frame)) + skipped + 1
    table = grid.blank(template, layout, rows)
    places_of = {letter: column.name for letter, column in zip(letters, cells, strict=True)}
    origins = _merge_origins(merges, places_of, frame, skipped, layout.data)
    frame, truths = (_unmerged(one, origins) for one in (frame, truths.slice(skipped)))
    notes = table.notes
    if len(sheets) > 1 and options.sheet is None:
        table = replace(table, other_sheets=tuple(sheets[1:]))
        notes += (
            f"Read the first of {len(sheets)} sheets, {quote(wanted)}; --sheet names another.",
        )
    real = truths.slice(layout.data)
    frame = pl.DataFrame(
        _one_mark(table, column.alias(name), real[column.name].is_not_null())
        for name, column in zip(table.names, frame.slice(layout.data), strict=True)
    )
    table = table.silencing(name for name, _ in table.spellings)
    table = replace(table, frame=frame, places=places[layout.data :], notes=notes)
    return grid.marked(table, {int(places[row]): why for row, why in layout.suspects.items()}, True)


def _merge_origins(
    merges: Sequence[_Merge], names: Mapping[int, str], frame: pl.DataFrame, skipped: int, data: int
) -> _Origins:
    """The cells of the data that are merged into another. A lone note is not spread sideways."""
    origins: _Origins = defaultdict(dict)
    present = {*frame.columns}
    for (top, left), (bottom, right) in merges:
        top, bottom = top - skipped, min(bottom - skipped, len(frame) - 1)
        if not data <= top <= bottom or names.get(left) not in present:
            continue
        if right > left and sum(cell is not None for cell in frame.row(top)) == 1:
            right = left
        for name in present.intersection(map(names.get, range(left, right + 1))):
            origins[name] |= dict.fromkeys(range(top, bottom + 1), (top, names[left]))
    return origins


def _unmerged(frame: pl.DataFrame, origins: _Origins) -> pl.DataFrame:
    """A sheet stores a merged cell's value only at its top left, but shows it in every part."""
    return frame.with_columns(
        frame[name].clone().scatter([*cells], [frame.item(*origin) for origin in cells.values()])
        for name, cells in origins.items()
    )


def _with_errors(sheet: fastexcel.ExcelSheet) -> list[pl.Series]:
    """Each column as text, with the likes of #DIV/0!, which the library leaves empty, put back."""
    batch, faults = sheet.to_arrow_with_errors()
    found: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for fault in faults.errors if faults else ():
        row, at = fault.offset_position
        kind = fault.detail.rpartition("(")[2].rstrip(")'")
        found[at][row] = _ERRORS.get(kind, f"#{kind.upper()}!")
    return [
        column.scatter([*found[at]], [*found[at].values()]) if at in found else column
        for at, column in enumerate(pl.DataFrame(batch))
    ]


def _one_mark(table: Table, text: pl.Series, real: pl.Series) -> pl.Series:
    """Real numbers were written with a point, which must not be taken to group thousands."""
    if not real.any():
        return text
    typed = text.filter(~real).drop_nulls()
    if not numbers.looks_numeric(typed).any():
        table.spellings[text.name, "mark"] = "."
        return text
    mark = table.options.decimal or ("," if numbers.decimal_votes(typed)[","] else ".")
    return text.str.replace(".", mark, literal=True).zip_with(real, text)


def _precise(text: pl.Series, values: pl.Series) -> pl.Series:
    """As text, the library rounds a number to nine decimals; this puts the rest back."""
    rounded = (text.cast(pl.Float64, strict=False) != values).fill_null(value=False)
    return values.cast(pl.String).zip_with(rounded, text)
