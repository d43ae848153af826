"""A category. It is encoded as its level's index, or as `UNSEEN`."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from pydantic_core import core_schema

from mlpserve.errors import quote
from mlpserve.features.encoded import UNSEEN, Column, Matrix
from mlpserve.features.kinds.base import OUTLINED, BaseFeature
from mlpserve.features.spelling import words

if TYPE_CHECKING:
    from mlpserve.tables.table import Table, Values

# Of a column with `effects`, the graph tells so many levels apart, besides by their effect.
EMBEDDED_LEVELS = 24

_LISTED_LEVELS = 5
_EXAMPLE_LEVELS = 100


class Category(BaseFeature):
    kind: Literal["category"] = "category"
    levels: tuple[str, ...] = Field(min_length=1)
    markers: tuple[str, ...] = ()  # that stood for missing in training, such as ?
    # Set for a column of many levels: each one's effect on the target. Such a column lists only
    # its commoner levels, the commonest first, and any other value is normal.
    effects: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _an_effect_for_each_level(self) -> Self:
        if len(self.effects) not in (0, len(self.levels)):
            raise ValueError("it needs one effect for each level, or none")
        return self

    @property
    def all_markers(self) -> tuple[float | str, ...]:
        return self.markers

    @cached_property
    def coded(self) -> bool:
        """Whether every level is a number, in which case callers may send numbers."""
        return all(_as_number(level) is not None for level in self.levels)

    @property
    def _takes_numbers(self) -> bool:
        return self.coded or bool(self.effects)

    def encode(self, value: object) -> float:
        if isinstance(value, str):
            index = self._exact.get(value)
            if index is None:
                text = words.trimmed(value)
                index = self._exact.get(text, self._loose.get(self._fold(text)))
            return self._by_truth.get(words.truth(value), UNSEEN) if index is None else index
        if isinstance(value, bool | np.bool_):
            if not self._by_truth:
                raise ValueError(f"{quote(bool(value))} is not one of its categories")
            return self._by_truth.get(bool(value), UNSEEN)
        # Training spells the 1 among "4+" and the like, or a frame's interval, as `as_text` does.
        text = "" if isinstance(value, list | dict) else self.as_text(value)
        if self._takes_numbers and isinstance(value, int | float | np.number):
            if _as_number(text) is None:
                raise ValueError(f"{quote(value)} is not a finite number")
        elif text not in self._exact and words.truth(text) not in self._by_truth:
            raise ValueError(f"{quote(value)} is not text, such as {quote(self.levels[0])}")
        return self.encode(text)

    def read(self, table: "Table", name: str) -> tuple[Column, "Values | None"]:
        return table.read_levels(name, keep=self._exact), None

    @property
    def graph_parts(self) -> Sequence[str | None]:
        return (None, "effect") if self.effects else (None,)

    def graph_input(self, encoded: Matrix) -> Matrix:
        if not self.effects:
            return encoded
        effects = self._effects[np.where(np.isnan(encoded), UNSEEN, encoded).astype(np.intp)]
        return np.column_stack([np.where(encoded >= EMBEDDED_LEVELS, UNSEEN, encoded), effects])

    @property
    def outline(self) -> Self:
        first = {"levels": self.levels[:OUTLINED], "effects": self.effects[:OUTLINED]}
        return type(self)(**self.model_dump(exclude={*first}) | first) if self.effects else self

    @property
    def packing(self) -> Literal["text", "level"]:
        return "text" if self.effects else "level"

    def cell_schema(self) -> core_schema.CoreSchema:
        _ = self._loose, self._by_truth, self._effects  # so that no request waits for them
        return super().cell_schema()

    @cached_property
    def _effects(self) -> Matrix:
        return np.array([*self.effects, 0.0])  # the last is for `UNSEEN`

    @cached_property
    def _exact(self) -> dict[str, float]:
        return {level: float(index) for index, level in enumerate(self.levels)}

    @cached_property
    def _loose(self) -> dict[str | float, float]:
        spellings = Counter(map(self._fold, self.levels))
        folded = ((self._fold(level), index) for level, index in self._exact.items())
        # Where any value is normal, no warning would tell of a marker that was taken for one.
        markers = (*self.markers, *(words.MISSING_TEXT if self.effects else ()))
        missing = dict.fromkeys(map(self._fold, markers), math.nan)
        return missing | {key: index for key, index in folded if spellings[key] == 1}

    def _fold(self, text: str) -> str | float:
        number = _as_number(text) if self.coded else None
        return words.caseless(text) if number is None else number

    @cached_property
    def _by_truth(self) -> dict[bool | None, float]:
        """The levels that true and false stand for. Among many levels, 1 and Y are mere codes."""
        levels = {words.caseless(level): index for level, index in self._exact.items()}
        truths = {words.truth(level): index for level, index in levels.items()}
        if None not in truths and len(truths) == len(levels) and {*levels} != {"f"}:
            return truths
        pairs = (pair for pair in words.TRUTH_WORDS if levels.keys() >= {*pair})
        return {not at: levels[word] for at, word in enumerate(next(pairs, ()))}

    @property
    def usual(self) -> tuple[float, float]:
        return super().usual if self.effects else (0.0, math.inf)

    @property
    def warns_of_unseen(self) -> bool:
        return not self.effects

    def narrowings(self, new: Self) -> list[str]:
        return super().narrowings(new) + ["no longer takes numbers"] * (
            self._takes_numbers > new._takes_numbers
        )

    def warning(self, value: object) -> str:
        return f"{quote(value)} was not seen in training"

    @property
    def warning_summary(self) -> str:
        return "that was not seen in training"

    def describe(self) -> str:
        more = len(self.levels) - _LISTED_LEVELS
        levels = ", ".join(map(quote, self.levels[:_LISTED_LEVELS]))
        return f"{levels} and {more:,} more" if more > 0 else levels

    def json_schema(self) -> dict[str, Any]:
        truths = bool(self._by_truth)
        other = "is normal" if self.effects else "draws a warning"
        return {
            "type": [
                "string",
                *["number"] * (self._takes_numbers or truths),
                *["boolean"] * truths,
            ],
            "examples": self.levels[:_EXAMPLE_LEVELS] if self.effects else self.levels,
            "description": f"A category. One that is not among the examples {other}.",
        }

    def example(self, share: float) -> str:
        return self.levels[int(share * len(self.levels))]

    def typical(self, edges: Sequence[float], counts: Sequence[int]) -> str:
        return self.levels[int(np.argmax(self._level_counts(counts)))]

    def usually_missing(self, counts: Sequence[int]) -> bool:
        return counts[-1] > max(self._level_counts(counts))

    def _level_counts(self, counts: Sequence[int]) -> Sequence[int]:
        """The bins that hold one level each."""
        pooled = len(self.levels) > len(counts) - 2
        return counts[1 : -2 if pooled else -1]

    def edge_values(self) -> list[float]:
        return [UNSEEN, 0, len(self.levels) - 1]

    def histogram_edges(self, values: Matrix) -> Matrix:
        """One bin for unseen categories, and one for each level; the rarest share the last."""
        count = min(len(self.levels), _EXAMPLE_LEVELS) if self.effects else len(self.levels)
        return np.arange(-0.5, count - 1, dtype=np.float64)


def _as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if abs(number) < math.inf else None
