"""A date or a time. It is encoded as seconds since 1970, and the graph takes its calendar parts."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from pydantic_core import core_schema

from mlpserve.errors import quote
from mlpserve.features import calendar
from mlpserve.features.encoded import Column, Matrix
from mlpserve.features.kinds.base import BaseFeature
from mlpserve.features.spelling import dates, words

if TYPE_CHECKING:
    from mlpserve.tables.table import Table, Values

_EPOCH = datetime(1970, 1, 1)


class Time(BaseFeature):
    kind: Literal["time"] = "time"
    parts: tuple[calendar.CalendarPart, ...] = Field(min_length=1)
    # True if training's times had UTC offsets: times are converted to UTC, and one with no offset
    # is taken as UTC. Otherwise the clock time counts as written, whatever its offset.
    utc: bool = False
    # Set if training's dates were not ISO 8601. Callers may then send them as they were written.
    written: dates.DateSpelling | None = None
    # For the part "holiday": the effect on the target of each of `calendar.day_keys`.
    day_effects: tuple[float, ...] = ()
    latest: float | None = None  # training's last time, near which examples are made
    markers: tuple[str, ...] = ()  # ISO dates that stood for missing, such as 9999-12-31

    @property
    def all_markers(self) -> tuple[str, ...]:
        return self.markers

    @cached_property
    def _marker_days(self) -> list[float]:
        return [(datetime.fromisoformat(marker) - _EPOCH).days for marker in self.markers]

    def encode(self, value: object) -> float:
        seconds, offset = self._clock_and_offset(value)
        if self.markers and seconds // dates.DAY in self._marker_days:
            return math.nan
        return seconds - offset if self.utc and offset else seconds

    def encode_array(self, values: NDArray[Any]) -> NDArray[Any] | None:
        if values.dtype.kind != "M":
            return None
        moments = values.astype("datetime64[us]", copy=False)
        seconds = np.where(np.isnat(moments), np.nan, moments.view(np.int64) / 1e6)
        if self.markers:
            seconds[dates.on_days(seconds, self._marker_days)] = np.nan
        return seconds

    def read(self, table: "Table", name: str) -> tuple[Column, "Values | None"]:
        read = table.read_times(name, self.written == "monthly")
        microseconds = np.round((read.utc if self.utc else read.array) * 1e6)
        return microseconds.astype("datetime64[us]"), read

    def cell_schema(self) -> core_schema.CoreSchema:
        if self.written:
            dates.foreign_names()  # so that no request waits for the disk
        return super().cell_schema()

    def _clock_and_offset(self, value: object) -> tuple[float, float | None]:
        text = value.isoformat() if isinstance(value, date) else value
        if self.written and (found := self._as_written(text)):
            return found
        try:
            moment = datetime.fromisoformat(text.strip())  # type: ignore[attr-defined]
        except (ValueError, TypeError, AttributeError):
            example = "such as 2026-03-31T14:00"
            raise ValueError(f"{quote(value)} is not an ISO 8601 date, {example}") from None
        offset = moment.utcoffset()
        seconds = (moment.replace(tzinfo=None) - _EPOCH).total_seconds()
        return seconds, None if offset is None else offset.total_seconds()

    def _as_written(self, value: object) -> tuple[float, float | None] | None:
        if isinstance(value, bool) or not isinstance(value, str | int | float | np.number):
            return None
        text = str(value).strip()
        if text[4:5] == "-" and text[7:8] == "-" and len(text) in (10, 16, 19, 26, 27):
            with suppress(ValueError):
                datetime.fromisoformat(text)
                return None  # which is many times faster to read as ISO 8601
        if text.lower() in words.MISSING:
            return math.nan, None
        with suppress(ValueError):
            number = np.array([float(text.replace(",", "."))])
            if not math.isnan(counted := dates.from_numbers(number, self.written == "hourly")[0]):
                return float(counted), None
        readings = dates.read(text)
        agreed = readings.dmy if readings.dmy == readings.mdy == readings.ymd else None
        seconds = getattr(readings, self.written or "", agreed)
        if seconds is None and self.written == "monthly":
            seconds = dates.short_month(text)
        return None if seconds is None else (seconds, readings.offset)

    @property
    def graph_parts(self) -> Sequence[str | None]:
        return self.parts

    def graph_input(self, encoded: Matrix) -> Matrix:
        return calendar.parts_of(encoded, self.parts, self._day_effects)

    @cached_property
    def _day_effects(self) -> Matrix:
        return np.array(self.day_effects or np.zeros(calendar.DAY_KEYS))

    @property
    def packing(self) -> Literal["instant"]:
        return "instant"

    @property
    def may_assume(self) -> bool:
        return self.utc

    def assumes(self, value: object) -> bool:
        return self._clock_and_offset(value)[1] is None

    def narrowings(self, new: Self) -> list[str]:
        found = super().narrowings(new)
        if self.utc != new.utc:
            found.append(f"is taken {'in UTC' if new.utc else 'as written'}, unlike before")
        widens = (self.written, new.written) == ("unambiguous", "monthly")
        if self.written and new.written != self.written and not widens:
            found.append("no longer takes dates as they were written before")
        return found

    def warning(self, value: object) -> str:
        return f"{quote(value)} has no UTC offset, as training's times had, so UTC was assumed"

    def describe(self) -> str:
        return f"ISO 8601; uses {', '.join(self.parts)}"

    def json_schema(self) -> dict[str, Any]:
        zone = "taken in UTC" if self.utc else "taken as written, whatever its offset"
        types = ["string", "number"] if self.written else ["string"]
        return {"type": types, "description": f"An ISO 8601 date or time, {zone}."}

    def example(self, share: float) -> str:
        start = datetime(2026, 1, 1)
        if self.latest is not None:
            start = _EPOCH + timedelta(days=self.latest // dates.DAY - 182)
        moment = start + timedelta(hours=int(share * 365 * 24))
        if self.utc or "hour" in self.parts:
            return moment.isoformat() + "Z" * self.utc
        return moment.date().isoformat()

    def histogram_edges(self, values: Matrix) -> None:
        """A calendar always drifts."""
