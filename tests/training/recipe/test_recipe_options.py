"""A recipe's options against Keras's own, the reference recipes, and the page that lists them."""

import tomllib
from typing import get_args

import numpy as np
import polars as pl
import pytest

import mlpserve
from docs import recipe_reference
from mlpserve_training.backend import keras, tf
from mlpserve_training.fitting.single_network import NetworkFitter
from mlpserve_training.job import plan
from mlpserve_training.networks.dense import DenseStack
from mlpserve_training.recipe.sections import Activation, Layer, Network, Recipe
from mlpserve_training.recipe.toml_file import read_keys, validate
from tests.support.docs import ROOT, examples
from tests.support.servers import Server

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 100))
FRAME = pl.DataFrame({"a": A * 3 + 1, "b": np.exp(B), "y": 2 * np.sin(A) + NOISE})
ACTIVATIONS = get_args(Activation)
TABLES = {
    "wind": ("powerproduction.csv", 356, 119),
    "boston": ("BostonHousing.csv", 404, 102),
    "abalone": ("abalone.data", 2922, 1253),
    "wine": ("winequalityN.csv", 4872, 1625),
}


def trial(**sections):
    job = plan(FRAME, {"network": {"layers": []}} | sections, target="y")
    return NetworkFitter(job.dataset, job.recipe)


@pytest.mark.parametrize(
    ("fitting", "loss", "optimiser", "names"),
    [
        ({"optimiser": "rmsprop"}, "mse", lambda: keras.optimizers.RMSprop(0.01), ACTIVATIONS),
        ({"loss": "mae"}, "mae", lambda: keras.optimizers.Adam(0.01), ["linear", "linear", "tanh"]),
        (
            {"loss": "huber", "huber_delta": 0.5, "optimiser": "sgd", "momentum": 0.8},
            keras.losses.Huber(0.5),
            lambda: keras.optimizers.SGD(0.01, 0.8),
            ["linear"],
        ),
        (
            {"optimiser": "adamw", "weight_decay": 2},
            "mse",
            lambda: keras.optimizers.AdamW(0.01, 2),
            [],
        ),
    ],
    ids=["mse-rmsprop-every-activation", "mae-adam", "huber-sgd", "adamw-perceptron"],
)
def test_a_recipe_trains_as_keras_fit_does(fitting, loss, optimiser, names):
    fixed = {"batch_size": 100, "epochs": 4, "validation": "last", "keep": "last"}
    ours = trial(fitting=fitting | fixed, preprocessing={"target_scaling": "none"})
    layers = [Layer(units=5, activation=name, bias="normal") for name in names]
    stack, result = ours.fit([Network(layers=layers)], [0.01])

    def weights(stacked):
        return [array for pair in stack.member(stacked, 0) for array in pair]

    hidden = [keras.layers.Dense(5, name) for name in names]
    model = keras.Sequential([keras.Input([2]), *hidden, keras.layers.Dense(1)])
    model.set_weights(weights([weight.start for weight in stack.weights]))
    model.compile(optimiser(), loss, run_eagerly=True)
    history = model.fit(ours.inputs, ours.target, 100, 4, verbose=0, validation_split=0.2).history
    np.testing.assert_allclose(result.train_loss[:, 0], history["loss"], rtol=1e-4)
    np.testing.assert_allclose(result.held_loss[:, 0], history["val_loss"], rtol=1e-4)
    for mine, theirs in zip(weights(result.weights), model.get_weights(), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-4)


def test_each_activation_is_keras_s_beside_all_the_others():
    ones = {"kernel": "ones"}
    networks = [
        Network(layers=[Layer(units=1, activation=a, **ones)], output=ones) for a in ACTIVATIONS
    ]
    stack, x = DenseStack(networks, 1, lambda values: values, 0), np.float32([-99, -2, 0, 0.5, 99])
    found = stack.forward([w.start for w in stack.weights], tf.constant(x[None, :, None]), None)
    expected = [keras.activations.get(name)(x) for name in ACTIVATIONS]
    np.testing.assert_allclose(found[..., 0], expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("start", "mean", "deviation"),
    [
        ("zeros", 0, 0),
        ("ones", 1, 0),
        ({"uniform": [0, 24.4]}, 12.2, 24.4 / 12**0.5),
        ({"normal": [3, 0.5]}, 3, 0.5),
        ("glorot_uniform", 0, 5000**-0.5),
    ],
)
def test_biases_start_as_stated(start, mean, deviation):
    stack = DenseStack([Network(layers=[Layer(units=5000, bias=start)])], 1, None, 0)
    bias = stack.weights[1].start
    assert (bias.mean(), bias.std()) == pytest.approx((mean, deviation), abs=deviation / 20)


@pytest.mark.parametrize(
    ("scaling", "measure", "expected"),
    [
        ("standard", lambda x: [x.mean(axis=0), x.std(axis=0)], [0, 1]),
        ("minmax", lambda x: [x.min(axis=0), x.max(axis=0)], [0, 1]),
        ("robust", lambda x: [np.median(x, 0), np.ptp(np.quantile(x, [0.25, 0.75], 0), 0)], [0, 1]),
    ],
)
def test_scaling_is_learnt_from_the_fitted_rows(scaling, measure, expected):
    ours = trial(preprocessing={"scaling": scaling})
    np.testing.assert_allclose(
        np.transpose(measure(ours.inputs[ours.fold[0]])), [expected] * 2, atol=1e-5
    )


def test_no_scaling_leaves_numbers_alone():
    ours = trial(preprocessing={"scaling": "none", "target_scaling": "none"})
    assert np.array_equal(ours.inputs, np.float32(ours.dataset.train.features))
    assert np.array_equal(ours.target, np.float32(ours.dataset.train.target))


@pytest.mark.parametrize("name", TABLES)
def test_a_reference_recipe_has_the_published_split(data, name):
    table, *sizes = TABLES[name]
    dataset = plan(data / "reference" / table, ROOT / "models" / name / "recipe.toml").dataset
    assert [len(dataset.train), len(dataset.test)] == sizes


def test_the_served_wind_model_answers_0_in_a_calm_and_in_a_storm(tmp_path):
    """On a stand-in table that has power at every speed, so only the rules can give a 0."""
    recipe = read_keys(ROOT / "models/wind/recipe.toml")
    recipe["fitting"]["epochs"] = 20
    frame = pl.DataFrame({"speed": np.linspace(0, 30, 100), "power": 50 + NOISE})
    del recipe["data"]["table"]
    mlpserve.train(frame, recipe=recipe, models=tmp_path, promote=True)
    with Server(tmp_path) as server, mlpserve.Client(server.rest) as client:
        answers = client.predict("wind", [{"speed": speed} for speed in (0, 26, 0.01, 24.4)])
    assert [answer != 0 for answer in answers] == [False, False, True, True]


def test_the_documented_recipes_are_valid():
    for text in examples("docs/recipes.md", language="toml"):
        assert validate(Recipe, tomllib.loads(text), "the example").model_fields_set


def test_the_reference_is_fresh():
    page = recipe_reference.PAGE.read_text("utf-8")
    assert page == recipe_reference.fresh(), "run: python docs/recipe_reference.py"
