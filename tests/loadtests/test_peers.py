"""The peer benchmark's arithmetic, and a real run of the servers that need no installing."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from loadtests.benchmarks.peers import replies, report, tuning, workload
from loadtests.benchmarks.peers.cells import CELLS, LAUNCH, PEERS, Cell
from loadtests.benchmarks.peers.comparing import comparisons
from loadtests.benchmarks.peers.fleet import Failed
from tests.support import docs

needs_tools = pytest.mark.skipif(
    not (shutil.which("wrk") and shutil.which("h2load")) or len(os.sched_getaffinity(0)) < 2,
    reason="it needs wrk, h2load and two cores",
)


def runs(*rates, p99=1.0, **more):
    return [{"rate": r, "p50_ms": 0.5, "p99_ms": p99, "mean_batch": 9} | more for r in rates]


def results(**servers):
    return {"cells": {"named-small-16": {"runs": servers}}}


def test_a_ratio_is_the_median_of_adjacent_runs_against_the_best_peer():
    found = results(mlpserve=runs(200, 400, 90), triton=runs(50, 50, 500), mosec=runs(100, 100, 60))
    (row,) = comparisons(found)
    assert (row.rival, row.ratio, row.low, row.high, row.met) == ("mosec", 2, 1.5, 4, True)
    assert "| 200/s | mosec 100/s | **2.00x** (1.50 to 4.00) |" in report.table([row], found)
    assert "2.00x mosec" in "".join(ElementTree.fromstring(report.chart([row])).itertext())


@pytest.mark.parametrize("ours", [runs(149), runs(300, p99=1.1)])
def test_a_low_ratio_or_a_worse_p99_misses_the_goal(ours):
    found = results(mlpserve=ours, mosec=runs(100))
    assert "**missed**" in report.table(comparisons(found), found)


def test_doubtful_figures_are_marked():
    found = results(mlpserve=runs(200, generator_cpu=0.95), mosec=runs(100, others_cpu=0.3))
    assert "| 200/s† | mosec 100/s‡ |" in report.table(comparisons(found), found)


def test_every_peer_is_tuned_for_every_load_that_it_takes():
    stored = json.loads((docs.ROOT / "loadtests/benchmarks/peers/settings.json").read_text())
    for cell in CELLS:
        for peer in set(cell.servers) & set(PEERS):
            if cell.name != LAUNCH and tuning.knobs(peer, cell):
                assert stored[peer][cell.load].keys() == tuning.knobs(peer, cell).keys()


def test_a_server_that_answers_wrongly_gets_no_figure(foreign, tmp_path):
    class Summing:
        name, failure = "fastapi", Failed
        site = type("Site", (), {"http_port": foreign().server_port})

    cell = Cell("json", "json", "small", 2, ())
    graph = tmp_path / "model.onnx"
    graph.write_bytes(workload.graph(workload.LAYERS["small"]))
    work = workload.workload(cell, "json", graph)
    requests = work.requests[:8]
    sums = np.array([[sum(json.loads(one.body)["inputs"][0]["data"])] for one in requests])
    assert replies.check(Summing, cell, workload.Workload("json", requests, sums))
    with pytest.raises(Failed, match="answered wrongly"):
        replies.check(Summing, cell, workload.Workload("json", requests, work.expected[:8]))


@needs_tools
def test_a_real_run(tmp_path):
    command = [
        sys.executable,
        "-m",
        "loadtests.benchmarks.peers",
        "--cache",
        tmp_path,
        "--out",
        tmp_path,
    ]
    command += ["--cells", "named-small-64", "grpc-stream", "--servers", "mlpserve"]
    command += ["--seconds", "0.2", "--repeats", "1"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=docs.ROOT)
    assert done.returncode == 0, done.stderr
    cells = json.loads((tmp_path / "results.json").read_text())["cells"]
    assert [*cells] == ["named-small-64", "grpc-stream"]
    assert all(cell["runs"]["mlpserve"][0]["mean_batch"] > 1 for cell in cells.values())
    assert done.stdout == (tmp_path / "table.md").read_text()


@needs_tools
def test_the_growth_script_runs(tmp_path):
    command = [sys.executable, "-m", "loadtests.benchmarks.peers.growth", "--cache", tmp_path]
    command += ["--cases", "warnings", "--seconds", "0.1", "--repeats", "1"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=docs.ROOT)
    assert done.returncode == 0, done.stderr
    measures = [line.split(" | ")[1] for line in done.stdout.splitlines()[2:]]
    assert measures == ["named request", "json request", "binary request"]
