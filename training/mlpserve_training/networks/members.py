"""The default model's networks: stacked for training, then rebuilt as plain Keras layers."""

import time
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.networks.embedding import (
    Curves,
    category_shapes,
    number_shapes,
    side_by_side,
)
from mlpserve_training.networks.encoding import Encoder, Floats, join, known, take
from mlpserve_training.networks.sizing import Design, Style
from mlpserve_training.networks.stack import Weight
from mlpserve_training.networks.summary import LayerSummary

ops = keras.ops

_SAMPLE_ROWS = 2000
_CURVE_DECAY = 0.05
# A gate closes unless its gradient holds it open, which removes columns that are only noise.
_GATE_RATE = 4.0
_GATE_THRESHOLD = 0.08
_LEVEL_START = 0.05
_LEVEL_RATE = 2.0
_LEVEL_THRESHOLD = 0.25  # times that of a wave
_LEAST_LEVELS_AT_ONCE = 12
_REACH_RATE = 3.0
_KINK_SHIFT = 2  # times a unit's range; the curves go on for one range beyond the rows


class Signals:
    """The graph's input as float32 columns: its own, angles' sines and cosines, and gap flags."""

    def __init__(self, dataset: Dataset, features: Matrix, unused: Collection[int] = ()) -> None:
        """`numbers` and `categories` leave out whatever is made from the `unused` columns."""
        self._encoder = Encoder(dataset, features, "robust")
        columns = self._encoder.columns
        self._angles = [*columns.periods]
        gaps = np.isnan(features).any(axis=0)
        self._gaps = [index for index in np.flatnonzero(gaps) if index not in columns.categories]
        self._sources = np.array([*range(columns.count), *self._angles * 2, *self._gaps])
        flags, self.count = columns.count + 2 * len(self._angles), len(self._sources)
        gone = self.made_from(unused)
        # A calendar part's own curve can single out one hour or weekday, where a wave cannot.
        numbers = [*columns.numbers, *columns.calendar, *range(columns.count, flags)]
        self.numbers = [at for at in numbers if at not in gone]
        self.categories = [
            at for at in (*columns.categories, *range(flags, self.count)) if at not in gone
        ]
        self.width = len(self.numbers) + len(self.categories)
        sample = features[:: -(-len(features) // _SAMPLE_ROWS)]
        self.continuous = [at for at in columns.numbers if len(np.unique(sample[:, at])) > 2]
        # Outside the table's times the networks see its first or last, and `beyond` says how far.
        self._trend, self._ends = (
            columns.trend,
            np.array([[-1e30], [1e30]], np.float32).repeat(columns.count, 1),
        )
        if self._trend is not None:
            ends = np.array([np.nanmin(features, axis=0), np.nanmax(features, axis=0)])
            self._ends[:, self._trend] = np.asarray(self._encoder.narrow(ends))[:, self._trend]

    def made_from(self, columns: Collection[int]) -> list[int]:
        return np.flatnonzero(np.isin(self._sources, [*columns])).tolist()

    def __call__(self, features: Any) -> Any:
        narrowed = self._encoder.narrow(features)
        if self._trend is not None:
            narrowed = ops.maximum(ops.minimum(narrowed, self._ends[1]), self._ends[0])
        blocks = [narrowed]
        if self._angles:
            turns = take(blocks[0], self._angles)
            blocks += [ops.sin(turns), ops.cos(turns)]
        if self._gaps:
            blocks.append(take(ops.cast(ops.isnan(features), "float32"), self._gaps))
        return join(blocks)

    def beyond(self, features: Any) -> Any:
        """`[rows, 1]`: how many of the table's spans each row lies after its end, up to one."""
        first, last = map(float, self._ends[:, self._trend])
        trend = take(self._encoder.narrow(features), [self._trend])
        return ops.clip((trend - last) * (1 / (last - first or 1)), 0.0, 1.0)


class Members:
    """One network for each of `styles`. Weights: gates, amounts, then kernels and biases."""

    def __init__(
        self, signals: Signals, inputs: Floats, design: Design, styles: Sequence[Style], seed: int
    ) -> None:
        shapes = [
            number_shapes(index, known(inputs[:, index].astype(np.float64)), design.pieces)
            for index in signals.numbers
        ]
        for index in signals.categories:
            codes = inputs[:, index].astype(np.float64)
            shapes += category_shapes(index, codes, max(design.pieces, _LEAST_LEVELS_AT_ONCE))
        self.curves = curves = Curves(shapes, design.curves)
        self._sizes = [curves.width, *design.units, 3]
        settings = np.array([[s.decay, s.curve_rate, s.falloff, s.threshold] for s in styles])
        decay, rate, falloff, threshold = settings.astype(np.float32).T[..., None, None, None]
        by_wave = rate * np.arange(1, curves.size[-1] + 1) ** -falloff
        # A level's embedding starts at random. From zero, a table of categories alone would give
        # every unit a sum of zero, and so no gradient.
        levels = np.random.default_rng([seed, 1]).normal(
            0, _LEVEL_START, (len(styles), *curves.size)
        )
        self.weights = [
            Weight(
                np.ones((len(styles), *curves.size[:2], 1), np.float32),
                _GATE_RATE,
                _CURVE_DECAY,
                threshold=np.float32(_GATE_THRESHOLD) * (threshold > 0),
            ),
            Weight(
                (~curves.waves * levels).astype(np.float32),
                np.where(curves.waves, by_wave, _LEVEL_RATE).astype(np.float32),
                _CURVE_DECAY,
                threshold=threshold
                * np.where(curves.waves, 1, _LEVEL_THRESHOLD).astype(np.float32),
            ),
        ]
        random = np.random.default_rng(seed)
        for fan_in, units in pairwise(self._sizes[:-1]):
            kernel = random.normal(0, fan_in**-0.5, (len(styles), fan_in, units))
            self.weights += [
                Weight(kernel.astype(np.float32), decay=decay[..., 0], orthogonal=True),
                Weight(np.zeros((len(styles), 1, units), np.float32), decay=0),
            ]
        # A reach is the logarithm of a small width, so it has further to go than the prediction.
        rates, decays = np.array([[1, _REACH_RATE, _REACH_RATE], [1, 0.1, 0.1]], np.float32)
        self.weights += [
            Weight(
                np.zeros((len(styles), self._sizes[-2], 3), np.float32),
                rates,
                decays * decay[..., 0],
            ),
            Weight(np.zeros((len(styles), 1, 3), np.float32), rates, 0),
        ]

    def forward(self, weights: Sequence[Any], inputs: Any, seed: Any | None) -> Any:
        return self._sums(weights, inputs)[-1]

    def _sums(self, weights: Sequence[Any], inputs: Any) -> list[Any]:
        """Each layer's values before its activation."""
        sums = [self.curves.forward(weights[0], weights[1], inputs) @ weights[2] + weights[3]]
        for kernel, bias in zip(weights[4::2], weights[5::2], strict=True):
            sums.append(tf.nn.relu(sums[-1]) @ kernel + bias)
        return sums

    def straightened(
        self, weights: list[Floats], batches: Iterable[Floats], deadline: float
    ) -> list[Floats]:
        """Weights that answer these rows as before, with the kinks that no row reaches moved away.

        Fitting pushes a kink that it has no use for just past the last row, where it bends a trend.
        Nothing moves unless every row is seen by the deadline.
        """
        tensors, ends = [*map(tf.constant, weights)], []
        for batch in batches:
            if time.monotonic() > deadline:
                return weights
            hidden = self._sums(tensors, batch[None])[:-1]
            ends.append([(tf.reduce_min(sums, 1), tf.reduce_max(sums, 1)) for sums in hidden])
        moved = [np.array(weight) for weight in weights]
        kernels, biases = moved[2::2], moved[3::2]
        for at, layer in enumerate(map(np.array, zip(*ends, strict=True))):
            low, high = layer.min(axis=(0, 1))[:, None], layer.max(axis=(0, 1))[:, None]
            always_on, always_off = _KINK_SHIFT * (high - low) * [low > 0, high < 0]
            biases[at] += always_on - always_off
            biases[at + 1] -= always_on @ kernels[at + 1]
        return moved

    def rebuild(self, weights: Sequence[Floats], shares: Matrix, ramps: Any, head: Floats) -> Any:
        """The members' outputs, added up in `shares` and multiplied by `head`, as Keras layers.

        As `relu(x + b) = max(x, -b) + b`, each bias is passed on to the next layer, and a layer of
        all members is two nodes.
        """
        gates, amounts, *layers = (weight[shares > 0] for weight in weights)
        values = self.curves.rebuild(gates, amounts, ramps)
        last = shares[shares > 0, None, None].astype(np.float32) * head
        kernels, biases = [*layers[:-2:2], layers[-2] @ last], [*layers[1:-2:2], layers[-1] @ last]
        owed = np.zeros((len(amounts), 1, self.curves.width), np.float32)
        for at, (kernel, bias) in enumerate(zip(kernels, biases, strict=True), 1):
            values, owed = side_by_side(values, kernel, f"members_{at}"), owed @ kernel + bias
            if at < len(kernels):
                values = ops.maximum(values, -owed)
        return ops.add(ops.sum(values, axis=(0, 1)), owed.sum(axis=(0, 1)))

    def describe(self, members: int) -> list[LayerSummary]:
        curves = self.curves
        layers = [LayerSummary("piecewise-linear embedding", curves.width, members * curves.count)]
        for at, (fan_in, units) in enumerate(pairwise(self._sizes), 2):
            name, activation = ("output", "linear") if at == len(self._sizes) else ("dense", "relu")
            layers.append(LayerSummary(name, units, members * (fan_in + 1) * units, activation))
        return layers
