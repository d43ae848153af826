"""The ASGI application: checks the API key, answers predictions, and leaves the rest to FastAPI."""

import asyncio
from collections.abc import Mapping
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from mlpserve.errors import Forbidden, MlpserveError, Unauthenticated
from mlpserve.protocol.http import JSON, Reply, error_reply
from mlpserve.rest import routes
from mlpserve.rest.hosts import Hosts
from mlpserve.serving.batch import Abandoned
from mlpserve.serving.body_limits import Body
from mlpserve.serving.monitoring.logs import request_id
from mlpserve.serving.request import RequestContext
from mlpserve.serving.service import Service

_OPEN_PATHS = {"/", "/docs", "/console"}
_HEALTH = ("/health/", "/v2/health/")
_METRICS_ONLY: Reply = (404, JSON, b'{"error":"this port has only /metrics and /health/"}')
_OPEN_FOLDERS = (*_HEALTH, "/docs/", "/console/")
_POST_ONLY: Reply = (405, (*JSON, (b"allow", b"POST")), b'{"error":"predictions take POST"}')


class RestApp:
    def __init__(self, service: Service, pages: asyncio.Future[ASGIApp]) -> None:
        """`pages` is FastAPI. Its routes, readiness among them, wait until start-up is over."""
        self._service, self._pages = service, pages
        self._hosts = Hosts(service.settings, service.keys.required)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers = scope["path"], dict(scope["headers"])
        if refusal := _foreign(self._hosts, path, headers):
            return await _send(refusal, send)
        if route := routes.match(path):
            post = scope["method"] == "POST"
            return await _send(
                await self._predict(route, headers, receive) if post else _POST_ONLY, send
            )
        if path not in _OPEN_PATHS and not path.startswith(_OPEN_FOLDERS):
            try:
                self._service.keys.check(headers)
            except Unauthenticated as error:
                return await _send(error_reply(error), send)
        pages = await asyncio.shield(self._pages)
        return await pages(scope, receive, send)

    async def _predict(
        self, route: routes.Route, headers: Mapping[bytes, bytes], receive: Receive
    ) -> Reply:
        service = self._service
        answer: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        request = RequestContext(service, "rest", answer, id=request_id(routes.request_id(headers)))
        if service.tracer:
            request = service.tracer.follow(request, headers.get(b"traceparent"))
        try:
            try:
                service.keys.check(headers)
                decode, timeout = routes.decoder(route, headers), routes.timeout(headers)
                payload = await read_body(service, headers, receive)
                request.restart(timeout)
                name, version, _ = route
                waits = service.submit(request, name, version, decode, payload, len(payload))
                del payload
                if waits:
                    await _unless_disconnected(answer, receive)
            except MlpserveError as error:
                request.fail(error)
            if answer.cancelled():
                raise Abandoned("the caller left")
            status, own, content = await answer
            return status, (*own, (b"x-request-id", request.id.encode())), content
        except MlpserveError as error:
            # The traceback holds this frame, which holds the error: a cycle, with the rows in it.
            return error_reply(error.with_traceback(None), request.id)


class MetricsApp:
    """The port for metrics and health, which needs no key."""

    def __init__(self, service: Service, pages: asyncio.Future[ASGIApp]) -> None:
        self._hosts, self._pages = Hosts(service.settings, keyed=False), pages

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path != "/metrics" and not path.startswith(_HEALTH):
            return await _send(_METRICS_ONLY, send)
        if refusal := _foreign(self._hosts, path, dict(scope["headers"])):
            return await _send(refusal, send)
        pages = await asyncio.shield(self._pages)
        return await pages(scope, receive, send)


def _foreign(hosts: Hosts, path: str, headers: Mapping[bytes, bytes]) -> Reply | None:
    try:
        if not path.startswith(_HEALTH):  # a proxy's checks may name any host
            hosts.check(headers)
    except Forbidden as error:
        return error_reply(error)
    return None


async def _unless_disconnected(answer: asyncio.Future[Reply], receive: Receive) -> None:
    """Wait for `answer`, or cancel it if the client leaves: uvicorn does not cancel a handler."""
    gone: asyncio.Future[Any] = asyncio.ensure_future(receive())
    try:
        await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        answer.cancel()


async def read_body(service: Service, headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
    """The whole body, inflated, and within the limits on size."""
    service.body_limits.check(routes.whole_number(headers, b"content-length"))
    with Body(service.body_limits, headers.get(b"content-encoding", b"")) as body:
        return await _read(body, receive)


async def _read(body: Body, receive: Receive) -> bytes:
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Abandoned("the caller left")
        body.add(message.get("body", b""))
        if not message.get("more_body"):
            return body.take()


async def _send(reply: Reply, send: Send) -> None:
    status, headers, body = reply
    length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
    await send({"type": "http.response.body", "body": body})
