"""No accident in the models folder puts the wrong model behind a name or a number."""

import hashlib
import shutil
import time

import psutil
import pytest

from mlpserve.bundles.store import Live, Store
from tests.support.bundles import publish
from tests.support.servers import Server, eventually
from tests.support.traffic import Traffic
from tests.support.wire import Wire, post

ROW = [[1, 1, 0]]


@pytest.fixture
def store(tmp_path):
    """Version 1 of `wind` is live, and 2 was never promoted."""
    for version in (1, 2):
        publish(tmp_path / "models", "wind", bias=version)
    return Store(tmp_path / "models")


def answering(server, model="wind"):
    return server.predict(model, ROW).json().get("model_version")


def test_a_live_file_that_stays_away_moves_no_traffic(store):
    with Server(store.root, forget_after=0.1) as server:
        with Traffic(server, "wind", clients=1) as traffic:
            (store.root / "wind/live.json").unlink()
            time.sleep(0.6)
            shutil.rmtree(store.path("wind", 1))
            time.sleep(0.6)
        assert traffic.outcomes.keys() == {"1"}
        assert "has no live.json" in server.get("/v1/models/wind").json()["error"]
        store.write_live("wind", Live(version=2))
        eventually(lambda: answering(server) == "2")


def test_a_copy_that_brings_the_live_file_last(store, tmp_path):
    copy = tmp_path / "copy"
    shutil.copytree(store.root, copy, ignore=shutil.ignore_patterns("live.json"))
    with Server(copy) as server:
        assert "has no live.json" in server.predict("wind", ROW).json()["error"]
        assert server.get("/health/ready").status == 503
        for version in ("2", "1"):
            shutil.copytree(store.root / "wind" / version, copy / "late" / version)
            time.sleep(0.3)
            assert server.predict("late", ROW).status == 503
        for name in ("wind", "late"):
            shutil.copy(store.root / "wind/live.json", copy / name)
            assert eventually(lambda name=name: answering(server, name)) == "1"
        assert {event["version"] for event in server.events("live")} == {"1"}
        shutil.copytree(store.path("wind", 2), copy / "lone/2")
        assert eventually(lambda: answering(server, "lone")) == "2"


def test_an_overwritten_version_is_refused_by_old_workers_and_new(store):
    first = hashlib.sha256((store.path("wind", 1) / "manifest.json").read_bytes()).hexdigest()
    with Server(store.root, workers=2) as server:
        assert [event["checksum"] for event in server.events("loaded")] == [first] * 2
        assert server.get("/v1/models/wind").json()["checksum"] == first
        with Traffic(server, "wind") as traffic:
            shutil.copytree(store.path("wind", 2), store.path("wind", 1), dirs_exist_ok=True)
            eventually(lambda: "was overwritten" in server.get("/v1/models/wind").data.decode())
            time.sleep(0.3)
        assert traffic.outcomes.keys() == {"1"}
        psutil.Process(server.process.pid).children()[0].kill()
        eventually(lambda: len(server.events("worker listening")) == 3, 60)
        answers = set()
        for _ in range(30):
            with Wire(server) as wire:
                wire.send(post("/v1/models/wind:predict", b'{"instances": [[1, 1, 0]]}'))
                status, _, body = wire.reply()
                answers.add((status, b"[4.0]" in body or b"was overwritten" in body))
        assert answers == {(200, True), (503, True)}


def test_a_shortage_of_descriptors_is_no_deletion(store):
    with Server(store.root, forget_after=0.1) as server:
        assert answering(server) == "1"
        process = psutil.Process(server.process.pid)
        limits = process.rlimit(psutil.RLIMIT_NOFILE)
        process.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
        store.write_live("wind", Live(version=2))
        time.sleep(0.6)
        assert answering(server) == "1"
        process.rlimit(psutil.RLIMIT_NOFILE, limits)
        eventually(lambda: answering(server) == "2")
        assert not server.events("unloaded")


def test_start_up_waits_for_a_lone_bundle_that_was_just_copied(store, tmp_path):
    shutil.copytree(store.path("wind", 2), tmp_path / "copy/wind/2")
    with Server(tmp_path / "copy") as server:
        assert answering(server) == "2"
