"""The step that recalibration adds after a model's outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix


@dataclass(frozen=True)
class Correction:
    """The prediction `p` becomes `slope * p + offset`.

    Each side of the interval becomes `factor * (its old width + floor + relative * |p|)` wide.
    """

    slope: float = 1
    offset: float = 0
    factor: float = 1
    floor: float = 0
    relative: float = 0
    # Predictions that stay as they are, such as a rule's answer or a turbine's zero power.
    pinned: tuple[float, ...] = ()
    lowest: float | None = None
    highest: float | None = None

    def apply(self, ops: Any, outputs: list[Any]) -> list[Any]:
        """One or three float64 outputs to three. `ops` is NumPy, `keras.ops` or `OnnxOps`."""
        old, *ends = outputs
        new = ops.add(ops.multiply(old, _exact(self.slope)), _exact(self.offset))
        floor = ops.add(ops.multiply(ops.abs(old), _exact(self.relative)), _exact(self.floor))
        for value in self.pinned:
            pinned = ops.equal(old, _exact(value))
            new = ops.where(pinned, old, new)
            if ends:  # A rule's interval has no width, and must not gain any.
                floor = ops.where(ops.logical_and(pinned, ops.equal(*ends)), _exact(0), floor)
        new, below, above = self._bounded(ops, new), floor, floor
        if ends:
            below = ops.add(floor, ops.subtract(old, ends[0]))
            above = ops.add(floor, ops.subtract(ends[1], old))
        lower = ops.subtract(new, ops.multiply(below, _exact(self.factor)))
        upper = ops.add(new, ops.multiply(above, _exact(self.factor)))
        return [new, self._bounded(ops, lower), self._bounded(ops, upper)]

    def __call__(self, values: Matrix) -> Matrix:
        """`[1 or 3, rows]` to `[3, rows]`."""
        return np.stack(self.apply(np, [*values]))

    def _bounded(self, ops: Any, values: Any) -> Any:
        if self.highest is not None:
            values = ops.minimum(values, _exact(self.highest))
        return values if self.lowest is None else ops.maximum(values, _exact(self.lowest))


def _exact(value: float) -> Matrix:
    """Keras would take a Python number as float32."""
    return np.array([value], dtype=np.float64)
