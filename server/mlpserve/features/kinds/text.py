"""Free text. It is encoded as a score: the sum of the weights that training gave its terms."""

import math
import re
from functools import cached_property
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field

from mlpserve.errors import quote
from mlpserve.features.encoded import Column
from mlpserve.features.kinds.base import OUTLINED, BaseFeature
from mlpserve.features.spelling import words

if TYPE_CHECKING:
    from mlpserve.tables.table import Table, Values

# Only so much of a text is read.
MAX_CHARACTERS = 2000

_IDEOGRAPHS = "\u3040-\u9fff"  # these are written with no spaces, so each counts as a word
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W_{_IDEOGRAPHS}]+(?:\.[0-9][^\W_]*)?")
_RUN = re.compile(r"[0-9.]+|[^0-9.]+")
_WHOLE = "="  # marks the term that is the whole of a short text
_SHORT_WORDS = 12
_EXAMPLE_WORDS = 50


def terms(text: str) -> set[str]:
    """Its words, the runs of digits and of letters in them, neighbouring pairs, and the whole."""
    found = _WORD.findall(words.caseless(text[:MAX_CHARACTERS]))
    runs = [run for word in found if not word.isalpha() for run in _RUN.findall(word)]
    whole = [_WHOLE + " ".join(found)] if len(found) <= _SHORT_WORDS else []
    return {*found, *runs, *map(" ".join, pairwise(found)), *whole}


class Text(BaseFeature):
    kind: Literal["text"] = "text"
    # The commonest term comes first. None is so rare that it would point to one training row.
    weights: dict[str, float] = Field(min_length=1)
    markers: tuple[str, ...] = ()  # that stood for missing in training, such as ?

    @property
    def all_markers(self) -> tuple[float | str, ...]:
        return self.markers

    def encode(self, value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:
            raise ValueError(f"{quote(value)} is not text")
        text = self.as_text(value)
        if text.strip() in self.markers or text.strip().lower() in words.MISSING_TEXT:
            return math.nan
        weights = self.weights
        known = [weights[term] for term in terms(text) if term in weights]
        return math.fsum(known) / math.sqrt(len(known) or 1)

    def read(self, table: "Table", name: str) -> tuple[Column, "Values | None"]:
        return table.read_levels(name), None

    @property
    def outline(self) -> Self:
        return type(self)(
            **self.model_dump(exclude={"weights"})
            | {"weights": dict(islice(self.weights.items(), OUTLINED))}
        )

    def as_text(self, value: object) -> str:
        return super().as_text(value)[:MAX_CHARACTERS]

    @cached_property
    def _common_words(self) -> list[str]:
        plain = (term for term in self.weights if " " not in term and term not in words.MISSING)
        return [term.removeprefix(_WHOLE) for term in islice(plain, _EXAMPLE_WORDS)] or ["text"]

    def describe(self) -> str:
        return "any text"

    def json_schema(self) -> dict[str, Any]:
        return {"type": ["string", "number"], "description": "Any text. New words are ignored."}

    def example(self, share: float) -> str:
        at = int(share * len(self._common_words))
        return " ".join(self._common_words[at : at + 2])

    def edge_values(self) -> list[float]:
        return [0, min(self.weights.values()), max(self.weights.values())]
