"""What the training loop needs of several networks that are stacked on a leading axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mlpserve_training.networks.encoding import Floats


@dataclass(frozen=True)
class Weight:
    """One array of weights. Each setting is a number, or an array that broadcasts against it."""

    start: Floats  # [members, ...]
    rate: float | Floats = 1  # a factor on the member's learning rate
    decay: float | Floats = 1  # a factor on the optimiser's weight decay
    muon: bool = False  # Update this kernel with `optimisers.muon_direction`.
    threshold: Floats | None = None  # See `optimisers.soft_threshold`.


class Stack(Protocol):
    @property
    def weights(self) -> Sequence[Weight]: ...

    def forward(self, weights: Sequence[Any], inputs: Any, seed: Any | None) -> Any:
        """Map `[1 or members, rows, columns]` to `[members, rows, outputs]`.

        `seed` is a pair of integers for dropout, or None outside training.
        """
