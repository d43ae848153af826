import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from mlpserve.cli import build
from mlpserve_training.demo import write_wind_table

QUICK = "[network]\nlayers = []\n[fitting]\nepochs = 2\nrate = 0.05\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_wind_table(tmp_path / "wind.csv", rows=300)
    (tmp_path / "quick.toml").write_text(QUICK)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def train(*arguments):
    command = ["train", "wind.csv", "--target", "power", "--recipe", "quick.toml", *arguments]
    return CliRunner().invoke(build(["train"]), command, catch_exceptions=False).stdout


def test_two_runs_at_once_get_two_versions_and_print_only_json(folder):
    command = [sys.executable, "-m", "mlpserve", "train", "wind.csv", "--target", "power"]
    command += ["--recipe", "quick.toml", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen(command, **pipes) for _ in range(2)]
    (first, errors), (second, _) = (run.communicate(timeout=200) for run in runs)
    results = sorted((json.loads(first), json.loads(second)), key=lambda found: found["version"])
    assert [(r["name"], r["version"], r["path"], r["live"]) for r in results] == [
        ("wind", "1", "models/wind/1", True),
        ("wind", "2", "models/wind/2", False),
    ]
    assert results[0]["rows"] == 300
    assert results[0]["features"][2] == {"name": "turbine", "kind": "category"}
    assert results[0]["metrics"] == results[1]["metrics"]
    assert errors.startswith("column")
    assert "Training: 100%" in errors
    assert not [word for word in ("tensorflow", "cuda", "absl", "warn") if word in errors.lower()]


def test_the_screen_gives_decisions_scores_and_the_next_step(folder):
    first = train()
    for text in ("--category speed", "240 to train on", "R²", "gradient boosting", "is live"):
        assert text in first
    assert "Caution: The model" in first  # two epochs lose to the baselines
    assert train("--seed", "1").endswith("To make wind:2 live: mlpserve models promote wind 2\n")
    listing = CliRunner().invoke(build(["models"]), ["models", "list"]).stdout
    assert "The versions of wind were scored on different rows" in listing
    refused = train("--drop", "turbine", "--promote")
    assert "Published wind:3, but did not promote it" in refused
    assert 'the feature "turbine" is gone' in refused
    assert refused.endswith("mlpserve models promote wind 3 --force\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wind.csv", "--target", "speed", "--target", "power"], "--target takes one value"),
        (["wind.csv", "--target", "pwoer"], 'did you mean "power"'),
        (["wind.csv", "--target", "power", "--test-fraction", "2"], "test_fraction"),
        (["--recipe", "absent.toml"], "cannot read the recipe"),
    ],
)
def test_a_mistake_is_refused_before_tensorflow_loads(folder, arguments, message):
    command = [sys.executable, "-X", "importtime", "-m", "mlpserve", "train", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert message in done.stderr.splitlines()[-1]
    assert " tensorflow" not in done.stderr
    assert "Traceback" not in done.stderr
    assert not (folder / "models").exists()
