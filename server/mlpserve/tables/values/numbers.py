"""Columns of text as numbers: the column form of `features.spelling.numbers`."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import polars as pl

from mlpserve.features.spelling import numbers as spelling
from mlpserve.features.spelling.numbers import digits_pattern, unit_key
from mlpserve.features.spelling.words import MISSING

MARKS = "[.,\uff0e\uff0c]"

_ANY_DIGITS = f"{digits_pattern('.')}|{digits_pattern(',')}"
_COMMON_UNIT = f"^(?:{spelling.COMMON_UNIT})$"
# Both readings of such a cell are numbers, and one is a thousand times the other.
_EITHER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_PARALLEL_ROWS = 500_000
_VOTING_CELLS = 20_000


class Parsed(NamedTuple):
    values: pl.Series  # null where a cell is not a number, and NaN where it is in another unit
    unit: str | None
    plain: bool  # every cell is written as JSON would write a number


def is_missing(text: pl.Series, markers: Iterable[str] = MISSING) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in([*markers]).fill_null(value=True)


def bare(text: pl.Series) -> pl.DataFrame:
    """Each cell's `digits`, with a leading sign, and its `unit`. Null where it has no such form."""
    cell = pl.first().str.normalize("NFKC").str.strip_chars()
    cell = cell.str.replace_all(spelling.DASHES, "-")
    for pattern in spelling.ZERO_DASHES:
        cell = cell.str.replace(pattern, "${1}0${2}")
    parts = cell.str.extract_groups(spelling.AFFIXED)
    early, currency, body, late, unit, last = (pl.col(str(group)) for group in range(1, 7))
    digits = pl.concat_str(early, body, late, last).str.replace(spelling.NEGATIVE, "-${1}${2}")
    found = text.to_frame().select(parts.struct.unnest())
    affixes = pl.concat_str(currency, unit, ignore_nulls=True).replace("", None)
    return found.select(digits=digits, unit=affixes)


def looks_numeric(text: pl.Series, any_unit: bool = False) -> pl.Series:
    digits, units = bare(text)
    known = units.is_null() | any_unit | units.str.contains(_COMMON_UNIT)
    return (digits.str.contains(_ANY_DIGITS) & known).fill_null(value=False)


def count_units(text: pl.Series) -> Counter[str]:
    """How many cells are numbers in each unit, under the unit's commonest spelling."""
    digits, units = bare(text)
    spelt = Counter(dict(units.filter(digits.str.contains(_ANY_DIGITS)).value_counts().rows()))
    usual: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for unit in sorted(filter(None, spelt), key=lambda unit: (-spelt[unit], unit)):
        counts[usual.setdefault(unit_key(unit), unit)] += spelt[unit]
    return counts


def decimal_votes(text: pl.Series) -> dict[str, int]:
    """For each decimal mark, how many cells are numbers with that mark alone."""
    if text.is_empty():
        return {".": 0, ",": 0}
    digits = text if text.str.contains("^-?[0-9][0-9.,]*$").all() else bare(text)["digits"]
    point, comma = (digits.str.contains(digits_pattern(mark)) for mark in ".,")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def votes_of(columns: Sequence[pl.Series]) -> dict[str, int]:
    """`decimal_votes` of the first cells of those columns that hold little but numbers."""
    rows = max(_VOTING_CELLS // max(len(columns), 1), 10)
    heads = [
        column.head(rows).to_frame("cell").with_columns(at=at) for at, column in enumerate(columns)
    ]
    if not heads:
        return {}
    cells = pl.concat(heads)
    cells = cells.filter(~is_missing(cells["cell"]))
    cells = cells.with_columns(numeric=looks_numeric(cells["cell"]))
    return decimal_votes(cells.filter(pl.col("numeric").mean().over("at") > 0.9)["cell"])


def all_whole(text: pl.Series) -> bool:
    return text.cast(pl.Int64, strict=False).null_count() == text.null_count()


def undecided(text: pl.Series) -> pl.Series:
    """Which cells are like 25.461 or 25,461."""
    return bare(text)["digits"].str.contains(_EITHER).fill_null(value=False)


def parse(
    text: pl.Series, mark: str, unit: str | None, others: Collection[str], any_unit: bool
) -> Parsed:
    """Read the cells that are in `unit`, or else in the commonest one, or in none.

    A cell in one of the `others` is missing. Only with `any_unit` may the commonest be a rare word.
    """
    plain = text if mark == "." else text.str.replace_many([".", ","], ["!", "."])
    values = _floats(plain)
    if values.null_count() > text.null_count():
        values = _floats(plain.str.strip_chars())
    if values.null_count() == text.null_count():
        return Parsed(values, None, mark == ".")
    unread = text.filter(values.is_null()).drop_nulls()
    unit = unit or _commonest_unit(unread, values.count(), any_unit)
    rest = unread.unique(maintain_order=True)
    digits, units = bare(rest)
    keys = units.replace({spelt: unit_key(spelt) for spelt in units.drop_nulls().unique()})
    own = keys.eq_missing(unit_key(unit or ""))
    other = keys.is_in([*map(unit_key, others)]).fill_null(value=False)
    if unit and spelling.may_multiply(unit) and own.any():
        values = values.set(values != 0, None)
    else:
        if unit == "%" and own.any():  # beside 40%, a bare 0.35 may be 35% or 0.35%
            values = values.set((values != 0) & (values.abs() < 1), None)
        own |= keys.is_null()
    valid = digits.str.contains(digits_pattern(mark)).fill_null(value=False) & (own | other)
    alone = rest.str.strip_chars().eq_missing(unit)  # as a format leaves an empty value
    valid, other = valid | alone, other | alone
    spelt = digits.str.replace_all(spelling.group_marks(mark), "").str.replace(",", ".")
    numbers = spelt.cast(pl.Float64, strict=False).set(other, float("nan")).filter(valid)
    late = text.replace_strict(rest.filter(valid), numbers, default=None, return_dtype=pl.Float64)
    return Parsed(values.fill_null(late), unit, False)


def _commonest_unit(unread: pl.Series, plain_cells: int, any_unit: bool) -> str | None:
    sample = unread.gather_every(step := len(unread) // _VOTING_CELLS + 1)
    counts = count_units(sample)
    for unit, count in counts.most_common():
        if spelling.is_common(unit) or (any_unit and count * step > plain_cells):
            return unit
    return None


def _floats(text: pl.Series) -> pl.Series:
    if len(text) < _PARALLEL_ROWS:
        return text.cast(pl.Float64, strict=False)
    lazy = text.to_frame().lazy().cast(pl.Float64, strict=False)
    return lazy.collect(engine="streaming").to_series()
