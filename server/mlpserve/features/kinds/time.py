"""A date or a time."""

from datetime import UTC, date, datetime
from typing import Literal

import numpy as np
from pydantic import Field

from mlpserve.errors import quote
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds.base import BaseFeature

CalendarPart = Literal["hour", "weekday", "month", "day_of_year"]

# Each part counts from 0 (midnight, Monday, January, 1 January) and wraps at its period.
PERIODS: dict[CalendarPart, float] = {"hour": 24, "weekday": 7, "month": 12, "day_of_year": 366}

_EPOCH = datetime(1970, 1, 1)
_DAY = 86_400


class Time(BaseFeature):
    kind: Literal["time"] = "time"
    parts: tuple[CalendarPart, ...] = Field(min_length=1)
    # True if training's times had UTC offsets: times are converted to UTC, and one with no offset
    # is taken as UTC. Otherwise the clock time counts as written, whatever its offset.
    utc: bool = False

    def encode(self, value: object) -> float:
        """Seconds since 1970. Raises ValueError for anything but a date or ISO 8601 text."""
        try:
            text = (
                value.isoformat() if type(value) is not str and isinstance(value, date) else value
            )
            moment = datetime.fromisoformat(text.strip())  # type: ignore[attr-defined]
            if moment.tzinfo:
                moment = (moment.astimezone(UTC) if self.utc else moment).replace(tzinfo=None)
        except (ValueError, TypeError, AttributeError, OverflowError):
            example = "such as 2026-03-31T14:00"
            raise ValueError(f"{quote(value)} is not an ISO 8601 date, {example}") from None
        return (moment - _EPOCH).total_seconds()

    def calendar(self, seconds: Matrix) -> Matrix:
        """`[rows]` of seconds since 1970 to `[rows, parts]`."""
        days, within = np.divmod(np.nan_to_num(seconds), _DAY)
        dates = days.astype(np.int64).astype("datetime64[D]")
        parts = {
            "hour": within / 3600,
            "weekday": (days + 3) % 7,
            "month": dates.astype("datetime64[M]").astype(np.int64) % 12,
            "day_of_year": (dates - dates.astype("datetime64[Y]")).astype(np.int64),
        }
        columns = np.column_stack([parts[part] for part in self.parts])
        return np.where(np.isnan(seconds)[:, None], np.nan, columns)
