"""A table that has been read, understood, split and encoded: all that fitting needs."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mlpserve.features.calendar import PERIODS
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Category
from mlpserve.features.kinds.category import EMBEDDED_LEVELS
from mlpserve.features.schema import Schema
from mlpserve_training.recipe.data_section import DataRecipe, SplitKind

Role = Literal[
    "target", "weight", "number", "category", "text", "time", "clock", "duration", "ignored"
]


@dataclass(frozen=True)
class Part:
    """Rows on one side of a split: in time order for an ordered split, else in the split's own."""

    features: Matrix  # encoded, [rows, features]
    target: Matrix  # [rows]
    groups: NDArray[np.int64]  # [rows]; rows that share a number never straddle a split
    weights: Matrix | None = None  # [rows], with a mean of 1 among the training rows
    # For training rows, by column of the graph's input: target statistics fitted without the row.
    out_of_fold: dict[int, Matrix] = field(default_factory=dict)
    places: NDArray[np.int64] | None = None  # for test rows, each one's number in its file

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: NDArray[np.int64]) -> "Part":
        weights = None if self.weights is None else self.weights[rows]
        statistics = {column: values[rows] for column, values in self.out_of_fold.items()}
        places = None if self.places is None else self.places[rows]
        arrays = self.features[rows], self.target[rows], self.groups[rows]
        return Part(*arrays, weights, statistics, places)

    def inputs(self, schema: Schema) -> Matrix:
        """The graph's input, as a model must be fitted on it."""
        inputs = schema.graph_input(self.features)
        inputs = inputs.copy() if self.out_of_fold else inputs
        for column, values in self.out_of_fold.items():
            inputs[:, column] = np.where(np.isnan(inputs[:, column]), np.nan, values)
        return inputs


@dataclass(frozen=True)
class Decision:
    """What was made of one column, and how the user can change that."""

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
    in_sequence: bool = True  # an ordered table's file was sorted by its time, and is no sample
    place_name: str = "row"  # what `test.places` count, such as a text file's lines
    whole: "Dataset | None" = None  # every row as training rows, if the model is to be refitted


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
        # The column that rises with the table's time, and those that go round with its years.
        self.trend = timed.get("trend", timed.get(None))
        self.season = [timed[part] for part in ("month", "day_of_year", "holiday") if part in timed]
        # Where a time is spread over columns, its trend takes the place of the year.
        spread = dataset.schema.time_columns
        year = spread and spread.columns["year"]
        self.replaced = [at for at, (feature, _) in enumerate(columns) if feature.name == year]
        self.calendar = [at for at, (_, part) in enumerate(columns) if part in PERIODS]
        self.categories = [*self.levels]
        self.numbers = sorted({*range(self.count)} - {*self.periods, *self.categories})
