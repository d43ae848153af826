"""Timed loads: wrk for REST and h2load for gRPC. They run on this process's core."""

import json
import random
import re
import resource
import signal
import struct
import subprocess
import time
import uuid
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from mlpserve.protocol.http import Request, serialise
from mlpserve_proto import SERVICE

from . import recipes
from .cells import Cell
from .fleet import Server
from .workload import Workload

Run = dict[str, float]

STREAM_MESSAGES = 256
_TRACED_REQUESTS = 8192
_SCRIPT = Path(__file__).with_name("wrk.lua")
_FRAME = struct.Struct(">BI")


def load(server: Server, cell: Cell, work: Workload, seconds: float, reply_bytes: int) -> Run:
    """`rate` counts requests, or a stream's messages. `generator_cpu` is a share of its core."""
    before = _children_cpu()
    if cell.rest:
        path, host = recipes.path(server.name, work.dialect), f"127.0.0.1:{server.site.http_port}"
        sent = _traced(work.requests) if cell.traced else work.requests
        requests = (serialise("POST", path, host, headers, body) for body, headers in sent)
        run = wrk(server, requests, cell.in_flight, seconds)
    else:
        run = _h2load(server, cell, work, seconds, reply_bytes)
    if run["errors"]:
        raise server.failure(f"failed {run['errors']} requests in {cell.name}")
    return run | {"generator_cpu": (_children_cpu() - before) / run["seconds"]}


def _traced(requests: list[Request]) -> Iterator[Request]:
    """As a service mesh forwards them, with far more distinct ids than a server could cache."""
    for body, headers in islice(cycle(requests), _TRACED_REQUESTS):
        trace = f"00-{random.randbytes(16).hex()}-{random.randbytes(8).hex()}-01"
        yield Request(body, {**headers, "traceparent": trace, "x-request-id": str(uuid.uuid4())})


def wrk(server: Server, requests: Iterable[bytes], connections: int, seconds: float) -> Run:
    """Sends whole HTTP requests in turn."""
    file = server.site.folder / "requests"
    file.write_bytes(b"".join(b"%d\n%b" % (len(request), request) for request in requests))
    command = ["wrk", "-t1", f"-c{connections}", f"-d{int(seconds) + 1}s", "--timeout", "5s"]
    command += ["-s", str(_SCRIPT), f"http://127.0.0.1:{server.site.http_port}", "--", str(file)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        time.sleep(seconds)
        process.send_signal(signal.SIGINT)  # its own duration takes only whole seconds
        found = json.loads(process.communicate()[0].splitlines()[-1])
    elapsed = found["microseconds"] / 1e6
    return {
        "rate": found["requests"] / elapsed,
        "p50_ms": found["p50"] / 1000,
        "p99_ms": found["p99"] / 1000,
        "errors": found["errors"],
        "seconds": elapsed,
    }


def _h2load(server: Server, cell: Cell, work: Workload, seconds: float, reply_bytes: int) -> Run:
    streaming = cell.dialect == "stream"
    messages = STREAM_MESSAGES if streaming else 1
    body, log = server.site.folder / "body", server.site.folder / "calls.tsv"
    sent = random.sample(work.requests, messages)  # h2load repeats one body
    body.write_bytes(b"".join(_FRAME.pack(0, len(one.body)) + one.body for one in sent))
    log.unlink(missing_ok=True)
    method = "ModelStreamInfer" if streaming else "ModelInfer"
    # A count of calls, not a time: Triton can crash when a client leaves with calls in flight.
    first = cell.in_flight * (1 if streaming else 8)
    calls = max(first, round(server.pace.get(cell.name, 0) * seconds / 4) * 4)
    connections = min(cell.in_flight, 4)
    command = ["h2load", f"-c{connections}", f"-m{cell.in_flight // connections}"]
    command += [f"-n{calls}", "-N10s"]
    command += ["-d", str(body), f"--log-file={log}"]
    command += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    command += [f"http://127.0.0.1:{server.site.grpc_port}/{SERVICE}/{method}"]
    summary = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # h2load ignores grpc-status, but a failed call has no message, so its bytes are missing.
    answered = int(re.findall(r"\((\d+)\) data", summary)[-1]) // (_FRAME.size + reply_bytes)
    if answered != calls * messages:
        return {"errors": abs(calls * messages - answered)}
    starts, _, microseconds = np.loadtxt(log, unpack=True)
    elapsed = float((starts + microseconds).max() - starts.min()) / 1e6
    server.pace[cell.name] = calls / elapsed
    p50, p99 = np.percentile(microseconds, [50, 99]) / 1000
    return {
        "rate": answered / elapsed,
        "p50_ms": float(p50),
        "p99_ms": float(p99),
        "errors": 0,
        "seconds": elapsed,
    }


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
