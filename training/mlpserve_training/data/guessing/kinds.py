"""What a column holds, judged by its name and its cells."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from mlpserve.tables import Table
from mlpserve.tables.table import is_opaque
from mlpserve.tables.values import numbers, times

Kind = Literal["number", "category", "time", "ignored"]

_SAMPLE_ROWS = 2000
_FEW_LEVELS = 12
_ID = re.compile(
    r"(^| )(id|uid|uuid|guid|pid|identifier)$|^id( |$)|^unnamed \d+$"
    r"|^(customer|client|user|row|order|item|product|patient|passenger|employee|student|account"
    r"|invoice|record|case|ticket|serial|phone|transaction|sample|policy|store|house)"
    r" ?(id|no|nr|num|number|key)$"
)
# These also name quantities, so they mark an id only on a column that counts the rows.
_COUNTER = re.compile(r"#|index|idx|order|row|no|nr|num|number|key|rank|obs|serial|s(l|r)? ?no")
_AXIS = re.compile(r"\b(x\d*|t|n|time|step|age|year|month|week|day|hour|minute|second|period)s?\b")
_DATED = re.compile(r"(^|(?<!\bto) )(date|datum|fecha|timestamp|datetime)( |$)")
_CLOCK = r"^\s*[0-9]{1,2}[:.][0-9]{2}([:.][0-9]{2})?\s*([AaPp][Mm])?\s*$"


@dataclass(frozen=True)
class Guess:
    kind: Kind
    reason: str


def words(name: str) -> str:
    """`PassengerId` and `passenger_id` are both "passenger id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def holds(table: Table, name: str) -> Guess:
    """By type alone, leaving aside whether the column is of any use."""
    column = table.frame[name]
    if column.dtype in (pl.Date, pl.Datetime):
        return Guess("time", "dates")
    if is_opaque(column.dtype):
        return Guess("ignored", f"{column.dtype.base_type()} values")
    if column.dtype in (pl.Boolean, pl.Categorical, pl.Enum, pl.Time):
        return Guess("category", "text")
    if column.dtype.is_numeric():
        return _of_numbers(name, _spread(column.cast(pl.Float64).drop_nulls().drop_nans()))
    text = table.text(name)
    cells = _present(table, _spread(text.drop_nulls()))
    if len(cells) < _SAMPLE_ROWS / 10:
        cells = _spread(_present(table, text))
    if cells.is_empty():
        return Guess("ignored", "empty")
    plain = cells.cast(pl.Float64, strict=False)
    numeric = plain.is_not_null()
    if not numeric.all():
        numeric |= numbers.looks_numeric(cells)
    if not _is_numbers(cells, numeric):
        few = cells.gather_every(len(cells) // 200 + 1)
        if times.looks_dated(few).sum() > len(few) / 2:
            return Guess("time", "dates")
        return Guess("category", "text")
    if cells.str.contains(r"^0[0-9]{3,}$|^00[0-9]$").any() and not cells.str.contains("[.,]").any():
        return Guess("category", "codes with leading zeros")
    return _of_numbers(name, plain.drop_nulls())


def identifier(name: str, unnamed: bool, values: np.ndarray, target: np.ndarray) -> str | None:
    """Why a column of numbers is an id, if it is one. `target` has NaN for missing."""
    present = values[~np.isnan(values)]
    if len(present) < 3 or (present[:100] % 1).any() or (present % 1).any():
        return None
    said = words(name)
    steps = np.diff(present)
    counts_rows = np.mean(steps == 1) > 0.9 and present[0] in (0, 1)
    if not (counts_rows or unnamed or _ID.search(said) or _COUNTER.fullmatch(said)):
        return None
    distinct = pl.Series(present).n_unique() / len(present)
    if _ID.search(said):
        return "an id" if distinct > 0.5 else None
    if unnamed or _COUNTER.fullmatch(said):
        dense = np.ptp(present) < 2 * len(present) or unnamed
        return "a row number" if distinct > 0.98 and (dense or (steps > 0).all()) else None
    # 1, 2, 3... under any other name may be a real quantity, as it is if the target follows it.
    if distinct < 1 or len(present) < 50 or _AXIS.search(said):
        return None
    return None if _follows(target[~np.isnan(target)]) else "a row number"


def is_code(name: str) -> bool:
    """Whether a column of repeated integers is named like `store_id`."""
    return bool(_ID.search(words(name)))


def useless_text(levels: list[str], filled: int) -> str | None:
    """Why a column with these levels among `filled` cells is no category, if it is none."""
    sample = pl.Series(levels[:1000], dtype=pl.String)
    prose = np.mean(sample.str.count_matches(r"\S+").to_numpy()) >= 4
    if len(levels) > 48 and sample.str.contains(_CLOCK).all():
        return "times of day, without a date"
    share = len(levels) / filled
    if (share > 0.9 and filled > 5) or (share > 0.5 and len(levels) > 20):
        return "free text" if prose else "an id: nearly every value differs"
    return "free text" if prose and len(levels) > 200 and share > 0.1 else None


def _of_numbers(name: str, values: pl.Series) -> Guess:
    if len(values) and _DATED.search(words(name)) and not times.number_seconds(values).has_nulls():
        return Guess("time", "dates written as numbers")
    return Guess("number", "numbers")


def _is_numbers(cells: pl.Series, numeric: pl.Series) -> bool:
    """Whether any cells that are not numbers are better seen as damaged than as categories."""
    values, others = cells.filter(numeric), cells.filter(~numeric)
    if others.is_empty() or values.is_empty():
        return others.is_empty()
    kinds, share = others.n_unique(), len(others) / len(cells)
    whole = not values.str.contains("[.,]").any()
    if values.n_unique() <= _FEW_LEVELS and whole and share > 0.05 and len(others) >= 3 * kinds:
        return False  # a scale such as 1, 2, 3, 4+
    if whole and kinds > 20 and share > 0.1:
        return False  # codes, of which some have letters
    return share <= 0.5 or values.n_unique() > max(2 * kinds, _FEW_LEVELS)


def _follows(target: np.ndarray) -> bool:
    """Whether a row's place in the table explains much of the target."""
    if len(target) < 10:
        return True
    means = [stretch.mean() for stretch in np.array_split(target, 10)]
    return bool(np.var(means) > 0.4 * target.var())


def _present(table: Table, text: pl.Series) -> pl.Series:
    return text.filter(~numbers.is_missing(text, table.markers))


def _spread(cells: pl.Series) -> pl.Series:
    return cells.gather_every(len(cells) // _SAMPLE_ROWS + 1)
