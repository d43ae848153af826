"""Rollouts, shutdown and a killed worker."""

import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from mlpserve.bundles import rollout
from mlpserve.bundles.store import Live, Store
from tests.support.bundles import publish
from tests.support.servers import Server, eventually
from tests.support.traffic import Traffic
from tests.support.wire import Wire, post

from .claims import MIB, Claims, heavy_graph, split

_ROLLOUTS = 200
_REQUEST = post("/v1/models/wind:predict", b'{"instances": [[1, 1, 0]]}')


def rollouts(models: Path) -> Claims:
    store, versions = Store(models), range(2, _ROLLOUTS + 2)
    for version in (1, *versions):
        path = publish(models, "wind", graph=heavy_graph(version, 256)).path
        if version % 10 == 5:
            (path / "model.onnx").write_bytes(b"cut short")
    with Server(models) as server:
        process, samples = psutil.Process(server.process.pid), []
        with Traffic(server, "wind") as calm:
            time.sleep(3)
        with Traffic(server, "wind") as traffic:
            for version in versions:
                # As a sync from elsewhere would: `promote` itself refuses a corrupt version.
                store.write_live("wind", Live(version=version))
                if version % 10 == 5:
                    eventually(lambda v=version: len(server.events("refused")) == (v + 5) // 10)
                else:
                    eventually(lambda v=version: traffic.outcomes[str(v)])
                samples.append((process.memory_info().rss / MIB, process.num_threads()))
        rollout.promote(store, "wind", 1)
        eventually(lambda: server.predict("wind", [[1, 1, 0]]).json()["model_version"] == "1")
        refused = len(server.events("refused"))
    right, others = split(traffic.outcomes)
    yield not others, f"{_ROLLOUTS} rollouts, {refused} corrupt: {right:,} right, others {others}"
    (memory, threads), (memory_end, threads_end) = (
        np.max(samples[40:80], 0),
        np.max(samples[-40:], 0),
    )
    yield memory_end < 1.1 * memory, f"memory {memory:.0f} MiB early, {memory_end:.0f} MiB late"
    yield threads_end <= threads + 2, f"threads {threads:.0f} early, {threads_end:.0f} late"
    before, during = (np.percentile(one.latencies, 99) * 1000 for one in (calm, traffic))
    yield during < before + 20, f"p99 {before:.1f} ms when calm, {during:.1f} ms during rollouts"


def sigterm(models: Path) -> Claims:
    publish(models, "wind", bias=1)
    options = {"workers": 2, "drain": 1, "max_wait_ms": 20, "access_log": True}
    with Server(models, **options) as server:
        with Traffic(server, "wind", clients=8) as traffic:
            time.sleep(1.5)
            server.process.terminate()
            code = server.process.wait(30)
        server.stop()
        accepted = len(server.events("request"))
    right, others = split(traffic.outcomes)
    yield code == 0, f"exit code {code}"
    yield accepted == right > 0, f"{accepted:,} requests accepted, {right:,} answered rightly"
    # grpcio itself cancels a call that crosses its GOAWAY on the wire, before the server sees it.
    closed = {"ConnectionRefusedError", "UNAVAILABLE", "CANCELLED"}
    yield others.keys() <= closed, f"not accepted, as the ports closed: {others}"


def killed_worker(models: Path) -> Claims:
    publish(models, "wind", bias=1)
    with Server(models, workers=2) as server, ExitStack() as held:
        wires = [held.enter_context(Wire(server)) for _ in range(60)]
        assert all(map(_answers, wires))
        victim = psutil.Process(server.process.pid).children()[0]
        its_ports = {
            connection.raddr.port for connection in victim.net_connections() if connection.raddr
        }
        its_own = [wire.socket.getsockname()[1] in its_ports for wire in wires]
        with Traffic(server, "wind") as traffic:
            time.sleep(0.5)
            victim.kill()
            killed = time.monotonic()
            eventually(lambda: len(server.events("worker listening")) == 3)
            seconds = time.monotonic() - killed
            time.sleep(0.5)
        failed = [not _answers(wire) for wire in wires]
    yield failed == its_own, f"{sum(failed)} of 60 connections failed; {sum(its_own)} were its own"
    right, others = split(traffic.outcomes)
    lost_only = others.keys() <= {"ConnectionResetError", "BrokenPipeError", "UNAVAILABLE"}
    yield lost_only, f"4 busy callers: {right:,} right, others {others}"
    yield seconds < 3, f"the worker was back in {seconds:.2f} s"


def _answers(wire: Wire) -> bool:
    try:
        wire.send(_REQUEST)
        return bool(wire.predictions() == [4])
    except ConnectionError:
        return False
