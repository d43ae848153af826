"""Months and dates in their less usual spellings order the split, and every door reads them."""

import csv
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from mlpserve.errors import InvalidInput
from mlpserve.features.kinds import Time
from mlpserve.features.validator import Validator
from mlpserve.scoring.frames import to_rows
from mlpserve.tables import read_table
from mlpserve_training.data import DataRecipe, prepare

MONTHS = [datetime(2012 + at // 12, at % 12 + 1, 1) for at in range(120)]
MONDAYS = [datetime(2014, 12, 29) + timedelta(weeks=at) for at in range(120)]
DAYS = [datetime(2015, 1, 1) + timedelta(at) for at in range(120)]
MOMENTS = [day + timedelta(hours=at % 24, seconds=at) for at, day in enumerate(DAYS)]


@pytest.fixture
def saved(tmp_path):
    def save(name, cells, file="t.csv"):
        x, y = np.random.default_rng(0).normal(size=(2, len(cells))).round(2)
        pd.DataFrame({name: cells, "x": x, "y": y}).to_csv(path := tmp_path / file, index=False)
        return path

    return save


def whole(source, **keys):
    return prepare(source, DataRecipe(target="y", test_fraction=0, **keys))


def seconds(moments):
    return [(moment - datetime(1970, 1, 1)).total_seconds() for moment in moments]


@pytest.mark.parametrize(
    ("name", "moments", "spelling"),
    [
        ("when", MONTHS, "%b-%y"),
        ("when", MONTHS, "%B '%y"),
        ("when", MONTHS[2::3], "%b %y"),
        ("when", [month.replace(year=month.year - 20) for month in MONTHS], "%b-%y"),
        ("Month", MONTHS, "%Y%m"),
        ("fiscal_period", MONTHS, "%Y%m"),
        ("when", MONTHS, "%m.%Y"),
        ("when", MONTHS, "%m/%Y"),
        ("when", MONTHS, "%Y %b"),
        ("when", MONTHS, "%Y-%B"),
        ("date", DAYS, "%d%m%Y"),
        ("date", DAYS, "%m%d%Y"),
        ("when", MONDAYS, "%G-W%V"),
        ("when", MONDAYS, "%G W%V"),
        ("when", DAYS, "%G-W%V-%u"),
        ("when", MOMENTS, "%a %b %e %H:%M:%S %Y"),
        ("when", MOMENTS, "%a %b %d %H:%M:%S UTC %Y"),
        ("when", MOMENTS, "%a %b %d %H:%M:%S +0000 %Y"),
    ],
)
def test_every_door_reads_the_times_that_training_read(saved, name, moments, spelling):
    path = saved(name, [moment.strftime(spelling) for moment in moments])
    frame = pd.read_csv(path)  # in which 01.2020 has become 1.202, and 01012015 has lost its zero
    with path.open() as file:
        texts = [{name: row[name], "x": 0} for row in csv.DictReader(file)]
    for source in (path, frame):
        dataset = whole(source)
        assert dataset.time == name
        assert dataset.train.features[:, 0].tolist() == seconds(moments)
        validator = Validator(dataset.schema)
        for rows in (frame, frame.to_dict("records"), texts):
            assert to_rows(rows, validator).matrix[:, 0].tolist() == seconds(moments)
        column, _ = dataset.schema.features[0].read(read_table(path), name)
        assert column.tolist() == moments


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"{day:%b-%d}" for day in DAYS], "a day without one"),
        ([f"{day:%b-%d}" for day in MONDAYS[:20]], "a day without one"),
        ([f"{day:%b-%d}" for day in DAYS[:20]], "a day without one"),
        ([f"{month:%d%m%Y}" for month in MONTHS], "--date-order"),
    ],
)
def test_dates_that_can_be_read_in_two_ways_stop_the_run(saved, cells, cause):
    with pytest.raises(InvalidInput, match=f'column "date": .*{cause}'):
        whole(saved("date", cells))


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("price", [201501, 201502, 201603], "number"),
        ("period", [201501, 201502, 201513], "number"),
        ("period", [2.2006, 2.1998, 2.2013], "number"),
        ("month", [1, 2, 3], "number"),
        ("dose", [1.2, 2.2, 3.2], "number"),
        ("account", [31012015, 30012015, 29012015], "number"),
        ("outlet", ["OUT-10", "OUT-13", "OUT-49"], "category"),
        ("date", ["May 5", "June 12", "July 19"], "category"),
        ("date", ["July 21-25", "August 18-22", "May 16-20"], "category"),
    ],
)
def test_lookalikes_are_no_times(saved, name, cells, role):
    assert whole(saved(name, cells * 20)).decisions[0].role == role


@pytest.mark.parametrize("spelling", ["%Y%m", "%Y%m%d"])
def test_a_zero_does_not_turn_dates_into_numbers(saved, spelling):
    table = saved("date", ["0", *(month.strftime(spelling) for month in MONTHS)])
    with pytest.raises(InvalidInput, match='line 2, column "date": "0" is not a date'):
        whole(table)
    assert whole(table, missing=[0]).time == "date"


def test_a_model_of_months_takes_any_one_month_and_a_model_of_days_takes_none(saved):
    one = read_table(saved("when", ["Jan-22"], "one.csv"))
    months = whole(saved("when", [f"{month:%Y-%m}" for month in MONTHS])).schema.features[0]
    assert months.read(one, "when")[0].astype("datetime64[D]").tolist() == [date(2022, 1, 1)]
    assert [months.encode("Jan-22")] == seconds([datetime(2022, 1, 1)])
    days = whole(saved("when", [f"{day:%d %b %Y}" for day in DAYS])).schema.features[0]
    assert days.read(one, "when")[1].damaged.tolist() == [0]
    with pytest.raises(ValueError, match="is not an ISO 8601 date"):
        days.encode("Jan-22")


def test_a_test_table_of_one_month_follows_training(saved):
    table = saved("when", [f"{month:%b-%y}" for month in MONTHS])
    test = whole(table, test_table=str(saved("when", ["Jan-22"] * 5, "test.csv"))).test
    assert test.features[:, 0].tolist() == seconds([datetime(2022, 1, 1)] * 5)


def test_a_version_that_also_takes_short_months_breaks_no_caller():
    old, new = (Time(name="t", parts=("trend",), written=w) for w in ("unambiguous", "monthly"))
    assert not old.narrowings(new)
    assert new.narrowings(old)
