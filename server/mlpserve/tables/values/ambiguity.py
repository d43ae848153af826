"""Cells that can be read in two ways: settling which is meant from evidence, or stopping to ask."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from mlpserve.errors import InvalidInput
from mlpserve.tables.values import numbers, times

if TYPE_CHECKING:
    from mlpserve.tables.table import Table

_SAMPLE_ROWS = 200
# With this many cells like "25,461" and none that says otherwise, the commas group thousands.
_ENOUGH_THOUSANDS = 20
_ENOUGH_VALUES = 3  # distinct ones, since one or two may be markers such as 999
_ENOUGH_DAYS = 10
_SHORTEST_MONTH = 28
_LARGEST_FRACTION = 2  # a column of percentages seldom has its median above 200%


class Ambiguous(InvalidInput):
    """A column's cells can be read in two ways. Other rows of the same file may yet settle it."""


def decimal_mark(table: "Table", name: str, trained: str | None) -> str:
    """By the column's own cells or, where those could be either, by the other columns."""
    if known := table.spellings.get((name, "mark")) or table.options.decimal:
        return known
    column = table.text(name)
    if numbers.all_whole(column.head(_SAMPLE_ROWS)) and numbers.all_whole(column):
        return "."
    marked = column.head(_SAMPLE_ROWS).str.contains(numbers.MARKS).arg_true()
    votes = numbers.decimal_votes(column.gather(marked))
    # A few cells may be damaged ones, so a sample decides only by a wide margin.
    if max(votes.values()) < 10 * (min(votes.values()) + 1) and len(column) > _SAMPLE_ROWS:
        marked = column.str.contains(numbers.MARKS).arg_true()
        votes = numbers.decimal_votes(column.gather(marked).unique())
    if any(votes.values()):
        return table.spellings.setdefault((name, "mark"), max(votes, key=votes.__getitem__))
    open_rows = marked.filter(numbers.undecided(column.gather(marked))) if len(marked) else marked
    if not len(open_rows):
        return "."
    mark = _mark_from_other_columns(table, name, open_rows, trained)
    table.spellings[name, "assumed mark"] = mark
    return mark


def _mark_from_other_columns(
    table: "Table", name: str, open_rows: pl.Series, trained: str | None
) -> str:
    commas = int(table.text(name).gather(open_rows).str.contains(",", literal=True).sum())
    elsewhere = [mark for mark, votes in table.decimal_votes.items() if votes]
    if elsewhere == [trained]:
        return elsewhere[0]
    if trained == "," and elsewhere != ["."]:  # a request with the same text would be read so
        raise _either_mark(table, name, open_rows[0])
    favours_points = table.separator not in (";", "\t", "|")
    # In a comma-separated file, another column's "1,3" is as likely a list as a number.
    trusts_commas = table.separator != "," and (commas or not favours_points)
    trusts_points = bool(commas) or not _points_may_group(table.text(name), open_rows)
    if (elsewhere == ["."] and trusts_points) or (elsewhere == [","] and trusts_commas):
        return elsewhere[0]
    if favours_points and trusts_points and elsewhere != [","] and not commas:
        return "."
    if table.separator == "," and not elsewhere and commas >= _ENOUGH_THOUSANDS:
        return "."
    raise _either_mark(table, name, open_rows[0])


def _either_mark(table: "Table", name: str, row: int) -> Ambiguous:
    return Ambiguous(
        f"{table.show(name, row)} could have a decimal mark or a thousands separator; "
        "say which mark is the decimal one with --decimal . or --decimal ,"
    )


def _points_may_group(column: pl.Series, open_rows: pl.Series) -> bool:
    """Decimals do not give many cells like 20.725, several like 676, and none like 20.7.

    They do give 4 beside 4.118, and one filled-in mean such as 110.251 among whole numbers.
    """
    if len(open_rows) < _ENOUGH_THOUSANDS or column.gather(open_rows).n_unique() < _ENOUGH_VALUES:
        return False
    digits = numbers.bare(column.filter(~column.str.contains(numbers.MARKS)).unique())["digits"]
    lengths = digits.filter(digits.str.contains("^[1-9][0-9]{0,2}$")).str.len_chars()
    return len(lengths) >= _ENOUGH_VALUES and 3 in lengths


def date_order(table: "Table", name: str, readings: pl.DataFrame) -> str:
    if known := table.options.date_order or table.spellings.get((name, "order")):
        return known
    order, *others = times.likeliest_orders(readings)
    if not others:
        table.spellings[name, "order"] = order
    for other in others:
        if len(differ := (readings[order] != readings[other]).arg_true()):
            raise Ambiguous(
                f"{table.show(name, differ[0])} could be read with --date-order {order} or "
                f"--date-order {other}, and no cell shows which"
            )
    return order


def refuse_yearless_days(table: "Table", name: str, months: pl.Series) -> None:
    """`Jan-15` is a month, unless the column's numbers look like days and not like years.

    Years follow one another without a gap, through several months, and seldom fill a month's days.
    """
    named = months.is_not_null() & table.text(name).str.contains(r"\p{L}")
    if not named.any():
        return
    moments = pl.from_epoch(months.filter(named).cast(pl.Int64))
    years = moments.dt.year().unique().to_numpy()
    in_a_run = np.ptp(years) + 1 == len(years) < _SHORTEST_MONTH
    if ((years > 2000) & (years <= 2031)).all() and not (
        in_a_run and moments.dt.month().n_unique() > 1
    ):
        raise InvalidInput(
            f"{table.show(name, named.arg_true()[0])} could be a month and its year, or a day "
            "without one; write the years with four digits, or use --category or --drop"
        )


def refuse_swapped_dates(table: "Table", name: str, seconds: pl.Series) -> None:
    """A spreadsheet set to the other order converts the days up to 12, wrongly, and no others."""
    converted = table.text(name).str.contains(r"^\s*[0-9]{4}-").fill_null(value=False)
    if not converted.any():
        return
    moments = pl.from_epoch(seconds.cast(pl.Int64, strict=False)).dt.date()
    early, late = (moments.filter(rows).drop_nulls().unique() for rows in (converted, ~converted))
    if (
        min(len(early), len(late)) >= _ENOUGH_DAYS
        and early.dt.month().n_unique() > 1
        and (early.dt.day() <= 12).all()
        and (late.dt.day() > 12).all()
    ):
        raise InvalidInput(
            f"{table.show(name, converted.arg_true()[0])} probably has its day and month swapped: "
            "only days up to 12 are written in this way, as when a spreadsheet opens dates of the "
            "other order; export the column again from its source"
        )


def refuse_fractions(table: "Table", name: str, values: ArrayLike) -> None:
    """For a column that had % signs in training."""
    if _may_be_fractions(values) and not len(_percent_rows(table, name)):
        raise InvalidInput(
            f"{table.show(name, np.flatnonzero(np.nan_to_num(values))[0])} could be a fraction or "
            "a percentage; write the column with % signs, as in training, such as by saving the "
            "sheet as CSV"
        )


def refuse_percentages(table: "Table", name: str, trained: ArrayLike) -> None:
    """For a column that had none, and whose values in training were like `trained`."""
    if _may_be_fractions(trained) and len(rows := _percent_rows(table, name)):
        raise InvalidInput(
            f"{table.show(name, rows[0])} is a percentage, where training's numbers had no % and "
            "may have been fractions; write the column as in training, such as 0.12 for a "
            "workbook's 12%"
        )


def _may_be_fractions(values: ArrayLike) -> bool:
    """A workbook holds 12% as 0.12, where a text file's 12% is read as 12."""
    sizes = np.abs(np.nan_to_num(values))
    return bool(sizes.any() and np.median(sizes[sizes > 0]) <= _LARGEST_FRACTION)


def _percent_rows(table: "Table", name: str) -> pl.Series:
    return table.text(name).str.contains("[%\uff05]").arg_true()
