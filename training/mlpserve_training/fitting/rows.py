"""The training rows as the default model's networks take them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.data.split import Fold, Indices
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.outputs import TargetScale
from mlpserve_training.recipe.sections import Recipe

ENOUGH_SHARE = 0.03  # of the rows, lacking a feature, to learn from

_ENOUGH_ROWS = 40
_MOST_COPIES = 0.2  # of the rows, for all features together


@dataclass(frozen=True)
class TrainingRows:
    """The table's `count` rows, and then copies of some that each lack a feature which may be null.

    Without the copies, a null that the table hardly shows would be answered as the median is, and
    with the same narrow interval.
    """

    features: Matrix  # the graph's input
    target: Floats  # scaled
    weights: Matrix | None
    scale: TargetScale
    count: int
    sources: Indices  # the row that each copy was made from

    @classmethod
    def of(cls, dataset: Dataset, recipe: Recipe) -> Self:
        train, schema = dataset.train, dataset.schema
        takes_null = np.array([feature.takes_null for feature in schema.features])
        lacking = max(ENOUGH_SHARE * len(train), _ENOUGH_ROWS) - np.isnan(train.features).sum(
            axis=0
        )
        wanted = np.maximum(lacking, 0) * takes_null
        share = min(_MOST_COPIES * len(train) / (wanted.sum() or 1), 1)
        counts = np.ceil(wanted * share).astype(int)
        sources = np.random.default_rng(recipe.seed).integers(len(train), size=counts.sum())
        rows = train.take(np.concatenate([np.arange(len(train)), sources]))
        rows.features[np.arange(len(train), len(rows)), np.arange(len(counts)).repeat(counts)] = (
            np.nan
        )
        scale = TargetScale.of(train.target, recipe.preprocessing)
        return cls(
            rows.inputs(schema), scale.apply(rows.target), rows.weights, scale, len(train), sources
        )

    def with_copies(self, fold: Fold) -> Fold:
        """A copy is fitted on where its source is, and is never held back."""
        rows, held = fold
        return np.concatenate(
            [rows, self.count + np.flatnonzero(np.isin(self.sources, rows))]
        ), held

    def weights_of(self, rows: Indices) -> Matrix:
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]
