"""A model's features, in order, and the other columns that a request may carry."""

from collections import Counter
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from mlpserve.base.frozen import Frozen
from mlpserve.errors import quote
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Feature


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
        return all(feature.numeric for feature in self.features)

    @cached_property
    def graph_columns(self) -> tuple[tuple[Feature, str | None], ...]:
        """What each column of the graph's input holds."""
        return tuple((feature, part) for feature in self.features for part in feature.graph_parts)

    @cached_property
    def _has_parts(self) -> bool:
        return any(part for _, part in self.graph_columns)

    def graph_input(self, encoded: Matrix) -> Matrix:
        """The encoded matrix, with each feature that has parts replaced by them."""
        if not self._has_parts:
            return encoded
        pairs = zip(self.features, encoded.T, strict=True)
        return np.column_stack([feature.graph_input(column) for feature, column in pairs])
