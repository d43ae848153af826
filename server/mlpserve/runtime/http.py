"""The REST port: uvicorn's HTTP protocol, with the fast path."""

import asyncio
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from mlpserve.base.busy_poll import BusyPoll
from mlpserve.rest.uvicorn_protocol.fast_path import FastConnection
from mlpserve.rest.uvicorn_protocol.heads import HeadParser
from mlpserve.runtime import ports
from mlpserve.serving.service import Service

# libuv accepts one connection for each handle in a turn of the loop. With one handle, the last of a
# burst of new clients would wait for as many batches as there are clients.
_ACCEPTORS = 16


class HttpListener:
    def __init__(self, service: Service, app: ASGIApp) -> None:
        self._service, self._app = service, app
        self._state = ServerState()

    async def start(self, shared: bool) -> int:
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
        connect = partial(
            FastConnection,
            self._service,
            HeadParser(self._service),
            BusyPoll(loop),
            config=config,
            server_state=self._state,
            app_state={},
        )
        tls: dict[str, Any] = {}
        if settings.tls_cert:
            tls = {"ssl": settings.tls_context(), "ssl_handshake_timeout": settings.client_timeout}
        bound = ports.bind(settings.host, settings.http_port, shared=shared)
        self._servers = [
            await loop.create_server(connect, sock=handle, backlog=ports.BACKLOG, **tls)
            for handle in [bound, *(bound.dup() for _ in range(_ACCEPTORS - 1))]
        ]
        return int(bound.getsockname()[1])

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
