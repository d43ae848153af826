"""How mlpserve's costs grow: each case at a usual size and at ten times that, with wrk.

Prints a Markdown table of the server's CPU time for each request.
"""

import argparse
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import uvloop

from mlpserve.client.endpoint import Endpoint
from mlpserve.protocol import named
from mlpserve.protocol.http import Request
from mlpserve_loadtests import Dialect
from mlpserve_loadtests.target import discover
from mlpserve_loadtests.traffic import script
from mlpserve_loadtests.traffic.checking import Checker

from . import generators, recipes, workload
from .fleet import Failed, Fleet, Server
from .workload import MODEL


@dataclass(frozen=True)
class Setup:
    """What a server holds."""

    features: int = len(workload.FEATURES)
    levels: int = 0  # makes it a trained model, with categories and missing values
    models: int = 1  # requests go to each in turn
    keys: int = 0


@dataclass(frozen=True)
class Size:
    setup: Setup = Setup()
    rows: int = 1
    warned: int = 0  # features of each row that are far out of range


CASES: dict[str, tuple[str, Size, Size]] = {
    "plain": ("13 features: 1 and 10 rows", Size(), Size(rows=10)),
    "levels": (
        "Trained, with categories and nulls: 10 and 100 levels",
        Size(Setup(levels=10)),
        Size(Setup(levels=100)),
    ),
    "mixed": (
        "The same: 100 and 1,000 rows",
        Size(Setup(levels=10), 100),
        Size(Setup(levels=10), 1000),
    ),
    "warnings": ("1 and 10 warnings in one row", Size(warned=1), Size(warned=10)),
    "warned": (
        "A warning in each of 100 and 1,000 rows",
        Size(rows=100, warned=1),
        Size(rows=1000, warned=1),
    ),
    "features": ("300 and 3,000 features", Size(Setup(features=300)), Size(Setup(features=3000))),
    "models": (
        "50 and 500 models, called in turn",
        Size(Setup(models=50)),
        Size(Setup(models=500)),
    ),
    "keys": ("10 and 100 API keys", Size(Setup(keys=10)), Size(Setup(keys=100))),
}
_DIALECTS: tuple[Dialect, ...] = ("named", "json", "binary")
_KEY = secrets.token_hex(16)
_IDLE_SECONDS = 2


class Servers:
    """One for each setup, suspended unless it is being measured."""

    def __init__(self, fleet: Fleet, cache: Path) -> None:
        self._fleet, self._cache = fleet, cache
        self._running: dict[Setup, Server] = {}
        self.launch_seconds: dict[Setup, float] = {}

    def wake(self, setup: Setup) -> Server:
        for server in self._running.values():
            server.signal(signal.SIGSTOP)
        if setup not in self._running:
            self._running[setup] = self._start(setup)
        self._running[setup].signal(signal.SIGCONT)
        return self._running[setup]

    def _start(self, setup: Setup) -> Server:
        folder = Path(tempfile.mkdtemp(dir=self._fleet.folder))
        if setup.levels:
            graph = trained(self._cache, setup.levels)
        else:
            graph = workload.publish(folder / "models", (setup.features, 64, 64, 1))
        for name in _names(setup)[1:]:
            shutil.copytree(graph.parents[1], graph.parents[2] / name)
        keys = [secrets.token_hex(16) for _ in range(setup.keys - 1)]
        (folder / "keys").write_text("\n".join([*keys, _KEY]))
        flags = ["--api-keys-file", folder / "keys"] if setup.keys else []
        server = self._fleet.launch("mlpserve", graph, {"flags": [*map(str, flags)]})
        row = dict.fromkeys((f"x{at}" for at in range(setup.features)), None if setup.levels else 0)
        body, headers = named.write_request([row])
        probe = Request(body, {**headers, "x-api-key": _KEY})
        self.launch_seconds[setup] = server.first_prediction("named", probe)
        return server


def trained(cache: Path, levels: int) -> Path:
    return workload.train(cache / f"trained-{levels}", levels)


def requests(server: Server, size: Size, dialect: Dialect) -> list[bytes]:
    """Their replies from the first model are checked."""
    key = _KEY if size.setup.keys else None
    url = f"http://127.0.0.1:{server.site.http_port}"
    target = discover(Endpoint.of(url, key, None, None, None), MODEL)
    cells = script.made_up(target, size.rows, seed=0)[: 64 * size.rows]
    cells[:, : size.warned] = 1000.0
    written = script.write(target, dialect, cells, size.rows)
    uvloop.run(Checker(written, compare=True).learn(timeout=10))
    if size.setup.models == 1:
        return written.payloads
    others = (replace(target, model=name) for name in _names(size.setup))
    return [script.write(other, dialect, cells[:1], size.rows).payloads[0] for other in others]


def microseconds(server: Server, size: Size, payloads: list[bytes], seconds: float) -> float:
    before = server.cpu_seconds()
    run = generators.wrk(server, payloads, 64 if size.rows < 100 else 4, seconds)
    used = server.cpu_seconds() - before
    if run["errors"] or not run["rate"]:
        raise server.failure(f"failed requests at {size}")
    server.settle()
    return 1e6 * used / (run["rate"] * run["seconds"])


def lines(servers: Servers, case: str, seconds: float, repeats: int) -> Iterator[str]:
    title, *sizes = CASES[case]

    def line(measure: str, unit: str, usual: float, larger: float) -> str:
        growth = f"{larger / usual:.1f}x" if usual else ""
        return f"| {title} | {measure} | {usual:,.1f} {unit} | {larger:,.1f} {unit} | {growth} |"

    for dialect in _DIALECTS:
        payloads = {size: requests(servers.wake(size.setup), size, dialect) for size in sizes}
        turns = [
            [microseconds(servers.wake(s.setup), s, payloads[s], seconds) for s in sizes]
            for _ in range(repeats)
        ]
        yield line(f"{dialect} request", "µs", *map(median, zip(*turns, strict=True)))
    if case in ("features", "models"):
        setups = [size.setup for size in sizes]
        yield line("launch", "s", *map(servers.launch_seconds.__getitem__, setups))
        yield line("memory", "MB", *(servers.wake(setup).memory_mb() for setup in setups))
        yield line("/metrics", "ms", *(_scrape_ms(servers.wake(setup)) for setup in setups))
        yield line("idle CPU", "%", *(_idle_percent(servers.wake(setup)) for setup in setups))


def _names(setup: Setup) -> list[str]:
    return [MODEL, *(f"{MODEL}{number}" for number in range(1, setup.models))]


def _scrape_ms(server: Server) -> float:
    began = time.perf_counter()
    server.metrics()
    return 1000 * (time.perf_counter() - began)


def _idle_percent(server: Server) -> float:
    before = server.cpu_seconds()
    time.sleep(_IDLE_SECONDS)
    return 100 * (server.cpu_seconds() - before) / _IDLE_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m loadtests.benchmarks.peers.growth", description=__doc__
    )
    parser.add_argument("--cache", type=Path, default=recipes.CACHE, metavar="DIR")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of one timed run")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cache = options.cache.resolve()
    for levels in {size.setup.levels for case in options.cases for size in CASES[case][1:]} - {0}:
        trained(cache, levels)  # before this process is held to one core
    print("| Case | Measure | Usual | Ten times | Growth |\n| --- | --- | --- | --- | --- |")
    with Fleet(cache) as fleet:
        servers = Servers(fleet, cache)
        for case in options.cases:
            for line in lines(servers, case, options.seconds, options.repeats):
                print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except Failed as error:
        sys.exit(f"error: {error}")
