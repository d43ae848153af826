"""A server's metrics say whether its bucket can be read."""

from contextlib import ExitStack

import pytest

from tests.support import bundles
from tests.support.servers import Server, eventually


@pytest.mark.parametrize("workers", [1, 2])
def test_the_metric_is_one_until_the_bucket_answers(s3, tmp_path, workers):
    bundles.publish(tmp_path / "models", "m")
    s3.upload(url := s3.new_url(), tmp_path / "models")
    env = s3.environment | {"MLPSERVE_CACHE": str(tmp_path / "cache")}
    assert s3.cli("models", "list", "--models", url, env=env).returncode == 0  # fills the cache
    with s3.entered(), ExitStack() as running:
        with s3.frozen():  # from before the start, so no look at the bucket can have succeeded
            server = running.enter_context(Server(url, env=env, workers=workers))
            assert server.metric("bucket_unavailable") == 1
        eventually(lambda: server.metric("bucket_unavailable") == 0, 120)
