"""A number. It is encoded as itself."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic_core import ErrorDetails, PydanticCustomError, core_schema

from mlpserve.errors import quote
from mlpserve.features.encoded import FLOAT32_MAX, Column, Matrix
from mlpserve.features.kinds.base import NO_NULL, BaseFeature, widened
from mlpserve.features.spelling import numbers, words

if TYPE_CHECKING:
    from mlpserve.tables.table import Table, Values

# A later year is as expected as a later date. Only one like 24 or 20240 draws a warning.
_CENTURY = 100


class Number(BaseFeature):
    numeric: ClassVar[bool] = True

    kind: Literal["number"] = "number"
    # The training range. None draws no warnings: an angle, or a model imported without a table.
    seen: tuple[float, float] | None = None
    # Declared limits, beyond which a value is refused.
    minimum: float | None = None
    maximum: float | None = None
    whole: bool = False  # a fraction is refused, since the graph would drop it
    # Set if it is part of the table's time: a "trend" such as a year, or a "cycle" such as a month.
    of_time: Literal["trend", "cycle"] | None = None
    markers: tuple[float, ...] = ()  # that stood for missing in training, such as -200
    flag: bool = False  # training held only 0 and 1, so callers may send true and false
    # Set if training's cells were text, such as "1.234,5 kg". Callers may then send such text.
    decimal: numbers.DecimalMark | None = None
    unit: str | None = None
    other_units: tuple[str, ...] = ()  # that a few cells had; such cells count as missing
    marker_words: tuple[str, ...] = ()  # declared ones, such as "err", in lower case

    @property
    def all_markers(self) -> tuple[float | str, ...]:
        return self.markers + self.marker_words

    @property
    def only_limited(self) -> bool:
        return not (self.all_markers or self.whole)

    def encode(self, value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float):
            value = self._unspelt(value)
        if value is None:
            return math.nan
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError(self._no_number(value))
        return math.nan if value in self._markers else float(value)

    def encode_array(self, values: NDArray[Any]) -> NDArray[Any] | None:
        if values.dtype.kind not in "fiu":
            return None
        if self.markers:
            values = np.where(np.isin(values, self._markers), np.nan, values)
        if self.whole and values.dtype.kind == "f":
            values = np.where(np.floor(values) < values, np.inf, values)
        return values

    def read(self, table: "Table", name: str) -> tuple[Column, "Values | None"]:
        read = table.read_numbers(name, self.other_units, self.decimal)
        if self.flag and len(read.damaged):
            truths = np.array([*map(words.truth, table.frame[name].gather(read.damaged))], float)
            array = read.array.copy()
            array[read.damaged] = truths
            read = replace(read, array=array, damaged=read.damaged[np.isnan(truths)])
        return read.array, read

    def cell_schema(self) -> core_schema.CoreSchema:
        """If it is `only_limited`, a plain number passes with no call of Python."""
        low, high = self.limits
        cell: core_schema.CoreSchema
        cell = core_schema.float_schema(strict=True, allow_inf_nan=False, ge=low, le=high)
        if self.whole:  # pydantic's own `multiple_of` would let 2.9999999999 through
            cell = core_schema.no_info_after_validator_function(_refuse_fraction, cell)
        if self.takes_null:
            cell = core_schema.nullable_schema(cell)
        if self.markers:
            cell = core_schema.no_info_before_validator_function(self._unmarked, cell)
        if not (self.flag or self.decimal):
            return cell
        unspell = core_schema.no_info_plain_validator_function(self._unspelt)
        plain = core_schema.float_schema(strict=True)
        either = core_schema.union_schema([plain, unspell], mode="left_to_right")
        return core_schema.chain_schema([either, cell])

    @cached_property
    def _markers(self) -> tuple[float, ...]:
        return in_any_width(self.markers)

    def _unmarked(self, value: object) -> object:
        number = isinstance(value, float | int | np.number) and not isinstance(value, bool)
        return None if number and value in self._markers else value

    def _unspelt(self, value: object) -> object:
        """A number or None, for a value that is written as training's were. Others are kept."""
        if self.flag and isinstance(value, bool | np.bool_ | str):
            truth = words.truth(value)
            if truth is not None:
                return float(truth)
        if not (self.decimal and isinstance(value, str)):
            return value
        if (
            value.strip().lower() in (*words.MISSING, *self.marker_words)
            or value.strip() == self.unit
        ):
            return None
        number, unit = numbers.parse(value, self.decimal) or (value, None)
        if unit is None or numbers.unit_key(unit) == numbers.unit_key(self.unit or ""):
            return number
        return None if numbers.unit_key(unit) in map(numbers.unit_key, self.other_units) else value

    @property
    def limits(self) -> tuple[float, float]:
        return (
            -FLOAT32_MAX if self.minimum is None else self.minimum,
            FLOAT32_MAX if self.maximum is None else self.maximum,
        )

    @property
    def usual(self) -> tuple[float, float]:
        if self.seen and self.of_time == "trend":
            low, high = self.seen
            margin = max(high - low, _CENTURY)
            return low - margin, high + margin
        return widened(*self.seen) if self.seen else super().usual

    def narrowings(self, new: Self) -> list[str]:
        found = super().narrowings(new)
        if new.limits[0] > self.limits[0] or new.limits[1] < self.limits[1]:
            found.append("has narrower limits")
        if new.whole and not self.whole:
            found.append("takes only whole numbers")
        if self.unit and new.unit and numbers.unit_key(self.unit) != numbers.unit_key(new.unit):
            found.append(f"is in {new.unit}, not {self.unit}")
        elif self.decimal and new.decimal and self.decimal != new.decimal:
            found.append("has another decimal mark in text")
        elif self.unit and not new.unit:
            found.append(f"no longer takes text in {self.unit}")
        return found

    def fault(self, error: ErrorDetails) -> str:
        value, (low, high) = error["input"], self.limits
        match error["type"]:
            case "finite_number":
                return f"{quote(value)} is not a finite number"
            case "greater_than_equal" if low > -FLOAT32_MAX:
                return f"{quote(value)} is below the limit {quote(low)}"
            case "less_than_equal" if high < FLOAT32_MAX:
                return f"{quote(value)} is above the limit {quote(high)}"
            case "greater_than_equal" | "less_than_equal":
                return f"{quote(value)} is beyond the range of float32"
            case "fraction":
                return f"{quote(value)} is not a whole number, which this model's input must be"
            case _:
                return NO_NULL if value is None else self._no_number(value)

    def _no_number(self, value: object) -> str:
        return f"{quote(value)} is not a number{f' in {self.unit}' if self.unit else ''}"

    def warning(self, value: object) -> str:
        assert self.seen and isinstance(value, float)
        side = "below" if value < self.seen[0] else "above"
        return f"{quote(value)} is {side} the training range {self._span}"

    @property
    def warning_summary(self) -> str:
        return f"well outside the training range {self._span}"

    @property
    def _span(self) -> str:
        return " to ".join(map(quote, self.seen or ()))

    def describe(self) -> str:
        found = [f"seen {self._span} {self.unit or ''}".rstrip()] if self.seen else []
        limits = {"at least": self.minimum, "at most": self.maximum}
        found += ["whole"] * self.whole
        found += [f"{side} {quote(limit)}" for side, limit in limits.items() if limit is not None]
        return "; ".join(found) or "any"

    def json_schema(self) -> dict[str, Any]:
        limits = {"minimum": self.minimum, "maximum": self.maximum}
        types = ["integer" if self.whole else "number"]
        types += ["string"] * bool(self.decimal or self.flag) + ["boolean"] * self.flag
        field = {"type": types} | {key: at for key, at in limits.items() if at is not None}
        return field | {"description": f"Trained on {self._span}."} if self.seen else field

    def example(self, share: float) -> float:
        if self.seen:
            low, high = self.seen
        elif self.whole:  # its limits are those of its type, which real values seldom come near
            low, high = map(self.nearest_valid, (0, 9))
        else:
            ceiling = 1.0 if self.maximum is None else self.maximum
            low = ceiling - 1 if self.minimum is None else self.minimum
            high = low + 1 if self.maximum is None else self.maximum
        value = low + share * (high - low)
        if high > low:  # four digits of the range are enough, and read better
            counted = self.flag or (self.of_time and not (low % 1 or high % 1))
            digits = 0 if counted else 3 - int(f"{high - low:e}".partition("e")[2])
            value = round(value, digits)
        return self.nearest_valid(value)

    def typical(self, edges: Sequence[float], counts: Sequence[int]) -> float:
        """The roundest number in the median's bin, so that a column of whole numbers gets one."""
        if not self.seen:
            return self.example(0.5)
        running = np.cumsum(counts[:-1])
        at = int(np.searchsorted(running, running[-1] / 2))
        low, high = (self.seen[0], *edges, self.seen[1])[at : at + 2]
        coarsest = -math.floor(math.log10(high - low)) - 1 if high > low else 0
        rounded = (round((low + high) / 2, digits) for digits in range(coarsest, coarsest + 3))
        return self.nearest_valid(next((v + 0.0 for v in rounded if low <= v <= high), low))

    def edge_values(self) -> list[float]:
        if not self.seen:
            return []
        low, high = self.seen
        return [*map(self.nearest_valid, (low, high, 2 * low - high, 2 * high - low))]

    def histogram_edges(self, values: Matrix) -> Matrix | None:
        """A calendar always drifts."""
        return None if self.of_time else super().histogram_edges(values)

    def nearest_valid(self, value: float) -> float:
        return super().nearest_valid(round(value, 0) if self.whole else value)


def _refuse_fraction(value: float) -> float:
    if value % 1:
        raise PydanticCustomError("fraction", "not a whole number")
    return value


def in_any_width(markers: Sequence[float]) -> tuple[float, ...]:
    """Each marker, and what a float32 column or tensor makes of it."""
    narrowed = np.clip(markers, -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32).tolist()
    return tuple({*markers, *narrowed})
