"""From an accepted call to its handler, by way of the API key."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial

from mlpserve.errors import MlpserveError, Unauthenticated, Unsupported, quote
from mlpserve.protocol.grpc_status import status_of
from mlpserve.rpc.core import Call
from mlpserve.rpc.handlers import Handler, Handlers
from mlpserve.rpc.predictions import Stream, Unary
from mlpserve.serving.body_limits import BodyLimits
from mlpserve.serving.request import RequestContext, internal_error
from mlpserve.serving.service import Service
from mlpserve_proto import SERVICE

_INFER = f"/{SERVICE}/ModelInfer".encode()
_STREAM_INFER = f"/{SERVICE}/ModelStreamInfer".encode()


class Dispatcher:
    """No message is read from a caller who lacks a required key, as grpcio would buffer it all."""

    def __init__(self, service: Service) -> None:
        self._service, self._handlers = service, Handlers(service)
        self._streams: set[Stream] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def accept(self, call: Call) -> None:
        service, refusal = self._service, None
        if service.keys.required:
            try:
                service.keys.check(call.headers())
            except Unauthenticated as error:
                refusal = error.with_traceback(None)
        if call.method != _INFER:
            self._accept_other(call, refusal)
        elif refusal:
            RequestContext(service, "grpc", Unary(service, call)).fail(refusal)
        else:
            call.receive(Unary(service, call).received)

    def end_streams(self) -> None:
        """Open streams answer what they have read, and then end."""
        self._handlers.stopping = True
        for stream in [*self._streams]:
            stream.shut_down()

    def end_revoked_streams(self) -> None:
        for stream in [*self._streams]:
            if not self._service.keys.admit(stream.call.headers()):
                stream.shut_down(Unauthenticated("the API key is no longer valid"))

    def _accept_other(self, call: Call, refusal: Unauthenticated | None) -> None:
        path, limits = call.method.decode(errors="replace"), self._service.body_limits
        if handler := self._handlers.public.get(path):
            self._run(call, handler, _empty_message() if refusal else _messages(call, limits))
        elif call.method != _STREAM_INFER and path not in self._handlers.guarded:
            name = quote(path.rpartition("/")[2])
            call.fail(*status_of(Unsupported(f"mlpserve does not support the method {name}")))
        elif refusal:
            call.fail(*status_of(refusal))
        elif call.method != _STREAM_INFER:
            self._run(call, self._handlers.guarded[path], _messages(call, limits))
        else:
            self._streams.add(stream := Stream(self._service, call))
            call.watch(partial(self._forget, stream))
            stream.shut_down() if self._handlers.stopping else stream.advance()

    def _forget(self, stream: Stream) -> None:
        self._streams.remove(stream)
        stream.advance()  # which drops its unsent replies

    def _run(self, call: Call, handler: Handler, messages: AsyncIterator[bytes]) -> None:
        self._tasks.add(task := asyncio.create_task(_answer(call, handler, messages)))
        task.add_done_callback(self._tasks.remove)
        call.watch(task.cancel)


async def _answer(call: Call, handler: Handler, messages: AsyncIterator[bytes]) -> None:
    try:
        async with aclosing(handler(messages)) as replies:
            async for reply in replies:
                call.send(reply, (sent := asyncio.Event()).set)
                await sent.wait()
        call.finish()
    except Exception as error:
        call.fail(*status_of(error if isinstance(error, MlpserveError) else internal_error(error)))


async def _messages(call: Call, limits: BodyLimits) -> AsyncIterator[bytes]:
    arrived: asyncio.Queue[bytes | None] = asyncio.Queue()
    call.receive(arrived.put_nowait)
    while (message := await arrived.get()) is not None:
        yield limits.inflated(message)
        call.receive(arrived.put_nowait)


async def _empty_message() -> AsyncIterator[bytes]:
    yield b""
