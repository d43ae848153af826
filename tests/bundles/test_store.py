import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mlpserve
from mlpserve.bundles import inventory, rollout
from mlpserve.bundles.store import LIVE, Live, Store
from mlpserve.errors import InvalidBundle, InvalidInput, ModelFault, ModelNotFound
from mlpserve.inference.engine import Engine
from mlpserve.inference.predictor import Predictor
from mlpserve.serving.versions.listing import scan
from tests.support.bundles import linear_graph, publish

PUBLISHER = """
import sys
from tests.support.bundles import publish
print("ready", flush=True)
sys.stdin.readline()
for step in range(10):
    bias = int(sys.argv[2]) + step
    print(publish(sys.argv[1], "wind", bias=bias).version, bias)
"""


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "models")


def fill(store, count=3):
    for _ in range(count):
        publish(store.root, "wind")


def test_the_first_version_is_live_and_later_ones_wait(store):
    assert [publish(store.root, "wind").version for _ in range(3)] == ["1", "2", "3"]
    assert store.live("wind") == Live(version=1)
    bundle, note = store.resolve("wind")
    assert bundle.version == "1"
    assert "Version 3 is newer" in note


def test_with_no_live_file_a_lone_version_is_live_and_stays_so(store):
    fill(store, 1)
    (store.root / "wind" / LIVE).unlink()
    assert mlpserve.load("wind", store.root).version == "1"
    fill(store, 1)
    assert store.written_live("wind") == Live(version=1)


def test_with_no_live_file_none_of_several_versions_is_live_until_one_is_promoted(store):
    fill(store, 2)
    (store.root / "wind" / LIVE).unlink()
    fill(store, 1)  # publishing does not choose either
    with pytest.raises(InvalidBundle, match="mlpserve models promote wind VERSION") as refusal:
        mlpserve.load("wind", store.root)
    assert scan(store, "wind", had_live=False, now=0).fault == str(refusal.value)
    listing = inventory.listing(store, "wind")
    assert [entry.state for entry in listing.entries] == ["waiting"] * 3
    assert listing.fault == str(refusal.value)
    assert mlpserve.load("wind:3", store.root).version == "3"
    assert rollout.promote(store, "wind", 2) == Live(version=2)
    assert mlpserve.load("wind", store.root).version == "2"


def test_a_deleted_live_version_is_not_replaced_by_the_next_experiment(store):
    fill(store, 2)
    rollout.promote(store, "wind", 2)
    shutil.rmtree(store.path("wind", 2))
    assert int(publish(store.root, "wind").version) != store.live("wind").version


def test_two_publishers_at_once_get_different_versions(store):
    def start(bias):
        command = [sys.executable, "-c", PUBLISHER, store.root, bias]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, text=True, cwd=Path(__file__).parents[2], **pipes)

    with start("100") as first, start("200") as second:
        assert first.stdout.readline() == second.stdout.readline() == "ready\n"
        for publisher in (first, second):
            print(file=publisher.stdin, flush=True)
        lines = (first.stdout.read() + second.stdout.read()).splitlines()
    biases = dict(map(int, line.split()) for line in lines)
    assert sorted(biases) == store.versions("wind") == list(range(1, 21))
    for version, bias in biases.items():
        predictor = Predictor(store.open("wind", version))
        assert predictor.predict(predictor.validator.rows([[0, 0, 0]])).predictions == [bias]
    assert store.live("wind") == Live(version=1)
    assert [path.name for path in store.root.iterdir()] == ["wind"]


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt, SystemExit])
def test_a_failure_while_staging_leaves_nothing(store, failure):
    with pytest.raises(failure), store.stage("wind") as folder:
        (folder / "model.onnx").write_bytes(b"half")
        assert store.names() == []
        raise failure
    assert list(store.root.iterdir()) == []


def test_an_unsealed_folder_is_not_published(store):
    with pytest.raises(InvalidBundle, match="manifest"), store.stage("wind") as folder:
        store.publish(folder, "wind")
    assert list(store.root.iterdir()) == []


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "a b", "wind\n", "x" * 129])
def test_a_name_cannot_leave_the_folder(store, name):
    with pytest.raises(InvalidInput, match="cannot name a model"):
        publish(store.root, name)
    assert list(store.root.parent.iterdir()) == []


@pytest.mark.parametrize("blocked", ["", "wind"])
def test_a_file_in_the_way_is_a_clear_error(store, blocked):
    path = store.root / blocked
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    with pytest.raises(InvalidInput, match="cannot write"):
        publish(store.root, "wind")
    assert path.read_text() == "mine"


def test_stray_files_and_folders_are_not_versions(store):
    fill(store, 1)
    for stray in ("wind/01", "wind/0", "wind/draft", "recipes-only", ".staging-wind-0/1"):
        (store.root / stray).mkdir(parents=True)
    assert (store.names(), store.versions("wind")) == (["wind"], [1])


def test_resolves_a_version_and_a_path(store):
    fill(store)
    for model in ("wind:2", str(store.path("wind", 2))):
        bundle, note = store.resolve(model)
        assert (bundle.name, bundle.version, note) == ("wind", "2", None)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("wnid", 'did you mean "wind"'),
        ("wind:9", "has no version 9; it has 1"),
        ("wind:latest", "is not NAME, NAME:VERSION"),
        ("no/such/folder", "is not NAME, NAME:VERSION"),
    ],
)
def test_what_is_not_there_is_named(store, model, message):
    fill(store, 1)
    with pytest.raises(ModelNotFound, match=message):
        store.resolve(model)


@pytest.mark.parametrize("content", ["", "{", '{"version": 0}', '{"version": 1, "other": 2}'])
def test_a_damaged_live_file_does_not_put_the_newest_version_live(store, content):
    fill(store, 2)
    (store.root / "wind" / LIVE).write_text(content)
    with pytest.raises(InvalidBundle, match="--force"):
        store.resolve("wind")


def test_a_damaged_live_version_is_not_swapped_for_another(store):
    fill(store, 2)
    (store.path("wind", 1) / "report.html").write_text("edited")
    with pytest.raises(InvalidBundle, match=r"report\.html is damaged"):
        store.resolve("wind")


def test_what_a_killed_run_staged_is_removed_but_not_what_a_running_one_has(store):
    with store.stage("wind") as running:
        dead, young, other = (store.root / n for n in (".staging-a-1", ".staging-b-2", ".other"))
        for folder in (dead, young, other):
            (folder / "variables").mkdir(parents=True)
        for folder in (running, dead, other):
            os.utime(folder, (0, 0))
        publish(store.root, "wind")
        assert {*store.root.glob(".*")} == {running, young, other}


def test_check_rows_catch_a_small_error_under_a_large_offset(tmp_path):
    bundle = publish(tmp_path, "m", bias=1e9)
    predictor = Predictor(bundle)
    other = Engine(linear_graph(3, bias=1e9 + 1), ["prediction"], np.ones((1, 3)))
    with pytest.raises(ModelFault, match="other answers"):
        predictor.check(other)
