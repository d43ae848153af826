"""Each kind's row form, which requests take, against its column form, which tables take."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlpserve.errors import InvalidInput
from mlpserve.features.kinds import Category, Clock, Duration, Number, Text, Time
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from mlpserve.tables import ReadOptions, read_table


def cells(*choices):
    """Text made of one choice from each list."""
    return st.tuples(*map(st.sampled_from, choices)).map("".join)


NUMBERS = cells(
    ["", " ", "-", "(", "\u2212", "$", "+"],
    [
        "0",
        "7",
        "1.5",
        "1,5",
        "1,234",
        "1.234,5",
        "1 234",
        "12'345.5",
        "1e3",
        "\uff14",
        "n/a",
        "1-2",
    ],
    ["", ")", "-", " kg", "KG", " lb", "lbs", " m", "%"],
)
TIMES = cells(
    ["2024-01-31", "03/04/2020", "31.1.2024", "13/13/2020", "1 mars 2021", "May 5, 99", "20240131"],
    ["", "T14:05", " 2:05 PM", " 14:05:06.5Z", " 08:35-05:30", " 25:00"],
)
LEVELS = cells(["", " "], ["Z\u00fcrich", "Zu\u0308rich", "ZÜRICH", "yes", "No", "1", "?", "x"])
FORMS = [
    *(
        (Number(name="x", nullable=True, decimal=mark, unit="kg", other_units=("lb",)), NUMBERS)
        for mark in ".,"
    ),
    (Number(name="x", flag=True, decimal=".", unit="kg"), cells(["1", "0", "True", "no", "maybe"])),
    *((Time(name="x", parts=("hour",), written="dmy", utc=utc), TIMES) for utc in (True, False)),
    (Category(name="x", nullable=True, levels=("Zürich", "no", "yes"), markers=("?",)), LEVELS),
    (Category(name="x", levels=("Zürich", "x"), effects=(1, -1)), LEVELS),
    (Text(name="x", nullable=True, weights={"zürich": 1, "x": 2}, markers=("?",)), LEVELS),
    (
        Clock(name="x"),
        cells(["0:00", "22:20", "7", "25:61", "noon"], ["", " pm", ":05", " 22 Mar"]),
    ),
    (Duration(name="x"), cells(["2h", "PT5M", "1:30", "90", "-", "1 day"], ["", " 50m", ":05"])),
]


@pytest.mark.parametrize(("feature", "texts"), FORMS, ids=range(len(FORMS)))
@given(data=st.data())
def test_the_row_form_and_the_column_form_agree(feature, texts, data):
    column, validator = (
        data.draw(st.lists(texts, min_size=8)),
        Validator(Schema(features=(feature,))),
    )
    options = ReadOptions(decimal=getattr(feature, "decimal", None), date_order="dmy")
    table = read_table(pl.DataFrame({"x": column}), options).in_units({"x": "kg"})
    cells_read, read = feature.read(table, "x")
    encoded, faults = validator.sift({"x": cells_read})
    refused = {fault.row for fault in faults} | {*(() if read is None else read.damaged)}
    for row, text in enumerate(column):
        if row in refused:
            with pytest.raises(InvalidInput):
                validator.rows([[text]])
        else:
            np.testing.assert_array_equal(validator.rows([[text]]).matrix[0], encoded[row], text)


@pytest.mark.parametrize("levels", [("False", "True"), ("no", "yes"), ("N", "Y"), ("0", "1")])
def test_every_spelling_of_true_and_false_finds_its_level(levels):
    feature = Category(name="x", levels=levels)
    assert {*map(feature.encode, [True, np.True_, 1, 1.0, "1", "YES", "true"])} == {1}
    assert {*map(feature.encode, [False, np.False_, 0, 0.0, "0", "no", "FALSE"])} == {0}


@pytest.mark.parametrize("levels", [("F", "M"), ("E", "N", "Y"), ("no", "north")])
def test_codes_are_not_taken_for_true_and_false(levels):
    assert Category(name="x", levels=levels).encode("0") == -1


def test_text_is_refused_unless_training_held_such_text():
    features = (Number(name="x"), Time(name="at", parts=("hour",), written="unambiguous"))
    validator = Validator(Schema(features=features))
    assert validator.rows([[1, "4 Mar 2020"]]).count == 1
    for row in (["1", "4 Mar 2020"], [True, "4 Mar 2020"], [1, "04/03/20"]):
        with pytest.raises(InvalidInput):
            validator.rows([row])
