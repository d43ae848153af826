"""Teaching the default model what a missing value means where the table hardly shows it."""

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.data.split import Indices

ENOUGH_SHARE = 0.03  # of the rows, lacking a feature, to learn from

_ENOUGH_ROWS = 40
_MOST_COPIES = 0.2  # of the rows, for all features together


def blanked_copies(dataset: Dataset, seed: int) -> tuple[Indices, Matrix]:
    """Training rows, and copies of their features that each lack one that callers may leave null.

    Without them a null would be answered as the median is, and with the same narrow interval.
    """
    features, rows = dataset.train.features, len(dataset.train)
    takes_null = np.array([feature.takes_null for feature in dataset.schema.features])
    lacking = max(ENOUGH_SHARE * rows, _ENOUGH_ROWS) - np.isnan(features).sum(axis=0)
    wanted = np.maximum(lacking, 0) * takes_null
    counts = np.ceil(wanted * min(_MOST_COPIES * rows / (wanted.sum() or 1), 1)).astype(int)
    sources = np.random.default_rng(seed).integers(rows, size=counts.sum())
    copies = features[sources]
    copies[np.arange(len(sources)), np.arange(len(counts)).repeat(counts)] = np.nan
    return sources, copies
