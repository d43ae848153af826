"""What the training loop needs of several networks that are stacked on a leading axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mlpserve_training.networks.encoding import Floats


@dataclass(frozen=True)
class Weight:
    """One array of weights. Its settings are numbers, or arrays that spread over it."""

    start: Floats  # [members, ...]
    rate: float | Floats = 1  # times the plan's
    decay: float | Floats = 1  # times the optimiser's
    orthogonal: bool = False  # for kernels: use `weight_updates.orthogonal`, not the optimiser
    threshold: Floats | None = None  # see `weight_updates.shrink`


class Stack(Protocol):
    @property
    def weights(self) -> Sequence[Weight]: ...

    def forward(self, weights: Sequence[Any], inputs: Any, seed: Any | None) -> Any:
        """`[1 or members, rows, columns]` to `[members, rows, outputs]`.

        `seed` is a pair of integers for dropout, or None outside training.
        """
