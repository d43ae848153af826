"""`mlpserve.evaluate`, pickles, reprs and MLflow, on bundles that need no training."""

import os
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mlpserve
from mlpserve.errors import InvalidInput
from tests.support import bundles, namespaces
from tests.support.docs import example

ROWS = pd.DataFrame({"speed": [1.5, 2, 3, 4], "density": 1.5, "angle": [0.0, 1, 2, 3]})
TABLE = ROWS.assign(power=bundles.linear(ROWS) + np.array([0.5, -0.5, 0.5, 3.5]))


@pytest.fixture
def folder(tmp_path):
    bundles.publish(tmp_path / "models", "sales", intervals=True)
    TABLE.to_csv(tmp_path / "sales.csv", index=False)
    return tmp_path


def test_every_way_to_give_a_model_and_a_table_gets_the_same_scores(folder):
    TABLE.to_csv(folder / "german.csv", index=False, sep=";", decimal=",")
    model = mlpserve.load("sales", folder / "models")
    found = mlpserve.evaluate(model, TABLE)
    assert (found.rows, found.metrics["mae"], found.coverage) == (4, 1.25, 0.75)
    assert found == mlpserve.evaluate("sales:1", pl.from_pandas(TABLE), models=folder / "models")
    assert found == mlpserve.evaluate(folder / "models/sales/1", str(folder / "sales.csv"))
    assert found.metrics == mlpserve.evaluate(model, folder / "german.csv", decimal=",").metrics
    assert repr(found).splitlines()[:2] == [
        'sales:1, "power", 4 rows',
        "  RMSE 1.803, MAE 1.250, R² 0.8940",
    ]


def test_weights_bad_rows_and_mistakes(folder):
    model = mlpserve.load("sales", folder / "models")
    weighed = TABLE.rename(columns={"power": "y"}).assign(w=[1, 1, 1, 0])
    assert mlpserve.evaluate(model, weighed, "y", weight="w").metrics["mae"] == 0.5
    bad = TABLE.assign(speed=[1.5, 2, 3, -1])
    found = mlpserve.evaluate(model, bad, keep_going=True)
    assert (found.rows, found.failed, found.metrics["mae"]) == (3, 1, 0.5)
    assert "below the limit" in found.warnings[0]
    for arguments, options, message in [
        ((model, bad), {}, "row 3.* below the limit"),
        ((model, ROWS), {}, 'the frame has no column "power"'),
        ((model, TABLE.assign(power=np.nan)), {}, "the frame has no usable rows"),
        ((model, TABLE), {"decimall": ","}, "the option decimall"),
        ((model, TABLE.to_numpy()), {}, "ndarray"),
        ((TABLE, model), {}, "not DataFrame"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            mlpserve.evaluate(*arguments, **options)


def test_a_pickle_needs_no_bundle_on_disk(folder):
    model = mlpserve.load("sales", folder / "models")
    explained = model.explain(ROWS)
    shutil.rmtree(folder / "models")
    copy = pickle.loads(pickle.dumps(model))
    assert repr(copy) == "<Model sales:1 on cpu>"
    assert (copy.predict_detailed(ROWS).values == model.predict_detailed(ROWS).values).all()
    assert copy.explain(ROWS).contributions == explained.contributions
    assert mlpserve.evaluate(copy, TABLE) == mlpserve.evaluate(model, TABLE)


def test_a_prediction_reads_well(folder):
    answer = mlpserve.load("sales", folder / "models").predict_detailed(
        [[90, 1, 0]] + [[1, 1, 0]] * 6
    )
    lines = repr(answer).splitlines()
    assert lines[:2] == ["7 predictions from version 1", "  92.0000 (91.0000 to 93.0000)"]
    assert lines[6:] == ["  ...", f"  Warning: {answer.warnings[0]}"]


def test_an_explanation_reads_well(folder):
    explained = mlpserve.load("sales", folder / "models").explain([[0, 1.5, 6]])
    assert re.fullmatch(
        r"1 prediction from version 1, baseline .*\n  21.00: angle \+1.*, speed -1.*, density .*",
        repr(explained),
    )


def test_the_joblib_example(folder):
    code = "import mlpserve, pandas\nX = pandas.concat([pandas.read_csv('sales.csv')] * 50)\n"
    code += example("docs/python.md", "Pickling") + "print(sum(map(sum, answers)))"
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == 50 * bundles.linear(ROWS).sum()


def test_the_mlflow_example(folder):
    code = example("docs/python.md", "MLflow")
    code += """
import shutil
shutil.rmtree("models")
again = mlflow.pyfunc.load_model(logged.model_uri)
assert mlflow.telemetry.get_telemetry_client() is None
print(again.predict(rows).tolist(), again.metadata.get_input_schema().input_names())
print(mlflow.get_run(run.info.run_id).data.metrics["mae"])
"""
    quiet = {"HOME": str(folder), "DO_NOT_TRACK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    done = subprocess.run(
        [*namespaces.fresh(), sys.executable, "-c", code],
        cwd=folder,
        env=os.environ | quiet,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-2:] == [f"{bundles.linear(ROWS).tolist()} {[*ROWS]}", "1.25"]
