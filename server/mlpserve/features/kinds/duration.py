"""A length of time. It is encoded as seconds."""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from mlpserve.errors import quote
from mlpserve.features.encoded import FLOAT32_MAX, Column
from mlpserve.features.kinds.base import BaseFeature, median_edge, widened
from mlpserve.features.spelling import durations, words

if TYPE_CHECKING:
    from mlpserve.tables.table import Table, Values


class Duration(BaseFeature):
    kind: Literal["duration"] = "duration"
    seen: tuple[float, float] | None = None  # the training range
    minutes_first: bool = False  # 2:50 is minutes and seconds, not hours and minutes

    def encode(self, value: object) -> float:
        seconds = value.total_seconds() if isinstance(value, timedelta) else value
        if isinstance(value, str):
            if value.strip().lower() in words.MISSING:
                return math.nan
            try:
                seconds = float(value)
            except ValueError:
                seconds = durations.seconds(value, self.minutes_first)
        number = isinstance(seconds, int | float | np.number) and not isinstance(seconds, bool)
        if not (number and abs(seconds) <= FLOAT32_MAX):  # type: ignore[arg-type]
            raise ValueError(f'{quote(value)} is not a duration, such as 10200 or "2h 50m"')
        return float(seconds)  # type: ignore[arg-type]

    def encode_array(self, values: NDArray[Any]) -> NDArray[Any] | None:
        if values.dtype.kind == "m":
            return np.asarray(values / np.timedelta64(1, "s"))
        return values if values.dtype.kind in "fiu" else None

    def read(self, table: "Table", name: str) -> tuple[Column, "Values"]:
        read = table.read_each(name, self.encode, "a duration")
        return read.array, read

    def as_text(self, value: object) -> str:
        return repr(self.encode(value))

    @property
    def usual(self) -> tuple[float, float]:
        return widened(*self.seen) if self.seen else super().usual

    def narrowings(self, new: Self) -> list[str]:
        differs = self.minutes_first != new.minutes_first
        return super().narrowings(new) + ["reads 2:50 in another way"] * differs

    def warning(self, value: object) -> str:
        return f"{quote(value)} seconds is {self.warning_summary}"

    @property
    def warning_summary(self) -> str:
        return f"well outside the training range {self._span}"

    @property
    def _span(self) -> str:
        return f"{' to '.join(map(quote, self.seen or ()))} seconds"

    def describe(self) -> str:
        return f"seen {self._span}"

    def json_schema(self) -> dict[str, Any]:
        about = f"Seconds, ISO 8601 or text like 2h 50m. Trained on {self._span}."
        return {"type": ["string", "number"], "description": about}

    def example(self, share: float) -> str:
        low, high = self.seen or (0, 3600)
        seconds = round(low + share * (high - low), 0 if high - low > 60 else 6)
        return f"{'-' * (seconds < 0)}PT{abs(seconds):f}".rstrip("0").rstrip(".") + "S"

    def typical(self, edges: Sequence[float], counts: Sequence[int]) -> float | str:
        low, high = self.seen or (0, 0)
        if not (edges and high > low):
            return self.example(0.5)
        return self.example((median_edge(edges, counts) - low) / (high - low))

    def edge_values(self) -> list[float]:
        return [*self.seen, *self.usual] if self.seen else []
