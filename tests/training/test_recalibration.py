import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlpserve.bundles.manifest import Bound
from mlpserve.bundles.seal import seal
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput
from mlpserve.features.examples import example_rows
from mlpserve.inference.predictor import Predictor
from mlpserve.records.layout import ModelRecords
from mlpserve.scoring.answers import Answers
from mlpserve.scoring.comparison import measured
from mlpserve_training.recalibration.correction import Correction
from mlpserve_training.recalibration.fitting import latest_change
from mlpserve_training.recalibration.onnx_graph import corrected_graph
from mlpserve_training.recalibration.pipeline import recalibrate
from tests.support import bundles
from tests.support.records import label, record

RANDOM_ROWS = np.random.default_rng(0).uniform([0, 1, 0], [25, 2, 10], (6000, 3))
NOISE = np.random.default_rng(1).normal(size=6000)


def recalibrated(parent, rows, actual):
    """Fitted on the first 1,000 rows. Returns the outcome, and its outputs for every row."""
    answers = Answers([Predictor(parent).run(rows[:1000])], actual[:1000], None, [])
    done = recalibrate(parent, answers, Store(parent.path.parents[1]), None, find_change=False)
    return done, Predictor(done.bundle).run(rows)


@pytest.mark.parametrize("intervals", [False, True])
@pytest.mark.parametrize(("slope", "offset"), [(1, 0), (1, 8), (1.3, 0)])
def test_later_rows_are_covered_and_unbiased(tmp_path, intervals, slope, offset):
    parent = bundles.publish(tmp_path, "m", intervals=intervals)
    actual = slope * bundles.linear(RANDOM_ROWS) + offset + 3 * NOISE
    done, values = recalibrated(parent, RANDOM_ROWS, actual)
    later = measured(values[:, 1000:], actual[1000:])
    assert 0.87 < later["coverage"] < 0.93 and abs(later["bias"]) < 0.3 and later["rmse"] < 3.1
    assert (done.slope == 1, done.offset == 0) == (slope == 1, (slope, offset) == (1, 0))
    again, _ = recalibrated(done.bundle, RANDOM_ROWS, actual + 5)
    assert (again.bundle.version, again.slope, round(again.offset)) == ("3", 1, 5)


def test_an_inferred_bound_is_kept_only_while_the_rows_obey_it(tmp_path):
    store, clip = Store(tmp_path), Correction(lowest=15, highest=45, floor=1)
    bounds = (Bound(side="lowest", value=15, reached=True), Bound(side="highest", value=45))
    with store.stage("m") as folder:
        graph = corrected_graph(bundles.linear_graph(3), ["prediction"], clip)
        (folder / "model.onnx").write_bytes(graph)
        seal(folder, bundles.NUMERIC, outputs=("prediction", "lower", "upper"), bounds=bounds)
        parent = store.publish(folder, "m")
    old = Predictor(parent).run(RANDOM_ROWS)[0]
    actual = np.where(old == 15, 15, old + 10 + NOISE)
    done, values = recalibrated(parent, RANDOM_ROWS, actual)
    assert done.bundle.manifest.bounds == bounds[:1] and "highest bound" in done.notes[0]
    assert values.min() == 15 and (values[0, old == 15] == 15).all() and values[0].max() > 54
    assert 0.87 < measured(values, actual)["coverage"] < 0.93


def test_too_few_rows_publish_nothing(tmp_path):
    parent = bundles.publish(tmp_path, "m")
    with pytest.raises(InvalidInput, match="takes 50 rows with actual values, but there are 49"):
        recalibrated(parent, RANDOM_ROWS[:49], NOISE[:49])
    assert Store(tmp_path).versions("m") == [1]


def test_the_latest_change_is_found_in_the_mean_and_in_the_size():
    assert latest_change(NOISE) == 0
    assert latest_change(NOISE + np.repeat([0, 3, 4], [3000, 2600, 400])) == pytest.approx(
        5600, abs=15
    )
    assert latest_change(NOISE * np.repeat([1, 2], [5400, 600])) == pytest.approx(5400, abs=30)


def test_the_command_uses_only_the_records_since_the_change(cli, tmp_path):
    bundles.publish(tmp_path, "m")
    records, predictions = ModelRecords(tmp_path / ".records", "m"), bundles.linear(RANDOM_ROWS)
    record(
        records,
        range(6000),
        predictions,
        dict(zip(bundles.NUMERIC.names, RANDOM_ROWS.T, strict=True)),
    )
    label(records, range(6000), predictions + NOISE + np.repeat([0, 6], [5500, 500]))
    where = ("--models", tmp_path, "--records", records.root)
    found = json.loads(cli("models", "recalibrate", "m", *where, "--promote", "--json").stdout)
    assert (found["version"], found["live"]) == ("2", True)
    assert found["rows"] == pytest.approx(500, abs=5)
    assert found["offset"] == pytest.approx(6, abs=0.2)


def test_every_model_file_of_a_trained_bundle_gives_the_new_answers(tmp_path):
    from mlpserve_training.backend import keras, tf

    shutil.copytree(Path(__file__).parents[1] / "bundles/format1/turbine", tmp_path / "turbine")
    parent = Predictor(Store(tmp_path).open("turbine", 1))
    rows = parent.validator.rows(example_rows(parent.schema, 300)).matrix
    actual = parent.run(rows)[0] * 1.2 + 30 + NOISE[:300]
    first, _ = recalibrated(parent.bundle, rows, actual - 10)
    done, values = recalibrated(first.bundle, rows, actual)
    assert measured(values, actual)["rmse"] < 1.1
    inputs, path = parent.schema.graph_input(rows), done.bundle.path
    saved = tf.saved_model.load(str(path))
    for answers in (
        saved.signatures["serving_default"](features=tf.constant(inputs)),
        keras.saving.load_model(path / "model.keras")(inputs),
    ):
        found = pd.DataFrame({name: np.ravel(answer) for name, answer in answers.items()})
        np.testing.assert_allclose(found[["prediction", "lower", "upper"]].T, values, atol=1e-3)
