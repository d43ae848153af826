"""The validator's short cuts give what its plain path gives."""

import tracemalloc
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlpserve.errors import InvalidInput
from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from tests.support.bundles import MIXED, NUMERIC

VALIDATOR = Validator(NUMERIC)
ODD = [True, False, np.True_, None, "1", 0, 1, -1, 101, 1e39, 10**400, np.nan, np.inf, [1], {}]


def outcome(check, rows):
    try:
        return check(rows).matrix.tobytes()
    except InvalidInput as error:
        return str(error)


@given(
    count=st.sampled_from([1, 2, 400, 1400]),
    cell=st.tuples(st.integers(0, 1399), st.integers(0, 2)),
    value=st.sampled_from(ODD) | st.floats(),
)
def test_every_form_of_the_same_rows_has_one_outcome(count, cell, value):
    listed = np.random.default_rng(0).integers(0, 5, (count, 3)).astype(float).tolist()
    listed[cell[0] % count][cell[1]] = value
    named = [dict(zip(NUMERIC.names[::-1], row[::-1], strict=True)) for row in listed]
    plain = outcome(VALIDATOR.rows, [row | {"id": 7} for row in named])  # no short cut takes these
    assert outcome(VALIDATOR.rows, named) == plain
    assert outcome(VALIDATOR.rows, listed) == plain
    assert outcome(VALIDATOR.flat, [value for row in listed for value in row]) == plain


@pytest.mark.parametrize("count", [1, 400])
def test_a_misspelt_key_is_not_taken_for_a_feature(count):
    rows = [{"speed": 1, "density": 1, "angle": 0}] * (count - 1)
    with pytest.raises(InvalidInput, match=f'row {count - 1}, feature "sped": no such feature'):
        VALIDATOR.rows([*rows, {"sped": 1, "density": 1, "angle": 0}])


@pytest.mark.parametrize("count", [1, 1024, 1025])
def test_warnings_do_not_depend_on_the_count_of_rows(count):
    encoded = np.ones((count, 3))
    encoded[-1, 2] = 13
    assert np.argwhere(VALIDATOR.unusual(encoded)).tolist() == [[count - 1, 2]]


@pytest.mark.parametrize("count", [1, 2])
def test_labelled_rows_are_read_by_label(count):
    row = {"angle": 3.0, "density": 1.0, "speed": 2.0}
    for labelled in (pd.Series(row), namedtuple("Row", row)(**row)):
        assert VALIDATOR.rows([labelled] * count).matrix.tolist() == [[2, 1, 3]] * count
    with pytest.raises(InvalidInput, match="row 0: a set has no order"):
        VALIDATOR.rows([{1.0, 2.0, 3.0}] * count)


@pytest.mark.parametrize(
    ("width", "row", "error"),
    [
        (500, ["1"] * 500, 'row 0, feature "x0": "1" is not a number'),
        (3, dict.fromkeys(map(str, range(500)), 1), 'row 0, feature "0": no such feature'),
    ],
    ids=["values", "keys"],
)
def test_half_a_million_faults_take_little_memory(width, row, error):
    validator = Validator(Schema(features=tuple(Number(name=f"x{i}") for i in range(width))))
    tracemalloc.start()
    try:
        assert outcome(validator.rows, [row] * 1000).startswith(error)
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("odd", ["North", " north", "East", "", None, 7, True, ["North"]])
def test_many_rows_of_text_are_read_as_one_row_is(odd):
    def outcome(rows):
        try:
            valid = Validator(MIXED).rows(rows)
        except InvalidInput as error:
            return [(fault.feature, fault.message) for fault in error.details]
        return str(valid.matrix[-1].tolist()), [*(valid.doubtful or {}).values()]

    row = {"speed": 1, "site": "South", "at": "2026-01-05", "density": None}
    assert outcome([row] * 99 + [row | {"site": odd}]) == outcome([row | {"site": odd}])
