"""Carrying one request at a time over HTTP/1.1, unary gRPC or a gRPC stream."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import grpc
import httptools

from mlpserve.client import rpc
from mlpserve.protocol.codec import MALFORMED
from mlpserve_loadtests.traffic import dialects
from mlpserve_loadtests.traffic.script import Script
from mlpserve_proto import SERVICE
from mlpserve_proto.inference_pb2 import ModelStreamInferResponse

# Sends the script's request of this number. Returns the reply's body, or raises `Failure`.
Lane = Callable[[int], Awaitable[bytes]]

CONNECTION = "connection"
TIMEOUT = "timeout"


class Failure(Exception):
    def __init__(self, kind: str, message: str) -> None:
        self.kind, self.message = kind, message


@asynccontextmanager
async def lanes(
    script: Script, count: int, channels: int, timeout: float
) -> AsyncIterator[list[Lane]]:
    """Connected, if the server allows it. Over gRPC, the lanes share `channels` connections."""
    async with AsyncExitStack() as stack:
        links: list[_Http | _Unary | _Stream] = []
        if script.endpoint.grpc:
            for _ in range(min(channels, count)):
                channel = await stack.enter_async_context(rpc.channel(grpc.aio, script.endpoint))
                kind = _Stream if script.dialect == "stream" else _Unary
                links.append(kind(script, timeout, channel))
        else:
            tls = script.endpoint.tls_context()
            links += (_Http(script, timeout, tls) for _ in range(count))
        for link in links:
            stack.callback(link.close)
        with suppress(TimeoutError):  # any failure comes again at the first request, and counts
            async with asyncio.timeout(timeout):
                await asyncio.gather(*(link.connect() for link in links), return_exceptions=True)
        yield [links[at % len(links)].call for at in range(count)]


def _fail(answer: asyncio.Future[bytes], kind: str, message: str) -> None:
    if not answer.done():
        answer.set_exception(Failure(kind, message))


async def _within(answer: asyncio.Future[bytes], seconds: float) -> bytes:
    timer = answer.get_loop().call_later(seconds, _fail, answer, TIMEOUT, "no reply in time")
    try:
        return await answer
    finally:
        timer.cancel()


class _Connection(asyncio.Protocol):
    """Bare httptools on ready-made bytes, so that one process can keep up with one server."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.answer: asyncio.Future[bytes] | None = None
        self._parser = httptools.HttpResponseParser(self)  # type: ignore[arg-type,unused-ignore]
        self._parts: list[bytes] = []

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if self.answer:
            _fail(self.answer, CONNECTION, str(error or "the server closed the connection"))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.connection_lost(error)
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._parts.append(body)

    def on_message_complete(self) -> None:
        body, status = b"".join(self._parts), self._parser.get_status_code()
        self._parts.clear()
        if not self._parser.should_keep_alive():
            self.transport.close()
        if self.answer and status != 200:
            _fail(self.answer, f"HTTP {status}", dialects.error_text(body))
        elif self.answer and not self.answer.done():
            self.answer.set_result(body)


class _Http:
    def __init__(self, script: Script, timeout: float, tls: Any) -> None:
        self._script, self._timeout, self._tls = script, timeout, tls
        self._loop = asyncio.get_running_loop()
        self._connection: _Connection | None = None

    async def connect(self) -> _Connection:
        host, port = self._script.endpoint.host, self._script.endpoint.port
        try:
            async with asyncio.timeout(self._timeout):
                made = await self._loop.create_connection(_Connection, host, port, ssl=self._tls)
        except OSError as error:
            raise Failure(CONNECTION, str(error) or "no connection in time") from None
        self._connection = made[1]
        return made[1]

    async def call(self, request: int) -> bytes:
        connection = self._connection
        if connection is None or connection.transport.is_closing():
            connection = await self.connect()
        answer = connection.answer = self._loop.create_future()
        if connection.transport.is_closing():
            raise Failure(CONNECTION, "the server closed the connection")
        connection.transport.write(self._script.payloads[request])
        try:
            return await _within(answer, self._timeout)
        except Failure as failure:
            if failure.kind == TIMEOUT:  # or its reply would be taken for the next request's
                self.close()
            raise

    def close(self) -> None:
        if self._connection:
            self._connection.transport.abort()
            self._connection = None


class _Unary:
    def __init__(self, script: Script, timeout: float, channel: Any) -> None:
        self._payloads, self._timeout = script.payloads, timeout
        self._metadata = (*script.endpoint.headers.items(),) or None
        self._infer = channel.unary_unary(f"/{SERVICE}/ModelInfer")
        self.connect = channel.channel_ready

    async def call(self, request: int) -> bytes:
        payload = self._payloads[request]
        try:
            reply: bytes = await self._infer(
                payload, timeout=self._timeout, metadata=self._metadata
            )
        except grpc.RpcError as error:
            raise Failure(*_status(error)) from None
        return reply

    def close(self) -> None:
        """Its calls end with the channel."""


class _Stream:
    """Replies may come in any order, so they are matched by id."""

    def __init__(self, script: Script, timeout: float, channel: Any) -> None:
        self._payloads, self._timeout = script.payloads, timeout
        self._metadata = (*script.endpoint.headers.items(),)
        self._open = channel.stream_stream(f"/{SERVICE}/ModelStreamInfer")
        self._loop = asyncio.get_running_loop()
        self._waiting: defaultdict[str, deque[asyncio.Future[bytes]]] = defaultdict(deque)
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._reader: asyncio.Task[None] | None = None
        self.connect = channel.channel_ready

    async def call(self, request: int) -> bytes:
        if self._reader is None or self._reader.done():
            self._outbox = asyncio.Queue()
            self._reader = asyncio.create_task(self._read())
        answer = self._loop.create_future()
        self._waiting[str(request)].append(answer)
        self._outbox.put_nowait(self._payloads[request])
        return await _within(answer, self._timeout)

    def close(self) -> None:
        if self._reader:
            self._reader.cancel()

    async def _read(self) -> None:
        async def outgoing(outbox: asyncio.Queue[bytes]) -> AsyncIterator[bytes]:
            while True:
                yield await outbox.get()

        stream = self._open(outgoing(self._outbox), metadata=self._metadata)
        ending = CONNECTION, "the server ended the stream"
        try:
            async for payload in stream:
                self._deliver(payload)
        except grpc.RpcError as error:
            ending = _status(error)
        except MALFORMED:
            ending = "stream error", "the reply is not a ModelStreamInferResponse to a request"
        finally:
            stream.cancel()
            while self._waiting:
                for answer in self._waiting.popitem()[1]:
                    _fail(answer, *ending)

    def _deliver(self, payload: bytes) -> None:
        reply = ModelStreamInferResponse.FromString(payload)
        id = reply.infer_response.id or next(iter(self._waiting), "")  # an error may have none
        answer = self._waiting[id].popleft()
        if not self._waiting[id]:
            del self._waiting[id]
        if reply.error_message:
            _fail(answer, "stream error", dialects.printable(reply.error_message))
        elif not answer.done():
            answer.set_result(payload)


def _status(error: Any) -> tuple[str, str]:
    late = error.code() is grpc.StatusCode.DEADLINE_EXCEEDED
    return TIMEOUT if late else f"gRPC {error.code().name}", dialects.printable(
        error.details() or ""
    )
