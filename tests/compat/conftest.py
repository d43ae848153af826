import os
import subprocess
from functools import partial

import pytest

from tests.support.docs import ROOT
from tests.support.servers import Server

INSTALLED = ROOT / ".venv-clients"


@pytest.fixture(scope="session")
def installed():
    """The folder of one of the clients that `.ci/install-clients` installs."""

    def find(name):
        if not (INSTALLED / name / ".stamp").exists():
            stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            stop(f"the {name} client is absent; .ci/install-clients installs it")
        return INSTALLED / name

    return find


@pytest.fixture(scope="session")
def run():
    """A program's standard output. It must succeed."""

    def run(*command, env=None, **options):
        options |= {"env": os.environ | (env or {}), "capture_output": True, "text": True}
        done = subprocess.run([*map(str, command)], timeout=200, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def in_kserve(installed, run):
    """Run the Python of KServe's environment, where mlpserve's client can be imported too."""
    sources = {"PYTHONPATH": f"{ROOT / 'server'}:{ROOT / 'proto'}"}
    return partial(run, installed("kserve") / "bin/python", env=sources)


@pytest.fixture(scope="session")
def gathering(models):
    """A server whose batches wait for 4 rows, or a quarter of a second."""
    with Server(models, max_batch_rows=4, max_wait_ms=250) as running:
        yield running
        assert not running.events("internal error")
