"""The encoded matrix: validated rows as float64 `[rows, features]`, in schema order.

Each kind of feature says what its number means. NaN is missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

UNSEEN = -1.0  # a category that training never saw
FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True, slots=True)
class Coded:
    """A dictionary-encoded column: row `i` holds `values[codes[i]]`. Each is checked once."""

    values: Sequence[object]
    codes: NDArray[np.integer]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> object:
        return self.values[self.codes[row]]


# In an array of numbers NaN means missing; among Python values only None does.
Column = NDArray[Any] | Coded | Sequence[object]
