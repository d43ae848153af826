"""One serving process, from loading its models to draining. Run as a module by the supervisor."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module
from time import monotonic
from types import ModuleType

import uvloop
from starlette.types import ASGIApp

from mlpserve.errors import MlpserveError
from mlpserve.rest.asgi import MetricsApp, RestApp
from mlpserve.runtime.credentials import Credentials, Source
from mlpserve.runtime.http import HttpListener
from mlpserve.runtime.lifecycle import Listening, Stop
from mlpserve.runtime.worker_channel import WorkerChannel
from mlpserve.serving.monitoring import logs
from mlpserve.serving.monitoring.metrics import Snapshot
from mlpserve.serving.monitoring.sampling import tracing_is_asked_for
from mlpserve.serving.service import Service
from mlpserve.serving.settings import Settings


async def work(
    service: Service, source: Source, stop: Stop, listening: Listening, *, shared: bool
) -> None:
    settings = service.settings
    await service.repository.start()
    if not service.repository.entries:
        logs.log("no models yet", logging.WARNING, folder=str(settings.models))
    # Predictions need neither grpcio nor FastAPI, so REST answers them while those are imported.
    pages: asyncio.Future[ASGIApp] = asyncio.get_running_loop().create_future()
    rest = HttpListener(service, RestApp(service, pages), source.current.tls, fast=True)
    bound = {"http_port": await rest.start(settings.http_port, shared)}
    rpc = (await _import("mlpserve.runtime.grpcio")).GrpcListener(service, source.current.tls)
    bound["grpc_port"] = rpc.start(shared)
    listeners = {"the REST port": rest, "the gRPC port": rpc}
    if settings.metrics_port is not None:
        apart = HttpListener(service, MetricsApp(service, pages), fast=False)
        bound["metrics_port"] = await apart.start(settings.metrics_port, shared)
        listeners["the metrics port"] = apart

    def rotate(credentials: Credentials) -> None:
        service.keys = credentials.keys
        for port in (rest, rpc):
            port.rotate(credentials.tls)

    source.subscribe(rotate)
    if tracing_is_asked_for():
        service.tracer = (await _import("mlpserve.serving.monitoring.tracing")).Tracer()
    service.settings = settings.model_copy(update=bound)
    pages.set_result((await _import("mlpserve.rest.app")).build_app(service))
    listening(service.settings)
    # Requests make few cycles. Left alone, the collector would walk every imported module for them.
    gc.freeze()
    gc.set_threshold(20_000)
    watch = asyncio.create_task(service.repository.watch())
    failing = {name: port.failing for name, port in listeners.items()} | _parts(service, watch)
    # Another worker would answer the probes, so one of several leaves, and is replaced.
    checks = asyncio.create_task(service.liveness.watch(failing, stop.now if shared else None))
    if service.recording:
        service.recording.start(service.repository.entries)
    await stop.asked.wait()

    service.draining = True
    checks.cancel()
    logs.log("draining", seconds=0 if stop.hurry.is_set() else settings.drain)
    rest.retire()
    await asyncio.wait([asyncio.create_task(stop.hurry.wait())], timeout=settings.drain)
    watch.cancel()
    await asyncio.gather(*(port.stop(settings.request_timeout) for port in listeners.values()))
    if service.tracer:
        await service.tracer.close()
    if service.recording:
        await service.recording.close()
    logs.log("stopped")


def _parts(service: Service, watch: asyncio.Task[None]) -> dict[str, Callable[[], bool]]:
    """Whether each part besides the ports is failing at this moment."""
    repository, poll = service.repository, service.settings.poll
    return {
        "the watch on the models folder": lambda: (
            watch.done() or monotonic() - repository.looked > poll + 1
        ),
        "the GPU": lambda: any(e.live and e.live.fault for e in repository.entries.values()),
    }


async def _import(name: str) -> ModuleType:
    """Import on a thread, which hands the interpreter to the loop as soon as a request needs it."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(usual / 50)
    try:
        return await asyncio.to_thread(import_module, name)
    finally:
        sys.setswitchinterval(usual)


async def _supervised(end: socket.socket) -> int:
    channel, stop = await WorkerChannel.over(end), Stop()
    kind, start = await channel.receive()
    if kind == "closed":
        return 0
    settings: Settings = start[0]
    source = Source(start[1])
    logs.configure(settings.log_format)
    scrapes: deque[asyncio.Future[Snapshot]] = deque()

    def gather() -> Awaitable[Snapshot]:
        scrapes.append(asyncio.get_running_loop().create_future())
        channel.send("gather")
        return asyncio.shield(scrapes[-1])

    async def listen() -> None:
        while (message := await channel.receive())[0] != "closed":
            if message[0] == "report":
                channel.send("snapshot", await service.snapshot())
            elif message[0] == "credentials":
                source.replace(message[1])
            elif message[0] == "checksums":
                checksums.known |= message[1]
            else:
                scrapes.popleft().set_result(message[1])
        stop.now()  # the supervisor has died, and no worker outlives it

    service = Service(settings, source.current.keys, gather, worker=start[2])
    checksums = service.repository.checksums
    checksums.known, checksums.announce = start[3], partial(channel.send, "checksums")
    listener = asyncio.create_task(listen())
    try:
        await work(service, source, stop, lambda _: channel.send("listening"), shared=True)
    except MlpserveError as error:
        channel.send("failed", error)
        await asyncio.wait([listener], timeout=1)
        return 1
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the supervisor reloads for us
    sys.exit(uvloop.run(_supervised(socket.socket(fileno=int(sys.argv[1])))))
