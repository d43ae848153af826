"""The shipped proxy and Prometheus, in front of two real servers on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
import urllib3

from tests.deploy.tools import DEPLOY, services, settings_of, tool
from tests.support import bundles
from tests.support.servers import Server, eventually


def own_address(number):
    """A loopback address for this test run alone, so that the shipped ports are free on it."""
    high, low = divmod(os.getpid(), 256)
    return f"127.{1 + high // 256 + 64 * number}.{high % 256}.{low}"


@contextmanager
def running(command, log, **options):
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, **options) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
            print(log.read_text())


class Replica:
    """One server that keeps its address across restarts, with compose's drain."""

    def __init__(self, models, host, workers):
        drain = settings_of(services()["replica-1"]["environment"]).drain
        self._models, self.host = models, host
        self._options = {"host": host, "http_port": 8000, "grpc_port": 8001, "drain": drain}
        self._options |= {"workers": workers, "records": models.with_name("records")}
        self._options["accuracy_interval"] = 1
        self.start()

    def start(self):
        self.server = Server(self._models, **self._options)
        eventually(lambda: self.server.get("/health/ready").status == 200)

    def answered(self, transport):
        return self.server.metric("requests_total", transport=transport, outcome="ok")


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploy")
    bundles.publish(folder / "models", "numeric", bias=1)
    return folder


@pytest.fixture(scope="package")
def replicas(folder):
    """The first is one process, and the second has two workers."""
    started = []
    try:
        for number in (1, 2):
            started.append(Replica(folder / "models", own_address(number), workers=number))
        yield started
    finally:
        for replica in started:
            replica.server.process.send_signal(signal.SIGINT)  # which skips the drain
        for replica in started:
            replica.server.stop()


@pytest.fixture(scope="package")
def prometheus(folder):
    """Calls Prometheus's API. Its configuration is the shipped one, but for the list of targets."""
    config, address = folder / "prometheus", f"{own_address(1)}:9090"
    shutil.copytree(DEPLOY / "prometheus", config)
    targets = [f"{own_address(number)}:8000" for number in (1, 2)]
    (config / "targets.yml").write_text(json.dumps([{"targets": targets}]))
    flags = [
        flag.replace("=/etc/prometheus", f"={config}").replace("=/prometheus", f"={folder}/tsdb")
        for flag in services()["prometheus"]["command"]
    ]
    command = [tool("prometheus"), *flags, f"--web.listen-address={address}"]
    retries = urllib3.Retry(200, backoff_factor=0.05, backoff_max=0.2, status_forcelist=[503])

    def api(path, **fields):
        reply = http.request("GET", f"http://{address}/api/v1/{path}", fields=fields)
        assert reply.status == 200, reply.data
        return reply.json()["data"]

    with running(command, folder / "prometheus.log"), urllib3.PoolManager(retries=retries) as http:
        yield api


# Prometheus is asked for only to start it early: its first scrapes take 15 s.
@pytest.fixture(scope="package")
def proxy(folder, prometheus, replicas):
    """HAProxy with the shipped file. It has the addresses of a `Server`."""
    with ExitStack() as stack:
        rest, grpc = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "12")
        addresses = {
            "REST_BIND": f"fd@{rest.fileno()}",
            "GRPC_BIND": f"fd@{grpc.fileno()}",
            "REPLICA_1": replicas[0].host,
            "REPLICA_2": replicas[1].host,
        }
        command = [tool("haproxy"), "-db", "-f", DEPLOY / "haproxy.cfg"]
        options = {"env": os.environ | addresses, "pass_fds": (rest.fileno(), grpc.fileno())}
        stack.enter_context(running(command, folder / "haproxy.log", **options))
        http_port, grpc_port = (listener.getsockname()[1] for listener in (rest, grpc))
        yield SimpleNamespace(http_port=http_port, grpc=f"127.0.0.1:{grpc_port}")
