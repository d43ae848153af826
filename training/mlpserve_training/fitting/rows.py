"""The default model's training rows, augmented with missing values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.data.split import Fold, Indices
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.outputs import TargetScale
from mlpserve_training.recipe.sections import Recipe

MIN_NULL_SHARE = 0.03  # The networks learn a feature's null from at least this share of rows.

_MIN_NULL_ROWS = 40
_MAX_COPIES = 0.2  # as a share of the rows, for all features together


@dataclass(frozen=True)
class TrainingRows:
    """The table's `count` rows, followed by copies in which one nullable feature is masked.

    Without the copies, a null that is rare in the table would get the median's prediction and the
    same narrow interval.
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
        nulls = np.isnan(train.features).sum(axis=0)
        enough = max(MIN_NULL_SHARE * len(train), _MIN_NULL_ROWS)
        wanted = np.maximum(enough - nulls, 0) * takes_null
        share = min(_MAX_COPIES * len(train) / (wanted.sum() or 1), 1)
        counts = np.ceil(wanted * share).astype(int)
        sources = np.random.default_rng(recipe.seed).integers(len(train), size=counts.sum())
        rows = train.take(np.concatenate([np.arange(len(train)), sources]))
        masked = np.arange(len(counts)).repeat(counts)
        rows.features[np.arange(len(train), len(rows)), masked] = np.nan
        scale = TargetScale.of(train.target, recipe.preprocessing)
        target = scale.apply(rows.target)
        return cls(rows.inputs(schema), target, rows.weights, scale, len(train), sources)

    def with_copies(self, fold: Fold) -> Fold:
        """Add the copies of the fold's fitted rows. A copy is never held out."""
        rows, held = fold
        copies = self.count + np.flatnonzero(np.isin(self.sources, rows))
        return np.concatenate([rows, copies]), held

    def weights_of(self, rows: Indices) -> Matrix:
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]
