"""What recording and live accuracy cost a server's predictions."""

import http.client
import json
import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pyarrow as pa

from mlpserve.features.examples import example_rows
from mlpserve.protocol.http import serialise
from mlpserve.records.actuals import store_actuals
from mlpserve.records.layout import ModelRecords
from mlpserve.records.segments import TIMESTAMP, SegmentWriter, microseconds
from tests.support import bundles
from tests.support.servers import Server

from ..peers import workload

_SCRIPT = Path(workload.__file__).with_name("wrk.lua")
_FILES, _FILE_ROWS = 500, 20_000


def throughput(folder: Path) -> Iterator[str]:
    """One row a request at 64 connections. The two servers take turns, for 3 seconds each."""
    models = folder / "models"
    if not models.exists():
        workload.publish(models, workload.LAYERS["small"])
        bundles.publish(models, "mixed", bundles.MIXED, intervals=True)
    numbers = np.random.default_rng(0).uniform(-2, 2, (2048, len(workload.FEATURES))).round(4)
    cases = {
        workload.MODEL: [
            dict(zip(workload.FEATURES, row, strict=True)) for row in numbers.tolist()
        ],
        "mixed": example_rows(bundles.MIXED, 2048),
    }
    with Server(models, poll=1) as off, Server(models, poll=1, records=folder / "records") as on:
        for name, rows in cases.items():
            plain = [{"instances": [row]} for row in rows]
            with_ids = [body | {"ids": [f"order-{at:08}"]} for at, body in enumerate(plain)]
            runs = ((off, plain), (off, with_ids), (on, with_ids))
            rounds = [[_wrk(folder, server, name, sent) for server, sent in runs] for _ in range(5)]
            bare, unrecorded, recorded = map(statistics.median, zip(*rounds, strict=True))
            yield (
                f"{name}: {recorded:,.0f} requests a second with recording, against "
                f"{unrecorded:,.0f} without ({recorded / unrecorded:.2f}x) and {bare:,.0f} with no "
                f"ids either ({recorded / bare:.2f}x); {on.metric('records_lost_total'):.0f} lost"
            )
    shutil.rmtree(folder / "records")


def _wrk(folder: Path, server: Server, name: str, bodies: list[dict[str, object]]) -> float:
    path, headers = f"/v1/models/{name}:predict", {"content-type": "application/json"}
    requests = [
        serialise("POST", path, "localhost", headers, json.dumps(one).encode()) for one in bodies
    ]
    (file := folder / "requests").write_bytes(b"".join(b"%d\n%b" % (len(r), r) for r in requests))
    command = ["wrk", "-t1", "-c64", "-d3s", "-s", str(_SCRIPT), server.rest, "--", str(file)]
    found = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert not found["errors"], found
    return float(found["requests"] / found["microseconds"] * 1e6)


def accuracy_over_ten_million_rows(folder: Path) -> Iterator[str]:
    """Every row has an actual value, and those were sent in another order."""
    models, records = folder / "models", ModelRecords(folder / "records", "mixed")
    if not models.exists():
        _write_records(records)
        bundles.publish(models, "mixed", bundles.MIXED, intervals=True)
    with Server(models, records=records.root, poll=1, accuracy_interval=3600) as server:
        server.get("/v1/models/mixed/accuracy")  # waits out the computation at start-up
        for _ in range(3):
            usual = _p99(server, threading.Timer(3, lambda: None))
            server.request("POST", "/v1/models/mixed:actuals", json={"ids": [0], "actuals": [0]})
            found: dict[str, float] = {}
            busy = _p99(server, threading.Thread(target=_ask, args=(server, found)))
            yield (
                f"{found['rows']:,} rows in {found['seconds']:.2f} s and {found['mb']:.0f} MB; "
                f"predictions' p99 was {busy:.2f} ms, against the usual {usual:.2f} ms"
            )


def _write_records(records: ModelRecords) -> None:
    random, count = np.random.default_rng(0), _FILES * _FILE_ROWS
    predictions, start = random.uniform(0, 100, count), microseconds() - 86_400 * 10**6
    writer, sites = SegmentWriter(records.predictions("1")), pl.Series(["North", "South"])
    for rows in np.split(np.arange(count), _FILES):
        values = predictions[rows]
        columns = {
            "_id": _ids(rows).to_arrow().cast(pa.string()),
            "_time": pa.array(start + rows * 8000, TIMESTAMP),
            "_version": np.ones(len(rows), int),
            "speed": values / 4,
            "site": sites.gather(rows % 2).to_arrow().cast(pa.string()),
            "at": pa.repeat("2026-03-01T12:00", len(rows)),
            "density": random.uniform(1, 2, len(rows)),
        }
        ends = {"prediction": values, "lower": values - 1, "upper": values + 1}
        writer.append(pa.table(columns | ends))
    for rows in np.split(random.permutation(count), _FILES):
        actual = predictions[rows] + random.normal(0, 0.6, len(rows))
        store_actuals(records, _ids(rows).to_list(), actual)


def _ids(rows: np.ndarray) -> pl.Series:
    return "order-" + pl.Series(rows).cast(pl.String).str.zfill(12)


def _ask(server: Server, found: dict[str, float]) -> None:
    """Time the route, and note the peak memory of the process that it starts."""
    parent, peak, done = psutil.Process(server.process.pid), [0], threading.Event()

    def watch() -> None:
        children: list[psutil.Process] = []
        while not done.wait(0.1):
            with suppress(OSError, IndexError, psutil.Error):
                children = children or parent.children()
                status = Path(f"/proc/{children[0].pid}/status").read_text()
                peak.append(int(status.split("VmHWM:")[1].split()[0]))

    threading.Thread(target=watch).start()
    began = time.perf_counter()
    report = server.get("/v1/models/mixed/accuracy").json()
    found["seconds"] = time.perf_counter() - began
    done.set()
    found |= {"rows": sum(period["rows"] for period in report["periods"]), "mb": max(peak) / 1000}


def _p99(server: Server, work: threading.Thread) -> float:
    """In milliseconds, of one-row predictions sent a millisecond apart while `work` runs."""
    body, seconds = json.dumps({"instances": example_rows(bundles.MIXED, 1)}).encode(), []
    connection = http.client.HTTPConnection("127.0.0.1", server.http_port)
    work.start()
    while work.is_alive():
        began = time.perf_counter()
        connection.request("POST", "/v1/models/mixed:predict", body)
        connection.getresponse().read()
        seconds.append(time.perf_counter() - began)
        time.sleep(0.001)
    connection.close()
    return float(np.quantile(seconds, 0.99) * 1000)
