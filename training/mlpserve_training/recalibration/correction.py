"""The step that recalibration adds after a model's outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix


@dataclass(frozen=True)
class Correction:
    """The prediction `p` becomes `slope * p + offset`.

    Each half-width of the interval becomes `factor * (half-width + floor + relative * |p|)`.
    """

    slope: float = 1
    offset: float = 0
    factor: float = 1
    floor: float = 0
    relative: float = 0
    # These predictions are not corrected: a rule's answer, say, or a turbine's zero power.
    pinned: tuple[float, ...] = ()
    lowest: float | None = None
    highest: float | None = None

    def apply(self, ops: Any, outputs: list[Any]) -> list[Any]:
        """Map one or three float64 outputs to three. `ops` is NumPy, `keras.ops` or `OnnxOps`."""
        old, *ends = outputs
        new = ops.add(ops.multiply(old, _float64(self.slope)), _float64(self.offset))
        floor = ops.add(ops.multiply(ops.abs(old), _float64(self.relative)), _float64(self.floor))
        for value in self.pinned:
            pinned = ops.equal(old, _float64(value))
            new = ops.where(pinned, old, new)
            if ends:  # A rule's interval has no width, and must not gain any.
                floor = ops.where(ops.logical_and(pinned, ops.equal(*ends)), _float64(0), floor)
        new, below, above = self._bounded(ops, new), floor, floor
        if ends:
            below = ops.add(floor, ops.subtract(old, ends[0]))
            above = ops.add(floor, ops.subtract(ends[1], old))
        lower = ops.subtract(new, ops.multiply(below, _float64(self.factor)))
        upper = ops.add(new, ops.multiply(above, _float64(self.factor)))
        return [new, self._bounded(ops, lower), self._bounded(ops, upper)]

    def __call__(self, values: Matrix) -> Matrix:
        """`[1 or 3, rows]` to `[3, rows]`."""
        return np.stack(self.apply(np, [*values]))

    def _bounded(self, ops: Any, values: Any) -> Any:
        if self.highest is not None:
            values = ops.minimum(values, _float64(self.highest))
        return values if self.lowest is None else ops.maximum(values, _float64(self.lowest))


def _float64(value: float) -> Matrix:
    """Wrap a constant, since Keras would take a Python number as float32."""
    return np.array([value], dtype=np.float64)
