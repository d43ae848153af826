"""What every kind of feature can do. The rest of the code asks a feature, and never its kind."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from pydantic_core import ErrorDetails, core_schema

from mlpserve.base.frozen import Frozen
from mlpserve.errors import quote
from mlpserve.features.encoded import FLOAT32_MAX, Column, Matrix

if TYPE_CHECKING:
    from mlpserve.tables.table import Table, Values

NO_NULL = "null is not allowed, since training never saw this feature missing"

OUTLINED = 1000  # levels or terms

# A number draws a warning when it is outside the training range by this share of the range.
_RANGE_MARGIN = 0.1
_DECILES = np.linspace(0.1, 0.9, 9)


class BaseFeature(Frozen):
    # Whether callers send it as numbers. Every other kind travels as text.
    numeric: ClassVar[bool] = False

    name: str = Field(min_length=1)
    nullable: bool = False  # the source table lacked it somewhere
    optional: bool = False  # callers may leave it out

    @model_validator(mode="after")
    def _markers_are_nulls(self) -> Self:
        if self.all_markers and not self.takes_null:
            raise ValueError("only a feature that takes null can have markers")
        return self

    @property
    def takes_null(self) -> bool:
        return self.nullable or self.optional

    @property
    def all_markers(self) -> tuple[float | str, ...]:
        """The values that stood for missing in training, and so are null for every caller."""
        return ()

    # Encoding

    @abstractmethod
    def encode(self, value: object) -> float:
        """The row form: one value to its number, or NaN for a marker. Raises ValueError."""

    def encode_array(self, values: NDArray[Any]) -> NDArray[Any] | None:
        """The column form, or None if an array of this type must go value by value.

        A value that `cell_schema` would refuse must come out beyond the `limits`.
        """
        return None

    @abstractmethod
    def read(self, table: "Table", name: str) -> tuple[Column, "Values | None"]:
        """A table's column as the validator takes it and, if cells can be damaged, as read."""

    def cell_schema(self) -> core_schema.CoreSchema:
        """The row form with its checks, for pydantic."""

        def encode(value: object) -> float:
            # Blank text is null, as an empty cell is: a BYTES tensor has no other way to say it.
            blank = value is None or (isinstance(value, str) and not value.strip())
            number = math.nan if blank else self.encode(value)
            if number != number and not self.takes_null:
                raise ValueError(NO_NULL)
            return number

        return core_schema.no_info_plain_validator_function(encode)

    @property
    def graph_parts(self) -> Sequence[str | None]:
        """A name for each column that it takes in the graph's input. None is its own number."""
        return (None,)

    def graph_input(self, encoded: Matrix) -> Matrix:
        """`[rows]` to `[rows]` or `[rows, parts]`."""
        return encoded

    # For callers

    @property
    def outline(self) -> Self:
        """As the API shows it. A long list of learned values keeps only its first."""
        return self

    @property
    def packing(self) -> Literal["text", "level", "instant"]:
        """What a client sends for a kind that is not `numeric`.

        "text" is `as_text` of the caller's value. The others are rebuilt from its encoding.
        """
        return "text"

    def as_text(self, value: object) -> str:
        """A valid value that is not null, as text that encodes to the same number."""
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)

    # Checks and warnings

    @property
    def limits(self) -> tuple[float, float]:
        """The encoded values beyond which a row is refused."""
        return -FLOAT32_MAX, FLOAT32_MAX

    @property
    def only_limited(self) -> bool:
        """Whether every number within its `limits` is valid, and is encoded as itself."""
        return False

    @property
    def usual(self) -> tuple[float, float]:
        """The encoded values beyond which a row draws a warning."""
        return -math.inf, math.inf

    @property
    def warns_of_unseen(self) -> bool:
        """Whether `UNSEEN` draws a warning, which must quote the value as it was sent."""
        return False

    @property
    def may_assume(self) -> bool:
        """Whether `assumes` can be true of any value."""
        return False

    def assumes(self, value: object) -> bool:
        """Whether a valid value is read on an assumption, of which its sender must be warned."""
        return False

    def narrowings(self, new: Self) -> list[str]:
        """The ways in which `new` refuses or misreads a value that this feature takes."""
        found = []
        if self.optional and not new.optional:
            found.append("is no longer optional")
        elif self.takes_null and not new.takes_null:
            found.append("no longer takes null")
        lost = [marker for marker in self.all_markers if marker not in new.all_markers]
        return found + [f"no longer takes {quote(marker)} as missing" for marker in lost[:1]]

    # Wording

    def fault(self, error: ErrorDetails) -> str:
        """Why `cell_schema` refused a value."""
        return str(error["ctx"]["error"])

    def warning(self, value: object) -> str:
        """For a value that is not `usual`, or of which it `assumes` something."""
        return f"{quote(value)} {self.warning_summary}"

    @property
    def warning_summary(self) -> str:
        """What is odd about such values, in words that follow the value."""
        return "is unusual"

    @abstractmethod
    def describe(self) -> str:
        """The values that it takes, in a few words."""

    @abstractmethod
    def json_schema(self) -> dict[str, Any]:
        """With a list as its type. Descriptions are shown as Markdown, so hold no user's text."""

    # Examples and statistics

    @abstractmethod
    def example(self, share: float) -> float | str:
        """A made-up value that draws no warning, from `share` of the way through its range."""

    def typical(self, edges: Sequence[float], counts: Sequence[int]) -> float | str:
        """A made-up value from the middle of training's histogram."""
        return self.example(0.5)

    def nearest_valid(self, value: float) -> float:
        """A made-up encoded value, moved to the nearest that a caller could send."""
        return min(max(value, self.limits[0]), self.limits[1])

    def usually_missing(self, counts: Sequence[int]) -> bool:
        """Whether null is more typical than any value, by training's histogram."""
        return counts[-1] > sum(counts[:-1])

    def edge_values(self) -> list[float]:
        """Encoded values at and beyond the ends of its range, on which exports are verified."""
        return []

    def histogram_edges(self, values: Matrix) -> Matrix | None:
        """The bins for drift, from training's encoded values. None if drift would mean nothing."""
        return decile_edges(values)


def widened(low: float, high: float) -> tuple[float, float]:
    return low - _RANGE_MARGIN * (high - low), high + _RANGE_MARGIN * (high - low)


def decile_edges(values: Matrix) -> Matrix:
    """Edges lie midway between values, so that rounding to float32 moves none to a new bin."""
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    deciles = np.quantile(present, _DECILES) if len(present) else present
    above = np.unique(np.searchsorted(distinct, deciles, "right").clip(0, len(distinct) - 1))
    edges: Matrix = (distinct[above[above > 0] - 1] + distinct[above[above > 0]]) / 2
    return edges


def median_edge(edges: Sequence[float], counts: Sequence[int]) -> float:
    """The edge of a histogram that has nearest to half of the values below it."""
    below = np.cumsum(counts[:-1])
    return edges[int(np.abs(below[:-1] - below[-1] / 2).argmin())]
