"""A real two-node Ray cluster that can reach nothing but itself.

Left to itself, Ray contacts outside hosts and cloud metadata addresses. So the cluster, and every
command that joins it, runs with those features off and in a network namespace with only loopback.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import namespaces
from tests.support.docs import ROOT

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_DATA_USAGE_CLUSTER_METRICS_DISABLED": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
_HOST = f"import sys; sys.path.append({str(ROOT)!r}); import {__name__} as m; m._host()"


class RayCluster:
    """A context manager. Only commands from `start` and `run` can reach its `address`."""

    def __init__(self, beside=None):
        """With `beside`, an `S3Server`, the nodes share its namespace and its credentials."""
        self._beside = beside

    def __enter__(self):
        beside = self._beside
        namespace = beside.inside if beside else namespaces.fresh()
        # Not pytest's folder: Ray's socket paths must be short.
        self._home = Path(tempfile.mkdtemp(prefix="ray"))
        (self._home / "ray_bootstrap_config.yaml").write_text("{}")  # stops the metadata probes
        self._environment = os.environ | (beside.environment if beside else {}) | _SETTINGS
        self._environment |= {"HOME": str(self._home), "RAY_TMPDIR": str(self._home)}
        self._environment.pop("RAY_ADDRESS", None)
        with (self._home / "log").open("w") as log:
            self._host = subprocess.Popen(
                [*namespace, sys.executable, "-P", "-c", _HOST],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=self._environment,
                cwd=self._home,
            )
        self.address = self._host.stdout.readline().strip()
        if not self.address:
            complaint = (self._home / "log").read_text()
            self.__exit__()
            pytest.fail(f"the Ray cluster did not start:\n{complaint}")
        return self

    def __exit__(self, *_):
        started = self._processes()
        with suppress(subprocess.TimeoutExpired):
            self._host.communicate(timeout=20)
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._host.kill()
        self._host.wait()
        shutil.rmtree(self._home, ignore_errors=True)

    def start(self, *arguments, program=("-m", "mlpserve"), **options):
        """Start `mlpserve ARGUMENTS` beside the cluster, with its output piped."""
        command = [*namespaces.of(self._host.pid), sys.executable, *program, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self._environment, **pipes, **options)

    def run(self, *arguments, kill_a_worker=None, **options):
        """Run the command to its end.

        With `kill_a_worker`, a worker is killed in the middle of a task whose name holds that text.
        """
        with self.start(*arguments, **options) as command:
            try:
                if kill_a_worker is not None:
                    self.kill_busy_worker(kill_a_worker, command)
                output, errors = command.communicate(timeout=240)
            finally:
                command.kill()
        return subprocess.CompletedProcess(command.args, command.returncode, output, errors)

    def kill_busy_worker(self, task, command, seconds=200):
        """Ray shows the task that a worker is running in its process title."""
        deadline = time.monotonic() + seconds
        while command.poll() is None and time.monotonic() < deadline:
            for process in self._processes():
                with suppress(psutil.NoSuchProcess):
                    title = " ".join(process.cmdline())
                    if title.startswith("ray::") and task in title:
                        return process.kill()
            time.sleep(0.02)
        command.kill()
        return pytest.fail(f"no worker was seen running {task}:\n{command.communicate()[1]}")

    def _processes(self):
        if self._host.poll() is not None:
            return []
        return psutil.Process(self._host.pid).children(recursive=True)


def _host():
    """Run the cluster until standard input closes."""
    from ray.cluster_utils import Cluster

    node = {
        "node_ip_address": "127.0.0.1",
        "num_cpus": 1,
        "num_gpus": 0,
        "resources": {"TPU": 0},
        "object_store_memory": 400 << 20,
        "include_dashboard": False,
    }
    cluster = Cluster(initialize_head=True, head_node_args=node)
    try:
        cluster.add_node(**node)
        print(cluster.address, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
