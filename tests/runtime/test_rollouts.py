"""Changing the models folder under a running server."""

import json
import shutil
import time

import psutil
import pytest

from mlpserve.bundles import rollout
from mlpserve.bundles.store import Live, Store
from tests.support.bundles import publish
from tests.support.servers import Server, eventually
from tests.support.traffic import Traffic

ROW = [[1, 1, 0]]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("models"))
    for version in (1, 2, 3):
        publish(store.root, "hurt", bias=version)
    rollout.promote(store, "hurt", 2)
    truncate(store.path("hurt", 2))
    truncate(publish(store.root, "broken").path)
    return store


@pytest.fixture(scope="module")
def server(store):
    with Server(store.root, spare_versions=2, forget_after=1.5) as running:
        yield running
        assert not running.events("internal error")


@pytest.fixture
def name(request, store, server):
    """A model of the test's own, with version 1 live."""
    name = "".join(filter(str.isalnum, request.node.name))[-60:]
    publish(store.root, name, bias=1)
    eventually(lambda: answering(server, name) == "1")
    return name


def answering(server, model):
    return server.predict(model, ROW).json().get("model_version")


def versions(server, name):
    return {v["version"]: v for v in server.get(f"/v1/models/{name}").json()["versions"]}


def truncate(bundle):
    (bundle / "model.onnx").write_bytes((bundle / "model.onnx").read_bytes()[:50])


def edit_manifest(change):
    def edit(bundle):
        manifest = json.loads((bundle / "manifest.json").read_text())
        change(manifest)
        (bundle / "manifest.json").write_text(json.dumps(manifest))

    return edit


def test_a_corrupt_version_at_start_up_gives_way_to_the_last_live_one(server):
    assert answering(server, "hurt") == "1"
    assert "checksum" in versions(server, "hurt")["2"]["error"]
    reply = server.predict("broken", ROW)
    assert reply.status == 503
    assert "checksum" in reply.json()["error"]
    assert server.get("/v2/models/broken/ready").status == 503
    assert server.get("/health/ready").status == 200


def test_promotion_and_rollback_fail_no_request(server, store, name):
    with Traffic(server, name) as traffic:
        publish(store.root, name, bias=2)
        eventually(lambda: "2" in versions(server, name))
        assert answering(server, name) == "1"
        rollout.promote(store, name, 2)
        eventually(lambda: traffic.outcomes["2"] > 20)
        rollout.rollback(store, name)
        eventually(lambda: answering(server, name) == "1")
    assert traffic.outcomes.keys() == {"1", "2"}


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (truncate, "checksum"),
        (lambda bundle: (bundle / "manifest.json").write_text("{"), "manifest.json is damaged"),
        (edit_manifest(lambda manifest: manifest.update(format=99)), "upgrade mlpserve"),
        (edit_manifest(lambda manifest: manifest["schema"]["features"].reverse()), "other answers"),
    ],
    ids=["truncated", "corrupt", "newer", "reordered"],
)
def test_a_bad_version_is_refused_every_time_and_blocks_no_good_one(
    server, store, name, damage, reason
):
    damage(publish(store.root, name, bias=2).path)
    store.write_live(name, Live(version=2))
    assert reason in eventually(lambda: versions(server, name).get("2", {}).get("error"))
    assert [server.predict(f"{name}/versions/2", ROW).status for _ in range(2)] == [503, 503]
    assert answering(server, name) == "1"
    assert server.metric("reloads_total", model=name, outcome="refused") == 1
    publish(store.root, name, bias=3)
    rollout.promote(store, name, 3)
    eventually(lambda: answering(server, name) == "3")


def test_a_slow_copy_goes_live_once_it_is_whole(server, store, name, tmp_path):
    source = publish(tmp_path, name, bias=2).path
    shutil.copytree(source, store.path(name, 2), ignore=shutil.ignore_patterns("*.onnx"))
    store.write_live(name, Live(version=2))
    eventually(lambda: versions(server, name).get("2", {}).get("error"))
    shutil.copy(source / "model.onnx", store.path(name, 2))
    eventually(lambda: answering(server, name) == "2")


def test_a_canary_takes_its_share(server, store, name):
    publish(store.root, name, bias=2)
    rollout.canary(store, name, 2, 0.25)
    eventually(lambda: versions(server, name).get("2", {}).get("role") == "canary")
    assert 50 < [answering(server, name) for _ in range(400)].count("2") < 150
    assert {answering(server, f"{name}/versions/1") for _ in range(30)} == {"1"}


def test_any_version_can_be_called_but_only_so_many_stay_loaded(server, store, name):
    for version in range(2, 7):
        publish(store.root, name, bias=version)
    eventually(lambda: "6" in versions(server, name))
    for version in (2, 3, 4, 5, 6, 2):
        reply = server.predict(f"{name}/versions/{version}", ROW).json()
        assert reply == {"model_version": str(version), "predictions": [3 + version]}
    loaded = [number for number, version in versions(server, name).items() if version["loaded"]]
    assert loaded == ["1", "2", "6"]


@pytest.mark.parametrize("part", ["..", ".", "live.json", "1"])
def test_what_vanishes_for_a_moment_moves_no_traffic(server, store, name, tmp_path, part):
    publish(store.root, name, bias=2)
    path = (store.root / name / part).resolve()
    with Traffic(server, name, clients=1) as traffic:
        path.rename(tmp_path / "away")
        time.sleep(0.25)
        (tmp_path / "away").rename(path)
        time.sleep(0.15)
    assert traffic.outcomes.keys() == {"1"}


def test_a_deleted_model_is_unloaded_in_the_end(server, store, name):
    shutil.rmtree(store.root / name)
    eventually(lambda: server.predict(name, ROW).status == 404)


@pytest.mark.parametrize("model", ["..", "%2e%2e", "..%2fmodels", "hurt/versions/..%2f1", "%00"])
def test_a_name_cannot_leave_the_models_folder(server, model):
    assert server.predict(model, ROW).status == 404
    assert server.get(f"/v1/models/{model}/report").status == 404


def test_no_call_loads_or_unloads(server):
    reply = server.request("POST", "/v2/repository/models/hurt/unload")
    assert "does not support loading and unloading" in reply.json()["error"]
    assert answering(server, "hurt") == "1"


def test_memory_and_threads_level_off_over_200_reloads(tmp_path):
    for version in (1, 2, 3):
        publish(tmp_path, "wind", bias=version)
    with Server(tmp_path, spare_versions=1) as server:
        process, samples = psutil.Process(server.process.pid), []
        for turn in range(221):
            version = str(2 + turn % 2)
            assert answering(server, f"wind/versions/{version}") == version
            samples.append((process.memory_info().rss, process.num_threads()))
        assert server.metric("reloads_total", outcome="loaded") == 222
    assert samples[-1][0] - samples[20][0] < 5 * 2**20
    assert samples[-1][1] <= samples[20][1]
