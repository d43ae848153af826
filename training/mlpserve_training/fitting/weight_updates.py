"""Two steps that the default model adds to its optimiser."""

from collections.abc import Sequence
from typing import Any

from mlpserve_training.backend import tf

_MOMENTUM = 0.9
# Muon's quintic (Jordan et al., 2024), which lifts small singular values towards 1.
_QUINTIC = 3.4445, -4.775, 2.0315
_ITERATIONS = 3


def orthogonal(gradient: Any, slots: Sequence[Any], step: Any) -> Any:
    """Muon's direction for `[members, inputs, units]`: momentum with its singular values evened.

    Weak directions then move as fast as strong ones. It is scaled to about Adam's size.
    """
    direction = gradient + _MOMENTUM * slots[0].assign(_MOMENTUM * slots[0] + gradient)
    direction *= tf.math.rsqrt(tf.reduce_sum(tf.square(direction), (1, 2), keepdims=True) + 1e-30)
    _, inputs, units = gradient.shape
    first, third, fifth = _QUINTIC
    tall = inputs > units
    for _ in range(_ITERATIONS):
        gram = tf.matmul(direction, direction, transpose_a=tall, transpose_b=not tall)
        factor = third * gram + fifth * gram @ gram
        direction = first * direction + (direction @ factor if tall else factor @ direction)
    return direction * 0.2 * max(inputs, units) ** 0.5


def shrink(weights: Any, by: Any) -> Any:
    """Shorten each group along the third axis by a root mean square of `by`, stopping at zero.

    Adam's step is about the rate times the gradient's ratio of mean to spread. So with `by` a
    share of the rate, a group leaves zero only if its gradient is steadier than that share.
    """
    size = tf.sqrt(tf.reduce_mean(tf.square(weights), axis=2, keepdims=True) + 1e-20)
    return weights * tf.nn.relu(1 - by / size)
