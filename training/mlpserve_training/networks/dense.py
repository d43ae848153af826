"""Plain dense networks, stacked for training and rebuilt one at a time as Keras layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.stack import Weight
from mlpserve_training.recipe.sections import Distribution, Initialiser, Layer, Network

# The standard deviation of a standard normal distribution truncated at ±2.
_TRUNCATED_STD = 0.87962566103423978


class DenseStack:
    """Networks of equal depth, trained together. Narrower ones are padded with masked units.

    A member's initial weights depend only on the seed and its own layers, not on other members.
    Kernels are `[members, units, inputs]` and activations are `[members, units, rows]`. With rows
    last, one matrix product computes the first layer of every member.
    """

    def __init__(
        self,
        networks: Sequence[Network],
        width: int,
        expand: Callable[[Any], Any],
        seed: int,
        outputs: int = 1,
    ) -> None:
        self._expand = expand
        self._sizes = np.array([[width, *(x.units for x in n.layers), outputs] for n in networks])
        self._layers = list(zip(*(network.layers for network in networks), strict=True))
        initial = []
        for fan_in, fan_out in pairwise(self._sizes.max(axis=0)):
            initial += [np.zeros((len(networks), fan_out, n), np.float32) for n in (fan_in, 1)]
        for member, network in enumerate(networks):
            random = np.random.default_rng(seed)
            pairs = zip(
                (*network.layers, network.output), self.member(initial, member), strict=True
            )
            for layer, (kernel, bias) in pairs:
                kernel[:] = _initial_weights(layer.kernel, kernel.shape, random)
                bias[:] = _initial_weights(layer.bias, bias.shape, random)
        self.weights = [Weight(start) for start in initial]

    def member(self, weights: Sequence[Floats], index: int) -> list[tuple[Floats, Floats]]:
        """Return views of one network's kernel and bias in each layer, without the padding."""
        return [
            (weights[2 * at][index, :fan_out, :fan_in].T, weights[2 * at + 1][index, :fan_out, 0])
            for at, (fan_in, fan_out) in enumerate(pairwise(self._sizes[index]))
        ]

    def forward(self, weights: Sequence[Any], inputs: Any, seed: Any | None) -> Any:
        groups, rows, columns = inputs.shape
        values = tf.reshape(self._expand(tf.reshape(inputs, [-1, columns])), [groups, rows, -1])
        values = tf.transpose(
            tf.pad(values, [[0, 0], [0, 0], [0, 1]], constant_values=1), [0, 2, 1]
        )
        width = values.shape[1]
        # The first bias is a kernel column that multiplies the appended row of ones. Leading
        # linear layers are folded into one matrix, which gives the same outputs and gradients
        # for less work if there are more rows than inputs.
        first, folded = tf.concat(weights[:2], axis=2), 0
        for layers in self._layers if width < rows else ():
            if any(layer.activation != "linear" or layer.dropout for layer in layers):
                break
            folded += 1
            bias = tf.pad(weights[2 * folded + 1], [[0, 0], [0, 0], [width - 1, 0]])
            first = _matmul(weights[2 * folded], first) + bias
        if groups == 1:
            sums = _matmul(tf.reshape(first, [-1, width]), values[0])
            sums = tf.reshape(sums, [len(self._sizes), -1, rows])
        else:
            sums = _matmul(first, values)
        for at, layers in enumerate(self._layers[folded:], folded + 1):
            values, kernel = _activate(sums, layers), weights[2 * at]
            dropout = _per_member([layer.dropout for layer in layers], np.float32)
            if seed is not None and dropout.any():
                noise = _dropout_noise(seed, at, *values.shape[1:])
                values = tf.where(noise >= dropout, values / (1 - dropout), 0.0)
            units = self._sizes[:, at]
            if np.ptp(units):  # A padded unit's output may not be 0, so it is masked.
                kernel = kernel * (np.arange(units.max()) < _per_member(units)).astype(np.float32)
            sums = _matmul(kernel, values) + weights[2 * at + 1]
        return tf.transpose(sums, [0, 2, 1])


def dense(values: Any, kernel: Floats, bias: Floats, activation: str, name: str) -> Any:
    """Apply a Keras layer that holds the given weights."""
    layer = keras.layers.Dense(len(bias), activation, kernel_initializer="zeros", name=name)
    result = layer(values)
    layer.set_weights([kernel, bias])
    return result


def _per_member(values: Any, dtype: Any = None) -> Any:
    """Reshape `[members]` so that it broadcasts against `[members, units, rows]`."""
    return np.asarray(values, dtype)[:, None, None]


def _matmul(left: Any, right: Any) -> Any:
    """Return `left @ right`, with a gradient that runs only in an XLA-compiled function.

    XLA's fast CPU kernels do not accept a transposed left operand, which the usual gradient has.
    This one materialises the transpose, behind a barrier that keeps XLA from fusing it back in.
    """

    def gradients(upstream: Any) -> tuple[Any, Any]:
        transposed = _optimisation_barrier(tf.linalg.matrix_transpose(left))
        return tf.matmul(upstream, right, transpose_b=True), transposed @ upstream

    left, right = tf.convert_to_tensor(left), tf.convert_to_tensor(right)
    if left.shape[-2] == 1:
        return left @ right
    return tf.custom_gradient(lambda a, b: (a @ b, gradients))(left, right)


def _optimisation_barrier(value: Any) -> Any:
    """Keep XLA from optimising across `value`. Without this private op, training is only slower."""
    try:
        from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier
    except ImportError:
        return value
    return xla_optimization_barrier([value])[0]


def _activate(sums: Any, layers: Sequence[Layer]) -> Any:
    names = _per_member([layer.activation for layer in layers])
    # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one tanh computes both, and it is much faster.
    half = np.where(names == "sigmoid", 0.5, 1).astype(np.float32)
    names = np.where(names == "sigmoid", "tanh", names)

    def apply(name: str) -> Any:
        if name == "tanh" and (half < 1).any():
            return tf.tanh(sums * half) * half + (1 - half)
        return keras.activations.get(name)(sums)

    first, *others = map(str, np.unique(names))
    values = apply(first)
    for name in others:
        values = tf.where(names == name, apply(name), values)
    return values


def _dropout_noise(seed: Any, layer: int, units: int, rows: int) -> Any:
    """Draw uniform `[units, rows]` by hashing each index, so that padding changes no draw."""

    def mix(bits: Any) -> Any:  # This is MurmurHash3's finaliser.
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            bits = (bits ^ tf.bitwise.right_shift(bits, shift)) * np.uint32(factor)
        return bits

    run, step = tf.unstack(tf.cast(seed, tf.uint32))
    key = mix(mix(mix(run) + step) + np.uint32(layer))
    indices = tf.cast(tf.reshape(tf.range(units * rows), [units, rows]), tf.uint32)
    return tf.cast(tf.bitwise.right_shift(mix(mix(indices) + key), 8), tf.float32) / 2**24


def _initial_weights(
    initialiser: Initialiser, shape: tuple[int, ...], random: np.random.Generator
) -> Matrix:
    """Sample as the Keras initialiser does. A bias's length is both its fan-in and fan-out."""
    if isinstance(initialiser, Distribution):
        if initialiser.uniform:
            return random.uniform(*initialiser.uniform, shape)
        mean, deviation = initialiser.normal or (0, 0)
        return random.normal(mean, deviation, shape)
    family, _, kind = initialiser.rpartition("_")
    if kind in ("zeros", "ones"):
        return np.full(shape, float(kind == "ones"))
    if initialiser == "normal":
        return random.normal(0, 0.05, shape)
    if initialiser == "uniform":
        return random.uniform(-0.05, 0.05, shape)
    variance = {"glorot": 2 / (shape[0] + shape[-1]), "he": 2 / shape[0], "lecun": 1 / shape[0]}
    if kind == "uniform":
        return random.uniform(-1, 1, shape) * float(np.sqrt(3 * variance[family]))
    values = random.normal(size=shape)
    while (far := np.abs(values) > 2).any():
        values[far] = random.normal(size=far.sum())
    scaled: Matrix = values * np.sqrt(variance[family]) / _TRUNCATED_STD
    return scaled
