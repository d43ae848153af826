import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlpserve.errors import InvalidInput, TooLarge
from mlpserve.features.kinds import Category, Number
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from mlpserve.protocol.tensors import DTYPES, Tensor, pack_text, to_rows

PAIR = Validator(Schema(features=(Number(name="b"), Number(name="a"))), max_rows=100)
NUMERIC = sorted(DTYPES.keys() - {"BOOL", "BYTES", "BF16"})


@given(
    datatype=st.sampled_from(NUMERIC),
    rows=st.lists(st.lists(st.integers(0, 127), min_size=2, max_size=2), min_size=1, max_size=50),
)
def test_every_form_of_a_matrix_gives_the_same_rows(datatype, rows):
    array = np.array(rows, DTYPES[datatype])
    forms = [
        [Tensor("features", datatype, array.shape, data)]
        for data in (rows, array.ravel().tolist(), array.ravel(), array.tobytes())
    ]
    forms.append(
        [
            Tensor("a", datatype, [len(rows)], array[:, 1].tobytes()),
            Tensor("b", datatype, [len(rows), 1], array[:, :1].tolist()),
        ]
    )
    assert [to_rows(form, PAIR).matrix.tolist() for form in forms] == [rows] * len(forms)


def test_bfloat16():
    tensor = Tensor("features", "BF16", [1, 2], b"\xc0\x3f\x20\xc1")
    assert to_rows([tensor], PAIR).matrix.tolist() == [[1.5, -10]]


@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=9, unique=True))
def test_text_survives_packing(levels):
    validator = Validator(Schema(features=(Category(name="c", levels=tuple(levels)),)))
    rows = to_rows([Tensor("c", "BYTES", [len(levels)], pack_text(levels))], validator)
    assert rows.matrix.ravel().tolist() == [*range(len(levels))]


_DATA = st.binary(max_size=40) | st.lists(
    st.recursive(st.floats() | st.none() | st.text(max_size=2), st.lists, max_leaves=3), max_size=5
)


@given(
    st.lists(
        st.builds(
            Tensor,
            st.sampled_from(["a", "b", "features"]),
            st.sampled_from([*DTYPES, "FP128"]),
            st.lists(st.sampled_from([-1, 0, 1, 2, 2**62]), max_size=3),
            _DATA,
        ),
        max_size=2,
    )
)
def test_any_tensors_are_refused_or_give_the_rows_that_they_declare(tensors):
    try:
        rows = to_rows(tensors, PAIR)
    except (InvalidInput, TooLarge):
        return
    assert {tensor.shape[0] for tensor in tensors} == {rows.count}
    assert np.isfinite(rows.matrix).all()


@pytest.mark.parametrize(
    ("tensors", "error"),
    [
        ([("a", [2], [1, 2]), ("b", [1], [1])], 'feature "a": has 2 rows, but "b" has 1'),
        ([("features", [2, 2], [[1, 2, 3], [4]])], "is ragged: row 0 is not a list of 2"),
        ([("features", [2, 2], [1, 2, 3])], "has 3 values, but its shape holds 4"),
        ([("features", [2, 2], bytes(24))], "has 24 bytes, not the 32"),
        ([("features", [2, 1], [1, 2])], r"has the shape \[2, 1\], not \[rows, 2\]"),
        ([("features", [0, 2], [])], "there are no rows"),
        ([("a", [1], [1]), ("a", [1], [2])], "is given twice"),
    ],
)
def test_malformed_tensors(tensors, error):
    with pytest.raises(InvalidInput, match=error):
        to_rows([Tensor(name, "FP64", shape, data) for name, shape, data in tensors], PAIR)
