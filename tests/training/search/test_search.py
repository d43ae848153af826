"""Real searches: in this process, from the command line, and on a Ray cluster."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from mlpserve.bundles.bundle import Bundle
from mlpserve_training.fitting.single_network import train_network
from mlpserve_training.search.plan import plan_search
from mlpserve_training.search.running import Run
from tests.support.docs import example
from tests.support.ray_cluster import RayCluster

RECIPE = """
[fitting]
epochs = 20
[search]
depths = [0, 1]
widths = [1, 16]
activations = ["tanh", "relu"]
rates = [0.001, 0.03]
"""


@pytest.fixture(scope="module")
def houses():
    random = np.random.default_rng(0)
    area, age, noise = random.normal(size=(3, 300))
    street = random.zipf(1.6, 300).clip(max=25).astype(str)  # some are in validation rows alone
    price = np.exp(np.abs(area) - age / 2 + noise / 10)
    return pl.DataFrame(
        {"area": area, "age": age, "street": np.char.add("s", street), "price": price}
    )


@pytest.fixture(scope="module")
def folder(houses, tmp_path_factory):
    path = tmp_path_factory.mktemp("search")
    houses.write_csv(path / "houses.csv")
    (path / "search.toml").write_text(RECIPE)
    return path


@pytest.fixture(scope="module")
def command():
    return shlex.split(example("docs/search.md", "Run a search", "sh").splitlines()[-1])[1:]


@pytest.fixture(scope="module")
def result(cli, folder, command):
    done = cli(*command, "--json", cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"screen": done.stderr}


def test_a_stacked_candidate_matches_itself_trained_alone(houses, tmp_path):
    """The smallest is padded, stops early, and lies beside other activations and divergence."""
    recipe = {
        "preprocessing": {"log_target": True},
        "network": {"layers": [{"units": 1}, {"units": 1, "dropout": 0.2}]},
        "fitting": {"epochs": 25, "patience": 2},
        "serving": {"bounds": {"maximum": 6}, "intervals": True},
        "search": {
            "layers": [
                {"widths": [3, 9], "activations": ["linear", "elu"]},
                {"widths": [4, 11], "activations": ["sigmoid", "relu", "tanh"]},
            ],
            "rates": [0.1, 1e30],
        },
    }
    search = plan_search(houses, recipe, target="price")
    run = Run(search, tmp_path)
    board = run.finish()
    assert len(run.groups) == 1
    assert not board.entries[-1].scores
    entry = next(entry for entry in board.entries if entry.candidate == search.candidates[0])
    job = search.job_for(entry.candidate)
    alone = train_network(job.dataset, job.recipe, job.recipe.network, np.inf, None)
    held = job.dataset.train.take(alone.folds[0][1])
    errors = np.asarray(alone.model(held.features)["prediction"])[:, 0] - held.target
    assert entry.epoch == alone.fit.kept_epochs[0] < 23
    assert entry.parameters == sum(layer.parameters for layer in alone.layers)
    stacked = run.journal.read(run.groups[0]).errors[run.groups[0].index(0)]
    np.testing.assert_allclose(stacked, errors, atol=1e-3)


def test_the_command_ranks_and_publishes_the_winner(folder, result):
    found = result["search"]
    table = pl.read_csv(folder / found["leaderboard"])
    assert (len(table), found["candidates"], found["resumed"]) == (10, 10, 0)
    assert table["validation_rmse"].is_sorted()
    assert (found["best"]["widths"], found["best"]["rate"]) == ([16], 0.03)
    manifest = Bundle.open(folder / result["path"]).manifest
    assert manifest.provenance["parameters"] == found["best"]["parameters"]
    assert manifest.metrics["validation"]["rmse"] == pytest.approx(
        table[0, "validation_rmse"], 1e-3
    )
    assert "Published houses:1, which is live." in result["screen"]
    page = (folder / found["page"]).read_text()
    assert "activation" in page
    assert '<pre id="next">mlpserve serve</pre>' in page
    assert result["screen"].endswith("To serve it: mlpserve serve\n")


def test_the_test_rows_play_no_part(houses, folder):
    def planned(frame):
        recipe = {"data": {"test_rows": [*range(60)]}}
        return plan_search(frame, recipe, target="price")

    spoilt = houses.with_columns(pl.col("price") + 5.0 * (pl.int_range(300) < 60))
    first, second = planned(houses), planned(spoilt)
    assert not np.array_equal(first.job.dataset.test.target, second.job.dataset.test.target)
    assert not len(first.training_data[0].test)
    assert Run(first, folder).journal.folder == Run(second, folder).journal.folder


def test_a_damaged_group_is_trained_again_with_the_same_result(folder, result, tmp_path):
    search = plan_search(folder / "houses.csv", folder / "search.toml", target="price")
    before = Run(search, folder / "models/houses")
    assert before.resumed == 10
    board = before.finish()
    saved = min((before.journal.folder / "groups").iterdir(), key=lambda path: path.stat().st_size)
    saved.write_bytes(saved.read_bytes()[:-40])
    again = Run(search, folder / "models/houses")
    assert again.resumed == 8
    assert again.finish() == board


def test_an_interrupt_stops_the_search_and_keeps_the_finished_groups(folder, tmp_path):
    recipe = tmp_path / "slow.toml"
    recipe.write_text(
        "[fitting]\nepochs = 500\n[search]\ndepths = [0, 2]\nwidths = [1500]\n"
        "activations = ['relu']\nrates = [0.001]"
    )
    arguments = [folder / "houses.csv", "--target=price", "--recipe", recipe, "--models", tmp_path]
    command = [sys.executable, "-m", "mlpserve", "search", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not [*tmp_path.rglob("*.npz")]:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "The same command resumes" in errors
    assert "Traceback" not in errors
    search = plan_search(folder / "houses.csv", recipe, target="price")
    assert Run(search, tmp_path / "houses").resumed == 1
    assert not (tmp_path / "houses/1").exists()


def test_ray_gives_the_local_result_though_a_worker_is_killed(folder, command, result, tmp_path):
    arguments = [*command, "--models", tmp_path, "--publish", "none", "--json"]
    with RayCluster() as cluster:
        arguments += ["--ray", cluster.address]
        done = cluster.run(*arguments, kill_a_worker="search_group", cwd=folder)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert "version" not in found
    local = folder / result["search"]["leaderboard"]
    assert Path(found["search"]["leaderboard"]).read_text() == local.read_text()


def test_ray_is_only_ever_joined(cli, folder, command, tmp_path):
    done = cli(*command, "--models", tmp_path, "--ray", "local", cwd=folder)
    assert done.returncode == 2
    assert "HOST:PORT of a running cluster" in done.stderr
