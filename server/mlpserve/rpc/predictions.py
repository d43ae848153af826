"""`ModelInfer` and `ModelStreamInfer`, from serialised request to serialised reply."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable

from mlpserve.errors import MlpserveError, Unavailable
from mlpserve.protocol import infer_grpc
from mlpserve.rpc.calls import Context, authorise, parse
from mlpserve.serving.request import RequestContext
from mlpserve.serving.service import Service
from mlpserve_proto import inference_pb2 as pb

_READ_AHEAD = 256  # requests of one stream that may await their replies
_READ_AHEAD_BYTES = 64 * 1024  # after a larger one, the stream catches up before it reads on


class Predictions:
    def __init__(self, service: Service, stopping: asyncio.Event) -> None:
        self._service, self._stopping = service, stopping
        self._future = asyncio.get_running_loop().create_future

    async def unary(self, payload: bytes, context: Context) -> bytes:
        answer: asyncio.Future[bytes] = self._future()
        call = RequestContext(self._service, "grpc", answer, context.timeout())
        if slow := self._submit(call, payload, context)[1]:
            await slow
        if call.may_wait:
            await context.watch(call, answer)
        try:
            return await answer
        finally:
            del answer, call  # an error holds this frame, so these would make a cycle

    async def stream(
        self, payloads: AsyncIterator[bytes], context: Context
    ) -> AsyncGenerator[bytes, None]:
        authorise(self._service, context)
        strict = context.headers().get(b"triton_grpc_error") == b"true"
        waiting: deque[tuple[asyncio.Future[bytes], str]] = deque()
        arrived, room = asyncio.Event(), asyncio.Event()

        async def read() -> None:
            async for payload in payloads:
                answer: asyncio.Future[bytes] = self._future()
                call = RequestContext(self._service, "grpc", answer)
                request_id, slow = self._submit(call, payload, None)
                if slow:
                    await slow
                waiting.append((answer, request_id))
                arrived.set()
                if len(waiting) >= _READ_AHEAD or len(payload) > _READ_AHEAD_BYTES:
                    room.clear()
                    await room.wait()

        reader, stopping = asyncio.create_task(read()), asyncio.create_task(self._stopping.wait())
        reader.add_done_callback(lambda _: arrived.set())
        stopping.add_done_callback(lambda _: reader.cancel())
        try:
            while waiting or not reader.done():
                if not waiting:
                    arrived.clear()
                    await arrived.wait()
                    continue
                answer, request_id = waiting.popleft()
                if not waiting:
                    room.set()
                try:
                    reply = infer_grpc.stream_reply(await answer)
                except MlpserveError as error:
                    if strict:
                        raise
                    reply = infer_grpc.stream_failure(error, request_id)
                yield reply
            if reader.cancelled():
                raise Unavailable("the server is shutting down")
            reader.result()
        finally:
            stopping.cancel()
            for answer, _ in waiting:  # the client has gone, so its rows need not run
                if not answer.cancel():
                    answer.exception()

    def _submit(
        self, call: RequestContext, payload: bytes, keyed: Context | None
    ) -> tuple[str, Awaitable[None] | None]:
        """The request's id, and what `Service.submit` returns."""
        try:
            if keyed:
                authorise(self._service, keyed)
            request = parse(pb.ModelInferRequest, payload)
        except MlpserveError as error:
            call.fail(error)
            return "", None
        call.id = request_id = request.id
        name, version = request.model_name, request.model_version
        slow = self._service.submit(call, name, version, infer_grpc.decode, request, len(payload))
        return request_id, slow
