"""A table that has been read, understood, split and encoded: all that fitting needs."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mlpserve.features.calendar import PERIODS
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Category
from mlpserve.features.schema import Schema
from mlpserve_training.recipe.data_section import DataRecipe, SplitKind

Role = Literal["target", "number", "category", "time", "ignored"]


@dataclass(frozen=True)
class Part:
    """Rows on one side of a split: in time order for an ordered split, else in the split's own."""

    features: Matrix  # encoded, [rows, features]
    target: Matrix  # [rows]
    groups: NDArray[np.int64]  # [rows]; rows that share a number never straddle a split

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: NDArray[np.int64]) -> "Part":
        return Part(self.features[rows], self.target[rows], self.groups[rows])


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


class GraphColumns:
    """Which columns of the graph's input are numbers, angles and categories."""

    def __init__(self, dataset: Dataset) -> None:
        columns = dataset.schema.graph_columns
        self.count = len(columns)
        self.periods = {
            index: PERIODS[part] if part else dataset.angles[feature.name]
            for index, (feature, part) in enumerate(columns)
            if part or feature.name in dataset.angles
        }
        self.levels = {
            i: len(f.levels) for i, (f, _) in enumerate(columns) if isinstance(f, Category)
        }
        self.categories = [*self.levels]
        self.numbers = sorted({*range(self.count)} - {*self.periods, *self.categories})
