"""Rows that sum up the others. A label only makes a row a suspect: its numbers must prove it."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from mlpserve.errors import InvalidInput
from mlpserve.features.encoded import Matrix
from mlpserve.tables.values import numbers

if TYPE_CHECKING:
    from mlpserve.tables.table import Table

OUTER_ROWS = 8  # at either end: such as Total, Average, Median, Min, Max, Count and a source

_SUM = r"(grand |sub ?)?tota(le?s?|ux)( g[eé]n[eé]ral)?|sum(me|ma|a)?|gesamt(ergebnis)?|totaal"
_STATISTICS: dict[str, Callable[[Matrix], float]] = {
    _SUM: np.sum,
    "average|avg|mean|mittelwert|durchschnitt|moyenne|promedio|media": np.mean,
    "median": np.median,
    "min(imum)?": np.min,
    "max(imum)?": np.max,
    "count|anzahl": len,
    r"st(an)?d(ard)?\.? ?(dev(iation)?)?": lambda values: float(np.std(values, ddof=1)),
}
_LABEL = re.compile(f"({'|'.join(_STATISTICS)})[:.]?", re.IGNORECASE)
_LEAST_TERMS = 5
_ROUNDING = 0.005  # cells may be saved with fewer digits than were summed
_COMPARED_COLUMNS = 20


def is_label(word: str) -> bool:
    return bool(_LABEL.fullmatch(word.strip()))


def first_sum(values: Matrix) -> int | None:
    """The first row whose value is the sum of all before it, and far larger than any of them."""
    above, own = values[:-1], values[1:]
    sums = (
        (np.abs(np.cumsum(above) - own) <= _ROUNDING * np.abs(own))
        & (np.abs(own) > 3 * np.maximum.accumulate(np.abs(above)))
        & (np.cumsum(above != 0) >= _LEAST_TERMS)
    )
    return int(sums.argmax()) + 1 if sums.any() else None


def outer_sum(values: Matrix) -> int | None:
    """A row near either end that is the sum of all the rows on its inner side."""
    for rows in (np.arange(len(values)), np.arange(len(values))[::-1]):
        first = first_sum(np.nan_to_num(values[rows]))
        if first is not None and len(rows) - first <= OUTER_ROWS:
            return int(rows[first])
    return None


def summary_rows(table: "Table", target: str | None) -> list[int]:
    """The rows near either end whose numbers are sums, means and the like of the other rows."""
    count = len(table)
    outer = sorted({*range(count)[:OUTER_ROWS], *range(count)[-OUTER_ROWS:]})
    labels = {row: label for row in outer if (label := _label(table, row))}
    suspects = {*labels}
    summing = None if target is None else outer_sum(_numbers(table, target))
    if summing is not None:
        suspects |= {*range(summing, count)} if summing > count / 2 else {*range(summing + 1)}
    if not suspects or count - len(suspects) < 2:
        return []
    rows = sorted(suspects)
    names = [name for name in table.names if _has_number(table.frame[name].gather(rows))]
    columns = {name: _numbers(table, name) for name in names[:_COMPARED_COLUMNS]}
    found = []
    for row in rows:
        cells = [
            (values[row], others, _half_step(table.text(name)[row]))
            for name, values in columns.items()
            if len(others := (rest := np.delete(values, rows))[~np.isnan(rest)]) > 1
            if not np.isnan(values[row])
        ]
        if _is_summary(cells, labels.get(row), row == summing, table.frame.row(row)):
            found.append(row)
    return found


def _is_summary(
    cells: list[tuple[float, Matrix, float]], label: str | None, sums: bool, row: tuple[object, ...]
) -> bool:
    """`cells` holds each of the row's numbers, the rest of its column, and its rounding."""

    def matches(statistic: Callable[[Matrix], float]) -> list[bool]:
        return [
            abs(own - statistic(rest)) <= max(step, _ROUNDING * abs(own) * (statistic is np.sum))
            for own, rest, step in cells
        ]

    summed, averaged = matches(np.sum), matches(np.mean)
    if label is None:
        # One sum may be chance. An ordinary row also has no gaps, and no other column's statistic.
        proofs = sum(np.logical_or(summed, averaged)) + (None in row)
        worded = any(isinstance(cell, str) and _LABEL.match(cell) for cell in row)
        return sums and (proofs + worded > 1 or all(summed) or len(cells[0][1]) >= 50)
    statistic = next(f for word, f in _STATISTICS.items() if re.match(f"(?i)({word})\\b", label))
    if statistic is not np.sum:
        return sum(matches(statistic)) > len(cells) / 2
    # The total of a table whose rows were later filtered no longer adds up, but dwarfs them all.
    dwarfs = [abs(own) > 3 * np.abs(rest).max() for own, rest, _ in cells]
    return any(summed) or (bool(cells) and (sum(dwarfs) >= len(cells) / 2 or all(averaged)))


def _label(table: "Table", row: int) -> str | None:
    """Unless the word stands in its column's other rows too, and so is a category."""
    for name, cell in zip(table.names, table.frame.row(row), strict=True):
        word = cell.strip() if isinstance(cell, str) else ""
        if is_label(word) and (table.text(name).str.strip_chars() == word).sum() == 1:
            return word
    return None


def _has_number(cells: pl.Series) -> bool:
    if cells.dtype == pl.String:
        return bool(numbers.looks_numeric(cells, any_unit=True).any())
    return cells.dtype.is_numeric()


def _numbers(table: "Table", name: str) -> Matrix:
    with suppress(InvalidInput):  # which is reported later, if the column is used at all
        return table.read_numbers(name).array
    return np.full(len(table), np.nan)


def _half_step(cell: str) -> float:
    """How far a number can be from the one that was rounded to give this cell."""
    decimals = re.search(r"[.,]([0-9]+)\D*$", cell)
    return 0.51 * 10.0 ** -min(len(decimals[1]) if decimals else 0, 9)
