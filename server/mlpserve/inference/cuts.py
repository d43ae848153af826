"""Finding the answers that were cut off at a bound which training inferred."""

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from mlpserve.errors import quote
from mlpserve.features.encoded import Matrix

if TYPE_CHECKING:
    from mlpserve.bundles.manifest import Bound


class Cuts:
    """A bound that training's own rows reach is an ordinary answer to an ordinary row."""

    def __init__(self, bounds: Sequence["Bound"]) -> None:
        self._bounds = bounds
        self._unreached = [struct.pack("d", bound.value) for bound in bounds if not bound.reached]

    def may_hold(self, values: Matrix) -> bool:
        """A search of the bytes, which is quicker than NumPy for a small batch and cannot miss."""
        return bool(self._unreached) and any(map(values[0].tobytes().__contains__, self._unreached))

    def rows(self, values: Matrix, unusual: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which answers draw a warning, given which rows have an unusual value."""
        cut = np.zeros(len(unusual), dtype=bool)
        for bound in self._bounds:
            cut |= (values[0] == bound.value) & (unusual | (not bound.reached))
        return cut

    def warning(self, answer: float) -> str:
        side = next(bound.side for bound in self._bounds if bound.value == answer)
        return f"the answer was cut off at {quote(answer)}, the {side} bound inferred in training"
