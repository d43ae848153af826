"""The encoded matrix: validated rows as float64 `[rows, features]`, in schema order.

Each kind of feature says what its number means. NaN is missing.
"""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

UNSEEN = -1.0  # a category that training never saw
FLOAT32_MAX = float(np.finfo(np.float32).max)
