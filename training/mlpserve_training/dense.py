"""Plain dense networks, stacked for training and rebuilt one at a time as Keras layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mlpserve.schema import Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.encoding import Floats
from mlpserve_training.loop import Weight
from mlpserve_training.recipe import Distribution, Initialiser, Layer, Network

# The deviation of a standard normal that is cut off at 2.
_TRUNCATED = 0.87962566103423978


class DenseStack:
    """Networks of one depth. Narrower ones are padded with units that are held at zero.

    A network's starting weights depend on the seed and on itself, not on its neighbours.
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
            starts += [np.zeros((len(networks), rows, fan_out), np.float32) for rows in (fan_in, 1)]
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
            (weights[2 * at][index, :fan_in, :fan_out], weights[2 * at + 1][index, 0, :fan_out])
            for at, (fan_in, fan_out) in enumerate(pairwise(self._sizes[index]))
        ]

    def forward(self, weights: Sequence[Any], inputs: Any, seed: Any | None) -> Any:
        groups, rows, columns = inputs.shape
        values = tf.reshape(self._expand(tf.reshape(inputs, [-1, columns])), [groups, rows, -1])
        for at, layers in enumerate(self._layers):
            values = _activate(values @ weights[2 * at] + weights[2 * at + 1], layers)
            units = self._sizes[:, at + 1]
            if np.ptp(units):
                values *= _each(np.arange(units.max()) < units[:, None]).astype(np.float32)
            dropped = _each(np.float32([[layer.dropout] for layer in layers]))
            if seed is not None and dropped.any():
                chance = tf.random.stateless_uniform(values.shape[1:], seed ^ [at + 1, 0])
                values = tf.where(chance >= dropped, values / (1 - dropped), 0.0)
        return values @ weights[-2] + weights[-1]


def dense(values: Any, kernel: Floats, bias: Floats, activation: str, name: str) -> Any:
    """Apply a Keras layer that holds the given weights."""
    layer = keras.layers.Dense(len(bias), activation, kernel_initializer="zeros", name=name)
    result = layer(values)
    layer.set_weights([kernel, bias])
    return result


def _each(per_member: Any) -> Any:
    """`[members, units]` to a shape that spreads over `[members, rows, units]`."""
    return per_member[:, None, :]


def _activate(sums: Any, layers: Sequence[Layer]) -> Any:
    names = np.array([[layer.activation] for layer in layers])
    first, *others = np.unique(names)
    values = keras.activations.get(str(first))(sums)
    for name in others:
        values = tf.where(_each(names == name), keras.activations.get(str(name))(sums), values)
    return values


def _draw(initialiser: Initialiser, shape: tuple[int, ...], random: np.random.Generator) -> Matrix:
    """As Keras's initialiser of that name; a bias counts its length as both fans."""
    if isinstance(initialiser, Distribution):
        if initialiser.uniform:
            return random.uniform(*initialiser.uniform, shape)
        return random.normal(*(initialiser.normal or (0, 0)), shape)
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
        return random.uniform(-1, 1, shape) * np.sqrt(3 * variance[family])
    values = random.normal(size=shape)
    while (far := np.abs(values) > 2).any():
        values[far] = random.normal(size=far.sum())
    scaled: Matrix = values * np.sqrt(variance[family]) / _TRUNCATED
    return scaled
