"""Where a table lies among a file's rows: titles, header, units, data and footnotes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, dropwhile, pairwise, takewhile
from operator import not_

import polars as pl

from mlpserve.errors import InvalidInput
from mlpserve.features.column_names import fold, tidy
from mlpserve.features.spelling.numbers import COMMON_UNIT
from mlpserve.features.spelling.words import MISSING
from mlpserve.tables.table import Suspicion
from mlpserve.tables.values import numbers, times

MAX_COLUMNS = 2000
SAMPLE_ROWS = 60

Row = Sequence[str]

_UNIT = re.compile(rf"[(\[].*[)\]]|[^\W\d]{{1,4}}\d?/[^\W\d]{{1,4}}\d?|{COMMON_UNIT}|[mstKAN]|deg")
_EMPTY, _MARKER, _VALUE, _WORD = range(4)


@dataclass(frozen=True)
class Layout:
    top: int  # the index of the table's first row, below any titles
    data: int  # the index of the first row below the header
    written: tuple[str, ...]  # the header's cells; empty strings where there is none
    # Rows near the top that may be no data: one of units, or titles where there is no header.
    suspects: dict[int, Suspicion]

    @property
    def names(self) -> list[str]:
        return column_names(self.written)


def column_names(written: Sequence[str], limit: int | None = MAX_COLUMNS) -> list[str]:
    """Tidy and distinct names. A column with none is `c1`, `c2`... by its place."""
    if limit is not None and len(written) > limit:
        raise InvalidInput(f"it has {len(written):,} columns; the limit is {limit:,}")
    given = [tidy(cell) for cell in written]
    taken, names = set(given), dict[str, None]()
    for place, own in enumerate(given, 1):
        stem = name = own or f"c{place}"
        copy = 1
        while name in names or (name != own and name in taken):
            copy += 1
            name = f"{stem}_{copy}"
        names[name] = None
    return [*names]


def locate(rows: Sequence[Row], header: bool | None, expected: Collection[str]) -> Layout:
    """Find the header and the data among a file's first rows, of which some have text.

    `expected` names some of the columns, if the caller knows any.
    """
    kinds = _kinds(rows)
    filled = [index for index, row in enumerate(kinds) if any(row)]
    body = filled[len(filled) // 2 :]
    width = _usual_width([rows[index] for index in body])
    columns = [
        Counter(kinds[row][at] for row in body if at < len(kinds[row])) for at in range(width)
    ]
    typed = [at for at, found in enumerate(columns) if found[_VALUE] > found[_WORD]]
    used = sum(found[_EMPTY] < found.total() / 2 for found in columns)

    def count(row: int, kind: int) -> int:
        return sum(kinds[row][at] == kind for at in typed if at < len(kinds[row]))

    def cells(row: int) -> int:
        return sum(map(bool, kinds[row]))

    def is_data(row: int) -> bool:
        values = count(row, _VALUE)
        return values > count(row, _WORD) and cells(row) > used / 2 and len(rows[row]) > width / 2

    def is_names(row: int) -> bool:
        return bool(count(row, _WORD)) and not count(row, _VALUE) and cells(row) >= used

    def is_title(at: int) -> bool:
        """A line such as "Exported,2024-01-31" can pass for data, but names follow it, not lead."""
        leads = any(map(is_names, filled[:at]))
        return len(typed) < 3 and not leads and any(map(is_names, filled[at + 1 : at + 3]))

    known = {fold(name) for name in expected}
    hits = [len(known.intersection(map(fold, rows[row]))) for row in filled]
    start = next((row for at, row in enumerate(filled) if is_data(row) and not is_title(at)), None)
    above = [row for row in filled if start is None or row < start]
    wide = [
        row
        for row in above
        if (cells(row) > used / 2 or len(rows[row]) == width == 2)
        and not _sparse(kinds[row], typed, width)
    ]

    top: int | None
    if header is False:
        top = None
    elif max(hits) > (0 if start is None else max(hits[filled.index(start) + 1 :], default=0)) or (
        max(hits) and filled[hits.index(max(hits))] in above
    ):
        top = filled[hits.index(max(hits))]
    elif wide and start is None:
        top = next(row for row in wide if cells(row) == max(map(cells, wide)))
    elif start is not None and _numbered(rows[start], kinds[start], typed):
        top = start
    elif wide:
        named = [row for row in wide if not _is_units(rows[row])] or wide
        # Damaged rows may lie between the header and the first sound one.
        named = [row for row in named if not count(row, _VALUE)] or named
        top = max(named, key=lambda row: (len(set(map(tidy, rows[row])) - {""}), row))
    else:
        top = (filled[0] if start is None else start) if header else None

    if top is None:
        first = min([*wide, filled[0] if start is None else start])
        # A sparse row is still data if it holds a value.
        first = next(row for row in filled if row >= first or _sparse(kinds[row], typed, width))
        titles = [*takewhile(lambda row: len(rows[row]) == width, range(first - 1, -1, -1))]
        first -= len(titles)
        return Layout(first, first, ("",) * width, dict.fromkeys(titles, Suspicion.NOTE))
    below = next((row for row in filled if row > top), top)
    has_names = count(below, _WORD) > len(typed) / 2 and not count(below, _VALUE)
    if below == top + 1 and has_names and not _is_units(rows[below]) and _has_gaps(rows[top]):
        top, below = below, next((row for row in filled if row > below), below)
    has_units = below > top and typed and not count(below, _VALUE) and _is_units(rows[below])
    suspects = {below: Suspicion.UNITS} if has_units else {}
    data, written = top + 1, tuple(rows[top])
    while top and (joined := _under_groups(rows[top - 1], kinds[top - 1], written)):
        top, written = top - 1, joined
    lines = [rows[row] for row in filled if row >= data]
    if (
        lines
        and len(written) == width - 1
        and all(len(r) == width and r[-1].strip() for r in lines)
    ):
        labels = [line[0] for line in lines]
        if len(set(labels)) == len(labels) > 2 and all(label.isdigit() for label in labels):
            written = ("", *written)  # R names no column for its row numbers
    return Layout(top, data, written, suspects)


def _has_gaps(row: Row) -> bool:
    """Whether a row names groups of columns: a name is repeated, or is followed by blanks."""
    cells = [*dropwhile(not_, map(tidy, row))]
    return len({*cells} - {""}) < len(cells)


def _under_groups(groups: Row, kinds: Sequence[int], names: Row) -> tuple[str, ...] | None:
    """The names, completed from the row above where that tells repeated or blank ones apart."""
    own, spans = [*map(tidy, names)], [*map(tidy, groups), *[""] * len(names)]
    repeats = Counter(map(fold, own))
    if sum(map(bool, spans)) < 2 or len(groups) > len(names):
        return None
    spread = pl.Series(spans).replace("", None).forward_fill().fill_null("")
    joined = tuple(
        f"{group} {name}".strip() if name and repeats[fold(name)] > 1 else name
        for name, group in zip(own, spread, strict=False)
    )
    if _VALUE not in kinds:
        joined = tuple(name or span for name, span in zip(joined, spans, strict=False))
    return joined if len({*joined} - {""}) > len({*own} - {""}) else None


def _usual_width(rows: Sequence[Row]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def footnotes(rows: Sequence[Row], gaps: Sequence[bool]) -> int:
    """How many of a table's last `rows` look like notes. `gaps`: an empty row precedes it."""
    end = len(rows) - bool(rows and rows[-1][0].strip() == "```")
    lone = [len(row) > 1 and sorted(row)[-2:] == [_EMPTY, _WORD] for row in _kinds(rows)]
    return len(rows) - next((row for row in range(1, end) if gaps[row] and all(lone[row:end])), end)


def _kinds(rows: Sequence[Row]) -> list[list[int]]:
    text = pl.Series([*chain.from_iterable(rows)], dtype=pl.String)
    kinds = pl.repeat(_WORD, len(text), eager=True)
    kinds = kinds.set(numbers.looks_numeric(text), _VALUE).set(numbers.is_missing(text), _MARKER)
    kinds = kinds.set(text.str.strip_chars() == "", _EMPTY)
    maybe = ((kinds == _WORD) & text.str.contains("[0-9].*[0-9]")).arg_true()
    if len(maybe):
        kinds = kinds.scatter(maybe.filter(times.looks_dated(text.gather(maybe))), _VALUE)
    flat = kinds.to_list()
    return [flat[start:end] for start, end in pairwise([0, *accumulate(map(len, rows))])]


def _sparse(kinds: Sequence[int], typed: Sequence[int], width: int) -> bool:
    found = {kinds[at] for at in typed if at < len(kinds)}
    return len(kinds) == width and _WORD not in found and bool(found & {_VALUE, _MARKER})


def _numbered(row: Row, kinds: Sequence[int], typed: Sequence[int]) -> bool:
    """Whether a row is a header made of numbers: 0, 1, 2... or names beside rising integers."""
    cells = [cell.strip() for cell in row]
    if len(cells) > 2 and cells == [str(place) for place in range(len(cells))]:
        return True
    values = [cell for cell, kind in zip(cells, kinds, strict=True) if kind == _VALUE]
    has_name = any(kinds[at] == _WORD for at in typed if at < len(kinds))
    rising = all(map(str.isdecimal, values)) and all(int(a) < int(b) for a, b in pairwise(values))
    return has_name and rising


def _is_units(row: Row) -> bool:
    cells = [tidy(cell) for cell in row if cell.strip().lower() not in MISSING]
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return units >= max(len(cells) / 2, 1) if cells else row.count("-") > 1
