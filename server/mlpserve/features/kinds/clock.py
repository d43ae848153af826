"""A time of day. It is encoded as seconds since midnight, and the graph takes it as hours."""

import math
import re
from collections.abc import Sequence
from datetime import time
from typing import TYPE_CHECKING, Any, Literal

from mlpserve.errors import quote
from mlpserve.features.encoded import Coded, Column, Matrix
from mlpserve.features.kinds.base import BaseFeature, median_edge
from mlpserve.features.spelling import dates, words

if TYPE_CHECKING:
    from mlpserve.tables.table import Table, Values

# As a timetable marks an arrival on a later day; or the day zero that a workbook gives a time.
_DAY_MARK = re.compile(r" (?:[0-9]{1,2} [a-z]{3,9}|\(?\+[1-9]\)?)$|^1899-12-3[01][ t]")


class Clock(BaseFeature):
    kind: Literal["clock"] = "clock"

    def encode(self, value: object) -> float:
        text = words.caseless(str(value)) if isinstance(value, str | time) else "0"
        if text in words.MISSING:
            return math.nan
        seconds, _ = dates.time_of_day(_DAY_MARK.sub("", text))
        if seconds is None or not re.search("[:ahp]", text):
            raise ValueError(f'{quote(value)} is not a time of day, such as "22:20"')
        return seconds % dates.DAY

    def read(self, table: "Table", name: str) -> tuple[Column, "Values"]:
        read, cells = table.read_each(name, self.encode, "a time of day"), table.read_levels(name)
        codes = cells.codes.copy()
        codes[read.damaged] = len(cells.values)
        return Coded([*cells.values, None], codes), read

    @property
    def graph_parts(self) -> Sequence[str | None]:
        return ("hour",)

    def graph_input(self, encoded: Matrix) -> Matrix:
        return encoded / 3600

    def describe(self) -> str:
        return "a time of day, such as 22:20"

    def json_schema(self) -> dict[str, Any]:
        return {"type": ["string"], "description": "A time of day, such as 22:20."}

    def example(self, share: float) -> str:
        hour, minute = divmod(int(share * 24 * 60), 60)
        return f"{hour:02}:{minute:02}"

    def typical(self, edges: Sequence[float], counts: Sequence[int]) -> str:
        # Half a second keeps rounding from giving the minute before.
        return self.example((median_edge(edges, counts) + 0.5) / dates.DAY if edges else 0.5)

    def edge_values(self) -> list[float]:
        return [0, dates.DAY - 1]
