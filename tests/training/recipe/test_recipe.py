import tomllib
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from mlpserve.errors import InvalidInput
from mlpserve_training.job import plan
from mlpserve_training.recipe.overrides import gather_keys
from mlpserve_training.recipe.sections import Recipe
from mlpserve_training.recipe.toml_file import read_keys, to_toml, validate

SHIPPED = sorted((Path(__file__).parents[3] / "models").glob("*/recipe.toml"))
LAYERS = "[network]\nlayers = [{units = 2}]\n"


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 60))
    return pl.DataFrame({"x": x, "site": ["a", "b", "c"] * 20, "y": x + noise})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sede = 1", 'r.toml: unknown key "sede"; did you mean "seed"?'),
        (LAYERS + "[fitting]\nepocs = 3", 'fitting: unknown key "epocs"; did you mean "epochs"?'),
        ("[network]\nlayers = [{unit = 3}]", 'layers[0]: unknown key "unit"; did you mean "units"'),
        (LAYERS + "epochs = 3", 'unknown key "epochs"; it belongs in [fitting]'),
        ("[data]\nseed = 3", "it belongs at the top"),
        ("[network]\nlayers = [{units = 0}]", "network.layers[0].units: 0 will not do"),
        ("[network]\nlayers = [{units = 1, activation = 'gelu'}]", "'relu', 'sigmoid'"),
        ("[network]\nlayers = [{units = 1, kernel = 'he'}]", 'kernel: "he" will not do'),
        ("[network]\nlayers = [{units = 1, kernel = {uniform = [2, 1]}}]", "lowest value first"),
        ("[network]", "network.layers: it is required"),
        ("[fitting]\nepochs = 3", "fitting.epochs needs a [network]"),
        ("preset = 'fast'\n" + LAYERS, "a preset is for the default model"),
        (LAYERS + "[fitting]\npatience = 2\nvalidation_fraction = 0", "patience needs"),
        (LAYERS + "[fitting]\nrate = nan", "fitting.rate"),
        ("[serving]\nbounds = {minimum = 2, maximum = 1}", "minimum is above maximum"),
        ("[search]", "run it with `mlpserve search`"),
        ("seed = ", "r.toml is not valid TOML"),
        ("data = 3", "data: 3 will not do"),
    ],
)
def test_a_bad_recipe_is_refused_by_key(tmp_path, frame, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InvalidInput) as caught:
        plan(frame, tmp_path / "r.toml", target="y")
    assert message in str(caught.value)


def rule(**condition):
    return {"rules": [{"when": [condition], "predict": 0}]}


@pytest.mark.parametrize(
    ("serving", "message"),
    [
        ({"optional": ["sit"]}, 'not one of the features; did you mean "site"?'),
        ({"limits": {"site": {"minimum": 0}}}, "is a category, not a number"),
        (rule(column="y", above=0), '"y" is not one of the features'),
        (rule(column="site", above=0), "above cannot apply"),
        (rule(column="site", among=["a", "z"]), 'has no category "z"'),
        (rule(column="x", equals="high"), 'is the text "high"'),
        (rule(column="x", above=0) | {"bounds": {"minimum": 1}}, "outside the bounds"),
    ],
)
def test_serving_is_checked_against_the_features(frame, serving, message):
    with pytest.raises(InvalidInput) as caught:
        plan(frame, {"serving": serving}, target="y")
    assert message in str(caught.value)


def test_a_log_target_must_not_be_negative(frame):
    with pytest.raises(InvalidInput, match="log_target needs a target that is not negative"):
        plan(frame, {"preprocessing": {"log_target": True}}, target="y")


def test_options_override_values_and_add_to_lists():
    recipe = {"seed": 1, "data": {"drop": ["a"], "test_rows": [1], "target": "y"}}
    keys, _ = gather_keys(recipe, {"seed": 0, "drop": "b", "test_fraction": 0, "target": None})
    assert keys == {"seed": 0, "data": {"drop": ["a", "b"], "test_fraction": 0, "target": "y"}}
    assert recipe["data"]["drop"] == ["a"]


def test_an_option_changes_the_role_that_a_stored_recipe_gave_a_column(frame):
    frame = frame.with_columns(code=pl.Series([1, 2, 3, 4] * 15))
    stored = tomllib.loads(to_toml(plan(frame, target="y").recipe))
    changed = plan(frame, stored, categories=["Code"], drop=["site"]).dataset.schema
    assert [(f.name, f.kind) for f in changed.features] == [("x", "number"), ("code", "category")]


def test_the_name_comes_from_the_table(tmp_path, frame):
    frame.write_csv(tmp_path / "Sales (2026).csv")
    assert plan(tmp_path / "Sales (2026).csv", target="y").name == "Sales-2026"
    assert plan(frame, target="y").name == "y"
    with pytest.raises(InvalidInput, match="cannot name a model"):
        plan(frame, target="y", name="../up")


def test_a_recipes_table_is_found_beside_it(tmp_path, frame):
    frame.write_csv(tmp_path / "t.csv")
    (tmp_path / "r.toml").write_text("[data]\ntable = 't.csv'\ntarget = 'y'")
    assert plan(None, tmp_path / "r.toml").dataset.rows_read == 60


@pytest.mark.parametrize("path", [*SHIPPED, None], ids=lambda path: path and path.parent.name)
def test_a_written_recipe_reads_back_the_same(path):
    recipe = validate(Recipe, read_keys(path) if path else {}, "recipe")
    again = validate(Recipe, tomllib.loads(to_toml(recipe)), "again")
    assert again.model_dump() == recipe.model_dump()


@pytest.fixture
def retrain(frame, tmp_path):
    """Plan with the `first` options, and then from that job's stored recipe with others."""
    days = pl.date_range(pl.date(2024, 1, 1), pl.date(2024, 2, 29), eager=True).shuffle(0)
    table = frame.with_columns(day=days, id=pl.int_range(60), z=pl.int_range(60) % 7 - 2.5)

    def run(first, *, without=(), **options):
        stored = tomllib.loads(to_toml(plan(table, target="y", **first).recipe))
        return plan(table.drop(without), stored, **options).dataset

    return run


def test_options_override_a_stored_recipes_columns(retrain):
    assert retrain({"split": "random"}, calendar={"day": ()}).schema.names[2] == "day"
    assert retrain({"drop": ["day"]}, calendar={"day": ()}).schema.names[2] == "day"
    assert retrain({}, target="x").schema.names == ("site", "y", "day", "z")
    assert retrain({}, features=["z"]).schema.names == ("z",)
    assert not retrain({"missing": [-2.5]}, not_missing=[-2.5]).schema.features[3].nullable
    assert retrain({}, without=["id"]).schema.names == ("x", "site", "day", "z")
    with pytest.raises(InvalidInput, match='no column "idd"'):
        retrain({}, drop=["idd"])


def test_options_override_a_stored_recipes_split(retrain):
    assert retrain({"split": "random"}, split="ordered").recipe.time == "day"
    assert retrain({"split": "random"}, time="day").split == "ordered"
    grouped = retrain({"split": "random"}, group="site")
    assert (grouped.split, grouped.schema.names) == ("grouped", ("x", "day", "z"))
    assert retrain({"group": "site"}, split="random").split == "random"
    assert retrain({}, drop=["day"]).split == "random"


@pytest.mark.parametrize("calendar", ["day", ["day"], {"day": []}, np.array(["day"])])
def test_a_keyword_takes_what_its_flag_takes(calendar):
    days = [date(2024, 1, 1) + timedelta(day) for day in range(30)]
    frame = pl.DataFrame({"day": days, "code": [1, 2] * 15, "a": range(30), "y": range(30)})
    job = plan(frame, target="y", calendar=calendar, categories="code", drop="a", missing=-200)
    assert [feature.kind for feature in job.dataset.schema.features] == ["time", "category"]
