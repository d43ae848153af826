"""Huge bodies and idle clients, against a server with default limits and capped memory."""

import gzip
import resource
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import psutil

from tests.support.bundles import publish
from tests.support.dialects import channel_to, infer_request, unary
from tests.support.servers import Server
from tests.support.traffic import Traffic
from tests.support.wire import Wire, post

from .claims import MIB, Claims, split

_PATH = "/v1/models/wind:predict"
_HEADROOM = 512 * MIB
_HUGE = 200 * 10**6


def under_a_memory_cap(models: Path) -> Claims:
    publish(models, "wind", bias=1)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    bomb = gzip.compress(bytes(1000 * MIB), 1)
    with Server(models, client_timeout=3) as server:
        process = psutil.Process(server.process.pid)
        idle = process.memory_info()
        process.rlimit(psutil.RLIMIT_DATA, (idle.data + _HEADROOM,) * 2)
        with Traffic(server, "wind") as traffic:
            declared = post(_PATH, b"").replace(b"Length: 0", b"Length: %d" % _HUGE)
            chunked = declared.replace(b"Content-Length: %d" % _HUGE, b"Transfer-Encoding: chunked")
            chunk = b"100000\r\n" + bytes(MIB) + b"\r\n"
            yield _refused(server, "a declared 200 MB body", [declared])
            yield _refused(server, "a chunked 200 MB body", [chunked, *[chunk] * (_HUGE // MIB)])
            yield _refused(
                server, "a 1 GB gzip bomb", [post(_PATH, bomb, {"Content-Encoding": "gzip"})]
            )
            yield _refused_over_grpc(
                server, "a 200 MB gRPC message", grpc.Compression.NoCompression
            )
            yield _refused_over_grpc(server, "the same, gzipped", grpc.Compression.Gzip)
            yield _idle_and_slow(server)
        status = Path(f"/proc/{process.pid}/status").read_text()
    right, others = split(traffic.outcomes)
    slowest = max(traffic.latencies) * 1000
    yield not others, f"meanwhile {right:,} right, others {others}, the slowest {slowest:.0f} ms"
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    memory = f"{idle.rss / MIB:.0f} MiB idle and {peak / MIB:.0f} MiB at most"
    yield peak - idle.rss < _HEADROOM, f"{memory}, capped at {_HEADROOM // MIB} MiB above idle"


def _refused(server: Server, what: str, parts: list[bytes]) -> tuple[bool, str]:
    start = time.monotonic()
    with Wire(server) as wire:
        with suppress(ConnectionError):
            for part in parts:
                wire.send(part)
        status = wire.reply()[0]
    seconds = time.monotonic() - start
    return status == 413 and seconds < 2, f"{what}: {status} in {seconds:.2f} s"


def _refused_over_grpc(
    server: Server, what: str, compression: grpc.Compression
) -> tuple[bool, str]:
    request = infer_request("wind", [{"speed": 1, "density": 1, "angle": 0}], id=" " * _HUGE)
    with channel_to(server) as channel:
        start = time.monotonic()
        code = unary(channel, "ModelInfer").future(request, 20, compression=compression).code().name
    seconds = time.monotonic() - start
    return code == "RESOURCE_EXHAUSTED" and seconds < 5, f"{what}: {code} in {seconds:.2f} s"


def _idle_and_slow(server: Server) -> tuple[bool, str]:
    request = post(_PATH, b" " * 1000)
    with ExitStack() as held:
        wires = [held.enter_context(Wire(server)) for _ in range(1000)]
        slow = wires[::2]
        for at in range(9):  # a byte each half second, of the head for some and the body for others
            for index, wire in enumerate(slow):
                first = 10 if index % 2 else 200
                with suppress(ConnectionError):
                    wire.send(request[first + at - 1 : first + at] if at else request[:first])
            time.sleep(0.5)
        closed = sum(wire.closed() for wire in slow)
    return closed == len(slow), f"500 idle and 500 slow connections: {closed} slow ones cut off"
