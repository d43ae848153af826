"""The default front end: uvicorn for REST, and grpcio for gRPC."""

import asyncio
from functools import partial
from typing import Any

import grpc
import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from mlpserve.rest.fast import FastConnection, Planner
from mlpserve.rpc.grpcio import Dispatcher
from mlpserve.rpc.handlers import Handlers
from mlpserve.runtime import ports
from mlpserve.serving.service import Service
from mlpserve.serving.settings import MAX_HEADER_BYTES, Settings

BACKLOG = 4096
MAX_STREAMS = 1024  # calls in flight on one gRPC connection


class StandardFrontend:
    def __init__(self, service: Service, app: ASGIApp, handlers: Handlers) -> None:
        self._service, self._app, self._handlers = service, app, handlers
        self._state = ServerState()

    async def start(self, shared: bool) -> tuple[int, int]:
        """Listen, and return the REST and gRPC ports."""
        settings = self._service.settings
        config = uvicorn.Config(
            self._app,
            http="httptools",
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
        )
        # uvicorn's own Server would take the signals, and could not drain in step with gRPC.
        connect = partial(
            FastConnection,
            self._service,
            Planner(self._service),
            config=config,
            server_state=self._state,
            app_state={},
        )
        tls: dict[str, Any] = {}
        if settings.tls_cert:
            tls = {"ssl": settings.tls_context(), "ssl_handshake_timeout": settings.client_timeout}
        listener = ports.bind(settings.host, settings.http_port, shared=shared)
        loop = asyncio.get_running_loop()
        self._http = await loop.create_server(connect, sock=listener, backlog=BACKLOG, **tls)
        self._grpc = grpc.aio.server(
            handlers=[Dispatcher(self._handlers)], options=_grpc_options(settings, shared)
        )
        grpc_port = self._bind_grpc(settings)
        await self._grpc.start()
        return listener.getsockname()[1], grpc_port

    def retire(self) -> None:
        """Go on serving, but have each keep-alive client reconnect after its next reply."""
        self._state.lame_duck = True
        for connection in self._state.connections:
            connection.retire(within=0)

    async def stop(self, grace: float) -> None:
        """Stop listening, and give accepted requests `grace` seconds to finish."""
        self._http.close()
        for connection in [*self._state.connections]:
            connection.shutdown()
        deadline = asyncio.get_running_loop().time() + grace
        await self._grpc.stop(grace)
        while self._state.connections and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)

    def _bind_grpc(self, settings: Settings) -> int:
        address = ports.join(settings.host, settings.grpc_port)
        try:
            if not (settings.tls_cert and settings.tls_key):
                return self._grpc.add_insecure_port(address)
            authority = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
            identity = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            credentials = grpc.ssl_server_credentials([identity], authority, bool(authority))
            return self._grpc.add_secure_port(address, credentials)
        except RuntimeError:
            raise ports.unusable(settings.host, settings.grpc_port, "it is in use") from None


def _grpc_options(settings: Settings, shared: bool) -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", int(shared)),
        ("grpc.max_receive_message_length", settings.max_request_bytes),
        ("grpc.absolute_max_metadata_size", MAX_HEADER_BYTES),
        ("grpc.max_metadata_size", MAX_HEADER_BYTES),
        ("grpc.max_concurrent_streams", MAX_STREAMS),
        ("grpc.server_handshake_timeout_ms", int(settings.client_timeout * 1000)),
        ("grpc.max_connection_idle_ms", int(settings.keep_alive * 1000)),
        ("grpc.enable_channelz", 0),
        # Past these, grpcio cancels calls at random; the batcher's queue does that job here.
        ("grpc.server.max_pending_requests", 65_536),
        ("grpc.server.max_pending_requests_hard_limit", 65_536),
    ]
