"""`predict --ray` on a real cluster."""

import json

import numpy as np
import polars as pl
import pytest

from tests.support.ray_cluster import RayCluster


@pytest.fixture(scope="module")
def cluster():
    with RayCluster() as running:
        yield running


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """A folder of many pieces, with a bad row and some unusual ones among them."""
    folder, random, rows = tmp_path_factory.mktemp("parts"), np.random.default_rng(0), 5000
    for part in range(40):
        columns = {
            "id": [f"{part:03}{row:05}" for row in range(rows)],
            "speed": random.uniform(0, 28, rows).round(2).astype(str),
            "site": random.choice(["North", "South"], rows),
            "at": "2024-03-05T14:00",
        }
        frame = pl.DataFrame(columns)
        if part == 35:
            frame[7, "speed"] = "fast"
        frame.write_csv(folder / f"{part:02}.csv")
    return folder


def test_a_worker_killed_midway_changes_nothing(cluster, cli, models, parts, tmp_path):
    command = ["predict", "mixed", parts, "--models", models, "--keep-going", "--json", "-o"]
    here = cli(*command, tmp_path / "here.csv")
    there = cluster.run(
        *command, tmp_path / "there.csv", "--ray", cluster.address, kill_a_worker="score_pieces"
    )
    assert there.returncode == 0, there.stderr
    assert (tmp_path / "there.csv").read_bytes() == (tmp_path / "here.csv").read_bytes()
    summary = json.loads(there.stdout)
    assert (summary["rows"], summary["failed"]) == (200_000, 1)
    assert summary["warnings"] == json.loads(here.stdout)["warnings"]


def test_a_bad_row_stops_the_run_as_it_does_locally(cluster, models, parts, tmp_path):
    arguments = ["mixed", parts / "35.csv", "--models", models, "-o", tmp_path / "out.parquet"]
    done = cluster.run("predict", *arguments, "--ray", cluster.address)
    assert done.returncode == 2
    assert done.stderr.endswith(
        '35.csv, line 9, column "speed": "fast" is not a number; '
        "--keep-going scores the other rows\n"
    )
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("address", "message"),
    [("local", "HOST:PORT of a running cluster"), ("127.0.0.1:1", "cannot join a Ray cluster")],
)
def test_no_address_starts_a_cluster(cluster, models, parts, address, message):
    done = cluster.run("predict", "mixed", parts, "--models", models, "--ray", address)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
