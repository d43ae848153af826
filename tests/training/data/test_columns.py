"""What `prepare` makes of each column, and when it stops."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from mlpserve.errors import InvalidInput
from mlpserve.features.validator import Validator
from mlpserve_training.data import DataRecipe, prepare

ROWS = 200
RNG = np.random.default_rng(0)
A, B, NOISE = RNG.normal(size=(3, ROWS))
COUNT = np.arange(ROWS)
DAYS = [date(2020, 1, 1) + timedelta(int(day)) for day in RNG.permutation(ROWS) * 2]
EXTRA = {f"e{index}": RNG.normal(size=ROWS) for index in range(5)}


def prepared(columns=None, y=A + B + NOISE, **recipe):
    frame = pl.DataFrame({"a": A, "b": B, **(columns or {}), "y": y})
    return prepare(frame, DataRecipe(target="y", **recipe), 0)


def cycle(*cells):
    return [cells[row % len(cells)] for row in range(ROWS)]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("PassengerId", RNG.permutation(ROWS) * 7 + 1000, "ignored"),
        ("Unnamed: 0", COUNT, "ignored"),
        ("index", RNG.permutation(ROWS), "ignored"),
        ("instant", COUNT + 1, "ignored"),
        ("ref", [f"K-{row}" for row in COUNT], "ignored"),
        (
            "remarks",
            [f"the pump ran for {row // 3 * 2 + row % 2} hours" for row in COUNT],
            "ignored",
        ),
        ("same", [4.5] * ROWS, "ignored"),
        ("nothing", [None] * ROWS, "ignored"),
        ("tags", [["a"]] * ROWS, "ignored"),
        ("store_id", COUNT % 7, "category"),
        ("zip", cycle("02134", "10001", "94103"), "category"),
        ("rooms", cycle("1", "2", "3", "4+"), "category"),
        ("flag", cycle("x", None), "category"),
        ("paid", cycle(True, False), "category"),
        ("version", cycle("1.2.10", "1.3.11"), "category"),
        ("month", cycle("May", "June"), "category"),
        ("rank", RNG.permutation(ROWS) + 1, "number"),
        ("order", np.argsort(np.argsort(A)), "number"),
        ("order", RNG.permutation(ROWS), "ignored"),
        ("engine", [f"{900 + 7 * row} CC" for row in COUNT], "number"),
        ("memory", cycle("4GB", "8GB", "16GB"), "number"),
        ("disk", cycle("256GB", "512GB", "512GB", "1TB"), "category"),
        ("seat", [f"{row % 9}{'ABCD'[row % 4]}" for row in COUNT], "category"),
        ("sold", cycle("yes", "1", "0", "0", "1", "True", "1", "0"), "category"),
        ("price index", RNG.permutation(ROWS) + 50, "number"),
        ("index", RNG.integers(0, 500, ROWS), "number"),
        ("Reynolds number", COUNT * 100 + 2000, "number"),
        ("area", np.sort(RNG.choice(5000, ROWS, replace=False)), "number"),
        ("year", COUNT + 1800, "number"),
        ("x", COUNT, "number"),
        ("hr", COUNT % 24, "number"),
        ("day", cycle("01", "02", "13"), "number"),
        ("humid", RNG.permutation(ROWS), "number"),
        ("mostly absent", [str(a) if a > 1 else "?" for a in NOISE], "number"),
        ("padded", [f" {a:.2f}" for a in NOISE], "number"),
        ("period", [f"{1950 + row // 4} Q{1 + row % 4}" for row in COUNT], "time"),
        ("period", [f"Q{1 + row % 4}-{1950 + row // 4}" for row in COUNT], "time"),
        ("ts", COUNT * 3600 + 1_700_000_000, "time"),
        ("Day", COUNT + 45_296, "time"),
        ("when", DAYS, "time"),
        ("when", [f"{day:%d %b %Y}" for day in DAYS], "time"),
        ("sale_date", [int(f"{day:%Y%m%d}") for day in DAYS], "time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_roles(name, cells, role):
    dataset = prepared({name: cells})
    assert {d.column: d.role for d in dataset.decisions}[name] == role
    assert (name in dataset.schema.names) == (role != "ignored")
    assert (name in dataset.schema.unused) != (name in dataset.schema.names)


def test_a_count_that_the_target_follows_is_a_feature():
    assert "dose" in prepared({"dose": COUNT}, y=COUNT / 10 + NOISE).schema.names


@pytest.mark.parametrize("x", [np.arange(-100, 100, 4), np.arange(20), np.arange(1, 101)])
@pytest.mark.parametrize("name", ["x", "n", "size"])
def test_an_exact_line_is_no_leak_and_no_id(name, x):
    dataset = prepare(pl.DataFrame({name: x, "y": x + 10}), DataRecipe(target="y"), 0)
    assert (dataset.schema.names, dataset.cautions) == ((name,), ())


def test_twenty_rows():
    frame = pl.DataFrame({"a": A, "b": B, **EXTRA, "town": cycle(*"abcdefgh"), "y": A + NOISE})
    dataset = prepare(frame.head(20), DataRecipe(target="y"), 0)
    assert (len(dataset.schema.names), len(dataset.test), dataset.cautions) == (8, 4, ())


def test_roles_can_be_overridden():
    columns = {"id": COUNT, "code": COUNT % 3, "bearing": COUNT * 1.5}
    dataset = prepared(
        columns, numbers=["ID"], categories=["code"], drop=["b"], angles={"bearing": 360}
    )
    assert [(f.name, f.kind) for f in dataset.schema.features] == [
        ("a", "number"), ("id", "number"), ("code", "category"), ("bearing", "number"),
    ]  # fmt: skip
    assert (dataset.angles, dataset.schema.features[3].seen) == ({"bearing": 360}, None)
    assert prepared(columns, features=["id"]).schema.names == ("id",)


def test_na_is_missing_unless_it_is_a_place():
    dataset = prepared({"region": cycle("EU", "NA", "APAC"), "alley": cycle("Pave", "NA", "None")})
    region, alley = dataset.schema.features[2:]
    assert (region.levels, region.nullable) == (("APAC", "EU", "NA"), False)
    assert (alley.levels, alley.nullable) == (("None", "Pave"), True)


def test_a_damaged_cell_never_makes_categories():
    cells = [*map(str, NOISE[:-1]), "1.5 2"]
    with pytest.raises(InvalidInput, match=r'row 199, column "n": "1.5 2" is not a number'):
        prepared({"n": cells})
    dataset = prepared({"n": cells}, damaged="missing")
    assert (dataset.schema.features[2].kind, dataset.schema.features[2].nullable) == (
        "number",
        True,
    )
    assert "1 damaged cell" in dataset.notes[0]


def test_a_few_cells_in_another_unit_are_missing_and_reported():
    cells = [f"{20 + a:.2f} {'kmpl' if row % 40 else 'km/kg'}" for row, a in enumerate(NOISE)]
    dataset = prepared({"mileage": cells}, test_fraction=0)
    assert np.flatnonzero(np.isnan(dataset.train.features[:, 2])).tolist() == [0, 40, 80, 120, 160]
    assert dataset.decisions[2].reason == "numbers in kmpl; 5 cells in km/kg taken as missing"


def test_dates_in_an_unknown_language_stop_the_run():
    cells = [f"{day.day} {'tachwedd' if day.month % 2 else 'rhagfyr'} {day.year}" for day in DAYS]
    with pytest.raises(InvalidInput, match=r'(?s)column "dydd".* is not a date.*--drop dydd'):
        prepared({"dydd": cells})


def test_a_stored_recipe_reports_new_columns_and_leaves_them_out():
    stored, frame = prepared().recipe, pl.DataFrame({"a": A, "b": B, "y": A + NOISE})
    frame = frame.with_columns(later=np.roll(A, 1), day=pl.Series(DAYS))
    again = prepare(frame, stored)
    assert (again.schema.names, again.split) == (("a", "b"), "random")
    assert again.notes == ('Left out 2 columns that the recipe lacks: "later", "day".',)
    asked = stored.model_copy(update={"numbers": ("a", "b", "later")})
    assert prepare(frame, asked).schema.names == ("a", "b", "later")


def test_rows_with_no_target_are_dropped_and_counted():
    dataset = prepared(y=np.where(COUNT < 10, np.nan, NOISE))
    assert (dataset.rows_read, len(dataset.train) + len(dataset.test)) == (200, 190)
    assert dataset.notes == ("Dropped 10 rows with no target.",)


def test_statistics_come_from_training_rows():
    columns = {
        "kind": ["p", "q"] * 99 + ["p", "rare"],
        "late": [0.0] * 199 + [1.0],
        "n": [*NOISE[:-1], 50],
    }
    dataset = prepared(columns, test_rows=[199])
    assert dataset.schema.names == ("a", "b", "kind", "n")
    assert dataset.schema.features[2].levels == ("p", "q")
    assert dataset.schema.features[3].seen[1] < 5
    assert dataset.test.features[0, 2:].tolist() == [-1, 50]


def test_encoding_is_the_validators():
    at = [f"{day}T{row % 24:02}:30+02:00" for row, day in enumerate(DAYS)]
    columns = {"kind": cycle("p", "q", None), "at": at, "big": 1e9 + NOISE / 1000}
    dataset = prepared(columns, calendar={"at": []}, split="random", test_fraction=0)
    rows = pl.DataFrame({"a": A, "b": B, **columns}).to_dicts()
    np.testing.assert_array_equal(
        dataset.train.features, Validator(dataset.schema).rows(rows).matrix
    )
    assert dataset.schema.features[3].parts == ("hour", "weekday", "day_of_year", "trend")


def test_a_date_alone_gives_its_calendar():
    dataset = prepare(pl.DataFrame({"day": DAYS, "y": A}), DataRecipe(target="y"), 0)
    assert (dataset.schema.features[0].kind, dataset.split) == ("time", "ordered")


@pytest.mark.parametrize(
    ("rest", "marker"),
    [(20 + NOISE, -200), (NOISE, -9999), (np.exp(NOISE) * 1e5, -999), (COUNT % 27, 999)],
)
def test_a_missing_marker_stops_the_run(rest, marker):
    columns = {"m": np.where(COUNT % 20, rest, marker)}
    with pytest.raises(InvalidInput, match=f'10 cells of "m".* --missing {marker},'):
        prepared(columns)
    assert prepared(columns, missing=[marker]).schema.features[2].nullable
    assert marker in prepared(columns, not_missing=[marker]).schema.features[2].seen


@pytest.mark.parametrize(
    "cells",
    [
        cycle(9, 19, 49, 99, 199, 499, 999),
        cycle(-200, -100, 0, 100, 200, 300),
        cycle(-100, -50, -20, -10, -5, 0),
        np.minimum(COUNT, 99),
        cycle(0, 0, 0, 0, 2174, 5178, 14084, 41310, 99999),
    ],
)
def test_real_extremes_are_no_markers(cells):
    assert "m" in prepared({"m": cells}).schema.names


@pytest.mark.parametrize(
    ("columns", "y", "drops"),
    [
        (EXTRA, A + B, "--drop a --drop b,"),
        (EXTRA | {"twin": A + NOISE / 100}, NOISE, "--drop a --drop twin,"),
        ({"copy": np.where(COUNT % 9, NOISE, np.nan)}, NOISE, "--drop copy,"),
        (
            EXTRA | {"p": np.exp(A), "unit price": np.exp(NOISE)},
            np.exp(A + NOISE),
            "--drop p --drop 'unit price',",
        ),
    ],
)
def test_a_clear_leak_stops_the_run(columns, y, drops):
    with pytest.raises(InvalidInput, match=drops):
        prepared(columns, y=y)
    assert "Likely leak" in prepared(columns, y=y, allow_leak=True).cautions[0]


def test_a_likely_leak_is_a_caution():
    (caution,) = prepared(EXTRA | {"estimate": NOISE + np.roll(A, 1) / 100}, y=NOISE).cautions
    assert '"estimate" reproduces the target almost exactly' in caution


def test_a_formula_in_every_column_is_no_leak():
    assert prepared(y=2 * A - 3 * B).cautions == ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": cycle("low", "high")}, 'holds text such as "low", but a regressor'),
        ({"y": [1.0] * ROWS}, "is 1 in every row"),
        ({"y": [1.0, 2.0] + [None] * 198}, "2 usable rows"),
        ({"drop": ["a", "b"]}, "no column to learn from"),
        ({"drop": ["aa"]}, 'no column "aa"; did you mean "a"'),
        ({"drop": ["y"]}, "both the target and dropped"),
        ({"columns": {"huge": NOISE * 1e300}}, "beyond the range of float32"),
        ({"test_rows": [200]}, "run from 0 to 199"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        prepared(**arguments)


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ({"drop": [{"column": "n", "above": 149}, {"column": "kind", "equals": "P"}]}, 175),
        ({"keep": [{"column": "n", "at_least": 10, "below": 30}]}, 20),
        ({"keep": [{"column": "kind", "among": ["p", "z"]}]}, 100),
        ({"keep": [{"column": "kind", "differs": "p"}]}, 50),
        ({"drop": [{"column": "kind", "missing": True}]}, 150),
        ({"keep": [{"column": "day", "at_most": "2020-01-31"}]}, 16),
    ],
)
def test_filters(rule, kept):
    columns = {"n": COUNT, "kind": cycle("p", "q", "p", None), "day": DAYS}
    assert len(prepared(columns, filters=[rule], test_fraction=0).train) == kept


def test_the_resolved_recipe_gives_the_same_dataset_under_any_seed():
    frame = pl.DataFrame({"id": COUNT, "a": A, "kind": cycle("p", "q"), "day": DAYS, "y": NOISE})
    for split in (None, "random"):
        first = prepare(frame, DataRecipe(target="Y", split=split), 3)
        again = prepare(frame, DataRecipe(**first.recipe.model_dump(exclude_defaults=True)), 4)
        assert (again.schema, again.recipe) == (first.schema, first.recipe)
        np.testing.assert_array_equal(again.train.features, first.train.features)
        assert (first.recipe.numbers, first.recipe.categories) == (("a",), ("kind",))


@pytest.mark.parametrize("marker", ["9999-12-31", "1900-01-01", "0001-01-01"])
@pytest.mark.parametrize("spelling", ["{0.year:04}-{0:%m-%d}", "{0:%m/%d}/{0.year:04} 00:00"])
def test_a_placeholder_date_stops_the_run_and_can_be_null_for_every_caller(marker, spelling):
    placeholder = date.fromisoformat(marker)
    cells = [spelling.format(day if row % 20 else placeholder) for row, day in enumerate(DAYS)]
    with pytest.raises(InvalidInput, match=f"fills 10 of the cells.* --missing {marker}, or"):
        prepared({"day": cells})
    assert prepared({"day": cells}, not_missing=[int(marker.replace("-", ""))]).split == "ordered"
    schema = prepared({"day": cells}, missing=[marker], calendar={"day": ["weekday"]}).schema
    validator = Validator(schema)
    for sent in (cells[:2], np.array([placeholder, DAYS[1]], "datetime64[s]")):
        encoded = validator.columns({"a": [0, 0], "b": [0, 0], "day": sent}).matrix
        assert np.isnan(encoded[:, 2]).tolist() == [True, False]


def test_dates_that_are_all_decades_apart_hold_no_placeholder():
    census = cycle(*(f"{year}-01-01" for year in range(1800, 2001, 25)))
    assert prepared({"census": census}).split == "ordered"


def test_two_digit_years_are_not_put_in_the_wrong_century():
    born = [date(1945, 1, 13) + timedelta(int(row) * 90) for row in COUNT]
    with pytest.raises(InvalidInput, match=r"would be read as 2068-.* four digits"):
        prepared({"birth date": [f"{day:%m/%d/%y}" for day in born]})
    assert prepared({"birth date": [f"{day:%m/%d/%Y}" for day in born]}).split == "random"
