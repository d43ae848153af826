"""A model's features, and the one way in which their values become numbers.

An *encoded* matrix is float64 `[rows, features]` in schema order: a number as it is, a category as
its level's index (`UNSEEN` if training never saw it), a time as seconds since 1970, and NaN for
missing. `Schema.graph_input` turns it into what the graph takes.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from mlpserve.errors import quote

Matrix = NDArray[np.float64]
CalendarPart = Literal["hour", "weekday", "month", "day_of_year"]

UNSEEN = -1.0
FLOAT32_MAX = float(np.finfo(np.float32).max)
# Each part counts from 0 (midnight, Monday, January, 1 January) and wraps at its period.
PERIODS: dict[CalendarPart, float] = {"hour": 24, "weekday": 7, "month": 12, "day_of_year": 366}

_EPOCH = datetime(1970, 1, 1)
_DAY = 86_400


class Frozen(BaseModel):
    """An immutable record that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class _Feature(Frozen):
    name: str = Field(min_length=1)
    nullable: bool = False  # the source table lacked it somewhere
    optional: bool = False  # callers may leave it out

    @model_validator(mode="after")
    def _markers_are_nulls(self) -> Self:
        if getattr(self, "markers", ()) and not self.takes_null:
            raise ValueError("only a feature that takes null can have markers")
        return self

    @property
    def takes_null(self) -> bool:
        return self.nullable or self.optional


class Number(_Feature):
    kind: Literal["number"] = "number"
    # The training range. None draws no warnings: an angle, or a model imported without a table.
    seen: tuple[float, float] | None = None
    # Declared limits, beyond which a value is refused.
    minimum: float | None = None
    maximum: float | None = None
    markers: tuple[float, ...] = ()  # that stood for missing in training, such as -200

    @property
    def limits(self) -> tuple[float, float]:
        return (
            -FLOAT32_MAX if self.minimum is None else self.minimum,
            FLOAT32_MAX if self.maximum is None else self.maximum,
        )


class Category(_Feature):
    kind: Literal["category"] = "category"
    levels: tuple[str, ...] = Field(min_length=1)
    markers: tuple[str, ...] = ()  # that stood for missing in training, such as ?

    @cached_property
    def coded(self) -> bool:
        """Whether every level is a number, in which case callers may send numbers."""
        return all(_as_number(level) is not None for level in self.levels)

    @cached_property
    def _exact(self) -> dict[str, float]:
        return {level: float(index) for index, level in enumerate(self.levels)}

    @cached_property
    def _loose(self) -> dict[str | float, float]:
        spellings = Counter(map(self._fold, self.levels))
        folded = ((self._fold(level), index) for level, index in self._exact.items())
        missing = dict.fromkeys(map(self._fold, self.markers), np.nan)
        return missing | {key: index for key, index in folded if spellings[key] == 1}

    def _fold(self, text: str) -> str | float:
        number = _as_number(text) if self.coded else None
        return caseless(text) if number is None else number

    def encode(self, value: object) -> float:
        """The level's index, `UNSEEN`, or NaN for a marker. A wrong type raises ValueError."""
        if isinstance(value, str):
            index = self._exact.get(value)
            if index is not None:
                return index
            text = value.strip()
        elif isinstance(value, bool | np.bool_):
            if self._loose.keys().isdisjoint(("true", "false")):
                raise ValueError(f"{quote(bool(value))} is not one of its categories")
            text = str(value)
        elif self.coded and isinstance(value, int | float | np.number):
            if _as_number(str(value)) is None:
                raise ValueError(f"{quote(value)} is not a finite number")
            text = str(value)
        elif (text := _spelt(value)) not in self._exact:
            raise ValueError(f"{quote(value)} is not text, such as {quote(self.levels[0])}")
        return self._exact.get(text, self._loose.get(self._fold(text), UNSEEN))


class Time(_Feature):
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


Feature = Number | Category | Time


class Schema(Frozen):
    features: tuple[Annotated[Feature, Field(discriminator="kind")], ...] = Field(min_length=1)
    target: str | None = None
    # The source table's other columns. Requests may carry them and the target; both are ignored.
    unused: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        name, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} features are named {quote(name)}")
        return self

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def ignored(self) -> frozenset[str]:
        return frozenset((*self.unused, *filter(None, [self.target]))) - set(self.names)

    @cached_property
    def numeric(self) -> bool:
        return all(isinstance(feature, Number) for feature in self.features)

    @cached_property
    def graph_columns(self) -> tuple[tuple[Feature, CalendarPart | None], ...]:
        """What each column of the graph's input holds."""
        return tuple(
            (feature, part)
            for feature in self.features
            for part in (feature.parts if isinstance(feature, Time) else (None,))
        )

    @cached_property
    def _has_time(self) -> bool:
        return any(isinstance(feature, Time) for feature in self.features)

    def graph_input(self, encoded: Matrix) -> Matrix:
        """Replace each time by its calendar parts."""
        if not self._has_time:
            return encoded
        return np.column_stack(
            [
                feature.calendar(column) if isinstance(feature, Time) else column
                for feature, column in zip(self.features, encoded.T, strict=True)
            ]
        )


def in_any_width(markers: Sequence[float]) -> tuple[float, ...]:
    """Each marker, and what a float32 column or tensor makes of it."""
    narrowed = np.clip(markers, -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32).tolist()
    return tuple({*markers, *narrowed})


def _spelt(value: object) -> str:
    """As training spells the 1 among "4+" and the like, or a frame's interval or time of day."""
    if isinstance(value, list | dict):
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def caseless(text: str) -> str:
    return " ".join(text.split()).casefold()


def _as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if abs(number) < float("inf") else None
