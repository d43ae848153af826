"""The handlers as an ASGI application, for an HTTP/2 server that supports trailers."""

import asyncio
import base64
import math
import re
from collections.abc import AsyncIterator, MutableMapping
from contextlib import aclosing
from typing import Any
from urllib.parse import quote as percent_encode

from starlette.types import Receive, Scope, Send

from mlpserve.errors import InvalidInput, MlpserveError
from mlpserve.protocol.grpc_status import status_of
from mlpserve.rpc.handlers import Handlers, Stream, unsupported
from mlpserve.serving.batch import Abandoned
from mlpserve.serving.body_limits import Body, BodyLimits
from mlpserve.serving.request import RequestContext, wait_unless_gone

_PREFIX = 5  # a flag for compression, then the message's length in 4 bytes
_UNITS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_TIMEOUT = re.compile(rb"([0-9]{1,8})([HMSmun])")
_GRPC = (b"content-type", b"application/grpc")
_START = {"type": "http.response.start", "status": 200, "headers": [_GRPC], "trailers": True}
_END = {"type": "http.response.body", "body": b""}
_OK = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}


class _Context:
    __slots__ = ("_headers", "_receive")

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive = receive

    def headers(self) -> dict[bytes, bytes]:
        return self._headers

    def timeout(self) -> float:
        found = _TIMEOUT.fullmatch(self._headers.get(b"grpc-timeout", b""))
        return int(found[1]) * _UNITS[found[2]] if found else math.inf

    async def watch(self, call: RequestContext, answer: asyncio.Future[bytes]) -> None:
        await wait_unless_gone(call, answer, self._receive)


class RpcApp:
    def __init__(self, handlers: Handlers, body_limits: BodyLimits) -> None:
        self._handlers, self._body_limits = handlers, body_limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, context = scope["path"], _Context(scope, receive)
        if stream := self._handlers.streams.get(path):
            return await self._stream(stream, context, receive, send)
        try:
            handle = self._handlers.unary.get(path)
            if handle is None:
                raise unsupported(path)
            event = await receive()
            data = event.get("body", b"")
            size = len(data) - _PREFIX
            # Nearly always, one event holds the whole of one uncompressed message.
            whole = int.from_bytes(data[:_PREFIX]) == size < 2**32
            if whole and event.get("more_body"):
                event = await receive()
                if event.get("body") or event.get("more_body") or event["type"] != "http.request":
                    whole, event = False, {**event, "body": data + event.get("body", b"")}
            if whole:
                self._body_limits.check(size)
                payload = data[_PREFIX:]
            else:
                payload = await self._only_message(context, receive, event)
            reply = await handle(payload, context)
        except MlpserveError as error:
            # All in one frame: clients do not retry a call whose headers came before its status.
            await send(_START | {"headers": [_GRPC, *_failure(error)], "trailers": False})
            return await send(_END)
        await send(_START)
        await send({"type": "http.response.body", "body": _frame(reply)})
        return await send(_OK)

    async def _stream(
        self, handle: Stream, context: _Context, receive: Receive, send: Send
    ) -> None:
        await send(_START)
        trailers = _OK
        try:
            async with aclosing(handle(self._messages(context, receive), context)) as replies:
                async for reply in replies:
                    body = _frame(reply)
                    await send({"type": "http.response.body", "body": body, "more_body": True})
        except MlpserveError as error:
            trailers = {"type": "http.response.trailers", "headers": _failure(error)}
        await send(_END)
        await send(trailers)

    async def _only_message(
        self, context: _Context, receive: Receive, event: MutableMapping[str, Any]
    ) -> bytes:
        found = None
        async for message in self._messages(context, receive, event):
            if found is not None:
                raise InvalidInput("a unary call takes one message, not several")
            found = message
        if found is None:
            raise InvalidInput("the call holds no message")
        return found

    async def _messages(
        self, context: _Context, receive: Receive, event: MutableMapping[str, Any] | None = None
    ) -> AsyncIterator[bytes]:
        event = event or await receive()
        data, at = event.get("body", b""), 0

        async def read(most: int) -> bytes:
            """Up to `most` bytes; none only at the end of the call."""
            nonlocal event, data, at
            while at >= len(data) and event and event.get("more_body"):
                event = await receive()
                data, at = event.get("body", b""), 0
            if event and event["type"] == "http.disconnect":
                raise Abandoned("the caller left")
            piece = data[at : at + most]
            at += len(piece)
            return bytes(piece)

        while prefix := await read(_PREFIX):
            while len(prefix) < _PREFIX:
                prefix += await read(_PREFIX - len(prefix)) or _cut_short()
            left = int.from_bytes(prefix[1:])
            self._body_limits.check(left)
            encoding = context.headers().get(b"grpc-encoding", b"") if prefix[0] else b""
            with Body(self._body_limits, encoding) as body:
                while left:
                    piece = await read(left) or _cut_short()
                    body.add(piece)
                    left -= len(piece)
                message = body.take()
            yield message


def _cut_short() -> bytes:
    raise InvalidInput("the call ends inside a message")


def _frame(message: bytes) -> bytes:
    return len(message).to_bytes(_PREFIX) + message


def _failure(error: MlpserveError) -> list[tuple[bytes, bytes]]:
    code, message, trailers = status_of(error)
    headers = [
        (b"grpc-status", b"%d" % code.value[0]),
        (b"grpc-message", percent_encode(message, safe="\"',:()[]").encode()),
    ]
    for key, value in trailers:
        encoded = value.encode() if isinstance(value, str) else base64.b64encode(value)
        headers.append((key.encode(), encoded))
    return headers
