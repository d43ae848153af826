"""The handlers, served by grpcio."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, NoReturn

import grpc

from mlpserve.errors import MlpserveError
from mlpserve.protocol.grpc_status import status_of
from mlpserve.rpc.calls import Context
from mlpserve.rpc.gathering import Gathering
from mlpserve.rpc.handlers import MODEL_INFER, Handlers, Stream, Unary, unsupported
from mlpserve.serving.request import RequestContext

_Servicing = grpc.aio.ServicerContext[bytes, bytes]


class _Context:
    __slots__ = ("_call",)

    def __init__(self, call: _Servicing) -> None:
        self._call = call

    def headers(self) -> dict[bytes, bytes]:
        return _headers(self._call.invocation_metadata())

    def timeout(self) -> float:
        remaining = self._call.time_remaining()
        return math.inf if remaining is None else remaining

    async def watch(self, call: RequestContext, answer: asyncio.Future[bytes]) -> None:
        """grpcio cancels the handler, and with it the future that the handler awaits."""


class Dispatcher(grpc.GenericRpcHandler):
    def __init__(self, handlers: Handlers) -> None:
        self._gathering = gathering = Gathering(asyncio.get_running_loop())
        self._methods = {
            path: _unary(handle, gathering if path == MODEL_INFER else None)
            for path, handle in handlers.unary.items()
        }
        self._methods |= {path: _stream(handle) for path, handle in handlers.streams.items()}
        self._keys = handlers.keys
        self._unread = {path: _stream(_unread(handlers, path)) for path in self._methods}

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        methods = self._methods
        if self._keys.required and not self._keys.admit(_headers(details.invocation_metadata)):
            methods = self._unread
        elif details.method == MODEL_INFER:
            self._gathering.expect()
        if method := methods.get(details.method):
            return method

        async def refuse(payloads: AsyncIterator[bytes], call: Any) -> None:
            await _abort(call, unsupported(details.method))

        return grpc.stream_stream_rpc_method_handler(refuse)


def _headers(pairs: Any) -> dict[bytes, bytes]:
    return {key.encode(): value.encode() for key, value in pairs or () if isinstance(value, str)}


def _unread(handlers: Handlers, path: str) -> Stream:
    """A method for callers with no key, as if their message were empty.

    grpcio would otherwise buffer all of it first. Only health checks answer such a caller.
    """

    async def empty() -> AsyncIterator[bytes]:
        yield b""

    async def unary(_: AsyncIterator[bytes], context: Context) -> AsyncGenerator[bytes, None]:
        yield await handlers.unary[path](b"", context)

    if path in handlers.unary:
        return unary
    return lambda _, context: handlers.streams[path](empty(), context)


def _unary(handle: Unary, gathering: Gathering | None) -> Any:
    async def method(payload: bytes, call: Any) -> bytes:
        if gathering:
            await gathering.join(len(payload))
        try:
            return await handle(payload, _Context(call))
        except MlpserveError as error:
            del payload  # grpcio keeps these frames in a cycle, until the collector runs
            await _abort(call, error.with_traceback(None))

    return grpc.unary_unary_rpc_method_handler(method)


def _stream(handle: Stream) -> Any:
    async def method(payloads: AsyncIterator[bytes], call: Any) -> None:
        try:
            async with aclosing(handle(payloads, _Context(call))) as replies:
                async for reply in replies:
                    await call.write(reply)
        except MlpserveError as error:
            await _abort(call, error)

    return grpc.stream_stream_rpc_method_handler(method)


async def _abort(call: _Servicing, error: MlpserveError) -> NoReturn:
    """With `set_code`, headers and a message would go first, and no client would retry."""
    code, message, trailers = status_of(error)
    await call.abort(code, message, tuple(trailers))
