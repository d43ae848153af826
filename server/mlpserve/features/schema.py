"""A model's features, in order, and the other columns that a request may carry."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from mlpserve.base.frozen import Frozen
from mlpserve.errors import quote
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Feature, Time
from mlpserve.features.spelling.dates import DAY

_MIDDLE_MONTH = 7  # stands in for a name that is unseen or missing
_MOST_MONTHS = 100_000  # either side of 1970, which keeps the arithmetic of dates in range


class TimeColumns(Frozen):
    """A time that the table spreads over several features, such as `year`, `month` and `day`."""

    time: Time  # its name is only a label
    columns: dict[Literal["year", "month", "day", "hour"], str]  # each part's feature
    months: tuple[int, ...] = ()  # if months are a category: each level's number

    def seconds(self, columns: Mapping[str, Matrix]) -> Matrix:
        """From each feature's encoded column. An absent part takes its first value."""
        part = {key: columns[name] for key, name in self.columns.items()}
        year, month = part["year"], part.get("month", np.ones(1))
        if self.months:
            month = np.array([*self.months, _MIDDLE_MONTH])[
                np.nan_to_num(month, nan=-1).astype(np.intp)
            ]
        months = np.clip((year - 1970) * 12 + month - 1, -_MOST_MONTHS, _MOST_MONTHS)
        first = np.nan_to_num(months).astype("datetime64[M]").astype("datetime64[s]")
        within = (part.get("day", 1) - 1) * DAY + part.get("hour", 0) * 3600
        start: Matrix = np.where(np.isnan(months), np.nan, first.astype(np.int64))
        return np.asarray(start + np.clip(within, -_MOST_MONTHS * DAY, _MOST_MONTHS * DAY))


class Schema(Frozen):
    features: tuple[Annotated[Feature, Field(discriminator="kind")], ...] = Field(min_length=1)
    target: str | None = None
    # The source table's other columns. Requests may carry them and the target; both are ignored.
    unused: tuple[str, ...] = ()
    time_columns: TimeColumns | None = None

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
    def outline(self) -> "Schema":
        """As the API shows it: enough to check and make up rows, though not to encode them."""
        features = tuple(feature.outline for feature in self.features)
        return Schema(**self.model_dump(exclude={"features"}), features=features)

    @cached_property
    def graph_columns(self) -> tuple[tuple[Feature, str | None], ...]:
        """What each column of the graph's input holds."""
        features = (*self.features, *([self.time_columns.time] if self.time_columns else ()))
        return tuple((feature, part) for feature in features for part in feature.graph_parts)

    @cached_property
    def _has_parts(self) -> bool:
        return any(part for _, part in self.graph_columns)

    def graph_input(self, encoded: Matrix) -> Matrix:
        """The encoded matrix, with each feature that has parts replaced by them."""
        if not self._has_parts:
            return encoded
        pairs = zip(self.features, encoded.T, strict=True)
        columns = [feature.graph_input(column) for feature, column in pairs]
        if spread := self.time_columns:
            seconds = spread.seconds(dict(zip(self.names, encoded.T, strict=True)))
            columns.append(spread.time.graph_input(seconds))
        return np.column_stack(columns)
