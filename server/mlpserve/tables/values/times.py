"""Columns of text as times: the column form of `features.spelling.dates`."""

from contextlib import suppress

import numpy as np
import polars as pl

from mlpserve.features.encoded import Matrix
from mlpserve.features.spelling import dates
from mlpserve.features.spelling.dates import ORDERS, DateOrder

_ISO_FORMATS = ("%Y-%m-%d", *(f"%Y-%m-%d{gap}%H:%M{s}" for gap in "T " for s in ("", ":%S%.f")))
_ISO = r"^\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:[0-5]\d([.,]\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_CLOCK = r"[ T][0-9]{1,2}(?::[0-9]{2}(?s:.*)|\.[0-9]{2}\.[0-9]{2}$)"
_READINGS = pl.Schema(
    dict.fromkeys((*ORDERS, "offset"), pl.Float64()) | {"dashed": pl.Boolean, "dotted": pl.Boolean}
)
_DECADES = 20 * 365 * dates.DAY


def iso_seconds(text: pl.Series) -> pl.Series | None:
    """Seconds since 1970, if the whole column is in one plain ISO 8601 format."""
    first = text.drop_nulls().head(1)
    if not first.str.contains(r"^[0-9]{4}-").any():
        return None
    for spelling in _ISO_FORMATS:
        with suppress(pl.exceptions.PolarsError):
            first.str.to_datetime(spelling)
            return text.str.to_datetime(spelling, time_unit="us").dt.epoch("us") / 1e6
    return None


def all_iso(text: pl.Series) -> bool:
    return bool(text.str.strip_chars().str.contains(_ISO).all())


def split(text: pl.Series) -> pl.DataFrame:
    """Each cell's `dates.Readings`."""
    if text.str.contains(r":.* [0-9]{4} *$").any():
        text = text.str.replace(dates.YEAR_AFTER_CLOCK, "${2}${1}")
    # Many distinct moments are made of few dates and few clock times, so each is read only once.
    clock = text.str.extract(_CLOCK, 0)
    days, day_of = _distinct((text.str.strip_suffix(clock) + " 00:00").fill_null(text))
    clocks, clock_of = _distinct(clock.str.slice(1).str.to_lowercase().fill_null("0"))
    readings = pl.DataFrame([*map(dates.read, days)], _READINGS, orient="row")
    within = [dates.time_of_day(" ".join(clock.split())) for clock in clocks]
    seconds, offsets = pl.DataFrame(within, dict.fromkeys("ab", pl.Float64()), orient="row")
    return readings.select(pl.all().gather(day_of)).with_columns(
        pl.col(ORDERS) + seconds.gather(clock_of),
        offset=pl.coalesce(offsets.gather(clock_of), "offset"),
    )


def _distinct(text: pl.Series) -> tuple[list[str], pl.Series]:
    distinct = text.unique().drop_nulls()
    return distinct.to_list(), text.cast(pl.Enum(distinct)).to_physical()


def likeliest_orders(readings: pl.DataFrame) -> list[DateOrder]:
    """The orders that read the most cells. Nothing in the cells tells them apart."""
    counts = {order: readings[order].count() for order in ORDERS}
    best = [order for order in ORDERS if counts[order] == max(counts.values())]
    if len(best) > 1 and "ymd" in best and not _may_lead_with_years(readings, best[0]):
        best.remove("ymd")
    dated = readings.filter(pl.col(best[0]).is_not_null())
    if {"dmy", "mdy"} <= {*best} and len(dated) and dated["dotted"].all():
        best.remove("mdy")  # where dots are used, the month is not put first
    return best


def _may_lead_with_years(readings: pl.DataFrame, other: str) -> bool:
    """Of two-digit years, only 20-03-04 is commonly written first; else the dates must hint at it.

    Days that are taken for years scatter the dates over decades.
    """
    own, theirs = readings.select(pl.col("ymd", other).max() - pl.col("ymd", other).min()).row(0)
    return bool(readings["dashed"].any() or (own is not None and theirs > max(2 * own, _DECADES)))


def looks_dated(text: pl.Series) -> pl.Series:
    return split(text).select(pl.coalesce(ORDERS).is_not_null()).to_series()


def short_months(text: pl.Series) -> pl.Series:
    """Each cell's `dates.short_month`."""
    distinct, places = _distinct(text)
    return pl.Series([*map(dates.short_month, distinct)], dtype=pl.Float64).gather(places)


def are_month_starts(seconds: pl.Series) -> bool:
    moments = pl.from_epoch(seconds.cast(pl.Int64, strict=False))
    return bool((moments.dt.truncate("1mo") == moments).all())


def number_seconds(values: Matrix) -> tuple[Matrix, bool]:
    """Dates that are written as numbers, and whether they end in an hour, as 2024013114 does."""
    present = values[~np.isnan(values)]
    # As Unix time, such numbers would lie in the 2030s. One damaged cell must not move them there.
    likely = present[(present > 19e8) & (present < 21e8)]
    hourly = bool(2 * np.isfinite(dates.from_numbers(likely, hourly=True)).sum() > len(present))
    return dates.from_numbers(values, hourly), hourly
