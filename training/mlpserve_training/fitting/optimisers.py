"""Update rules for stacked weights. The first four match Keras's, step for step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mlpserve_training.backend import tf

_EPSILON = 1e-7


@dataclass(frozen=True)
class Optimiser:
    kind: Literal["sgd", "rmsprop", "adam", "adamw"] = "adam"
    momentum: float = 0.9
    beta2: float = 0.999
    weight_decay: float = 0

    @property
    def slots(self) -> int:
        """How many running values it keeps for each weight."""
        return 1 if self.kind in ("sgd", "rmsprop") else 2

    def direction(self, gradient: Any, slots: Sequence[Any], step: Any) -> Any:
        """What to subtract from a weight at a rate of 1. Updates `slots`; steps count from 1."""
        if self.kind == "sgd":
            return slots[0].assign(self.momentum * slots[0] + gradient)
        if self.kind == "rmsprop":
            return gradient * tf.math.rsqrt(_average(slots[0], gradient**2, 0.9) + _EPSILON)
        mean = _average(slots[0], gradient, self.momentum)
        square = _average(slots[1], tf.square(gradient), self.beta2)
        correction = tf.sqrt(1 - self.beta2**step) / (1 - self.momentum**step)
        return correction * mean / (tf.sqrt(square) + _EPSILON)


def _average(slot: Any, value: Any, keep: float) -> Any:
    return slot.assign(keep * slot + (1 - keep) * value)
