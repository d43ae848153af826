"""The `[data]` section of a recipe."""

import operator
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from mlpserve.base.frozen import Frozen
from mlpserve.features.calendar import CalendarPart
from mlpserve.tables.options import ReadOptions

SplitKind = Literal["random", "ordered", "grouped"]
# For each role, the key that lists the columns which have it.
ROLE_LISTS: dict[Literal["number", "category", "text", "clock", "duration"], str] = {
    "number": "numbers",
    "category": "categories",
    "text": "texts",
    "clock": "clocks",
    "duration": "durations",
}
Value = bool | float | str
# A condition's keys that need an order. They apply to arrays and to tensors alike.
ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "above": operator.gt,
    "below": operator.lt,
    "at_least": operator.ge,
    "at_most": operator.le,
}


class Condition(Frozen):
    """A test of one column. Every comparison given must hold; a missing cell passes none."""

    column: str
    equals: Value | None = None
    differs: Value | None = None
    among: tuple[Value, ...] | None = None
    above: float | str | None = None
    below: float | str | None = None
    at_least: float | str | None = None
    at_most: float | str | None = None
    missing: bool | None = None

    @model_validator(mode="after")
    def _compares(self) -> Self:
        if len(self.model_dump(exclude_none=True)) == 1:
            raise ValueError(f"needs one of {', '.join([*type(self).model_fields][1:])}")
        return self


class Filter(Frozen):
    """Keep only, or drop, the rows that meet all of the conditions."""

    keep: tuple[Condition, ...] = ()
    drop: tuple[Condition, ...] = ()

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.keep) == bool(self.drop):
            raise ValueError("needs either keep or drop")
        return self


class DataRecipe(ReadOptions):
    """Which table to read, what its columns mean and how to split it."""

    table: str | None = Field(None, description="The table's path.")
    target: str | None = Field(None, description="The column to predict.")
    columns: tuple[str, ...] = Field((), description="Names for a headerless table's columns.")

    features: tuple[str, ...] = Field((), description="Use only these columns as features.")
    drop: tuple[str, ...] = Field((), description="Columns to leave out.")
    numbers: tuple[str, ...] = Field((), description="Columns to use as numbers.")
    categories: tuple[str, ...] = Field((), description="Columns to use as categories.")
    texts: tuple[str, ...] = Field((), description="Columns to learn from by their words.")
    clocks: tuple[str, ...] = Field((), description="Columns of times of day, such as 22:20.")
    durations: tuple[str, ...] = Field((), description="Columns of lengths of time.")
    weight: str | None = Field(None, description="A column of weights for the loss and the scores.")
    time: str | None = Field(None, description="The column that puts the rows in time order.")
    calendar: dict[str, tuple[CalendarPart, ...]] = Field(
        {},
        description="The calendar parts to use from a column of times; [] chooses from its span.",
    )
    angles: dict[str, PositiveFloat] = Field(
        {}, description="For a column that wraps around, its period, such as 360."
    )
    units: dict[str, str] = Field(
        {}, description="For cells such as `12 kg`, the unit that most of them must have."
    )
    filters: tuple[Filter, ...] = Field((), description="Rows to keep or drop, applied in turn.")
    not_missing: tuple[float, ...] = Field(
        (), description="Values that look like missing markers but are real."
    )
    allow_leak: bool = Field(False, description="Train even if a few columns leak the target.")

    split: SplitKind | None = Field(
        None,
        description="If unset: grouped if there is a group, ordered if a time, or else random.",
    )
    group: str | None = Field(None, description="Rows that share this column stay together.")
    test_fraction: float = Field(
        0.2, ge=0, lt=1, description="The share of rows to test on; 0 trains on every row."
    )
    test_table: str | None = Field(None, description="A separate table of test rows.")
    test_rows: tuple[NonNegativeInt, ...] = Field(
        (), description="The test rows, counted from 0 below the header, before any is dropped."
    )
    split_seed: int | None = Field(
        None, ge=0, lt=2**32, description="Seeds the split alone; by default the run's seed."
    )
    shuffle: Literal["scikit-learn", "keras"] = Field(
        "scikit-learn",
        description="Test on the first shuffled rows, as scikit-learn does, or on the last.",
    )
    duplicates: Literal["together", "free"] = Field(
        "together", description="`free` lets identical rows fall on both sides of a split."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.test_table and self.test_rows:
            raise ValueError("give test_table or test_rows, not both")
        if self.split == "grouped" and self.group is None:
            raise ValueError("a grouped split needs the group column")
        if self.group is not None and self.split == "random":
            raise ValueError("a random split cannot keep groups together; leave out split")
        return self
