"""One serving process, from loading its models to draining. Run as a module by the supervisor."""

import asyncio
import gc
import socket
import sys
from collections import deque
from collections.abc import Awaitable
from importlib import import_module
from types import ModuleType

import uvloop
from starlette.types import ASGIApp

from mlpserve.errors import MlpserveError
from mlpserve.rest.asgi import RestApp
from mlpserve.runtime.http import HttpListener
from mlpserve.runtime.lifecycle import Listening, Stop
from mlpserve.runtime.worker_channel import WorkerChannel
from mlpserve.serving.api_keys import Keys
from mlpserve.serving.monitoring import logs
from mlpserve.serving.monitoring.metrics import Snapshot
from mlpserve.serving.service import Service
from mlpserve.serving.settings import Settings


async def work(service: Service, stop: Stop, listening: Listening, *, shared: bool) -> None:
    settings = service.settings
    await service.repository.start()
    # Predictions need neither grpcio nor FastAPI, so REST answers them while those are imported.
    pages: asyncio.Future[ASGIApp] = asyncio.get_running_loop().create_future()
    rest = HttpListener(service, RestApp(service, pages))
    bound = {"http_port": await rest.start(shared)}
    rpc = (await _import("mlpserve.runtime.grpcio")).GrpcListener(service)
    bound["grpc_port"] = rpc.start(shared)
    service.settings = settings.model_copy(update=bound)
    pages.set_result((await _import("mlpserve.rest.app")).build_app(service))
    listening(*bound.values())
    # Requests make few cycles. Left alone, the collector would walk every imported module for them.
    gc.freeze()
    gc.set_threshold(20_000)
    watch = asyncio.create_task(service.repository.watch())
    if service.recording:
        service.recording.start(service.repository.entries)
    await stop.asked.wait()

    service.draining = True
    logs.log("draining", seconds=0 if stop.hurry.is_set() else settings.drain)
    rest.retire()
    await asyncio.wait([asyncio.create_task(stop.hurry.wait())], timeout=settings.drain)
    watch.cancel()
    await asyncio.gather(*(port.stop(settings.request_timeout) for port in (rest, rpc)))
    if service.recording:
        await service.recording.close()
    logs.log("stopped")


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
    keys: Keys = start[1]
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
            else:
                scrapes.popleft().set_result(message[1])
        stop.now()  # the supervisor has died, and no worker outlives it

    service = Service(settings, keys, gather, worker=start[2])
    listener = asyncio.create_task(listen())
    try:
        await work(service, stop, lambda *_: channel.send("listening"), shared=True)
    except MlpserveError as error:
        channel.send("failed", error)
        await asyncio.wait([listener], timeout=1)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(uvloop.run(_supervised(socket.socket(fileno=int(sys.argv[1])))))
