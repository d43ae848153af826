"""The default model's networks: stacked for training, then rebuilt as plain Keras layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from mlpserve.schema import Matrix
from mlpserve_training import report
from mlpserve_training.backend import keras, tf
from mlpserve_training.curves import Bank, category_shapes, number_shapes
from mlpserve_training.dataset import Dataset
from mlpserve_training.dense import dense
from mlpserve_training.encoding import Encoder, Floats, join, known, take
from mlpserve_training.loop import Weight

ops = keras.ops


@dataclass(frozen=True)
class Design:
    members: int = 5
    units: tuple[int, ...] = (96, 96, 96)
    activation: str = "relu"
    pieces: int = 32  # of a number's curves
    curves: int = 4  # for each column
    decay: float = 0.5
    curve_rate: float = 1
    level_rate: float = 5
    dropout: float = 0
    init: float = 1
    noise: float = 0


class Signals:
    """The graph's input as float32 columns: its own, angles' sines and cosines, and gap flags."""

    def __init__(self, dataset: Dataset, features: Matrix) -> None:
        self._encoder = Encoder(dataset, features, "robust")
        columns = self._encoder.columns
        self._angles = [*columns.periods]
        gaps = np.isnan(features).any(axis=0)
        self._gaps = [index for index in np.flatnonzero(gaps) if index not in columns.categories]
        flags = columns.count + 2 * len(self._angles)
        self.count = flags + len(self._gaps)
        self.numbers = [*columns.numbers, *range(columns.count, flags)]
        self.categories = [*columns.categories, *range(flags, self.count)]

    def __call__(self, features: Any) -> Any:
        missing = ops.isnan(features)
        blocks = [self._encoder.narrow(features)]
        if self._angles:
            turns = take(blocks[0], self._angles)
            blocks += [ops.sin(turns), ops.cos(turns)]
        if self._gaps:
            blocks.append(take(ops.cast(missing, "float32"), self._gaps))
        return join(blocks)


class Members:
    """Networks of one design. Weights: each bank's amounts, then each layer's kernel and bias."""

    def __init__(self, signals: Signals, inputs: Floats, design: Design, seed: int) -> None:
        self.design = design
        random, count = np.random.default_rng(seed), design.members

        def column(index: int) -> Matrix:
            return inputs[:, index].astype(np.float64)

        numbers = [
            number_shapes(index, known(column(index)), design.pieces, design.decay)
            for index in signals.numbers
        ]
        levels = [s for index in signals.categories for s in category_shapes(index, column(index))]
        kinds = [(numbers, design.curve_rate), (levels, design.level_rate)]
        self._banks = [Bank(shapes, design.curves) for shapes, _ in kinds if shapes]
        rates = [rate for shapes, rate in kinds if shapes]
        self.weights = [
            Weight(np.float32(random.normal(size=(count, *bank.size)) * design.noise), rate)
            for bank, rate in zip(self._banks, rates, strict=True)
        ]
        self._sizes = [sum(bank.width for bank in self._banks), *design.units, 3]
        for fan_in, fan_out in pairwise(self._sizes):
            spread = design.init / np.sqrt(fan_in) * (fan_out != 3)
            kernel = random.normal(size=(count, fan_in, fan_out)) * spread
            bias = np.zeros((count, 1, fan_out), np.float32)
            self.weights += [Weight(kernel.astype(np.float32)), Weight(bias, decays=False)]
        self.weights[-1].start[..., 1:] = 0.5

    def forward(self, weights: Sequence[Any], inputs: Any, seed: Any | None) -> Any:
        columns = tf.transpose(inputs, [0, 2, 1])
        curves = [bank.forward(w, columns) for bank, w in zip(self._banks, weights, strict=False)]
        values = tf.transpose(tf.concat(curves, axis=1), [0, 2, 1])
        *hidden, (kernel, bias) = self._layers(weights)
        for at, (inner, offset) in enumerate(hidden):
            values = keras.activations.get(self.design.activation)(values @ inner + offset)
            if seed is not None and self.design.dropout:
                chance = tf.random.stateless_uniform(values.shape[1:], seed ^ [at + 1, 0])
                values *= tf.cast(chance >= self.design.dropout, tf.float32) / (
                    1 - self.design.dropout
                )
        return values @ kernel + bias

    def rebuild(self, weights: Sequence[Floats], signals: Any) -> tuple[Any, Floats, Floats]:
        """All members' last hidden layers side by side, and the layer that averages their outputs."""
        kernels, biases = zip(*(bank.ramps(signals.shape[1]) for bank in self._banks), strict=True)
        ramps = dense(signals, np.hstack(kernels), np.hstack(biases), "linear", "ramps")
        ramps = ops.clip(ramps, 0.0, 1.0)
        ends = []
        for member in range(self.design.members):
            own = [weight[member] for weight in weights]
            layers = [(kernel, bias[0]) for kernel, bias in self._layers(own)[:-1]]
            layers[0] = self._on_ramps(own, *layers[0])
            values = ramps
            for at, layer in enumerate(layers, 1):
                values = dense(values, *layer, self.design.activation, f"member_{member + 1}_{at}")
            ends.append(values)
        return join(ends), weights[-2].reshape(-1, 3) / len(ends), weights[-1].mean(axis=0)[0]

    def describe(self) -> list[report.Layer]:
        amounts = sum(weight.start.size for weight in self.weights[: len(self._banks)])
        layers = [report.Layer("piecewise-linear embedding", self._sizes[0], amounts)]
        for fan_in, units in pairwise(self._sizes):
            parameters = self.design.members * (fan_in + 1) * units
            last = len(layers) > len(self.design.units)
            name, activation = ("output", "linear") if last else ("dense", self.design.activation)
            layers.append(report.Layer(name, units, parameters, activation))
        return layers

    def _layers(self, weights: Sequence[Any]) -> list[tuple[Any, Any]]:
        first = len(self._banks)
        return list(zip(weights[first::2], weights[first + 1 :: 2], strict=True))

    def _on_ramps(
        self, own: Sequence[Floats], kernel: Floats, bias: Floats
    ) -> tuple[Floats, Floats]:
        pieces = np.split(kernel, np.cumsum([bank.width for bank in self._banks])[:-1])
        parts = zip(self._banks, own, pieces, strict=False)
        kernels, biases = zip(*(bank.through(w, piece) for bank, w, piece in parts), strict=True)
        return np.vstack(kernels), bias + sum(biases)
