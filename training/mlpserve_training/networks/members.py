"""The default model's networks, stacked for training and then rebuilt as plain Keras layers."""

import time
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.data.split import thin
from mlpserve_training.networks.embedding import (
    Embedding,
    batched_dense,
    category_bases,
    number_basis,
)
from mlpserve_training.networks.encoding import Encoder, Floats, join, known, take
from mlpserve_training.networks.presets import Architecture, Hyperparameters
from mlpserve_training.networks.stack import Weight
from mlpserve_training.networks.summary import LayerSummary

ops = keras.ops

_SAMPLE_ROWS = 2000
_EMBEDDING_DECAY = 0.05
# L1 feature selection: each curve's scale is soft-thresholded after each step, so the scales of a
# column that is only noise fall to zero.
_SCALE_RATE, _SCALE_THRESHOLD = 4.0, 0.08
_LEVEL_INITIAL_STD, _LEVEL_RATE = 0.05, 2.0
_LEVEL_THRESHOLD = 0.25  # as a multiple of a cosine coefficient's
_MIN_LEVELS_PER_BASIS = 12
_HALF_WIDTH_RATE = 3.0
_BREAKPOINT_SHIFT = 2  # in ranges of a unit's input; the embedding extrapolates for one range


class Preprocessor:
    """Maps the graph's float64 input to the members' float32 input, `[rows, count]`.

    It holds the robustly scaled columns, the sines and cosines of angles, and missing-value flags.
    `numbers` and `categories` index those to embed, and omit any that derive from `unused` columns.
    """

    def __init__(self, dataset: Dataset, features: Matrix, unused: Collection[int] = ()) -> None:
        self._encoder = Encoder(dataset, features, "robust")
        columns = self._encoder.columns
        self._angles = [*columns.periods]
        incomplete = np.flatnonzero(np.isnan(features).any(axis=0))
        self._flagged = [index for index in incomplete if index not in columns.categories]
        self._sources = np.array([*range(columns.count), *self._angles * 2, *self._flagged])
        first_flag, self.count = columns.count + 2 * len(self._angles), len(self._sources)
        omitted = self.derived_from(unused)
        # A calendar part is embedded as a number too, since a sine cannot single out one hour.
        numbers = [*columns.numbers, *columns.calendar, *range(columns.count, first_flag)]
        categories = [*columns.categories, *range(first_flag, self.count)]
        self.numbers = [at for at in numbers if at not in omitted]
        self.categories = [at for at in categories if at not in omitted]
        self.width = len(self.numbers) + len(self.categories)
        sample = thin(features, _SAMPLE_ROWS)
        self.continuous = [at for at in columns.numbers if len(np.unique(sample[:, at])) > 2]
        # The trend column is clipped to the table's time span, and `horizon` gives the excess.
        self._trend = columns.trend
        self._limits = np.array([[-1e30], [1e30]], np.float32).repeat(columns.count, 1)
        if self._trend is not None:
            ends = np.array([np.nanmin(features, axis=0), np.nanmax(features, axis=0)])
            self._limits[:, self._trend] = np.asarray(self._encoder.scale(ends))[:, self._trend]

    def derived_from(self, columns: Collection[int]) -> list[int]:
        """Return the indices of the results that are computed from these graph columns."""
        return np.flatnonzero(np.isin(self._sources, [*columns])).tolist()

    def __call__(self, features: Any) -> Any:
        scaled = self._encoder.scale(features)
        if self._trend is not None:
            scaled = ops.maximum(ops.minimum(scaled, self._limits[1]), self._limits[0])
        blocks = [scaled]
        if self._angles:
            radians = take(scaled, self._angles)
            blocks += [ops.sin(radians), ops.cos(radians)]
        if self._flagged:
            blocks.append(take(ops.cast(ops.isnan(features), "float32"), self._flagged))
        return join(blocks)

    def horizon(self, features: Any) -> Any:
        """Return `[rows, 1]`: each row's time after the table's end, in table spans, at most 1."""
        first, last = map(float, self._limits[:, self._trend])
        trend = take(self._encoder.scale(features), [self._trend])
        return ops.clip((trend - last) * (1 / (last - first or 1)), 0.0, 1.0)


class MemberStack:
    """One ReLU network for each of `settings`, with a prediction and two half-widths as outputs.

    The weights are the embedding's scales and coefficients, and then each layer's kernel,
    `[members, inputs, units]`, and bias, `[members, 1, units]`.
    """

    def __init__(
        self,
        preprocessor: Preprocessor,
        inputs: Floats,
        architecture: Architecture,
        settings: Sequence[Hyperparameters],
        seed: int,
    ) -> None:
        self.settings, count, segments = settings, len(settings), architecture.segments
        bases = [
            number_basis(index, known(inputs[:, index].astype(np.float64)), segments)
            for index in preprocessor.numbers
        ]
        for index in preprocessor.categories:
            codes = inputs[:, index].astype(np.float64)
            bases += category_bases(index, codes, max(segments, _MIN_LEVELS_PER_BASIS))
        self.embedding = Embedding(bases, architecture.curves)
        self._sizes = [self.embedding.width, *architecture.units, 3]
        numeric, shape = self.embedding.numeric, (count, *self.embedding.shape)
        table = [[s.decay, s.cosine_rate, s.falloff, s.threshold] for s in settings]
        decay, rate, falloff, threshold = np.array(table, np.float32).T[..., None, None, None]
        by_frequency = rate * np.arange(1, shape[-1] + 1) ** -falloff
        # A level's embedding starts at random. From zero, a table of categories alone would give
        # every unit a sum of zero, and so no gradient.
        levels = np.random.default_rng([seed, 1]).normal(0, _LEVEL_INITIAL_STD, shape)
        self.weights = [
            Weight(
                np.ones((*shape[:3], 1), np.float32),
                _SCALE_RATE,
                _EMBEDDING_DECAY,
                threshold=np.float32(_SCALE_THRESHOLD) * (threshold > 0),
            ),
            Weight(
                (~numeric * levels).astype(np.float32),
                np.where(numeric, by_frequency, _LEVEL_RATE).astype(np.float32),
                _EMBEDDING_DECAY,
                threshold=threshold * np.where(numeric, 1, _LEVEL_THRESHOLD).astype(np.float32),
            ),
        ]
        random, decay = np.random.default_rng(seed), decay[..., 0]
        for fan_in, units in pairwise(self._sizes[:-1]):
            kernel = random.normal(0, fan_in**-0.5, (count, fan_in, units))
            self.weights += [
                Weight(kernel.astype(np.float32), decay=decay, muon=True),
                Weight(np.zeros((count, 1, units), np.float32), decay=0),
            ]
        # Before its softplus, a small half-width is far below zero, so those outputs learn faster.
        rates, decays = np.array([[1, *[_HALF_WIDTH_RATE] * 2], [1, 0.1, 0.1]], np.float32)
        self.weights += [
            Weight(np.zeros((count, self._sizes[-2], 3), np.float32), rates, decays * decay),
            Weight(np.zeros((count, 1, 3), np.float32), rates, 0),
        ]

    def forward(self, weights: Sequence[Any], inputs: Any, seed: Any | None) -> Any:
        return self._preactivations(weights, inputs)[-1]

    def _preactivations(self, weights: Sequence[Any], inputs: Any) -> list[Any]:
        sums = [self.embedding.forward(weights[0], weights[1], inputs) @ weights[2] + weights[3]]
        for kernel, bias in zip(weights[4::2], weights[5::2], strict=True):
            sums.append(tf.nn.relu(sums[-1]) @ kernel + bias)
        return sums

    def shift_breakpoints(
        self, weights: list[Floats], batches: Iterable[Floats], deadline: float
    ) -> list[Floats]:
        """Move away the ReLU breakpoints that no row crosses. These rows' outputs do not change.

        Fitting leaves an unneeded breakpoint just beyond the data, where it bends an extrapolated
        trend. If the deadline passes before every batch is seen, nothing moves.
        """
        tensors, extremes = [*map(tf.constant, weights)], []
        for batch in batches:
            if time.monotonic() > deadline:
                return weights
            hidden = self._preactivations(tensors, batch[None])[:-1]
            extremes.append([(tf.reduce_min(sums, 1), tf.reduce_max(sums, 1)) for sums in hidden])
        moved = [np.array(weight) for weight in weights]
        kernels, biases = moved[2::2], moved[3::2]
        for at, layer in enumerate(map(np.array, zip(*extremes, strict=True))):
            low, high = layer.min(axis=(0, 1))[:, None], layer.max(axis=(0, 1))[:, None]
            always_on, always_off = _BREAKPOINT_SHIFT * (high - low) * [low > 0, high < 0]
            biases[at] += always_on - always_off
            biases[at + 1] -= always_on @ kernels[at + 1]
        return moved

    def to_keras(
        self, weights: Sequence[Floats], shares: Matrix, encoded: Any, head: Floats
    ) -> Any:
        """Blend the members by `shares` and multiply by `head`, `[3, outputs]`, in Keras layers.

        `encoded` comes from `Embedding.encode`. Since `relu(x + b) = max(x, -b) + b`, each bias is
        deferred to the next layer, and a layer of all members takes two graph nodes.
        """
        scales, coefficients, *layers = (weight[shares > 0] for weight in weights)
        values = self.embedding.to_keras(scales, coefficients, encoded)
        last = shares[shares > 0, None, None].astype(np.float32) * head
        kernels, biases = [*layers[:-2:2], layers[-2] @ last], [*layers[1:-2:2], layers[-1] @ last]
        deferred = np.zeros((len(scales), 1, self.embedding.width), np.float32)
        for at, (kernel, bias) in enumerate(zip(kernels, biases, strict=True), 1):
            values = batched_dense(values, kernel, f"members_{at}")
            deferred = deferred @ kernel + bias
            if at < len(kernels):
                values = ops.maximum(values, -deferred)
        return ops.add(ops.sum(values, axis=(0, 1)), deferred.sum(axis=(0, 1)))

    def describe(self, members: int) -> list[LayerSummary]:
        width, parameters = self.embedding.width, members * self.embedding.parameters
        layers = [LayerSummary("piecewise-linear embedding", width, parameters)]
        for at, (fan_in, units) in enumerate(pairwise(self._sizes), 2):
            name, activation = ("output", "linear") if at == len(self._sizes) else ("dense", "relu")
            layers.append(LayerSummary(name, units, members * (fan_in + 1) * units, activation))
        return layers
