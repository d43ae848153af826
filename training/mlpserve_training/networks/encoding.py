"""Imputing, scaling and one-hot encoding, between the graph's input and a dense network.

The steps are written once in `keras.ops`, so training and the exports run the same code.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras
from mlpserve_training.data.dataset import Dataset, GraphColumns
from mlpserve_training.data.split import thin

ops = keras.ops
Floats = NDArray[np.float32]

MISSING_LEVEL = -2.0
# This is far beyond any real value, yet a network's float32 sums of it stay finite.
_CEILING = 1e18
_STATISTICS_ROWS = 200_000


def take(values: Any, columns: Any) -> Any:
    """Select columns of `[rows, columns]`. Selecting all of them adds no graph node."""
    indices = np.asarray(columns, dtype=np.int32)
    if np.array_equal(indices, np.arange(values.shape[1])):
        return values
    return ops.take(values, indices, axis=1)


def join(blocks: list[Any]) -> Any:
    return blocks[0] if len(blocks) == 1 else ops.concatenate(blocks, axis=1)


def affine(values: Any, offset: Matrix, factor: Matrix) -> Any:
    """Return `(values - offset) * factor`, with no graph node for a step that changes nothing."""
    if offset.any():
        values = ops.subtract(values, offset)
    return values if (factor == 1).all() else ops.multiply(values, factor)


def known(column: Matrix) -> Matrix:
    """Return a column's non-missing values, thinned if there are many, or else a single zero."""
    present = column[~np.isnan(column)]
    return thin(present, _STATISTICS_ROWS) if len(present) else np.zeros(1)


class Encoder:
    """Preprocesses the graph's input, using statistics of `inputs`, the rows that are fitted."""

    def __init__(self, dataset: Dataset, inputs: Matrix, scaling: str) -> None:
        self.columns = columns = GraphColumns(dataset)
        self._imputes = any(feature.takes_null for feature in dataset.schema.features)
        self._fill = np.array([np.median(known(column)) for column in inputs.T])
        self._fill[columns.categories] = MISSING_LEVEL
        self._offset, self._factor = np.zeros(columns.count), np.ones(columns.count)
        for index in columns.numbers:
            centre, spread = _centre_and_spread(known(inputs[:, index]), scaling)
            self._offset[index], self._factor[index] = centre, 1 / (spread or 1)
        for index, period in columns.periods.items():
            self._factor[index] = 2 * np.pi / period
        # Only a level that the fitted rows hold gets a column, so every weight is trained.
        self._levels = {
            index: np.unique(np.nan_to_num(inputs[:, index], nan=MISSING_LEVEL), return_counts=True)
            for index in columns.categories
        }
        self._first_level = len(columns.numbers) + 2 * len(columns.periods)
        self.width = self._first_level + sum(len(found) for found, _ in self._levels.values())

    def scale(self, features: Any) -> Any:
        """Impute and scale `[rows, columns]` in float64, to keep precision, and return float32."""
        if self._imputes:
            features = ops.where(ops.isnan(features), self._fill, features)
        scaled = ops.cast(affine(features, self._offset, self._factor), "float32")
        return ops.clip(scaled, -_CEILING, _CEILING)

    def expand(self, scaled: Any) -> Any:
        """Map `[rows, columns]` to `[rows, width]`: numbers, sines and cosines, then one-hot."""
        columns, blocks = self.columns, []
        if columns.numbers:
            blocks.append(take(scaled, columns.numbers))
        if columns.periods:
            radians = take(scaled, [*columns.periods])
            blocks += [ops.sin(radians), ops.cos(radians)]
        if self._levels:
            sources = [index for index, (found, _) in self._levels.items() for _ in found]
            levels = np.concatenate([found for found, _ in self._levels.values()])
            hot = ops.equal(take(scaled, sources), levels.astype(np.float32))
            blocks.append(ops.cast(hot, "float32"))
        return join(blocks)

    def average_unseen(self, kernel: Floats, bias: Floats) -> tuple[Floats, Floats]:
        """Recentre a first layer so that an all-zero one-hot block acts as the average level.

        A known level gives the same sums as before.
        """
        kernel, bias, start = kernel.copy(), bias.copy(), self._first_level
        for _, counts in self._levels.values():
            rows = kernel[start : start + len(counts)]
            average = np.average(rows, axis=0, weights=counts)
            rows -= average
            bias += average
            start += len(counts)
        return kernel, bias


def _centre_and_spread(values: Matrix, scaling: str) -> tuple[float, float]:
    if scaling == "none":
        return 0, 1
    if scaling == "minmax" or not np.ptp(values):
        return values.min(), np.ptp(values)
    if scaling == "standard":
        return values.mean(), values.std()
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    return middle, high - low or np.ptp(values) / 2
