"""Comparing an encoded matrix with a range for each column, as fast as its size allows."""

from collections.abc import Sequence
from operator import le
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TILED_VALUES = 16_384


class Ranges:
    """Arrays of one shape compare four times as fast as a broadcast row, so the ends are tiled."""

    def __init__(self, ends: Sequence[tuple[float, float]]) -> None:
        self._low, self._high = zip(*ends, strict=True)
        self.tiled_rows = min(1024, max(_TILED_VALUES // len(ends), 1))
        self._tiles: dict[Any, tuple[NDArray[Any], NDArray[Any]]] = {}

    def outside(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Which cells are beyond their range. NaN is not."""
        low, high = self._ends(values)
        beyond: NDArray[np.bool_] = (values < low) | (values > high)
        return beyond

    def hold(self, values: NDArray[Any]) -> bool:
        """Whether every cell is within its range. NaN is not."""
        if values.size < 32 and len(values) == 1:
            (row,) = values.tolist()
            return all(map(le, self._low, row)) and all(map(le, row, self._high))
        low, high = self._ends(values)
        return 0 not in (values >= low).tobytes() and 0 not in (values <= high).tobytes()

    def _ends(self, values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        if (tiles := self._tiles.get(dtype := values.dtype)) is None:
            low, high = _rounded_up(self._low, dtype), -_rounded_up(np.negative(self._high), dtype)
            shape = (self.tiled_rows, 1)
            tiles = self._tiles[dtype] = np.tile(low, shape), np.tile(high, shape)
        at = slice(count) if (count := len(values)) <= self.tiled_rows else 0
        return tiles[0][at], tiles[1][at]


def _rounded_up(ends: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """So that a float32 is at least the result exactly when it is at least the float64 end."""
    exact = np.array(ends, np.float64)
    with np.errstate(over="ignore"):
        near = exact.astype(dtype)
        return np.where(near < exact, np.nextafter(near, dtype.type(np.inf)), near)
