"""Dates and times in their usual spellings. The caller settles the order of day and month."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpserve.features.encoded import Matrix

DateOrder = Literal["dmy", "mdy", "ymd"]
# How a column's dates were written: in an order, in ways that need none, or like 2024013114.
# "monthly" needs no order either, and says that every date starts a month. See `short_month`.
DateSpelling = DateOrder | Literal["unambiguous", "hourly", "monthly"]
ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
DAY = 86_400
# C's `ctime` puts the year last, as in "Mon Jan  5 14:00:00 2015". polars runs this pattern too.
YEAR_AFTER_CLOCK = r"( [0-9]{1,2}:[0-9]{2}[^,]*?)( +[12][0-9]{3}) *$"

# Croatian is left out: it uses Polish and Czech names for other months.
_LANGUAGES = "bg ca cs da de de_AT el es et fi fr hu it lt lv nb nl pl pt ro ru sk sl sv tr uk"
_ENGLISH = ("january", "february", "march", "april", "may", "june", "july", "august", "september",
            "october", "november", "december")  # fmt: skip
_ENGLISH_MONTHS = {"sept": 9} | {
    spelling: number for number, name in enumerate(_ENGLISH, 1) for spelling in (name, name[:3])
}
_WORD = r"[^\W\d_]{3,14}"
_PART = rf"[0-9]{{1,2}}|{_WORD}"
_GAP = r"(?:\.?[-/]| |[.,] ?|\., )"
_CLOCK = (
    r"(?P<hour>[0-9]{1,2})(?:[:.h](?P<minute>[0-9]{2})(?:[:.](?P<second>[0-9]{2}(?:[.,][0-9]+)?))?)?"
    r" ?(?P<half>[ap])?(?:\.?m\.?|uhr)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?"
    # A zone's name, such as CST, may mean several offsets, so the time counts as it is written.
    r"(?:[ecmp][sd]t|[cew]es?t|ae[sd]t|[bijk]st| \([a-z ]+\))?"
)
_TIME_OF_DAY = re.compile(_CLOCK)
_MOMENT = re.compile(
    rf"(?P<a>[0-9]{{4}}|{_PART})(?P<gap>{_GAP})(?P<b>{_PART}){_GAP}(?P<c>[0-9]{{4}}|[0-9]{{1,2}})"
    rf"\.?(?:(?:t|,? |:|_)(?P<clock>{_CLOCK}))?"
)
# Other spellings, rewritten into one that `_MOMENT` takes.
_REWRITES = {
    r"(?<=[0-9])(?:st|nd|rd|th|er|o)\b": "",
    r" (?:de|del|of|at|a|a las|as|um|om|alle|kl\.?|klo) | d['\u2019]": " ",
    r"(?<=[0-9]{4}) ?[гrр]\.?(?=,| |$)": "",  # noqa: RUF001
    r"^([0-9]{4})年 ?([0-9]{1,2})月 ?([0-9]{1,2})日": r"\1-\2-\3",
    YEAR_AFTER_CLOCK: r"\2\1",
    r"^([12][0-9]{3})[-/m](0[1-9]|1[0-2])$": r"\1-\2-01",
    rf"^([12][0-9]{{3}})[-/ ]({_WORD})\.?$": r"\1-\2-01",
    rf"^([01]?[0-9]|{_WORD})\.?[-/ ]([12][0-9]{{3}})$": r"\2-\1-01",
    # Day and month in either order, then the year. As a number it has lost any leading zero.
    r"^([0-3]?[0-9])([0-3][0-9])((?:18|19|2[01])[0-9]{2})(?:\.0)?$": r"\1/\2/\3",
    r"^(q[1-4])[-/ ]?([12][0-9]{3})$": r"\2\1",
    **{rf"^([12][0-9]{{3}})[-/ ]?q{n + 1}$": rf"\1-{3 * n + 1:02}-01" for n in range(4)},
    r"^([0-9]{2})([a-z]{3})([0-9]{4})": r"\3-\2-\1",
    r"^([0-9]{4})([0-9]{2})([0-9]{2})[t ]([0-9]{2})([0-9]{2})": r"\1-\2-\3 \4:\5:",
    r"^([0-9]{4})([0-9]{2})([0-9]{2})(?=[t ])": r"\1-\2-\3",
    r":$": "",
}
_REWRITERS = [(re.compile(pattern).sub, new) for pattern, new in _REWRITES.items()]
_ISO_WEEK = re.compile(r"([12][0-9]{3})[- ]?w([0-9]{1,2})(?:-?([1-7]))?")
_DAY_RANGE = re.compile(rf"{_WORD}\.? [0-9]{{1,2}}-[0-9]{{1,2}}")  # such as July 21-25
_NAMED_MONTH = re.compile(rf"({_WORD})\.?(?:[-/ '\u2019]| ['\u2019])([0-9]{{2}})")
_PACKED_MONTH = re.compile(r"([12][0-9]{3})([0-9]{2})(?:\.0)?")
_DOTTED_MONTH = re.compile(r"([01]?[0-9])[.,]((?:19|20)[0-9]{0,2}|2)")
_LONGEST = 100
_EPOCH = date(1970, 1, 1).toordinal()
_SERIAL_1970 = 25_569


class Readings(NamedTuple):
    """A cell's clock time under each order, in seconds since 1970; None where it is no date."""

    dmy: float | None = None
    mdy: float | None = None
    ymd: float | None = None
    offset: float | None = None  # seconds ahead of UTC, if the cell says
    dashed: bool = False  # like 20-03-04
    dotted: bool = False  # like 03.04.2020


def read(text: str) -> Readings:
    if len(text) > _LONGEST or not (found := _match(_plain(text))):
        return Readings()
    a, gap, b, c = found.group("a", "gap", "b", "c")
    clock, offset = time_of_day(found["clock"] or "0")
    named_a, named_b = a.isalpha(), b.isalpha()
    year_first, short_year = len(a) == 4 and not named_a, len(c) == 2
    plausible = not (gap == "." and short_year and len(b) == 1)  # 1.2.10 is a version
    year_last = not year_first and plausible and len(c) in (2, 4)
    days = [
        _days(c, b, a) if year_last and not named_a else None,
        _days(c, a, b) if year_last and not named_b else None,
        _days(a, b, c) if not named_a and len(a) > 1 and plausible else None,
    ]
    if year_first or named_a or (named_b and not (short_year and len(a) == 2)):
        days = [next((day for day in days if day is not None), None)] * 3
    dmy, mdy, ymd = (None if day is None or clock is None else day * DAY + clock for day in days)
    return Readings(dmy, mdy, ymd, offset, gap == "-" and not named_b, gap.startswith("."))


def short_month(text: str) -> float | None:
    """The start of a month like `Jan-15`, `201501` or `01.2015`, in seconds since 1970.

    Such text may also be a day or a number, so only a column of months is read in this way.
    """
    text, days = _plain(text[:_LONGEST]), None
    if found := _NAMED_MONTH.fullmatch(text):
        days = _days(found[2], found[1], "1")
    elif (found := _PACKED_MONTH.fullmatch(text)) and 1800 <= int(found[1]) <= 2200:
        days = _days(found[1], found[2], "1")
    elif found := _DOTTED_MONTH.fullmatch(text):  # 01.2020 is 1.202 once it has been a number
        days = _days(found[2].ljust(4, "0"), found[1], "1")
    return None if days is None else float(days * DAY)


def time_of_day(text: str) -> tuple[float | None, float | None]:
    """Seconds since midnight and seconds ahead of UTC, for text in lower case like `2:05 pm`."""
    if not (found := _TIME_OF_DAY.fullmatch(text)):
        return None, None
    hour, minute, half = int(found["hour"]), int(found["minute"] or 0), found["half"]
    second = float((found["second"] or "0").replace(",", "."))
    total = (hour % 12 + 12 * (half == "p") if half else hour) * 3600 + minute * 60 + second
    if (half and hour > 12) or minute >= 60 or second >= 61 or total > DAY:
        return None, None
    if not found["sign"]:
        return total, 0 if found["utc"] else None
    size = int(found["hours"]) * 3600 + int(found["minutes"] or 0) * 60
    return total, -size if found["sign"] == "-" else size


def has_date_shape(text: str) -> bool:
    """Whether it is like `13 janv. 2023`, even if its month is in no language that we know."""
    found = len(text) <= _LONGEST and _MOMENT.fullmatch(_plain(text))
    if not found or not (found["a"].isdigit() and found["b"].isalpha()):
        return False
    return 0 < int(found["a"]) < 32 and 1900 < int(found["c"]) < 2100


def from_numbers(values: Matrix, hourly: bool = False) -> Matrix:
    """Read 20240131, a spreadsheet's serial day, or Unix seconds or milliseconds, by its size.

    With `hourly`, the numbers are like 2024013114. NaN where a number is no date.
    """
    if hourly:
        hours = values % 100
        return np.where(hours < 24, from_numbers(values // 100) + hours * 3600, np.nan)
    packed = np.where((values >= 18e6) & (values <= 22e6), values, 0).astype(np.int64)
    month, day = packed // 100 % 100 - 1, packed % 100 - 1
    first = ((packed // 10_000 - 1970) * 12 + month).astype("datetime64[M]")
    days = first.astype("datetime64[D]") + day
    real = (month >= 0) & (month < 12) & (days.astype("datetime64[M]") == first)
    sizes = [(values >= a) & (values <= b) for a, b in ((1e4, 8e4), (3e8, 5e9), (3e11, 5e12))]
    serial = ((values - _SERIAL_1970) * DAY).round()
    readings = [days.astype(np.int64) * float(DAY), serial, values, values / 1000]
    seconds: Matrix = np.select([real, *sizes], readings, np.nan)
    return seconds


def on_days(seconds: Matrix, days: Sequence[float]) -> NDArray[np.bool_]:
    """Which times fall on one of these days since 1970."""
    return np.isin(np.floor(seconds / DAY), days)


def iso_day(day: float) -> str:
    return str(np.datetime64(int(day), "D"))


@cache
def foreign_names() -> tuple[dict[str, int], set[str]]:
    """The months' numbers by name, and the weekdays' names. Reads the disk on first use."""
    from babel import Locale

    meanings: dict[str, set[int]] = {"mrz": {3}}  # as German Windows writes March
    weekdays = set()
    for locale in map(Locale.parse, _LANGUAGES.split()):
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for number, name in locale.months[context][width].items():
                    for word in re.findall(_WORD, _plain(name)):
                        for spelling in (word, word[:3], word[:4]):
                            meanings.setdefault(spelling, set()).add(number)
                weekdays |= {
                    _plain(day).rstrip(".") for day in locale.days[context][width].values()
                }
    months = {name: min(numbers) for name, numbers in meanings.items() if len(numbers) == 1}
    return months, weekdays


def _plain(text: str) -> str:
    """In lower case, without accents, and with the forms that `_MOMENT` lacks rewritten."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    text = " ".join(text.lower().split())
    for substitute, new in _REWRITERS:
        text = substitute(new, text)
    if week := _ISO_WEEK.fullmatch(text):
        with suppress(ValueError):
            return date.fromisocalendar(*map(int, week.groups("1"))).isoformat()
    return text


def _match(text: str) -> re.Match[str] | None:
    """With any weekday before or after it left out."""
    if found := _MOMENT.fullmatch(text):
        return None if _DAY_RANGE.fullmatch(text) else found
    for day, _, rest in (text.partition(" "), text.rpartition(" ")[::-1]):
        if found := _MOMENT.fullmatch(rest.removeprefix("den ").rstrip(",")):
            english = day.startswith(("mon", "tue", "wed", "thu", "fri", "sat", "sun"))
            return found if english or day.rstrip(".,") in foreign_names()[1] else None
    return None


def _days(year: str, month: str, day: str) -> int | None:
    """Days since 1970, or None for a date that does not exist."""
    try:
        years, days = int(year), int(day)
        years += 0 if len(year) > 2 else 2000 if years < 69 else 1900
        number = int(month) if month.isdigit() else _ENGLISH_MONTHS.get(month)
        return date(years, number or foreign_names()[0][month], days).toordinal() - _EPOCH
    except (KeyError, ValueError):
        return None
