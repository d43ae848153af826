"""Dates and times in their usual spellings. The order of day and month is settled by the caller."""

from contextlib import suppress

import polars as pl

ORDERS = ("dmy", "mdy", "ymd")

_ISO_FORMATS = ("%Y-%m-%d", *(f"%Y-%m-%d{gap}%H:%M{s}" for gap in "T " for s in ("", ":%S%.f")))
_MONTHS = ("january", "february", "march", "april", "may", "june", "july", "august", "september",
           "october", "november", "december")  # fmt: skip
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number for number, name in enumerate(_MONTHS, 1) for spelling in (name, name[:3])
}
_PART = r"[0-9]{1,2}(?:st|nd|rd|th)?|[a-z]{3,9}"
_GAP = r"(?:[-/ ]|[.,] ?)"
_CLOCK = (
    r"(?P<hour>[0-9]{1,2})(?:[:.](?P<minute>[0-9]{2})(?:[:.](?P<second>[0-9]{2}(?:[.,][0-9]+)?))?)?"
    r" ?(?P<half>[ap])?(?:\.?m\.?)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?"
)
_MOMENT = (
    rf"^(?P<a>[0-9]{{4}}|{_PART})(?P<gap>{_GAP})(?P<b>{_PART}){_GAP}(?P<c>[0-9]{{4}}|[0-9]{{1,2}})"
    rf"(?:(?:t|,? |:|_){_CLOCK})?$"
)
# Other spellings, rewritten into one that `_MOMENT` takes.
_REWRITES = {
    r"\s+": " ",
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* ": "",
    r"^([0-9]{4})年 ?([0-9]{1,2})月 ?([0-9]{1,2})日": "$1-$2-$3",
    r"^([12][0-9]{3})[-/](0[1-9]|1[0-2])$": "$1-$2-01",
    r"^([01]?[0-9]|[a-z]{3,9})[-/ ]([12][0-9]{3})$": "$2-$1-01",
    r"^([0-9]{2})([a-z]{3})([0-9]{4})": "$3-$2-$1",
    r"^([0-9]{4})([0-9]{2})([0-9]{2})[t ]([0-9]{2}):?([0-9]{2}):?": "$1-$2-$3 $4:$5:",
    r":$": "",
}
_DAY = 86_400
_DECADES = 20 * 365 * _DAY
_SERIAL_1970 = 25_569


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


def split(text: pl.Series) -> pl.DataFrame:
    """Each cell's clock time under each of `ORDERS`, in seconds since 1970, and its UTC `offset`.

    A reading is null where it gives no real date. `dotted` marks cells like 03.04.2020.
    """
    # Many distinct moments are made of few dates and few clock times, so each is read only once.
    clock = text.str.extract(r"[ T][0-9]{1,2}:[0-9]{2}(?s:.*)", 0)
    date = (text.str.strip_suffix(clock) + " 00:00").fill_null(text)
    halves = pl.concat([date, "1970-01-01" + clock.fill_null("")])
    distinct = halves.unique().drop_nulls()
    places = halves.cast(pl.Enum(distinct)).to_physical()
    readings = _readings(distinct).select(pl.all().gather(places))
    dates, clocks = readings.head(len(text)), readings.slice(len(text))
    return dates.with_columns(
        pl.col(ORDERS) + clocks["ymd"], offset=clocks["offset"].fill_null(dates["offset"])
    )


def _readings(text: pl.Series) -> pl.DataFrame:
    cell = pl.first().str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    for pattern, replacement in _REWRITES.items():
        cell = cell.str.replace_all(pattern, replacement)
    parts = text.to_frame().select(cell.str.extract_groups(_MOMENT).struct.unnest())
    a, b, c, gap = pl.col("a"), pl.col("b"), pl.col("c"), pl.col("gap")
    year_first, short_year = a.str.contains("^[0-9]{4}$"), c.str.len_bytes() == 2
    named_a, named_b = a.str.contains("^[a-z]"), b.str.contains("^[a-z]")
    # 1.2.10 is a version, not a date.
    plausible = ~((gap == ".") & short_year & (b.str.len_bytes() == 1))
    year_last = ~year_first & plausible & (short_year | (c.str.len_bytes() == 4))
    readings = parts.select(
        dmy=pl.when(year_last & ~named_a).then(_days(c, b, a)),
        mdy=pl.when(year_last & ~named_b).then(_days(c, a, b)),
        ymd=pl.when(~named_a & (a.str.len_bytes() > 1) & plausible).then(_days(a, b, c)),
        fixed=year_first | named_a | (named_b & ~(short_year & (a.str.len_bytes() == 2))),
        dashed=(gap == "-") & ~named_b,
        dotted=gap.str.starts_with("."),
        clock=_clock(),
        offset=_offset(),
    )
    spelt_out = pl.when("fixed").then(pl.coalesce(ORDERS))
    return readings.select(
        *((pl.coalesce(spelt_out, o) * _DAY + pl.col("clock")).alias(o) for o in ORDERS),
        "dashed",
        "dotted",
        "offset",
    )


def likeliest_orders(readings: pl.DataFrame) -> list[str]:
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


def number_seconds(values: pl.Series) -> pl.Series:
    """Read 20240131, a spreadsheet's serial day, or Unix seconds or milliseconds, by its size."""
    number, digits = pl.first(), values.cast(pl.Int64, strict=False).drop_nulls()
    # 2024013114 ends in an hour; as Unix time it would lie in the 2030s.
    if len(digits) and (digits.is_between(19 * 10**8, 21 * 10**8) & (digits % 100 < 24)).all():
        days = number_seconds(values // 100)
        if days.null_count() == values.null_count():
            return days + values % 100 * 3600
    packed = number.cast(pl.Int64, strict=False).cast(pl.String).str.to_date("%Y%m%d", strict=False)
    seconds = (
        pl.when(number.is_between(10_000, 80_000))
        .then(((number - _SERIAL_1970) * _DAY).round())
        .when(number.is_between(18_000_000, 22_000_000))
        .then(packed.dt.epoch("s"))
        .when(number.is_between(3e8, 5e9))
        .then(number)
        .when(number.is_between(3e11, 5e12))
        .then(number / 1000)
    )
    return values.to_frame().select(seconds).to_series()


def _days(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    """Days since 1970, or null for a date that does not exist."""
    years, days = _whole(year), _whole(day.str.strip_chars_end("stndrh"))
    years += pl.when(years >= 100).then(0).when(years < 69).then(2000).otherwise(1900)
    named = month.replace_strict(_MONTH_NUMBERS, default=None, return_dtype=pl.Int32)
    text = pl.concat_str(years, pl.coalesce(_whole(month), named), days, separator="-")
    return text.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64)


def _clock() -> pl.Expr:
    hour, minute = _whole(pl.col("hour")).fill_null(0), _whole(pl.col("minute")).fill_null(0)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    half = pl.col("half")
    twelve = pl.when(hour <= 12).then(hour % 12 + 12 * (half == "p"))
    total = pl.when(half.is_null()).then(hour).otherwise(twelve) * 3600 + minute * 60 + second
    return pl.when((minute < 60) & (second < 61) & (total <= _DAY)).then(total)


def _offset() -> pl.Expr:
    size = _whole(pl.col("hours")) * 3600 + _whole(pl.col("minutes")).fill_null(0) * 60
    signed = pl.when(pl.col("sign") == "-").then(-size).otherwise(size)
    return pl.coalesce(signed, pl.when(pl.col("utc").is_not_null()).then(0))


def _whole(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Int32, strict=False)
