"""Cells as numbers, dates and categories."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from babel.dates import format_date

from mlpserve.errors import InvalidInput
from mlpserve.features.spelling import numbers
from mlpserve.tables import ReadOptions, read_table

NAN = np.nan


@pytest.fixture
def column(tmp_path):
    def make(cells, separator=";", other="1", **options):
        frame = pl.DataFrame({"x": cells, "other": other})
        frame.write_csv(path := tmp_path / "t.csv", separator=separator)
        return read_table(path, ReadOptions(**options), ["x"])

    return make


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", " 2 ", "+.5", "7."], [1000, 2, 0.5, 7]),
        (["1,234.5", "12", "1,234", "1,23,456.5"], [1234.5, 12, 1234, 123456.5]),
        (["1.234,5", "25.461", "1\xa0234,5", "-1,5e2"], [1234.5, 25461, 1234.5, -150]),
        (["25.461", "0.125"], [25.461, 0.125]),
        (["1'234.5", "1 000"], [1234.5, 1000]),
        (["\u22121.5", "(2.5)", "3.5-", "\uff14"], [-1.5, -2.5, -3.5, 4]),
        (["$1,200.50", "-$3", "$-4", "($5)"], [1200.5, -3, -4, -5]),
        (["CHF 20'725.-", "CHF 5.50", "CHF 7.\u2013"], [20725, 5.5, 7]),
        (["1.200,- €", "5,-- €"], [1200, 5]),
        ([" $-   ", "$ 1.50", "$ (2.00)"], [0, 1.5, -2]),
        (["12 kg", "3.5kg", "4"], [12, 3.5, 4]),
        (["1248 CC", "998 cc", "1,500.5CC"], [1248, 998, 1500.5]),
        (["1 year", "12 years"], [1, 12]),
        (["Rs. 500", "Rs. 1,200.5"], [500, 1200.5]),
        (["5.5 l/100km", "7 l/100km"], [5.5, 7]),
        (["85 m²", "5 m2", "120.5m2"], [85, 5, 120.5]),
        (["?", "n/a", "NA", " ", "NaN", "null", "-", "#N/A", "1"], [NAN] * 8 + [1]),
        (["1000000000.001", "1000000000.002"], [1000000000.001, 1000000000.002]),
    ],
)
def test_numbers(column, cells, values):
    np.testing.assert_array_equal(column(cells).numbers("x"), values)


@pytest.mark.parametrize(
    "cell", ["1417.5 19", "12abc", "inf", "1e999", "#DIV/0!", "1,5", "3 lb", "5k", "1-2", "--1"]
)
def test_a_damaged_cell_is_named_or_taken_as_missing(column, cell):
    cells = ["1.5 kg", "2.5 kg", cell, "3.5"]
    with pytest.raises(InvalidInput, match=rf'line 4, column "x": "{cell}" is not a number'):
        column(cells).numbers("x")
    np.testing.assert_array_equal(
        column(cells, damaged="missing").numbers("x"), [1.5, 2.5, NAN, 3.5]
    )


def test_an_ambiguous_mark_is_settled_by_evidence_or_an_option(column):
    cells = ["7", "25.461"]
    with pytest.raises(InvalidInput, match=r'line 3, column "x": "25.461" could .* --decimal'):
        column(cells).numbers("x")
    assert column(cells, decimal=",").numbers("x")[1] == 25461
    assert column(cells, other="0,5").numbers("x")[1] == 25461
    assert column(cells, other="0.5").numbers("x")[1] == 25.461
    assert column(cells, separator=",").numbers("x")[1] == 25.461
    assert column(["25.461"] * 500 + ["1,5"]).numbers("x")[0] == 25461
    assert column(["45,000"] * 20, separator=",").numbers("x")[0] == 45000
    with pytest.raises(InvalidInput, match="--decimal"):
        column(["45,000"], separator=",").numbers("x")


@pytest.mark.parametrize("separator", [",", ";"])
def test_points_that_seem_to_group_thousands_are_not_taken_for_decimals(column, separator):
    grouped = [f"{n}.{n * 37 % 900 + 100} €" for n in range(1, 30)]
    assert column([*grouped, "999 €"], separator, other="0.5").numbers("x")[0] == 1.137
    cells = [*grouped, "676 €", "18 €", "950 €"]
    with pytest.raises(InvalidInput, match="--decimal"):
        column(cells, separator, other="0.5").numbers("x")
    assert column(cells, separator, decimal=",").numbers("x")[0] == 1137


@pytest.mark.parametrize(
    "cells",
    [
        [f"{n / 17:.4g}" for n in range(51, 86)],  # means of 17 ratings, such as 4 and 4.118
        ["110.251"] * 30 + ["98", "104", "131"],  # one mean that fills the gaps
    ],
)
def test_three_decimals_beside_whole_numbers_need_no_option(column, cells):
    assert column(cells, separator=",").numbers("x").tolist() == [*map(float, cells)]


@pytest.mark.parametrize(("cell", "value"), [("20'725.-", 20725), ("$ -", 0), ("725-", -725)])
def test_a_caller_may_send_a_dash_as_a_file_holds_it(column, cell, value):
    assert column([cell]).numbers("x")[0] == numbers.parse(cell, ".")[0] == value


def test_a_fraction_among_percentages_is_damaged(column):
    assert column(["40.4%", "0.35", "0", "12", "0.5%"]).read_numbers("x").damaged.tolist() == [1]


def test_dates_that_a_spreadsheet_has_half_swapped_are_refused(column):
    days = [date(2022, 1, 1) + timedelta(n) for n in range(90)]
    with pytest.raises(InvalidInput, match=r"line 2, .* day and month swapped"):
        column([f"{d:%d/%m/%Y}" if d.day > 12 else f"{d:%Y-%d-%m}" for d in days]).read_times("x")
    changed = column([f"{d:%d/%m/%Y}" if d.month > 1 else f"{d}" for d in days]).read_times("x")
    assert changed.array.tolist() == [seconds(d.year, d.month, d.day) for d in days]


def test_a_month_as_statistics_offices_write_it(column):
    assert column(["2024M02"]).read_times("x").array.tolist() == [seconds(2024, 2, 1)]


def test_only_columns_of_numbers_say_which_mark_is_decimal(column):
    with pytest.raises(InvalidInput, match="--decimal"):
        column(["126.185", "6.204"], other=["1.6", "2.0 TDI"]).numbers("x")
    with pytest.raises(InvalidInput, match="--decimal"):
        column(["45,000"] * 20, separator=",", other="1,3").numbers("x")


def test_declared_markers_match_in_any_spelling(column):
    table = column(["-200", "-200,0", "ERR", "1,5"], missing=[-200, "err"])
    np.testing.assert_array_equal(table.numbers("x"), [NAN, NAN, NAN, 1.5])


def seconds(*parts):
    return (datetime(*parts) - datetime(1970, 1, 1)).total_seconds()


@pytest.mark.parametrize(
    "cell",
    ["2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.2024", "31 01 2024", "1/31/24",
     "31 Jan 2024", "31-JAN-24", "Jan 31, 2024", "Wednesday, January 31st, 2024", "31jan2024",
     "20240131", "45322", "1706659200", "20240131T000000", "2024年1月31日", " 2024-01-31 ",
     "31 janv. 2024", "mercredi 31 janvier 2024", "31. Januar 2024", "Mi., 31. Jän. 2024",
     "31 de enero de 2024", "31-gen-2024", "31 stycznia 2024 r.", "2024. január 31.",
     "01/31/2024 12:00 AM EST", "Wed Jan 31 2024 00:00:00 GMT+0000 (Coordinated Universal Time)",
     "31 января 2024", "31. tammikuuta 2024"],
)  # fmt: skip
def test_date_spellings(column, cell):
    assert column([cell]).read_times("x").array.tolist() == [seconds(2024, 1, 31)]


@pytest.mark.parametrize(
    "cell",
    ["2024-01-31T14:05", "2024-01-31 14:05:00.000", "31/01/2024 14.05.00", "1/31/2024 2:05 PM",
     "Jan 31, 2024, 2:05 p.m.", "2024-01-31T14:05:00+02:00", "2024-01-31 14:05:00 UTC"],
)  # fmt: skip
def test_clock_spellings(column, cell):
    assert column([cell]).read_times("x").array.tolist() == [seconds(2024, 1, 31, 14, 5)]


def test_a_damaged_cell_does_not_make_dates_with_hours_into_unix_times(column):
    found = column(["2024013114", "2024013115", "2024013199"]).read_times("x")
    assert found.array[:2].tolist() == [seconds(2024, 1, 31, 14), seconds(2024, 1, 31, 15)]
    assert found.damaged.tolist() == [2]


def test_any_date_goes_with_any_clock(column):
    days = ["2024-01-31", "31/01/2024", "Jan 31, 2024", "20240131"]
    clocks = [" 14:05", "T14:05:00.0Z", " 2:05 PM", " 16:05:00+02:00", " 8:35-0530"]
    cells = [day + clock for day in days for clock in clocks]
    found = column([*cells, None, "31/02/2024 14:05", "31/01/2024 25:00", "14:05"]).read_times("x")
    assert found.utc[:20].tolist() == [seconds(2024, 1, 31, 14, 5)] * 20
    assert found.damaged.tolist() == [21, 22, 23]
    assert np.isnan(column([None, None]).read_times("x").array).all()


def test_offsets(column):
    found = column(["2024-01-31T14:00+02:00", "2024-01-31T12:00Z", "2024-01-31 06:30-0530"])
    assert found.read_times("x").utc.tolist() == [seconds(2024, 1, 31, 12)] * 3


def test_day_and_month_are_settled_once_from_all_cells(column):
    cells = ["03/04/2020", "05/06/2020"]
    with pytest.raises(InvalidInput, match=r'line 2, column "x": "03/04/2020" .* --date-order dmy'):
        column(cells).read_times("x")
    assert column([*cells, "13/04/2020"]).read_times("x").array[0] == seconds(2020, 4, 3)
    assert column([*cells, "04/13/2020"]).read_times("x").array[0] == seconds(2020, 3, 4)
    assert column(cells, date_order="mdy").read_times("x").array[0] == seconds(2020, 3, 4)
    assert column(["03.04.2020"]).read_times("x").array[0] == seconds(2020, 4, 3)
    mixed = column(["13/04/2020", "14/04/2020", "04/15/2020", "31/02/2020", "n/a", "soon"])
    assert mixed.read_times("x").damaged.tolist() == [2, 3, 5]


@pytest.mark.parametrize("spelling", ["%y/%m/%d", "%y.%m.%d", "%y-%b-%d"])
def test_a_short_year_that_may_come_first_is_asked_about(column, spelling):
    cells = [(datetime(2023, 1, 1) + timedelta(days)).strftime(spelling) for days in range(400)]
    with pytest.raises(InvalidInput, match="--date-order ymd"):
        column(cells).read_times("x")
    assert column(cells, date_order="ymd").read_times("x").array[30] == seconds(2023, 1, 31)


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%Y%m%d%H"])
def test_other_runs_of_dates_need_no_option(column, spelling):
    cells = [(datetime(2023, 1, 1) + timedelta(days)).strftime(spelling) for days in range(400)]
    assert column(cells).read_times("x").array[30] == seconds(2023, 1, 31)


@pytest.mark.parametrize("spelling", ["%d-%b-%y", "%d.%m.%y"])
def test_years_of_monthly_dates_need_no_option(column, spelling):
    cells = [datetime(2012 + at // 12, at % 12 + 1, 1).strftime(spelling) for at in range(120)]
    assert column(cells).read_times("x").array[13] == seconds(2013, 2, 1)


def test_a_bare_number_is_not_mixed_with_thousands(column):
    with pytest.raises(InvalidInput, match='"900" is not a number in k'):
        column(["1.2k", "3k", "900"]).numbers("x")


@pytest.mark.parametrize("language", ["fr", "de", "es", "it", "pt", "nl", "pl", "sv", "cs", "tr"])
@pytest.mark.parametrize("form", ["d MMM y", "long", "full"])
def test_month_names_in_other_languages(column, language, form):
    days = [date(2023, month, 13) for month in range(1, 13)]
    found = column([format_date(day, form, language) for day in days]).read_times("x")
    assert found.array.tolist() == [seconds(2023, day.month, 13) for day in days]


def test_categories(column):
    found = column([" a ", "None", "?", "N/A", "e\u0301", "NA"]).read_levels("x", keep={"NA"})
    assert [found[row] for row in range(6)] == ["a", "None", None, None, "é", "NA"]


def test_a_number_too_large_for_any_date_is_damaged():
    assert read_table(pl.DataFrame({"x": [1e20]})).read_times("x").damaged.tolist() == [0]
