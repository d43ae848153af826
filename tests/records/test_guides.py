"""The guides' examples, run in order as a reader would."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pytest

import mlpserve
from tests.scoring.test_docs import WIND
from tests.support import bundles, docs
from tests.support.servers import Server, eventually


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def shell(line):
    return subprocess.check_output(["bash", "-ec", line], text=True)


def test_from_a_shift_to_a_promotion():
    page, heading = "docs/guides/live-accuracy.md", "From a shift to a promotion"
    python, names, printed, server = docs.examples(page, heading, "python"), {}, [], None
    with ExitStack() as stack:
        for block in docs.examples(page, heading):
            text = docs.aimed_at(server, block) if server else block
            if block in python:
                exec(text, names)
            elif block.startswith("mlpserve serve"):
                server = stack.enter_context(Server("models", command=shlex.split(block)[1:]))
            else:
                printed += map(shell, text.splitlines())
        stack.enter_context(names["client"])
        before, drift, after = map(json.loads, printed[:3])
        assert [one["status"] for one in (before, drift, after)] == [
            "healthy",
            "stable",
            "degraded",
        ]
        assert "too low" in after["message"] and "accurate" in drift["message"]
        assert "Published houses:2" in printed[3] and "houses:2 is better" in printed[4]
        assert "2,500 rows" in printed[6] and "houses:3" in printed[7]
        assert mlpserve.load("houses:3").schema.names == ("area", "district")

        eventually(lambda: server.get("/v1/models/houses").json()["live_version"] == "2")
        names["sell"](names["houses"](3000, market=1.1))
        later = server.get("/v1/models/houses/accuracy").json()
    assert (later["version"], later["status"], later["rows"]) == ("2", "healthy", 3000)
    assert 0.86 < later["coverage"] < 0.94
    assert all(
        f"`{key}`" in (docs.ROOT / page).read_text() for key in later.keys() - {"name", "version"}
    )


def test_the_three_ways_to_an_explanation_agree():
    page = "docs/guides/explanations.md"
    bundles.publish("models", "wind", WIND)
    exec(docs.example(page, language="python"), names := {})
    (expected,) = names["why"].contributions
    Path("new.csv").write_text("speed,air_density,turbine\n9.5,1.2,coastal\n")
    command, request = docs.examples(page, language="sh")
    shell(command)
    (row,) = pl.read_csv("explained.csv").to_dicts()
    assert {name: row[f"contribution_{name}"] for name in expected} == expected
    with Server("models") as server:
        assert json.loads(shell(docs.aimed_at(server, request)))["contributions"] == [expected]
