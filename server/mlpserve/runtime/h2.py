"""The optional front end: h2corn serves the same application and gRPC handlers on both ports."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import Any

import h2corn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlpserve.rpc.asgi import RpcApp
from mlpserve.rpc.handlers import Handlers
from mlpserve.runtime import ports
from mlpserve.runtime.standard import BACKLOG, MAX_STREAMS
from mlpserve.serving.service import Service
from mlpserve.serving.settings import MAX_HEADER_BYTES


class H2Frontend:
    """Has the methods of `StandardFrontend`."""

    def __init__(self, service: Service, app: ASGIApp, handlers: Handlers) -> None:
        self._settings = service.settings
        self._rest, self._rpc = app, RpcApp(handlers, service.intake)
        self._retired = False

    async def start(self, shared: bool) -> tuple[int, int]:
        settings = self._settings
        listeners = [
            ports.bind(settings.host, port, shared=shared)
            for port in (settings.http_port, settings.grpc_port)
        ]
        http_port, self._grpc_port = (listener.getsockname()[1] for listener in listeners)
        for listener in listeners:
            listener.listen(BACKLOG)
        config = h2corn.Config(
            bind=tuple(f"fd://{listener.detach()}" for listener in listeners),
            backlog=BACKLOG,
            grpc=True,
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
            limit_request_head_size=MAX_HEADER_BYTES,
            limit_request_field_size=MAX_HEADER_BYTES,
            h2_max_header_list_size=MAX_HEADER_BYTES,
            timeout_keep_alive=settings.keep_alive,
            timeout_handshake=settings.client_timeout,
            timeout_request_header=settings.client_timeout,
            timeout_request_body_idle=settings.client_timeout,
            h2_timeout_response_stall=settings.client_timeout,
            timeout_graceful_shutdown=settings.request_timeout,
        )
        application: Any = self._dispatch
        self._server = h2corn.Server(application, config)
        self._serving = asyncio.create_task(self._server.serve())
        await self._server.wait_started()
        return http_port, self._grpc_port

    def retire(self) -> None:
        self._retired = True

    async def stop(self, grace: float) -> None:
        self._server.shutdown()
        await self._serving

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return None
        if scope["server"][1] == self._grpc_port:
            return await self._rpc(scope, receive, send)
        closing = self._retired and scope["http_version"] == "1.1"
        return await self._rest(scope, receive, partial(_closing, send) if closing else send)


def _closing(send: Send, message: Message) -> Awaitable[None]:
    if message["type"] == "http.response.start":
        message["headers"] = [*message["headers"], (b"connection", b"close")]
    return send(message)
