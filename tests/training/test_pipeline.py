"""A recipe's network from table to bundle, with the failures that users of other tools met."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
import urllib3

import mlpserve
from mlpserve.bundles.bundle import Bundle
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput, TrainingFailed
from mlpserve.inference.predictor import Predictor
from mlpserve_training.export import model_files
from tests.support.servers import Server

ROOT = Path(__file__).parents[2]
OFFSET = 1e9
ROW = {"zeta": OFFSET + 0.5, "town": "Bergen", "alpha": -1.0, "code": 10, "gap": 0.0}
QUICK = {"network": {"layers": []}, "fitting": {"epochs": 2}}
PLAIN = {"Add", "Cast", "Clip", "Concat", "Equal", "Gather", "IsNaN", "MatMul", "Mul", "Sub"}
RELOAD = """
import json, sys
import keras, numpy, tensorflow as tf
folder, rows = sys.argv[1], numpy.array(json.loads(sys.argv[2]))
answers = (
    keras.saving.load_model(folder + "/model.keras")(rows),
    tf.saved_model.load(folder).signatures["serving_default"](features=tf.constant(rows)),
)
assert not [name for name in sys.modules if name.startswith("mlpserve")]
print(json.dumps([answer["prediction"].numpy().ravel().tolist() for answer in answers]))
"""


def ask(trained, *rows):
    predictor = Predictor(Bundle.open(trained.path))
    return predictor.predict(predictor.validator.rows(rows))


def test_the_bundle_is_whole_and_accurate_despite_large_offsets(network):
    files = {"model.onnx", "model.keras", "saved_model.pb", "recipe.toml", "report.html"}
    assert files <= Bundle.open(network.path).manifest.checksums.keys()
    assert network.live
    assert [f.name for f in network.features] == ["zeta", "town", "alpha", "code", "gap"]
    assert network.metrics["test"]["rmse"] < 0.45  # float32 is 64 apart here
    assert ask(network, ROW).predictions[0] - OFFSET == pytest.approx(6, abs=0.5)


def test_the_graph_is_plain(network):
    nodes = onnx.load(network.path / "model.onnx").graph.node
    assert {node.op_type for node in nodes} <= PLAIN | {"Tanh", "Where"}
    assert len(nodes) <= 20


def test_every_export_loads_alone_and_gives_the_same_answers(network):
    predictor = Predictor(Bundle.open(network.path))
    rows = [ROW, ROW | {"town": "Paris", "code": 5}, ROW | {"gap": None, "town": None}]
    encoded = predictor.validator.rows(rows).matrix
    command = [sys.executable, "-c", RELOAD, str(network.path), json.dumps(encoded.tolist())]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    for answers in json.loads(done.stdout):
        np.testing.assert_allclose(answers, predictor.run(encoded)[0], rtol=0, atol=1e-4)


def test_a_row_gets_one_answer_alone_in_a_batch_in_any_order_and_over_http(network, awkward):
    rows = awkward.to_dicts()
    together = ask(network, *rows).predictions
    shuffled = [dict(sorted(row.items())) for row in rows[:5]]
    alone = [ask(network, row).predictions[0] for row in shuffled]
    with Server(network.path.parents[1]) as server:
        url = f"{server.rest}/v1/models/awkward:predict"
        served = urllib3.request("POST", url, json={"instances": shuffled}).json()["predictions"]
    np.testing.assert_allclose(alone, together[:5], rtol=0, atol=1e-4)
    np.testing.assert_allclose(served, together[:5], rtol=0, atol=1e-4)


def test_extra_missing_and_forbidden_values_are_named(network):
    with pytest.raises(InvalidInput, match="zeat"):
        ask(network, ROW | {"zeat": 1})
    with pytest.raises(InvalidInput, match="zeta"):
        ask(network, {key: value for key, value in ROW.items() if key != "zeta"})
    with pytest.raises(InvalidInput, match="alpha"):
        ask(network, ROW | {"alpha": 51})


def test_unseen_and_absent_values_act_as_typical_ones(network):
    towns = [ROW | {"town": town} for town in ("Oslo", "Bergen", "Bodø", "Paris", None)]
    answer = ask(network, *towns)
    known, (unseen, null) = answer.predictions[:3], answer.predictions[3:]
    assert unseen == null == pytest.approx(known.mean(), abs=0.6)
    assert [(w.row, w.feature) for w in answer.warnings] == [(3, "town")]
    absent, middling = ask(network, ROW | {"alpha": None}, ROW | {"alpha": 0}).predictions
    assert absent == pytest.approx(middling, abs=0.2)


def test_the_stored_recipe_gives_the_same_model_which_waits_for_promotion(network, awkward):
    models = network.path.parents[1]
    again = mlpserve.train(awkward, recipe=network.path / "recipe.toml", models=models)
    assert (again.name, again.version, again.live, again.breaks) == ("awkward", "2", False, ())
    assert again.metrics == network.metrics


def test_rules_bounds_logs_angles_and_times(tmp_path):
    random, rows = np.random.default_rng(0), 300
    x, heading, hour = random.uniform(0, [[4], [360], [24 * 9]], (3, rows))
    at = np.datetime64("2026-01-01", "ms") + hour.astype("timedelta64[h]")
    wave = np.cos(np.radians(heading)) + np.sin(hour // 1 * np.pi / 12)
    columns = {"x": x, "heading": heading, "at": at, "site": ["a", "b", "c"] * 100}
    frame = pl.DataFrame(columns | {"y": np.exp(x + wave)})
    rules = [
        ([{"column": "x", "at_least": 3, "below": 3.1}, {"column": "site", "differs": "a"}], 7),
        ([{"column": "site", "among": ["C"]}], 8),
        ([{"column": "x", "missing": True}], 9),
    ]
    recipe = {
        "data": {"angles": {"heading": 360}, "calendar": {"at": ["hour"]}},
        "preprocessing": {"log_target": True, "scaling": "robust"},
        "network": {"layers": []},
        "fitting": {"loss": "huber", "rate": 0.03, "epochs": 80},
        "serving": {
            "optional": ["x", "site"],
            "bounds": {"minimum": 0.5, "maximum": 100.1},
            "rules": [{"when": when, "predict": value} for when, value in rules],
        },
    }
    trained = mlpserve.train(frame, "y", recipe=recipe, models=tmp_path)
    base = {"x": 1, "heading": 0, "at": "2027-05-05T06:00", "site": "a"}
    cases = [
        ({}, pytest.approx(np.exp(3), rel=0.03)),
        ({"heading": 540}, pytest.approx(np.exp(1), rel=0.03)),
        ({"x": 3e38}, 100.1),
        ({"x": -3e38}, 0.5),
        ({"x": 3, "site": "c"}, 7),
        ({"x": 3, "site": "new"}, 7),
        ({"x": 3.1, "site": "c"}, 8),
        ({"x": 3, "site": None}, 100.1),
        ({"x": None}, 9),
    ]
    found = ask(trained, *(base | change for change, _ in cases)).predictions
    assert found.tolist() == [expected for _, expected in cases]
    kinds = [node.op_type for node in onnx.load(trained.path / "model.onnx").graph.node]
    assert kinds.count("Where") == 4
    assert not {"Shape", "Reshape", "If", "Loop", "Not"} & {*kinds}


def test_a_diverging_run_publishes_nothing(awkward, tmp_path):
    recipe = QUICK | {"preprocessing": {"scaling": "none"}, "fitting": {"optimiser": "sgd"}}
    with pytest.raises(TrainingFailed, match="finite number in epoch 1"):
        mlpserve.train(awkward, "y", recipe=recipe, models=tmp_path)
    assert not [*tmp_path.iterdir()]


def test_an_export_that_answers_differently_publishes_nothing(awkward, tmp_path, monkeypatch):
    def spoil(model):
        tensor = next(t for t in model.graph.initializer if len(t.dims) == 2)
        values = onnx.numpy_helper.to_array(tensor) * np.float32(1.01)
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        return model

    monkeypatch.setattr(model_files, "simplify", spoil)
    with pytest.raises(TrainingFailed, match="the ONNX graph answers"):
        mlpserve.train(awkward, "y", recipe=QUICK, models=tmp_path)
    assert not [*tmp_path.iterdir()]


def test_an_interrupted_run_publishes_nothing(awkward, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mlpserve.train(awkward, "y", recipe=QUICK, models=tmp_path, progress=interrupt)
    assert not [*tmp_path.iterdir()]


def test_promote_makes_a_later_version_live(awkward, tmp_path):
    options = {"recipe": QUICK, "models": tmp_path, "test_fraction": 0}
    first = mlpserve.train(awkward, "y", **options)
    assert "test" not in first.metrics
    assert "validation RMSE" in first.verdict
    assert first.verdict in first.cautions  # two epochs lose to least squares
    assert mlpserve.train(awkward, "y", promote=True, **options).live
    assert Store(tmp_path).live("y").version == 2


def test_the_line_recipe_has_the_published_shape(tmp_path):
    trained = mlpserve.train(recipe=ROOT / "models/line/recipe.toml", models=tmp_path)
    provenance = Bundle.open(trained.path).manifest.provenance
    assert (provenance["parameters"], provenance["test_rows"]) == (8579, 10)
    assert trained.metrics["test"]["r2"] > 0.95


def test_the_wind_recipe_reproduces_its_figure_and_its_rule(data, tmp_path):
    table, recipe = data / "reference/powerproduction.csv", ROOT / "models/wind/recipe.toml"
    trained = mlpserve.train(table, recipe=recipe, models=tmp_path)
    assert trained.metrics["test"]["rmse"] < 4.127 * 1.1
    calm, storm, breeze = ask(trained, {"speed": 0}, {"speed": 26}, {"speed": 20}).predictions
    assert (calm, storm, breeze) == (0, 0, pytest.approx(98, abs=5))
