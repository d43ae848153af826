import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import bundles
from tests.support.s3_server import S3Server
from tests.support.servers import Server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public tables, which are not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("MLPSERVE_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("the public tables are absent; MLPSERVE_TEST_DATA names their folder")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Run the real command in its own process."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "mlpserve", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=280, **options)

    return run


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A models folder that no test changes. `bundles.linear` gives each model's answers."""
    folder = tmp_path_factory.mktemp("models")
    bundles.publish(folder, "numeric")
    bundles.publish(folder, "numeric", bias=100)
    bundles.publish(folder, "mixed", bundles.MIXED, intervals=True)
    return folder


@pytest.fixture(scope="session")
def s3():
    with S3Server() as running:
        yield running


@pytest.fixture(scope="session")
def server(models):
    """One server with default settings."""
    with Server(models) as running:
        yield running
        assert not running.events("internal error")
