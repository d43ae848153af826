"""A time's calendar parts, which are what the graph takes in its place."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mlpserve.features.encoded import Matrix
from mlpserve.features.spelling.dates import DAY

CalendarPart = Literal["hour", "weekday", "month", "day_of_year", "holiday", "trend"]
# Each of these counts from 0 (midnight, Monday, January, 1 January) and wraps at its period.
PERIODS: dict[str, float] = {"hour": 24, "weekday": 7, "month": 12, "day_of_year": 366}

# The ways in which a day can recur, with how many keys each has: by date, as a month's nth or
# last weekday, near Easter, and by week of the year.
_NEAR_EASTER = range(-49, 62)
_KEY_COUNTS = (12 * 31, 12 * 5 * 7, 12 * 7 + 1, len(_NEAR_EASTER) + 1, 53)
DAY_KEYS = sum(_KEY_COUNTS)


def parts_of(seconds: Matrix, parts: Sequence[str], day_effects: Matrix) -> Matrix:
    """`[rows]` of seconds since 1970 to `[rows, parts]`. `day_effects` has `DAY_KEYS` values."""
    days, within = np.divmod(np.nan_to_num(seconds), DAY)
    columns = np.empty((len(seconds), len(parts)))
    for at, part in enumerate(parts):
        match part:
            case "hour":
                columns[:, at] = within / 3600
            case "weekday":
                columns[:, at] = (days + 3) % 7
            case "month":
                columns[:, at] = _dates(days).astype("datetime64[M]").astype(np.int64) % 12
            case "day_of_year":
                columns[:, at] = _days_into(_dates(days), "Y")
            case "holiday":
                distinct, places = np.unique(days, return_inverse=True)
                columns[:, at] = day_effects[day_keys(distinct)].sum(axis=1)[places]
            case _:
                columns[:, at] = seconds / DAY
    columns[np.isnan(seconds)] = np.nan
    return columns


def day_keys(days: Matrix) -> NDArray[np.int64]:
    """`[rows]` of days since 1970 to `[rows, ways]`. A holiday is a key that recurs each year."""
    date = _dates(days)
    weekday, month = (days.astype(np.int64) + 3) % 7, date.astype("datetime64[M]")
    number, in_month = month.astype(np.int64) % 12, _days_into(date, "M")
    last = (date + 7).astype("datetime64[M]") != month
    from_easter = (date - _easter(date.astype("datetime64[Y]"))).astype(np.int64)
    near = (from_easter >= _NEAR_EASTER.start) & (from_easter < _NEAR_EASTER.stop)
    keys = [
        number * 31 + in_month,
        (number * 5 + in_month // 7) * 7 + weekday,
        np.where(last, number * 7 + weekday + 1, 0),
        np.where(near, from_easter - _NEAR_EASTER.start + 1, 0),
        _days_into(date, "Y") // 7,
    ]
    return np.asarray(np.column_stack(keys) + np.cumsum([0, *_KEY_COUNTS[:-1]]))


def _dates(days: Matrix) -> NDArray[np.datetime64]:
    return days.astype(np.int64).astype("datetime64[D]")


def _days_into(dates: NDArray[np.datetime64], unit: str) -> NDArray[np.int64]:
    return np.asarray(dates - dates.astype(f"datetime64[{unit}]")).astype(np.int64)


def _easter(years: NDArray[np.datetime64]) -> NDArray[np.datetime64]:
    """Western Easter Sunday, by Gauss's rule with its constants for 1900 to 2099."""
    year = years.astype(np.int64) + 1970
    moon = (19 * (year % 19) + 24) % 30
    moon -= (moon == 29) | ((moon == 28) & (year % 19 > 10))
    sunday = (2 * (year % 4) + 4 * (year % 7) + 6 * moon + 5) % 7
    march = (years.astype("datetime64[M]") + 2).astype("datetime64[D]")
    found: NDArray[np.datetime64] = march + 21 + moon + sunday
    return found
