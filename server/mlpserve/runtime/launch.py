"""Starting a server: every check that can refuse comes before any model is loaded."""

import logging
import resource
from contextlib import ExitStack, suppress

import uvloop

from mlpserve.base.cores import usable_cores
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput
from mlpserve.inference.devices import require_cuda
from mlpserve.runtime import ports
from mlpserve.runtime.lifecycle import Listening, Stop
from mlpserve.runtime.supervisor import Supervisor
from mlpserve.runtime.worker import work
from mlpserve.serving.api_keys import Keys
from mlpserve.serving.monitoring import logs
from mlpserve.serving.service import Service
from mlpserve.serving.settings import API_KEYS_VARIABLE, Settings


def preflight(settings: Settings) -> tuple[Settings, Keys]:
    """Refuse what cannot work. Returns the settings with the host resolved."""
    keys, address = Keys.read(settings), ports.resolve(settings.host)
    if not (ports.is_loopback(address) or keys.required or settings.no_auth):
        raise InvalidInput(
            f"--host {settings.host} is open to other machines, and no API key is set: "
            f"use --api-keys-file or {API_KEYS_VARIABLE}, or pass --no-auth"
        )
    if settings.tls_cert:
        settings.tls_context()
    if settings.device.startswith("cuda"):
        require_cuda()
    if settings.records:
        from mlpserve.records.segments import require_writable

        require_writable(settings.records)
    # Workers bind with SO_REUSEPORT, which would share a port with another server unnoticed.
    for port in (settings.http_port, settings.grpc_port):
        ports.bind(address, port).close()
    return settings.model_copy(update={"host": address}), keys


def serve(settings: Settings, on_listening: Listening | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    if not settings.models.is_dir():
        raise InvalidInput(
            f"there is no models folder {settings.models}: train a model, or name one with --models"
        )
    settings, keys = preflight(settings)
    count = usable_cores() if settings.workers == "auto" else int(settings.workers)
    logs.configure(settings.log_format)
    with suppress(ValueError, OSError):  # the usual 1,024 descriptors are too few connections
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def listening(http_port: int, grpc_port: int) -> None:
        scheme = "https" if settings.tls_cert else "http"
        rest, grpc = (ports.join(settings.host, port) for port in (http_port, grpc_port))
        url = f"{scheme}://{rest}"
        logs.log("serving", rest=url, grpc=grpc, console=f"{url}/console", workers=count)
        if not Store(settings.models).names():
            logs.log("no models yet", logging.WARNING, folder=str(settings.models))
        if on_listening:
            on_listening(http_port, grpc_port)

    if count == 1:
        uvloop.run(_single_process(settings, keys, listening))
    else:
        uvloop.run(_supervise(settings, keys, count, listening))


async def _single_process(settings: Settings, keys: Keys, listening: Listening) -> None:
    await work(Service(settings, keys), Stop(), listening, shared=False)


async def _supervise(settings: Settings, keys: Keys, count: int, listening: Listening) -> None:
    with ExitStack() as held:
        # Bound but never listening, these keep the ports ours even while every worker is down.
        http_port, grpc_port = (
            held.enter_context(ports.bind(settings.host, port, shared=True)).getsockname()[1]
            for port in (settings.http_port, settings.grpc_port)
        )
        settings = settings.model_copy(update={"http_port": http_port, "grpc_port": grpc_port})
        await Supervisor(settings, keys, count).run(listening)
