"""The REST and metrics ports: uvicorn's HTTP protocol, with the fast path on the first."""

import asyncio
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from mlpserve.base.busy_poll import BusyPoll
from mlpserve.rest.uvicorn_protocol.connection import Connection
from mlpserve.rest.uvicorn_protocol.fast_path import FastConnection
from mlpserve.rest.uvicorn_protocol.heads import HeadParser
from mlpserve.runtime import ports
from mlpserve.runtime.credentials import Tls
from mlpserve.serving.service import Service

# libuv accepts one connection for each handle in a turn of the loop. With one handle, the last of a
# burst of new clients would wait for as many batches as there are clients.
_ACCEPTORS = 16


class HttpListener:
    def __init__(
        self, service: Service, app: ASGIApp, tls: Tls | None = None, *, fast: bool
    ) -> None:
        self._service, self._app, self._fast = service, app, fast
        self._state, self._heads = ServerState(), HeadParser(service)
        self._context = tls.context() if tls else None

    async def start(self, port: int, shared: bool) -> int:
        """Listen, and return the port."""
        settings, loop = self._service.settings, asyncio.get_running_loop()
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
        protocol: Any = partial(Connection, self._service)
        if self._fast:
            protocol = partial(FastConnection, self._service, self._heads, BusyPoll(loop))
        connect = partial(protocol, config=config, server_state=self._state, app_state={})
        tls: dict[str, Any] = {}
        if self._context:
            self._context.sni_callback = self._use_latest_context
            tls = {"ssl": self._context, "ssl_handshake_timeout": settings.client_timeout}
        bound = ports.bind(settings.host, port, shared=shared)
        self._socket = bound.fileno()
        self._servers = [
            await loop.create_server(connect, sock=handle, backlog=ports.BACKLOG, **tls)
            for handle in [bound, *(bound.dup() for _ in range((_ACCEPTORS - 1) * self._fast))]
        ]
        return int(bound.getsockname()[1])

    def failing(self) -> bool:
        return not self._servers[0].is_serving() or ports.unattended(self._socket)

    def rotate(self, tls: Tls | None) -> None:
        """Connections that are open keep their certificate."""
        self._heads.forget()
        self._context = tls.context() if tls else None

    def _use_latest_context(self, connection: Any, *_: object) -> None:
        """Called in each handshake, even if the client names no server."""
        connection.context = self._context

    def retire(self) -> None:
        """Go on serving, but have each keep-alive client reconnect after its next reply."""
        self._state.lame_duck = True
        for connection in self._state.connections:
            connection.retire(within=0)

    async def stop(self, grace: float) -> None:
        """Stop listening, and give accepted requests `grace` seconds to finish."""
        for server in self._servers:
            server.close()
        for connection in [*self._state.connections]:
            connection.shutdown()
        deadline = asyncio.get_running_loop().time() + grace
        while self._state.connections and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)
