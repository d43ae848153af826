"""What a column holds, judged by its name and its cells."""

import re
from contextlib import suppress
from enum import Enum

import numpy as np
import polars as pl

from mlpserve.features.kinds import Clock, Duration
from mlpserve.features.spelling import dates, words
from mlpserve.tables import Table
from mlpserve.tables.table import is_opaque
from mlpserve.tables.values import numbers, times
from mlpserve_training.data.dataset import Role

_SAMPLE_ROWS = 2000
_FEW_LEVELS = 12
_LENGTH = re.compile(r"duration|elapsed|length|runtime|dauer|durée|\b(lap|pace|wait|spent|taken)\b")
_DATED = re.compile(
    r"(^|(?<!\bto) )(date|datum|fecha|timestamp|datetime)( |$)|^(day|ts|unix ?time)$"
)
_MONTHLY = re.compile(r"\b((year ?)?(month|mon)|period[eo]?|période|monat|mois|mes|yyyymm|ym)\b")
_SEVERAL_MONTHS = 3


class Holds(Enum):
    """The types of content. Each value is the wording that a message uses."""

    NUMBERS = "numbers"
    DATES = "dates"
    NUMERIC_DATES = "dates written as numbers"
    CLOCK_TIMES = "times of day"
    DURATIONS = "lengths of time"
    TEXT = "text"
    CODES = "codes with leading zeros"
    NOTHING = "empty"
    OTHER = "values that are not numbers, text or dates"

    @property
    def role(self) -> Role:
        return _ROLES.get(self, "ignored")


_ROLES: dict[Holds, Role] = {
    Holds.NUMBERS: "number",
    Holds.DATES: "time",
    Holds.NUMERIC_DATES: "time",
    Holds.CLOCK_TIMES: "clock",
    Holds.DURATIONS: "duration",
    Holds.TEXT: "category",
    Holds.CODES: "category",
}


def name_words(name: str) -> str:
    """Split a name into lower-case words: `PassengerId` and `passenger_id` give "passenger id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def holds(table: Table, name: str) -> Holds:
    """Infer the type of a column's content, whether or not it would be a useful feature."""
    column = table.frame[name]
    if column.dtype in (pl.Date, pl.Datetime):
        return Holds.DATES
    if column.dtype == pl.Duration:
        return Holds.DURATIONS
    if is_opaque(column.dtype):
        return Holds.OTHER
    if column.dtype in (pl.Boolean, pl.Categorical, pl.Enum):
        return Holds.TEXT
    if column.dtype.is_numeric():
        values = _sample(column.cast(pl.Float64).drop_nulls().drop_nans())
        return Holds.NUMERIC_DATES if _are_dates(name, values) else Holds.NUMBERS
    text = table.text(name)
    cells = _present(table, _sample(text.drop_nulls()))
    if len(cells) < _SAMPLE_ROWS / 10:
        cells = _sample(_present(table, text))
    if cells.is_empty():
        return Holds.NOTHING
    plain = cells.str.strip_chars().cast(pl.Float64, strict=False)
    few = cells.gather_every(len(cells) // 200 + 1)
    if plain.null_count() > len(plain) / 2 and (timed := _clock_or_duration(name, few)):
        return timed
    if plain.has_nulls() and not _is_numbers(cells, plain.is_not_null()):
        dated = times.looks_dated(few) | pl.Series(map(dates.has_date_shape, few))
        return Holds.DATES if dated.sum() > len(few) / 2 or _are_months(name, few) else Holds.TEXT
    if _are_dates(name, plain.drop_nulls()):
        return Holds.NUMERIC_DATES
    if cells.str.contains(r"^0[0-9]{3,}$|^00[0-9]$").any() and not cells.str.contains("[.,]").any():
        return Holds.CODES
    return Holds.NUMBERS


def _clock_or_duration(name: str, cells: pl.Series) -> Holds | None:
    def share(feature: Clock | Duration) -> float:
        read = 0
        for cell in cells:
            with suppress(ValueError):
                read += feature.encode(cell) is not None
        return read / len(cells)

    clocks, lengths = share(Clock(name=name)), share(Duration(name=name))
    # 2:50 may be either. It is a duration if some cells pass 24:00, or if the name says so.
    if clocks > 0.9 and not (
        lengths > clocks or (lengths > 0.9 and _LENGTH.search(name_words(name)))
    ):
        return Holds.CLOCK_TIMES
    # "90 min" throughout is a number in minutes, and "5 m" may be metres.
    units = numbers.count_units(cells)
    one_unit = max(units.values(), default=0) >= len(cells)
    return Holds.DURATIONS if lengths > 0.9 and not one_unit else None


def _are_dates(name: str, values: pl.Series) -> bool:
    """Tell whether every one of these numbers is a date, such as 20240131, 31012024 or 202401."""
    values = values.filter(values != 0)  # Exports write 0 for "no date", which is then damage.
    if values.is_empty():
        return False
    if _DATED.search(name_words(name)):
        seconds, _ = times.number_seconds(values.to_numpy())
        if times.looks_dated(values.filter(np.isnan(seconds)).cast(pl.String)).all():
            return True
    if dates.short_month(str(values[0])) is None:
        return False
    months = times.short_months(values.cast(pl.String))
    if months.has_nulls():
        return False
    if values[0] > 13:
        return _is_monthly(name)
    # Chance may give 1.2, 2.2 and 3.2, but it does not give 1.2015, 2.2015 and 3.2015.
    shown = _is_monthly(name) or bool((values.round(3) != values).any())
    return shown and _count_months(months) >= _SEVERAL_MONTHS


def _are_months(name: str, cells: pl.Series) -> bool:
    """Tell whether text is like Jan-15, and is neither days like Jan-5 nor codes like OUT-15."""
    months = times.short_months(cells)
    if months.count() <= len(cells) / 2 or cells.str.contains(r"\p{L}\W+[0-9]\s*$").any():
        return False
    return _is_monthly(name) or _count_months(months) >= _SEVERAL_MONTHS


def _is_monthly(name: str) -> bool:
    return any(pattern.search(name_words(name)) for pattern in (_MONTHLY, _DATED))


def _count_months(seconds: pl.Series) -> int:
    return pl.from_epoch(seconds.drop_nulls().cast(pl.Int64)).dt.month().n_unique()


def _is_numbers(cells: pl.Series, plain: pl.Series) -> bool:
    """Tell whether this is a numeric column with damaged cells, as opposed to a category."""
    distinct = cells.unique()
    if len(distinct) <= _FEW_LEVELS and None not in map(words.truth, distinct):
        return False  # such as 1 and yes
    units = [count for _, count in numbers.count_units(cells).most_common()]
    in_units = bool(units) and units[0] > 0.6 * sum(units) and sum(units) > len(cells) / 2
    if in_units and sum(units[1:]) > 0.05 * len(cells) and len(distinct) <= 3 * _FEW_LEVELS:
        return False  # such as 512GB and 1TB, where levels lose nothing
    if not in_units and len(units) > 1 and sum(units[1:]) > 0.3 * len(cells):
        return False
    numeric = plain | numbers.looks_numeric(cells, any_unit=in_units)
    values, others = cells.filter(numeric), cells.filter(~numeric)
    if others.is_empty() or values.is_empty():
        return others.is_empty()
    kinds, share = others.n_unique(), len(others) / len(cells)
    whole = not values.str.contains("[.,]").any()
    if values.n_unique() <= _FEW_LEVELS and whole and share > 0.05 and len(others) >= 3 * kinds:
        return False  # a scale such as 1, 2, 3, 4+
    if (whole or in_units) and kinds > 20 and share > 0.1:
        return False  # codes or names, of which some start with a number
    return share <= 0.5 or values.n_unique() > max(2 * kinds, _FEW_LEVELS)


def _present(table: Table, text: pl.Series) -> pl.Series:
    return text.filter(~numbers.is_missing(text, table.markers))


def _sample(cells: pl.Series) -> pl.Series:
    return cells.gather_every(len(cells) // _SAMPLE_ROWS + 1)
