"""Numbers as people write them: with either decimal mark, grouped thousands, signs and units."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

# In lower case. Among categories only the first few mean missing: "None" and "-" are often levels.
MISSING_TEXT = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n")
MISSING = (*MISSING_TEXT, "n.a.", "n.a", "none", "nil", "nat", "missing", ".", "-", "--", "\u2013",
           "\u2014")  # fmt: skip

MARKS = "[.,\uff0e\uff0c]"

_CURRENCY = r"R?\$|US\$|[€£¥₹₩₽₺]|USD|EUR|GBP|CHF"
UNIT = (
    rf"{_CURRENCY}|%|° ?[CF]?|[mk]?g|lbs?|[kcm]m[23]?|m[23]|ft[23]?|sq ?ft|m/s|km/h|mph|[kM]?Wh?"
    r"|[hkM]?Pa|m?bar|psi|[km]?V|k?Hz|rpm|pp[mb]|m[lL]|ms|min|hours?|days?|months?|years?|kcal|hp"
)
_AFFIXED = (
    rf"^([-+(]?)(?:({_CURRENCY}) ?)?([-+(]?[0-9.,](?:.*?[0-9.])??)([-)]?)(?: ?({UNIT}))?(\)?)$"
)
# Both readings of such a cell are numbers, and one is a thousand times the other.
_EITHER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_PARALLEL_ROWS = 500_000
_VOTING_CELLS = 20_000
_LARGEST_FRACTION = 2  # a column of percentages seldom has its median above 200%
_OTHER = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    group, point = rf"[{_OTHER[mark]} '\u2019]", re.escape(mark)
    # Groups of two are the Indian way, as in 1,23,456.
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{3}})+|(?:,[0-9]{{2}})+,[0-9]{{3}})"
    whole = rf"(?:[0-9]+|{grouped})"
    return rf"^[-+]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?$"


def is_missing(text: pl.Series, markers: Iterable[str] = MISSING) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in([*markers]).fill_null(value=True)


def bare(text: pl.Series) -> pl.DataFrame:
    """Each cell's `digits`, with a leading sign, and its `unit`. Null where it has no such form."""
    cell = pl.first().str.normalize("NFKC").str.strip_chars()
    parts = cell.str.replace_all("[\u2212\u2013]", "-").str.extract_groups(_AFFIXED)
    early, currency, body, late, unit, last = (pl.col(str(group)) for group in range(1, 7))
    digits = pl.concat_str(early, body, late, last).str.replace(r"^\((.*)\)$|^(.*)-$", "-${1}${2}")
    found = text.to_frame().select(parts.struct.unnest())
    return found.select(digits=digits, unit=pl.coalesce(currency, unit))


def looks_numeric(text: pl.Series) -> pl.Series:
    digits = bare(text)["digits"]
    return digits.str.contains(f"{_pattern('.')}|{_pattern(',')}").fill_null(value=False)


def decimal_votes(text: pl.Series) -> dict[str, int]:
    """For each decimal mark, how many cells are numbers with that mark alone."""
    if text.is_empty():
        return {".": 0, ",": 0}
    digits = text if text.str.contains("^-?[0-9][0-9.,]*$").all() else bare(text)["digits"]
    point, comma = (digits.str.contains(_pattern(mark)) for mark in ".,")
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


def may_be_fractions(values: ArrayLike) -> bool:
    """A workbook holds 12% as 0.12, where a text file's 12% is read as 12."""
    sizes = np.abs(np.nan_to_num(values))
    return bool(sizes.any() and np.median(sizes[sizes > 0]) <= _LARGEST_FRACTION)


def parse(text: pl.Series, mark: str, unit: str | None) -> tuple[pl.Series, str | None]:
    """Floats, null where a cell is not a number, and the unit that the cells carry.

    A cell in another unit than `unit`, or else than the commonest, is not a number.
    """
    plain = text if mark == "." else text.str.replace_many([".", ","], ["!", "."])
    values = _floats(plain)
    if values.null_count() > text.null_count():
        values = _floats(plain.str.strip_chars())
    if values.null_count() == text.null_count():
        return values, None
    rest = text.filter(values.is_null()).drop_nulls().unique(maintain_order=True)
    digits, units = bare(rest)
    valid = digits.str.contains(_pattern(mark)).fill_null(value=False)
    unit = unit or min(units.filter(valid).drop_nulls().mode(), default=None)
    valid &= units.is_null() | units.eq_missing(unit)
    spelt = digits.filter(valid).str.replace_all(f"[{_OTHER[mark]} '\u2019]", "")
    numbers = spelt.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    late = text.replace_strict(rest.filter(valid), numbers, default=None, return_dtype=pl.Float64)
    return values.fill_null(late), unit


def _floats(text: pl.Series) -> pl.Series:
    if len(text) < _PARALLEL_ROWS:
        return text.cast(pl.Float64, strict=False)
    lazy = text.to_frame().lazy().cast(pl.Float64, strict=False)
    return lazy.collect(engine="streaming").to_series()
