"""A category."""

from collections import Counter
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from mlpserve.errors import quote
from mlpserve.features.encoded import UNSEEN
from mlpserve.features.kinds.base import BaseFeature


class Category(BaseFeature):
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
