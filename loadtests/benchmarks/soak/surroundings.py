"""A blocked log, a read that hangs, and new keys and certificates, each under load."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from mlpserve.bundles.store import Live, Store
from tests.support.bundles import publish
from tests.support.faults import ROW, Identity, hang
from tests.support.servers import Server, eventually
from tests.support.traffic import Traffic

from .claims import Claims, split

_ROLLOUTS = 20
_ROTATIONS = 20


def blocked_log(models: Path) -> Claims:
    publish(models, "wind", bias=1)
    with Server(models, access_log=True) as server:
        server.reading.clear()
        with Traffic(server, "wind", clients=4) as traffic:
            eventually(lambda: len(traffic.latencies) > 15_000, 100)
        dropped, code = server.metric("log_lines_dropped_total"), server.stop()
    right, others = split(traffic.outcomes)
    slowest = max(traffic.latencies) * 1000
    yield not others, f"{right:,} right, others {others}, the slowest {slowest:.0f} ms"
    yield dropped > 0 and code == 0, f"{dropped:,.0f} lines dropped, and exit code {code}"


def hung_read(models: Path) -> Claims:
    store = Store(models)
    for version in range(1, _ROLLOUTS + 2):
        publish(models, "wind", bias=version)
    for version in (1, 2):
        publish(models, "stuck", bias=version)
    hang(store.path("stuck", 2) / "model.onnx")
    with Server(models, request_timeout=1) as server:
        with Traffic(server, "wind") as rolling, Traffic(server, "stuck") as staying:
            store.write_live("stuck", Live(version=2))
            started = time.monotonic()
            status = server.predict("stuck/versions/2", [ROW]).status
            waited = time.monotonic() - started
            for version in range(2, _ROLLOUTS + 2):
                store.write_live("wind", Live(version=version))
                eventually(lambda v=version: rolling.outcomes[str(v)])
        code = server.stop()
    right, others = split(rolling.outcomes + staying.outcomes)
    yield not others, f"{_ROLLOUTS} rollouts beside it: {right:,} right, others {others}"
    yield status == 504 and waited < 1.5, f"a request for it, given 1 s: {status} in {waited:.2f} s"
    yield code == 0, f"exit code {code}"


def rotation(models: Path) -> Claims:
    publish(models, "wind", bias=1)
    pair, keys, done = [Identity(models), Identity(models)], models / "keys", Event()
    keys.write_text("kept")

    def call() -> list[bool]:
        answers, deadline = [], time.monotonic() + 120
        while not done.is_set() and time.monotonic() < deadline:
            answers += pair[0].answered(server, "wind", "kept", pair[1])
        return answers

    options = {"workers": 2, "api_keys_file": keys, **pair[0].install().options}
    with Server(models, **options) as server, ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call) for _ in range(4)]
        try:
            for turn in range(1, _ROTATIONS + 1):
                pair[0].options["tls_key"].write_text("damaged")
                time.sleep(0.15)
                keys.write_text(f"kept\nkey{turn}")
                new = pair[turn % 2].install()
                if turn % 2:
                    server.process.send_signal(signal.SIGHUP)
                eventually(lambda n=new, t=turn: all(n.answered(server, "wind", f"key{t}")))
        finally:
            done.set()
        answers = [answer for caller in callers for answer in caller.result()]
        stale = any(new.answered(server, "wind", "key1"))
    failed = f"{answers.count(False)} of {len(answers):,} calls on new connections failed"
    yield all(answers), f"{_ROTATIONS} rotations, each after a damaged file: {failed}"
    yield not stale, f"a removed key is {'accepted' if stale else 'refused'}"
