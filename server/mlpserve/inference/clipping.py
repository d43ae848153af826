"""Detects predictions that were clipped to a bound which training inferred."""

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from mlpserve.errors import quote
from mlpserve.features.encoded import Matrix

if TYPE_CHECKING:
    from mlpserve.bundles.manifest import Bound


class Clipping:
    """Clipping draws a warning, unless training rows reached that bound and the row is ordinary."""

    def __init__(self, bounds: Sequence["Bound"]) -> None:
        self._bounds = bounds
        self._unreached = [struct.pack("d", bound.value) for bound in bounds if not bound.reached]

    def may_warn(self, values: Matrix) -> bool:
        """Search the bytes for an unreached bound. On a small batch that is faster than NumPy."""
        return bool(self._unreached) and any(map(values[0].tobytes().__contains__, self._unreached))

    def rows(self, values: Matrix, unusual: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which predictions draw a warning, given which rows have an unusual value."""
        clipped = np.zeros(len(unusual), dtype=bool)
        for bound in self._bounds:
            clipped |= (values[0] == bound.value) & (unusual | (not bound.reached))
        return clipped

    def warning(self, answer: float) -> str:
        side = next(bound.side for bound in self._bounds if bound.value == answer)
        return f"the answer was cut off at {quote(answer)}, the {side} bound inferred in training"
