"""The published tables train and serve, and every way to score their raw rows agrees."""

import csv

import numpy as np
import pytest
from typer.testing import CliRunner

import mlpserve
from mlpserve.cli import build
from tests.support import dialects
from tests.support.servers import Server

TARGETS = {
    "powerproduction.csv": "power",
    "BostonHousing.csv": "medv",
    "abalone.data": "c9",
    "winequalityN.csv": "quality",
}


def cell(text):
    try:
        return float(text)
    except ValueError:
        return text or None


def raw_rows(table):
    with table.open(newline="") as file:
        names = [f"c{number}" for number in range(1, 10)] if table.suffix == ".data" else None
        return [
            {key: cell(text) for key, text in row.items()} for row in csv.DictReader(file, names)
        ]


@pytest.fixture(scope="module")
def models(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    for file, target in TARGETS.items():
        mlpserve.train(data / "reference" / file, target=target, preset="fast", models=folder)
    return folder


@pytest.fixture(scope="module")
def server(models):
    with Server(models) as running:
        yield running


@pytest.mark.parametrize(("file", "target"), TARGETS.items())
def test_rest_grpc_and_predict_agree_on_every_raw_row(file, target, data, models, server, tmp_path):
    table, output = data / "reference" / file, tmp_path / "scored.csv"
    command = ["predict", table.stem, str(table), "-o", str(output), "--models", str(models)]
    assert CliRunner().invoke(build(["predict"]), command, catch_exceptions=False).exit_code == 0
    scored, rows = raw_rows(output), raw_rows(table)
    truth = np.array([row.pop(target) for row in rows])
    expected = {key: [row[key] for row in scored] for key in ("prediction", "lower", "upper")}
    assert np.sqrt(np.mean((expected["prediction"] - truth) ** 2)) < 0.9 * truth.std()

    for name in ("predict", "infer-json", "grpc-raw"):
        answer = dialects.BY_NAME[name](server, table.stem, rows)
        assert answer.status == 200, (name, answer.error)
        for key, values in expected.items():
            np.testing.assert_allclose(
                answer.outputs[key], values, rtol=1e-5, atol=1e-5 * truth.std(), err_msg=name
            )
