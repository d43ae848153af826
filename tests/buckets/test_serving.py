"""Real servers that follow a bucket on a real S3 server."""

from contextlib import ExitStack

import pytest

from tests.support import bundles
from tests.support.s3_server import KEY, SECRET
from tests.support.servers import Server, eventually
from tests.support.traffic import TrafficProcess

REFUSING = {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}


@pytest.fixture
def local(tmp_path):
    for version in (1, 2, 3):
        bundles.publish(tmp_path / "models", "m", bias=version)
    return tmp_path / "models"


def live(server):
    return server.predict("m", [[1, 1, 0]]).json()["model_version"]


def test_two_servers_follow_a_rollout_and_an_outage_under_load(s3, local, tmp_path):
    url = s3.new_url()

    def models(*arguments, store=url):
        done = s3.cli("models", *arguments, "--models", store)
        assert done.returncode == 0, done.stderr

    def serve(name, **options):
        env = s3.environment | {"MLPSERVE_CACHE": str(tmp_path / name), "AWS_TIMEOUT": "1s"}
        return Server(url, env=env, poll=0.1, **options)

    models("push", "m:1", url, store=local)
    with s3.entered(), ExitStack() as stack:
        servers = [stack.enter_context(serve(name)) for name in "ab"]
        first, second = (TrafficProcess(server, "m", 1) for server in servers)
        with first, second:
            eventually(lambda: first.outcomes["1"] and second.outcomes["1"])
            models("push", "m:2", url, store=local)
            for server in servers:
                eventually(lambda: server.get("/v1/models/m/versions/2").status == 200)  # noqa: B023
            assert "2" not in first.outcomes + second.outcomes
            models("promote", "m:2")
            eventually(lambda: first.outcomes["2"] > 20 and second.outcomes["2"] > 20)
            with s3.frozen():
                eventually(lambda: all(s.events("bucket unavailable") for s in servers), 40)
                assert [*map(live, servers)] == ["2", "2"]
            models("rollback", "m")
            eventually(lambda: [*map(live, servers)] == ["1", "1"])
        assert {*first.outcomes} == {*second.outcomes} == {"1", "2"}
        for server in servers:
            assert server.events("bucket available")
            assert not server.events("refused") + server.events("internal error")
            assert not any(KEY in line or SECRET in line for line in server.lines)


def test_a_restart_during_an_outage_serves_from_the_cache(s3, local, tmp_path):
    s3.upload(url := s3.new_url(), local)
    env = s3.environment | {"MLPSERVE_CACHE": str(tmp_path / "cache")}
    assert s3.cli("models", "promote", "m:2", "--models", url, env=env).returncode == 0
    with s3.entered(), s3.frozen(), Server(url, env=env, workers=2) as server:
        assert live(server) == "2"
        assert server.events("bucket is slow; starting from the cache")
        assert server.stop() == 0


def test_with_neither_bucket_nor_cache_a_server_does_not_start(s3):
    done = s3.cli("serve", "--models", s3.new_url(), env=REFUSING)
    assert done.returncode == 1
    assert "Connection refused; the cache has no model" in " ".join(done.stderr.split())


def test_a_version_that_another_tool_is_uploading_is_not_served(s3, local):
    url = s3.new_url()
    s3.upload(f"{url}/m/1", local / "m/1")
    s3.upload(f"{url}/m/2", local / "m/2", but=["report.html"])
    with s3.entered(), Server(url, env=s3.environment) as server:
        (warning,) = server.events("not mirrored")
        assert warning["reason"].startswith(f"{url}/m/2: cannot read report.html")
        assert live(server) == "1"
        assert server.get("/v1/models/m/versions/2").status == 404
        refused = s3.cli("models", "promote", "m:2", "--models", url)
        assert (refused.returncode, "cannot read report.html" in refused.stderr) == (2, True)
        s3.upload(f"{url}/m/2", local / "m/2")
        eventually(lambda: server.get("/v1/models/m/versions/2").status == 200)
