"""The examples of tables.md and scoring.md, and what a trained model brings to scoring."""

import json
import shlex
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from mlpserve.cli import build
from mlpserve.errors import InvalidInput
from mlpserve.features.kinds import Category, Number
from mlpserve.features.schema import Schema
from tests.support import bundles, docs

WIND = Schema(
    features=(
        Number(name="speed"),
        Number(name="air_density", nullable=True),
        Category(name="turbine", levels=("coastal", "hilltop", "inland")),
    ),
    target="power",
)
SALES = docs.example("docs/tables.md", "An example", "csv")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")


def run(line):
    _, *arguments = shlex.split(line)
    return CliRunner().invoke(build(arguments[:1]), arguments, catch_exceptions=False).stdout


def test_the_scoring_page(capsys):
    page = "docs/scoring.md"
    bundles.publish("models", "wind", WIND, intervals=True)
    Path("new.csv").write_text(docs.example(page, language="csv"))
    _, summary = map(run, docs.example(page, "Predict").splitlines())
    assert Path("scored.csv").read_text().splitlines()[2] == "008,12.0,,inland,1430,19.0,18.0,20.0"
    assert pl.read_parquet("scored.parquet")["id"].to_list() == ["007", "008"]
    assert all(f"`{key}`" in (docs.ROOT / page).read_text() for key in json.loads(summary))
    assert "RMSE" in run(docs.example(page, "Evaluate"))
    exec(docs.example(page, "In Python"), names := {})
    assert names["table"]["prediction"].tolist() == [10.92, 19]
    assert capsys.readouterr().out == "[10.92] [9.92] [11.92] ()\n"


def test_the_tables_page():
    Path("sales.csv").write_text(SALES)
    shown = run(docs.example("docs/tables.md", "An example", "sh"))
    decisions = docs.example("docs/tables.md", "An example", "text")
    assert " ".join(decisions.split()) in " ".join(shown.split())


def test_a_model_keeps_its_tables_meaning_but_not_its_spelling():
    Path("sales.csv").write_text(SALES.replace("n/a", "-200"))
    Path("line.toml").write_text("[network]\nlayers = []\n[fitting]\nepochs = 1\n")
    rows = "Weather,Temperature,Price,Sold\nsun,-200,2.5 €,60\nrain,9.5,3,20\n"
    Path("test.csv").write_text(rows)
    options = "--target Sold --recipe line.toml --missing -200 --test test.csv --promote --json"
    trained = json.loads(run(f"mlpserve train sales.csv {options}"))["metrics"]["test"]
    for content in (rows, "1;01.04.2024;sun;;2,5;60\n2;02.04.2024;rain;9,5;3;20\n"):
        Path("new.csv").write_text(content)
        found = json.loads(run("mlpserve evaluate sales new.csv --json"))
        assert found["metrics"] == pytest.approx({key: trained[key] for key in found["metrics"]})
    Path("new.csv").write_text(rows.replace("€", "£"))
    with pytest.raises(InvalidInput, match=r'line 2, column "Price": "2.5 £" is not a number in €'):
        run("mlpserve evaluate sales new.csv")
