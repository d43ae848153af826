"""Starting a server: every check that can refuse comes before any model is loaded."""

import asyncio
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress

import uvloop

from mlpserve.base.cores import usable_cores
from mlpserve.errors import InvalidInput
from mlpserve.inference.devices import require_cuda
from mlpserve.runtime import ports
from mlpserve.runtime.credentials import Credentials, Source
from mlpserve.runtime.lifecycle import Listening, Stop
from mlpserve.runtime.supervisor import Supervisor
from mlpserve.runtime.worker import work
from mlpserve.serving.monitoring import logs
from mlpserve.serving.monitoring.metrics import Snapshot
from mlpserve.serving.service import Service
from mlpserve.serving.settings import API_KEYS_VARIABLE, Settings


def preflight(settings: Settings) -> tuple[Settings, Credentials]:
    """Refuse what cannot work. Returns the settings with the host resolved."""
    credentials, address = Credentials.read(settings), ports.resolve(settings.host)
    if not (ports.is_loopback(address) or credentials.keys.required or settings.no_auth):
        raise InvalidInput(
            f"--host {settings.host} is open to other machines, and no API key is set: "
            f"use --api-keys-file or {API_KEYS_VARIABLE}, or pass --no-auth"
        )
    if settings.device.startswith("cuda"):
        require_cuda()
    if settings.records:
        from mlpserve.records.segments import require_writable

        require_writable(settings.records)
    # Workers bind with SO_REUSEPORT, which would share a port with another server unnoticed.
    for port in _ports(settings).values():
        ports.bind(address, port).close()
    return settings.model_copy(update={"host": address}), credentials


def serve(
    settings: Settings,
    on_listening: Callable[[int, int], None] | None = None,
    bucket_unavailable: Callable[[], bool] = lambda: False,
) -> None:
    """Serve until SIGTERM or Ctrl-C. `on_listening` is told the REST and gRPC ports."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    if not settings.models.is_dir():
        raise InvalidInput(
            f"there is no models folder {settings.models}: train a model, or name one with --models"
        )
    settings, credentials = preflight(settings)
    count = usable_cores() if settings.workers == "auto" else int(settings.workers)
    logs.configure(settings.log_format)
    with suppress(ValueError, OSError):  # the usual 1,024 descriptors are too few connections
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def listening(bound: Settings) -> None:
        http_port, grpc_port = bound.http_port, bound.grpc_port
        scheme = "https" if settings.tls_cert else "http"
        rest, grpc = (ports.join(settings.host, port) for port in (http_port, grpc_port))
        url = f"{scheme}://{rest}"
        places = {"rest": url, "grpc": grpc, "console": f"{url}/console"}
        if bound.metrics_port:
            places["metrics"] = f"http://{ports.join(settings.host, bound.metrics_port)}/metrics"
        logs.log("serving", logging.INFO, **places, workers=count)
        if on_listening:
            on_listening(http_port, grpc_port)

    def own_counts() -> Snapshot:
        return {("bucket_unavailable",): [int(bucket_unavailable())]}

    uvloop.run(_run(settings, Source(credentials), count, listening, own_counts))


async def _run(
    settings: Settings,
    source: Source,
    count: int,
    listening: Listening,
    own_counts: Callable[[], Snapshot],
) -> None:
    """`own_counts` are those of the server as a whole, which no worker holds."""
    with ExitStack() as held:
        held.callback(asyncio.create_task(source.watch(settings)).cancel)
        if count == 1:

            async def gather() -> Snapshot:
                return await service.snapshot() | own_counts()

            service = Service(settings, source.current.keys, gather)
            return await work(service, source, Stop(), listening, shared=False)
        # Bound but never listening, these keep the ports ours even while every worker is down.
        bound = {
            name: held.enter_context(ports.bind(settings.host, port, shared=True)).getsockname()[1]
            for name, port in _ports(settings).items()
        }
        supervisor = Supervisor(settings.model_copy(update=bound), source, count, own_counts)
        return await supervisor.run(listening)


def _ports(settings: Settings) -> dict[str, int]:
    names = ("http_port", "grpc_port", "metrics_port")
    return {name: port for name in names if (port := getattr(settings, name)) is not None}
