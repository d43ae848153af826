"""Update rules for weights that are stacked on a leading axis of members."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mlpserve_training.backend import tf

_EPSILON = 1e-7
_MUON_MOMENTUM = 0.9
# Muon's Newton-Schulz polynomial (Jordan et al., 2024) moves small singular values towards 1.
_QUINTIC, _NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 3


@dataclass(frozen=True)
class Optimiser:
    """Each kind takes the same steps as the Keras optimiser of that name."""

    kind: Literal["sgd", "rmsprop", "adam", "adamw"] = "adam"
    momentum: float = 0.9
    beta2: float = 0.999
    weight_decay: float = 0

    @property
    def slots(self) -> int:
        """Return how many running averages it keeps for each weight."""
        return 1 if self.kind in ("sgd", "rmsprop") else 2

    def direction(self, gradient: Any, slots: Sequence[Any], step: Any) -> Any:
        """Return what to subtract from a weight at a rate of 1, and update `slots`."""
        if self.kind == "sgd":
            return slots[0].assign(self.momentum * slots[0] + gradient)
        if self.kind == "rmsprop":
            return gradient * tf.math.rsqrt(_average(slots[0], gradient**2, 0.9) + _EPSILON)
        mean = _average(slots[0], gradient, self.momentum)
        square = _average(slots[1], tf.square(gradient), self.beta2)
        correction = tf.sqrt(1 - self.beta2**step) / (1 - self.momentum**step)  # from step 1
        return correction * mean / (tf.sqrt(square) + _EPSILON)


def muon_direction(gradient: Any, slots: Sequence[Any], step: Any) -> Any:
    """Orthogonalise the Nesterov momentum of `[members, inputs, units]`, as Muon does.

    Weak directions then move as fast as strong ones. The result has about the size of Adam's.
    """
    direction = gradient + _MUON_MOMENTUM * slots[0].assign(_MUON_MOMENTUM * slots[0] + gradient)
    direction *= tf.math.rsqrt(tf.reduce_sum(tf.square(direction), (1, 2), keepdims=True) + 1e-30)
    _, inputs, units = gradient.shape
    first, third, fifth = _QUINTIC
    tall = inputs > units
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = tf.matmul(direction, direction, transpose_a=tall, transpose_b=not tall)
        factor = third * gram + fifth * gram @ gram
        direction = first * direction + (direction @ factor if tall else factor @ direction)
    return direction * 0.2 * max(inputs, units) ** 0.5


def soft_threshold(weights: Any, by: Any) -> Any:
    """Take the group lasso's proximal step: lower each RMS along axis 2 by `by`, stopping at 0.

    Adam's step is about the rate times the gradient's signal-to-noise ratio. So if `by` is a share
    of the rate, a group stays at zero unless that ratio exceeds the share.
    """
    size = tf.sqrt(tf.reduce_mean(tf.square(weights), axis=2, keepdims=True) + 1e-20)
    return weights * tf.nn.relu(1 - by / size)


def _average(slot: Any, value: Any, keep: float) -> Any:
    return slot.assign(keep * slot + (1 - keep) * value)
