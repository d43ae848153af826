import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from mlpserve.features.ranges import Ranges

_ENDS = st.lists(st.floats(allow_nan=False), min_size=2, max_size=2).map(sorted)


@given(ends=_ENDS, dtype=st.sampled_from(["f4", "f8"]), rows=st.sampled_from([1, 40, 2000]))
@example(ends=[0.1, 0.7], dtype="f4", rows=40)
def test_every_width_and_size_compares_as_float64_does(ends, dtype, rows):
    ranges = Ranges([(0, 1), ends])
    with np.errstate(over="ignore"):
        near = np.array([*ends, np.nan], dtype)
        values = [*near, *np.nextafter(near, np.inf), *np.nextafter(near, -np.inf)]
    for value in values:
        matrix = np.array([[0, value]] * rows, dtype)
        exact = float(matrix[0, 1])
        assert ranges.hold(matrix) == (ends[0] <= exact <= ends[1])
        assert ranges.outside(matrix)[-1].tolist() == [False, exact < ends[0] or exact > ends[1]]
