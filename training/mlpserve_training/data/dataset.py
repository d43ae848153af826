"""A table that has been read, split and encoded, which is all that fitting needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mlpserve.features.calendar import PERIODS
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Category, Feature
from mlpserve.features.kinds.category import EMBEDDED_LEVELS
from mlpserve.features.schema import Schema
from mlpserve_training.recipe.data_section import DataRecipe, SplitKind

Role = Literal[
    "target", "weight", "number", "category", "text", "time", "clock", "duration", "ignored"
]


@dataclass(frozen=True)
class Part:
    """The rows on one side of a split. They are in time order if the split is ordered."""

    features: Matrix  # encoded, [rows, features]
    target: Matrix  # [rows]
    groups: NDArray[np.int64]  # [rows]; rows of one group stay on one side of any split
    weights: Matrix | None = None  # [rows], with a mean of 1 among the training rows
    # This holds the training rows' out-of-fold target encodings, by column of the graph's input.
    out_of_fold: dict[int, Matrix] = field(default_factory=dict)
    places: NDArray[np.int64] | None = None  # each test row's line or row number in its file

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: NDArray[np.int64]) -> "Part":
        weights = None if self.weights is None else self.weights[rows]
        encodings = {column: values[rows] for column, values in self.out_of_fold.items()}
        places = None if self.places is None else self.places[rows]
        arrays = self.features[rows], self.target[rows], self.groups[rows]
        return Part(*arrays, weights, encodings, places)

    def inputs(self, schema: Schema) -> Matrix:
        """Return the graph's input for fitting, with target encodings that are out of fold."""
        inputs = schema.graph_input(self.features)
        inputs = inputs.copy() if self.out_of_fold else inputs
        for column, values in self.out_of_fold.items():
            inputs[:, column] = np.where(np.isnan(inputs[:, column]), np.nan, values)
        return inputs


@dataclass(frozen=True)
class Decision:
    """The role that one column was given, why, and the option that would change it."""

    column: str
    role: Role
    reason: str
    override: str


@dataclass(frozen=True)
class Dataset:
    schema: Schema  # ranges and levels come from `train` alone
    train: Part  # includes the rows that fitting holds back for validation
    test: Part  # may be empty
    split: SplitKind
    angles: dict[str, float]  # feature -> its period, such as 360
    rows_read: int
    decisions: tuple[Decision, ...]
    notes: tuple[str, ...]  # what was dropped or repaired, with counts
    cautions: tuple[str, ...]  # what the user must see first, such as a likely leak
    recipe: DataRecipe = field(default_factory=DataRecipe)  # with every decision written in
    separate_test: bool = False  # the test rows came from their own table
    time: str | None = None  # the feature or the `TimeColumns` that orders the rows, if one does
    in_sequence: bool = True  # False if a timed table was unsorted, and so is taken for a sample.
    place_name: str = "row"  # what `test.places` count, such as a text file's lines
    whole: "Dataset | None" = None  # every row as training rows, if the model is to be refitted

    def with_features(self, changes: Callable[[Feature], dict[str, Any]]) -> "Dataset":
        """Update each feature's fields, here and in `whole`."""
        features = tuple(one.model_copy(update=changes(one)) for one in self.schema.features)
        fields = {key: getattr(self.schema, key) for key in Schema.model_fields}
        whole = self.whole and self.whole.with_features(changes)
        return replace(self, schema=Schema(**fields | {"features": features}), whole=whole)


class GraphColumns:
    """Which columns of the graph's input are numbers, angles and categories."""

    def __init__(self, dataset: Dataset) -> None:
        columns = dataset.schema.graph_columns
        self.count = len(columns)
        self.periods = {
            index: PERIODS[part] if part else dataset.angles[feature.name]
            for index, (feature, part) in enumerate(columns)
            if part in PERIODS or (not part and feature.name in dataset.angles)
        }
        self.levels = {
            index: min(len(feature.levels), EMBEDDED_LEVELS)
            if feature.effects
            else len(feature.levels)
            for index, (feature, part) in enumerate(columns)
            if isinstance(feature, Category) and not part
        }
        timed = {part: at for at, (f, part) in enumerate(columns) if f.name == dataset.time}
        # `trend` is the column that rises with the table's time. Those in `season` repeat yearly.
        self.trend = timed.get("trend", timed.get(None))
        self.season = [timed[part] for part in ("month", "day_of_year", "holiday") if part in timed]
        # If a time is made of several columns, its trend replaces the year column.
        composite = dataset.schema.time_columns
        year = composite and composite.columns["year"]
        self.replaced = [at for at, (feature, _) in enumerate(columns) if feature.name == year]
        self.calendar = [at for at, (_, part) in enumerate(columns) if part in PERIODS]
        self.categories = [*self.levels]
        self.numbers = sorted({*range(self.count)} - {*self.periods, *self.categories})
