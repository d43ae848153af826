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

# The deviation of a standard normal that is cut off at 2.
_TRUNCATED = 0.87962566103423978


class DenseStack:
    """Networks of one depth. Narrower ones are padded with units that are held at zero.

    A network's starting weights depend on the seed and on itself, not on its neighbours.
    Kernels are `[members, units, inputs]` and values `[members, units, rows]`: with rows last,
    the first layer of every member is one plain product.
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
        starts = []
        for fan_in, fan_out in pairwise(self._sizes.max(axis=0)):
            starts += [np.zeros((len(networks), fan_out, n), np.float32) for n in (fan_in, 1)]
        for member, network in enumerate(networks):
            random = np.random.default_rng(seed)
            pairs = zip((*network.layers, network.output), self.member(starts, member), strict=True)
            for layer, (kernel, bias) in pairs:
                kernel[:] = _draw(layer.kernel, kernel.shape, random)
                bias[:] = _draw(layer.bias, bias.shape, random)
        self.weights = [Weight(start) for start in starts]

    def member(self, weights: Sequence[Floats], index: int) -> list[tuple[Floats, Floats]]:
        """Views of one network's kernel and bias in each layer, without the padding."""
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
        # The first bias rides on the row of ones. A linear layer is multiplied into the next,
        # which gives the same sums and gradients for less work if there are more rows than inputs.
        first, folded = tf.concat(weights[:2], axis=2), 0
        for layers in self._layers if width < rows else ():
            if any(layer.activation != "linear" or layer.dropout for layer in layers):
                break
            folded += 1
            bias = tf.pad(weights[2 * folded + 1], [[0, 0], [0, 0], [width - 1, 0]])
            first = _product(weights[2 * folded], first) + bias
        if groups == 1:
            sums = _product(tf.reshape(first, [-1, width]), values[0])
            sums = tf.reshape(sums, [len(self._sizes), -1, rows])
        else:
            sums = _product(first, values)
        for at, layers in enumerate(self._layers[folded:], folded + 1):
            values, kernel = _activate(sums, layers), weights[2 * at]
            dropped = _each([layer.dropout for layer in layers], np.float32)
            if seed is not None and dropped.any():
                chance = _chances(seed, at, *values.shape[1:])
                values = tf.where(chance >= dropped, values / (1 - dropped), 0.0)
            units = self._sizes[:, at]
            if np.ptp(units):  # a padded unit's output need not be 0, so it must not be read
                kernel = kernel * (np.arange(units.max()) < _each(units)).astype(np.float32)
            sums = _product(kernel, values) + weights[2 * at + 1]
        return tf.transpose(sums, [0, 2, 1])


def dense(values: Any, kernel: Floats, bias: Floats, activation: str, name: str) -> Any:
    """Apply a Keras layer that holds the given weights."""
    layer = keras.layers.Dense(len(bias), activation, kernel_initializer="zeros", name=name)
    result = layer(values)
    layer.set_weights([kernel, bias])
    return result


def _each(per_member: Any, dtype: Any = None) -> Any:
    """`[members]` to a shape that spreads over `[members, units, rows]`."""
    return np.asarray(per_member, dtype)[:, None, None]


def _product(left: Any, right: Any) -> Any:
    """`left @ right`, with a gradient that only a compiled function can run.

    XLA's fast CPU kernels refuse a transposed left operand, which the usual gradient has. So that
    operand is really transposed, behind a barrier that keeps XLA from undoing it.
    """

    def gradients(above: Any) -> tuple[Any, Any]:
        flipped = _optimisation_barrier(tf.linalg.matrix_transpose(left))
        return tf.matmul(above, right, transpose_b=True), flipped @ above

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
    names = _each([layer.activation for layer in layers])
    # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one tanh serves both, and is the faster by far.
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


def _chances(seed: Any, layer: int, units: int, rows: int) -> Any:
    """Uniform `[units, rows]`. Each is a hash of its place, so padding changes no unit's draws."""

    def mix(bits: Any) -> Any:  # the finaliser of MurmurHash3
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            bits = (bits ^ tf.bitwise.right_shift(bits, shift)) * np.uint32(factor)
        return bits

    run, step = tf.unstack(tf.cast(seed, tf.uint32))
    key = mix(mix(mix(run) + step) + np.uint32(layer))
    places = tf.cast(tf.reshape(tf.range(units * rows), [units, rows]), tf.uint32)
    return tf.cast(tf.bitwise.right_shift(mix(mix(places) + key), 8), tf.float32) / 2**24


def _draw(initialiser: Initialiser, shape: tuple[int, ...], random: np.random.Generator) -> Matrix:
    """As Keras's initialiser of that name; a bias counts its length as both fans."""
    if isinstance(initialiser, Distribution):
        if initialiser.uniform:
            return random.uniform(*initialiser.uniform, shape)
        mean, deviation = initialiser.normal or (0, 0)
        return random.normal(mean, deviation, shape)
    family, _, kind = initialiser.rpartition("_")
    if kind in ("zeros", "ones"):
        return np.full(shape, float(kind == "ones"))
    if not family:
        return (
            random.normal(0, 0.05, shape)
            if kind == "normal"
            else random.uniform(-0.05, 0.05, shape)
        )
    variance = {"glorot": 2 / (shape[0] + shape[-1]), "he": 2 / shape[0], "lecun": 1 / shape[0]}
    if kind == "uniform":
        return random.uniform(-1, 1, shape) * float(np.sqrt(3 * variance[family]))
    values = random.normal(size=shape)
    while (far := np.abs(values) > 2).any():
        values[far] = random.normal(size=far.sum())
    scaled: Matrix = values * np.sqrt(variance[family]) / _TRUNCATED
    return scaled
