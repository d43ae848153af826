"""The servers of one run. All but the one that is being measured are stopped with SIGSTOP."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil
from prometheus_client.parser import text_string_to_metric_families

from mlpserve.protocol.http import Request
from mlpserve_loadtests import Dialect

from . import recipes, workload
from .cells import EMPTY, OURS, TRAINED, Cell, spoken
from .recipes import Settings, Site

_START_SECONDS = 90
_TOOLS = ("wrk", "h2load", "taskset", "chrt")

Publish = Callable[[Path, Sequence[int]], Path]


class Failed(Exception):
    """A server did not start or answered wrongly, so no figure is reported for it."""


class Server:
    """A process group, pinned to one core."""

    def __init__(self, name: str, settings: Settings, site: Site, core: int) -> None:
        self.name, self.site, self._core = name, site, core
        self.pace: dict[str, float] = {}  # gRPC calls a second in each cell's latest run
        command, env = recipes.launcher(name, settings, site)
        policy = ["chrt", "--batch", "0"] if settings.get("sched_batch") else []
        with (site.folder / "log").open("w") as log:
            self._started = time.perf_counter()
            self._process = subprocess.Popen(
                ["taskset", "--cpu-list", str(core), *policy, *command],
                env=env,
                cwd=site.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def first_prediction(self, dialect: Dialect, request: Request) -> float:
        """Wait for it, and return the seconds since launch."""
        while self._process.poll() is None and time.perf_counter() < self._started + _START_SECONDS:
            with suppress(OSError, http.client.HTTPException):
                if self.name == EMPTY:
                    socket.create_connection(("127.0.0.1", self.site.grpc_port)).close()
                elif self._ask("POST", recipes.path(self.name, dialect), request)[0] != 200:
                    raise ConnectionError
                return time.perf_counter() - self._started
            time.sleep(0.005)
        raise self.failure("did not start")

    def failure(self, what: str) -> Failed:
        log = (self.site.folder / "log").read_text(errors="replace")[-3000:]
        return Failed(f"{self.name} {what}; its log ends:\n{log}")

    def metrics(self) -> str:
        return self._ask("GET", "/metrics", Request(b"", {}))[1].decode()

    def batches(self) -> tuple[float, float]:
        """mlpserve's rows and calls of the model so far."""
        families = text_string_to_metric_families(self.metrics())
        samples = [sample for family in families for sample in family.samples]
        rows, calls = (
            sum(sample.value for sample in samples if sample.name == f"mlpserve_batch_rows_{part}")
            for part in ("sum", "count")
        )
        return rows, calls

    def memory_mb(self) -> float:
        """Resident memory, summed over its processes."""
        return float(sum(process.memory_info().rss for process in self._family())) / 1e6

    def cpu_seconds(self) -> float:
        with suppress(psutil.NoSuchProcess):
            if self._process.poll() is None:
                return float(sum(sum(process.cpu_times()[:2]) for process in self._family()))
        raise self.failure("lost a process")

    def others_seconds(self) -> float:
        """Grows by the time that other programs run on its core."""
        core = psutil.cpu_times(percpu=True)[self._core]
        return float(core.user + core.nice + core.system) - self.cpu_seconds()

    def settle(self) -> None:
        """Let it finish the requests that a generator left behind."""
        used = -1.0
        for _ in range(100):
            before, used = used, self.cpu_seconds()
            if used == before:
                return
            time.sleep(0.03)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def ask_to_end(self) -> None:
        self.signal(signal.SIGCONT)
        self._process.terminate()

    def end(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        self.signal(signal.SIGKILL)
        self._process.wait()

    def _family(self) -> list[psutil.Process]:
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]

    def _ask(self, method: str, path: str, request: Request) -> tuple[int, bytes]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.site.http_port, 10)) as link:
            link.request(method, path, request.body, request.headers)
            reply = link.getresponse()
            return reply.status, reply.read()


class Fleet:
    """Moves this process, and so the load generators, to one core. The servers get another."""

    def __init__(self, cache: Path, publish: Publish = workload.publish) -> None:
        missing = [tool for tool in _TOOLS if not shutil.which(tool)]
        if missing:
            raise Failed(f"these programs are not on PATH: {', '.join(missing)}")
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise Failed("the benchmark needs two cores")
        os.sched_setaffinity(0, cores[:1])
        for ending in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that no server is left stopped
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
        self._cache, self._core = cache, cores[-1]
        self._scratch = tempfile.TemporaryDirectory(prefix="peers-")
        self.folder = Path(self._scratch.name)
        self._graphs = {
            name: publish(self.folder / name, layers) for name, layers in workload.LAYERS.items()
        }
        self._workloads: dict[tuple[str, int, Dialect], workload.Workload] = {}
        self._kept: dict[tuple[str, str, str], Server] = {}
        self._started: list[Server] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._started:
            server.ask_to_end()
        deadline = time.monotonic() + 5
        for server in self._started:
            server.end(deadline)
        self._scratch.cleanup()

    def workload(self, name: str, cell: Cell) -> workload.Workload:
        key = (cell.network, cell.rows, spoken(name, cell) or cell.dialect)
        if key not in self._workloads:
            self._workloads[key] = workload.workload(cell, key[2], self._graph(cell))
        return self._workloads[key]

    def start(self, name: str, cell: Cell, settings: Settings) -> tuple[Server, float]:
        """A new server, and its seconds from launch to first prediction."""
        probe = self.workload(name, Cell("probe", "named", cell.network, 1, ()))
        server = self.launch(name, self._graph(cell), settings)
        seconds = server.first_prediction(probe.dialect, probe.requests[0])
        if name in OURS:  # its other routes answer once the gRPC port is open too
            server.metrics()
        return server, seconds

    def launch(self, name: str, graph: Path, settings: Settings) -> Server:
        site = Site(self._cache, Path(tempfile.mkdtemp(dir=self.folder)), graph, *_free_ports())
        self._started.append(server := Server(name, settings, site, self._core))
        return server

    @contextmanager
    def awake(self, name: str, cell: Cell, settings: Settings) -> Iterator[Server]:
        key = (name, cell.network, json.dumps(settings, sort_keys=True))
        if key not in self._kept:
            self._kept[key] = self.start(name, cell, settings)[0]
        server = self._kept[key]
        server.signal(signal.SIGCONT)
        try:
            yield server
        finally:
            server.signal(signal.SIGSTOP)

    def _graph(self, cell: Cell) -> Path:
        return self._graphs.get(cell.network) or workload.train(self._cache / TRAINED)


def _free_ports() -> tuple[int, int]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return one.getsockname()[1], two.getsockname()[1]
