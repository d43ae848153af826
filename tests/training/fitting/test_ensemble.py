"""The default model, from table to bundle."""

import shlex
import time
from unittest.mock import Mock

import numpy as np
import onnx
import polars as pl
import pytest
from typer.testing import CliRunner

import mlpserve
from mlpserve.bundles.bundle import Bundle
from mlpserve.cli import build
from mlpserve.features.kinds import Category, Number
from mlpserve.inference.predictor import Predictor
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.split import cross_folds
from mlpserve_training.demo import write_wind_table
from mlpserve_training.fitting import ensemble, single_network
from mlpserve_training.fitting.intervals import Calibration
from mlpserve_training.job import TrainingJob
from mlpserve_training.networks.embedding import Embedding, category_bases, number_basis
from mlpserve_training.networks.members import MemberStack, Preprocessor
from mlpserve_training.networks.outputs import inferred_bounds
from mlpserve_training.networks.presets import ensemble_config
from mlpserve_training.pipeline import fit_model
from mlpserve_training.recipe.sections import Limits, Recipe
from tests.support import docs
from tests.training.datasets import dataset_of

ON_CUDA = {"Add", "Cast", "Clip", "Concat", "Gather", "IsNaN", "MatMul", "Max", "Mul", "Sub"}
ON_CUDA |= {"ReduceSum", "Reshape", "Softplus", "Split", "Transpose", "Where"}
WINDY = {"speed": 9, "air_density": 1.225, "turbine": "hilltop"}


def ask(trained, *rows):
    predictor = Predictor(Bundle.open(trained.path))
    return predictor.predict(predictor.validator.rows(rows))


def fit(dataset, deadline=np.inf, **keys):
    """A model without a bundle: its outputs for the test rows, and its fit."""
    fitted = ensemble.train_ensemble(dataset, Recipe(**{"preset": "fast"} | keys), deadline, None)
    found = fitted.model(dataset.test.features)
    return {name: np.asarray(values)[:, 0] for name, values in found.items()}, fitted


def rmse(found, dataset):
    return np.sqrt(np.mean((found["prediction"] - dataset.test.target) ** 2))


@pytest.fixture(scope="module")
def wind(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wind")
    write_wind_table(folder / "wind.csv")
    return mlpserve.train(folder / "wind.csv", "power", models=folder)


def test_with_no_recipe_it_beats_boosting_and_its_intervals_cover(wind):
    boosted = wind.metrics["baselines"]["gradient boosting"]["rmse"]
    assert wind.metrics["test"]["rmse"] < boosted
    assert wind.metrics["validation"]["rmse"] == pytest.approx(boosted, rel=0.15)
    assert 0.86 < wind.metrics["intervals"]["coverage"] < 0.95


def test_intervals_are_wide_where_the_noise_is(wind):
    answer = ask(wind, WINDY, WINDY | {"speed": 18})
    steep, flat = answer.upper - answer.lower
    assert steep == pytest.approx(2 * 1.645 * 0.034 * 2300, rel=0.3)
    assert flat < steep / 3


def test_wild_inputs_give_tame_ordered_answers(wind):
    values = [-3e38, -1e6, -1, 0, 5, 30, 1e6, 3e38]
    rows = [
        {"speed": speed, "air_density": density, "turbine": turbine}
        for speed in values
        for density in (*values, None)
        for turbine in ("inland", "offshore")
    ]
    prediction, lower, upper = ask(wind, *rows).values
    assert np.all((lower >= 0) & (lower <= prediction) & (prediction <= upper) & (upper < 5000))
    assert ask(wind, WINDY | {"speed": 1e6}).predictions[0] == pytest.approx(2300, rel=0.25)


def test_an_unseen_category_lies_among_the_known_ones(wind):
    names = ("inland", "offshore", "hilltop")
    least, unseen, most = ask(wind, *(WINDY | {"speed": 16, "turbine": n} for n in names)).values[0]
    assert least + 100 < unseen < most - 100


def test_the_graph_is_small_and_plain_and_the_keras_file_agrees(wind):
    nodes = onnx.load(wind.path / "model.onnx").graph.node
    assert {node.op_type for node in nodes} <= ON_CUDA
    assert len(nodes) <= 36
    rows = np.array([[9, 1.2, 0], [3, np.nan, 2]])
    reloaded = keras.saving.load_model(wind.path / "model.keras")(rows)
    served = Predictor(Bundle.open(wind.path)).run(rows)
    for name, values in zip(("prediction", "lower", "upper"), served, strict=True):
        np.testing.assert_allclose(reloaded[name][:, 0], values, atol=0.02)


def test_the_graph_is_the_blend_of_the_members_that_were_trained():
    random = np.random.default_rng(0)
    x = np.column_stack([random.lognormal(size=200), random.integers(40, size=200)])
    x[::7] = np.nan
    levels = tuple(map(str, range(40)))
    features = [Number(name="a", nullable=True), Category(name="b", levels=levels, nullable=True)]
    preprocessor, chosen = (
        Preprocessor(dataset_of(x, x[:, 0], features), x),
        ensemble_config(200, 2, "default"),
    )
    inputs = np.asarray(preprocessor(x))
    members = MemberStack(preprocessor, inputs, chosen.architecture, [*chosen.variants.values()], 0)
    weights = [np.float32(random.normal(0, 0.2, w.start.shape)) for w in members.weights]
    shares = np.array([0.7, 0, 0.3])
    stacked = members.forward(weights, tf.constant(np.stack([inputs] * 3)), None)
    given = keras.Input(inputs.shape[1:])
    last = members.to_keras(
        weights, shares, members.embedding.encode(given), np.eye(3, dtype=np.float32)
    )
    rebuilt = keras.Model(given, last)(inputs)
    np.testing.assert_allclose(rebuilt, np.tensordot(shares, stacked, 1), atol=2e-4)


def test_shifting_breakpoints_changes_answers_only_beyond_the_rows():
    random = np.random.default_rng(0)
    x = np.linspace(0, 1, 200)[:, None]
    preprocessor, chosen = (
        Preprocessor(dataset_of(x, x[:, 0], [Number(name="a")]), x),
        ensemble_config(200, 1, "fast"),
    )
    inputs = np.asarray(preprocessor(x))
    members = MemberStack(
        preprocessor, inputs, chosen.architecture, [*chosen.variants.values()] * 2, 0
    )
    weights = [np.float32(random.normal(0, 0.2, w.start.shape)) for w in members.weights]
    moved = members.shift_breakpoints(weights, np.array_split(inputs, 7), np.inf)

    def change(rows):
        before, after = (
            members.forward(w, preprocessor(rows)[None], None) for w in (weights, moved)
        )
        return np.abs(before - after).max()

    assert change(x) < 1e-4
    assert change(x + 1) > 1e-2
    assert members.shift_breakpoints(weights, [inputs], time.monotonic() - 1) is weights


def test_fifty_rows_of_a_line_are_followed_beyond_their_range(tmp_path):
    x = np.arange(-100.0, 100, 4)
    recipe = {"data": {"test_rows": [*range(40, 50)]}, "serving": {"intervals": False}}
    line = mlpserve.train(pl.DataFrame({"x": x, "y": x + 10}), "y", recipe=recipe, models=tmp_path)
    assert line.metrics["test"]["mae"] < 2  # staying level would be 22
    assert ask(line, {"x": 0}).lower is None


def test_offsets_gaps_bounds_and_rules(awkward, tmp_path):
    rule = {"when": [{"column": "town", "equals": "Oslo"}], "predict": 1e9}
    serving = {"bounds": {"maximum": 1e9 + 20}, "rules": [rule], "coverage": 0.5}
    recipe = {"data": {"categories": ["code"]}, "serving": serving}
    trained = mlpserve.train(awkward, "y", recipe=recipe, preset="fast", models=tmp_path)
    ruled = (awkward["town"] == "Oslo").to_numpy()
    values = ask(trained, *awkward.to_dicts()).values
    assert np.all(values[:, ruled] == 1e9)
    prediction, lower, upper = values[:, ~ruled]
    assert np.all((lower < prediction) & (prediction < upper))
    assert np.std(prediction - awkward["y"].to_numpy()[~ruled]) < 0.4


def test_intervals_that_fall_short_on_later_rows_draw_a_caution(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=500)
    frame = pl.DataFrame({"x": x, "y": x + random.normal(0, np.repeat([0.1, 1], [400, 100]))})
    trained = mlpserve.train(frame, "y", split="ordered", preset="fast", models=tmp_path)
    covered = trained.metrics["intervals"]["coverage"]
    assert f"The 90% intervals held only {covered:.1%} of 100 test rows." in trained.cautions


def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wind_table(tmp_path / "turbines.csv", rows=200)
    _, *arguments = shlex.split(docs.example("docs/training.md", "Train a model", "sh"))
    shown = CliRunner().invoke(build(["train"]), arguments, catch_exceptions=False).stdout
    assert shown.endswith("which is live. To serve it: mlpserve serve\n")
    names = {}
    exec(docs.example("docs/training.md", "Train a model", "python"), names)
    assert names["trained"].version == "2"
    assert names["trained"].metrics["intervals"]["nominal"] == 0.8


def test_many_levels_and_a_skewed_target():
    random, rows = np.random.default_rng(0), 4000
    level, x = random.integers(200, size=rows), random.normal(size=rows)
    y = np.exp(random.normal(size=200)[level] + 0.5 * x + 0.1 * random.normal(size=rows))
    features = [Category(name="level", levels=tuple(map(str, range(200)))), Number(name="x")]
    dataset = dataset_of(np.column_stack([level, x]), y, features)
    found, _ = fit(dataset)
    assert rmse(found, dataset) < 0.4 * dataset.test.target.std()
    assert found["lower"].min() >= 0


def test_it_predicts_the_mean_of_skewed_noise():
    random = np.random.default_rng(0)
    x = random.uniform(size=(3000, 1))
    dataset = dataset_of(x, x[:, 0] + 10 * (random.random(3000) < 0.08))
    found, _ = fit(dataset, preset="default")
    assert found["prediction"].mean() == pytest.approx(dataset.train.target.mean(), abs=0.15)


@pytest.mark.parametrize(
    "recipe",
    [
        {"preset": "fast"},
        {"network": {"layers": [{"units": 16}]}, "fitting": {"epochs": 30, "rate": 0.01}},
    ],
    ids=["default model", "own network"],
)
def test_a_null_that_training_never_saw_gets_an_interval_that_covers(recipe):
    random = np.random.default_rng(0)
    x = random.uniform(size=(4000, 2))
    y = 10 * x[:, 0] + x[:, 1] + 0.1 * random.normal(size=4000)
    x[3500:, 0] = np.nan
    dataset = dataset_of(x, y, [Number(name="a", nullable=True), Number(name="b")])
    job = TrainingJob("gaps", Recipe(**recipe, serving={"intervals": True}), dataset)
    found = {k: np.asarray(v)[:, 0] for k, v in fit_model(job).model(dataset.test.features).items()}
    inside = (found["lower"] <= dataset.test.target) & (dataset.test.target <= found["upper"])
    assert inside[500:].mean() == pytest.approx(0.9, abs=0.04)
    assert np.mean((found["upper"] - found["lower"])[:500]) < 0.6


def test_a_recipes_intervals_are_calibrated_on_the_network_that_is_published(monkeypatch):
    """A null category that training never saw gets the average level's answer in both."""
    x = np.random.default_rng(0).choice(3, (400, 1), p=[0.8, 0.1, 0.1]).astype(float)
    feature = Category(name="a", levels=("p", "q", "r"), nullable=True)
    stated = {"network": {"layers": [{"units": 16}]}, "fitting": {"epochs": 5, "rate": 0.01}}
    recipe = Recipe(**stated, preprocessing={"target_scaling": "none"}, serving={"intervals": True})
    monkeypatch.setattr(single_network, "calibrated", spy := Mock(wraps=single_network.calibrated))
    model = fit_model(TrainingJob("gaps", recipe, dataset_of(x, 10 * x[:, 0], [feature]))).model
    null, held = np.full((1, 1), np.nan), spy.call_args.args[3]
    published = float(model(null)["prediction"][0, 0])
    assert held.rerun(slice(1), null)[0, 0] == pytest.approx(published, abs=1e-4)


def test_a_few_useful_features_are_found_among_500():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 500))
    dataset = dataset_of(x, x[:, 0] + x[:, 499] + 0.2 * random.normal(size=2000))
    found, _ = fit(dataset)
    assert rmse(found, dataset) < 0.35  # the noise is 0.2


def test_a_time_limit_that_has_passed_still_gives_a_model():
    x = np.random.default_rng(0).normal(size=(100, 1))
    found, fitted = fit(dataset_of(x, x[:, 0]), time.monotonic())
    assert fitted.fit.cut_short
    assert len(fitted.curves["train"]) <= 2
    assert np.all(found["lower"] < found["upper"])


@pytest.mark.parametrize("split", ["ordered", "grouped"])
def test_folds_keep_stretches_of_time_and_groups_whole(split):
    dataset = dataset_of(np.zeros((100, 1)), np.zeros(100), test=0, split=split)
    dataset.train.groups[:] //= 3
    pairs = cross_folds(dataset.train.groups, split, 5, 0)
    assert sorted(np.concatenate([held for _, held in pairs])) == [*range(100)]
    for rows, held in pairs:
        assert len(rows) + len(held) == 100
        assert not {*dataset.train.groups[rows]} & {*dataset.train.groups[held]}
        # In time order, a fold holds back a stretch from each part of the table.
        assert (np.bincount(held // 34, minlength=3) > 0).all() or split != "ordered"


def test_the_blend_is_the_best_variant_or_pair():
    target, noise = np.zeros(4000), np.random.default_rng(0).normal(size=(3, 4000))
    assert ensemble._variant_shares(noise * [[1], [9], [1]], target) == pytest.approx(
        [0.5, 0, 0.5], abs=0.03
    )
    assert ensemble._variant_shares(noise * [[9], [1], [9]], target).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("target", "declared", "expected"),
    [
        (np.arange(101.0), {}, (-100, 200)),
        (np.arange(11.0).repeat(50), {}, (-10, 20)),
        (np.arange(101.0).clip(20, 80), {}, (20, 80)),
        (np.arange(1.0, 11) ** 3, {}, (0, 1999)),
        (np.arange(101.0).clip(20, 80), {"minimum": -5}, (-5, 80)),
        (np.arange(101.0), {"minimum": 500}, (500, None)),
    ],
)
def test_outputs_are_bounded_by_what_the_target_shows(target, declared, expected):
    bounds = inferred_bounds(target, Limits(**declared))
    assert (bounds.minimum, bounds.maximum) == expected


@pytest.mark.parametrize(
    "values",
    [[0], [0, 1], [0] * 99 + [1e18], [1, 1 + 1e-9, 2], np.exp(np.arange(40)), np.arange(1000)],
    ids=["constant", "binary", "outlier", "close", "exponential", "even"],
)
def test_any_column_gives_finite_bounded_curves(values):
    values = np.array(values, dtype=float)
    columns = [number_basis(0, values, 16), *category_bases(1, np.arange(30.0), 12)]
    assert all(np.all(np.diff(column.knots) > 0) for column in columns)
    curves = Embedding(columns, 2)
    inputs = np.float32([[[value, -1] for value in (-1e18, *values, 1e18)]])
    found = curves.forward(1, tf.ones((1, *curves.shape)), inputs).numpy()
    assert np.abs(found).max() < 200
    assert np.abs(found[..., 2:]).max() < 1e-5  # an unseen level


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_calibration_repairs_half_widths_that_are_too_small(coverage):
    random = np.random.default_rng(0)
    spread = random.uniform(0.1, 2, 20_000)
    target, output = random.normal(0, spread), np.log(np.expm1(spread / 10))
    outputs = np.column_stack([0 * output, output, output])
    found = Calibration.of(outputs[::2], target[::2], coverage)
    inside = np.abs(target) <= found.factor * spread / 10 + found.floor
    for band in (spread < 1, spread >= 1):
        assert inside[1::2][band[1::2]].mean() == pytest.approx(coverage, abs=0.03)


@pytest.mark.parametrize("rows", [5, 50, 5_000, 1_000_000])
@pytest.mark.parametrize("columns", [1, 500])
def test_presets_are_in_order_of_work(rows, columns):
    def work(preset):
        chosen = ensemble_config(rows, columns, preset)
        return chosen.steps * chosen.folds * len(chosen.variants) * sum(chosen.architecture.units)

    assert work("fast") < work("default") < work("best")


def test_a_recipes_network_can_have_intervals(tmp_path):
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, 3000)
    frame = pl.DataFrame({"x": x, "y": 100 + 10 * x + random.normal(0, 0.2 + 3 * x)})
    recipe = {
        "network": {"layers": [{"units": 16}]},
        "fitting": {"rate": 0.01, "epochs": 30, "keep": "last"},
        "serving": {"intervals": True, "coverage": 0.8, "bounds": {"maximum": 112}},
    }
    trained = mlpserve.train(frame.filter(pl.col("y") < 112), "y", recipe=recipe, models=tmp_path)
    assert trained.metrics["intervals"]["coverage"] == pytest.approx(0.8, abs=0.05)
    prediction, lower, upper = ask(trained, {"x": 0.1}, {"x": 0.6}, {"x": 9}).values
    assert upper[1] - lower[1] > 2 * (upper[0] - lower[0])
    assert lower[2] <= prediction[2] <= upper[2] == 112
