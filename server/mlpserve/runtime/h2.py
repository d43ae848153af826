"""The gRPC port, served by h2corn: the same handlers, and the REST application over HTTP/2.

HTTP/1 stays with uvicorn. h2corn 2.0 refuses HTTP/1.0, does not report an HTTP/1.1 client that has
left, and has one timeout for both slow headers and keep-alive.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any

import h2corn
from starlette.types import ASGIApp, Receive, Scope, Send

from mlpserve.rpc.asgi import RpcApp
from mlpserve.rpc.handlers import Handlers
from mlpserve.runtime import ports
from mlpserve.serving.service import Service
from mlpserve.serving.settings import MAX_HEADER_BYTES, MAX_STREAMS

_HANDSHAKE_SECONDS = 3  # shutdown waits this long for a connection that has sent nothing


class H2Listener:
    def __init__(self, service: Service, app: ASGIApp, handlers: Handlers) -> None:
        self._settings, self._methods = service.settings, {*handlers.unary, *handlers.streams}
        self._rest, self._rpc = app, RpcApp(handlers, service.body_limits)

    async def start(self, shared: bool) -> int:
        settings = self._settings
        bound = ports.bind(settings.host, settings.grpc_port, shared=shared)
        port: int = bound.getsockname()[1]
        bound.listen(ports.BACKLOG)
        config = h2corn.Config(
            bind=(f"fd://{bound.detach()}",),
            backlog=ports.BACKLOG,
            grpc=True,
            http1=False,
            lifespan="off",
            access_log=False,
            date_header=False,
            log_format="json",
            runtime_threads=1,
            certfile=settings.tls_cert,
            keyfile=settings.tls_key,
            ca_certs=settings.tls_client_ca,
            cert_reqs="required" if settings.tls_client_ca else "none",
            max_concurrent_streams=MAX_STREAMS,
            max_request_body_size=0,  # the application counts, and says why it refuses
            h2_max_header_list_size=MAX_HEADER_BYTES,
            timeout_keep_alive=settings.keep_alive,
            timeout_handshake=min(settings.client_timeout, _HANDSHAKE_SECONDS),
            timeout_request_header=settings.client_timeout,
            timeout_request_body_idle=settings.client_timeout,
            h2_timeout_response_stall=settings.client_timeout,
            timeout_graceful_shutdown=settings.request_timeout,
        )
        application: Any = self._dispatch
        self._server = h2corn.Server(application, config)
        self._serving = asyncio.create_task(self._server.serve())
        await self._server.wait_started()
        return port

    async def stop(self, grace: float) -> None:
        self._server.shutdown()
        await self._serving

    def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] != "http":
            return asyncio.sleep(0)
        grpc = scope["path"] in self._methods or _speaks_grpc(scope)
        return (self._rpc if grpc else self._rest)(scope, receive, send)


def _speaks_grpc(scope: Scope) -> bool:
    return bool(dict(scope["headers"]).get(b"content-type", b"").startswith(b"application/grpc"))
