"""Every gRPC method, from serialised request to serialised reply. Either front end serves them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import orjson
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from mlpserve.errors import (
    InvalidInput,
    MlpserveError,
    ModelNotFound,
    Unavailable,
    Unsupported,
    quote,
)
from mlpserve.rpc import infer
from mlpserve.serving import describe
from mlpserve.serving.service import Call, Service
from mlpserve_proto import inference_pb2 as pb

INFERENCE = "inference.GRPCInferenceService"
HEALTH = "grpc.health.v1.Health"

_READ_AHEAD = 256  # requests of one stream that may await their replies
_READ_AHEAD_BYTES = 64 * 1024  # after a larger one, the stream catches up before it reads on
_WATCH_SECONDS = 0.2
_FINAL = pb.ModelInferResponse(
    parameters={"triton_final_response": pb.InferParameter(bool_param=True)}
).SerializeToString()

M = TypeVar("M", bound=Message)


class Context(Protocol):
    """What the handlers need of a call, whichever front end carries it."""

    def headers(self) -> dict[bytes, bytes]: ...
    def timeout(self) -> float: ...
    async def watch(self, call: Call, answer: asyncio.Future[bytes]) -> None:
        """Cancel `answer` if the client leaves first."""


class _Pending(NamedTuple):
    call: Call
    answer: asyncio.Future[bytes]
    id: str


Unary = Callable[[bytes, Context], Awaitable[bytes]]
Stream = Callable[[AsyncIterator[bytes], Context], AsyncGenerator[bytes, None]]


class Handlers:
    """`unary` and `streams` map a method's path to its handler. Handlers raise `MlpserveError`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._loop = asyncio.get_running_loop()
        open_to_all: dict[str, tuple[Any, Any]] = {
            f"/{INFERENCE}/ServerLive": (pb.ServerLiveRequest, self._live),
            f"/{INFERENCE}/ServerReady": (pb.ServerReadyRequest, self._ready),
            f"/{HEALTH}/Check": (health_pb2.HealthCheckRequest, self._check),
        }
        guarded: dict[str, tuple[Any, Any]] = {
            f"/{INFERENCE}/ModelReady": (pb.ModelReadyRequest, self._model_ready),
            f"/{INFERENCE}/ServerMetadata": (pb.ServerMetadataRequest, self._server),
            f"/{INFERENCE}/ModelMetadata": (pb.ModelMetadataRequest, self._metadata),
            f"/{INFERENCE}/ModelConfig": (pb.ModelConfigRequest, self._config),
            f"/{INFERENCE}/RepositoryIndex": (pb.RepositoryIndexRequest, self._index),
        }
        self.unary: dict[str, Unary] = {
            path: self._plain(kind, answer, path in guarded)
            for path, (kind, answer) in (open_to_all | guarded).items()
        }
        self.unary[f"/{INFERENCE}/ModelInfer"] = self._infer
        self.streams: dict[str, Stream] = {
            f"/{INFERENCE}/ModelStreamInfer": self._stream_infer,
            f"/{HEALTH}/Watch": self._watch,
            # The two versions of reflection are the same on the wire.
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo": self._reflect,
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": self._reflect,
        }
        pool = DescriptorPool()
        for module in (pb, health_pb2):
            pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
        self._reflection = reflection.aio.ReflectionServicer([INFERENCE, HEALTH], pool)
        self._stopping = asyncio.Event()

    def end_streams(self) -> None:
        """Open streams answer what they have read, and then end as UNAVAILABLE."""
        self._stopping.set()

    def _authorise(self, context: Context) -> None:
        if self._service.keys.required:
            self._service.keys.check(context.headers())

    def _plain(
        self, kind: type[M], answer: Callable[[M], Awaitable[Message]], guard: bool
    ) -> Unary:
        async def handle(payload: bytes, context: Context) -> bytes:
            if guard:
                self._authorise(context)
            return (await answer(_parse(kind, payload))).SerializeToString()

        return handle

    async def _live(self, request: Message) -> Message:
        return pb.ServerLiveResponse(live=True)

    async def _ready(self, request: Message) -> Message:
        return pb.ServerReadyResponse(ready=self._service.ready)

    async def _model_ready(self, request: pb.ModelReadyRequest) -> Message:
        ready = await describe.model_ready(self._service, request.name, request.version)
        return pb.ModelReadyResponse(ready=ready)

    async def _server(self, request: Message) -> Message:
        return pb.ServerMetadataResponse(**describe.server(self._service))

    async def _metadata(self, request: pb.ModelMetadataRequest) -> Message:
        served = await describe.described(self._service, request.name, request.version)
        metadata, interface = describe.metadata(self._service, served), describe.interface(served)
        return pb.ModelMetadataResponse(**metadata, interface=orjson.dumps(interface).decode())

    async def _config(self, request: pb.ModelConfigRequest) -> Message:
        served = await describe.described(self._service, request.name, request.version)
        return pb.ModelConfigResponse(config=describe.config(self._service, served))

    async def _index(self, request: pb.RepositoryIndexRequest) -> Message:
        return pb.RepositoryIndexResponse(models=describe.index(self._service, request.ready))

    async def _check(self, request: Any) -> Any:
        if request.service not in ("", INFERENCE):
            raise ModelNotFound(f"there is no service {quote(request.service)}")
        return health_pb2.HealthCheckResponse(
            status="SERVING" if self._service.ready else "NOT_SERVING"
        )

    async def _watch(
        self, payloads: AsyncIterator[bytes], context: Context
    ) -> AsyncGenerator[bytes, None]:
        request, last = _parse(health_pb2.HealthCheckRequest, await anext(payloads, b"")), None
        while True:
            try:
                state = await self._check(request)
            except ModelNotFound:
                state = health_pb2.HealthCheckResponse(status="SERVICE_UNKNOWN")
            if state != last:
                yield (last := state).SerializeToString()
            if self._stopping.is_set():
                return
            await asyncio.sleep(_WATCH_SECONDS)

    async def _reflect(
        self, payloads: AsyncIterator[bytes], context: Context
    ) -> AsyncGenerator[bytes, None]:
        self._authorise(context)
        requests = (_parse(reflection_pb2.ServerReflectionRequest, one) async for one in payloads)
        async for reply in self._reflection.ServerReflectionInfo(requests, None):
            yield reply.SerializeToString()

    async def _submit(self, payload: bytes, context: Context, check_key: bool) -> _Pending:
        """Queue one request."""
        service, answer = self._service, self._loop.create_future()
        call = Call(service, "grpc", answer, context.timeout())
        try:
            if check_key:
                self._authorise(context)
            request = _parse(pb.ModelInferRequest, payload)
        except MlpserveError as error:
            call.fail(error)
            return _Pending(call, answer, "")
        call.id = request_id = request.id
        name, version = request.model_name, request.model_version
        await service.submit(call, name, version, infer.decode, request, len(payload))
        return _Pending(call, answer, request_id)

    async def _infer(self, payload: bytes, context: Context) -> bytes:
        call, answer, _ = await self._submit(payload, context, True)
        await context.watch(call, answer)
        return await answer

    async def _stream_infer(
        self, payloads: AsyncIterator[bytes], context: Context
    ) -> AsyncGenerator[bytes, None]:
        self._authorise(context)
        strict = context.headers().get(b"triton_grpc_error") == b"true"
        waiting: asyncio.Queue[_Pending | None] = asyncio.Queue()
        room = asyncio.Event()

        async def read() -> None:
            async for payload in payloads:
                waiting.put_nowait(await self._submit(payload, context, False))
                if waiting.qsize() >= _READ_AHEAD or len(payload) > _READ_AHEAD_BYTES:
                    room.clear()
                    await room.wait()

        reader, stopping = asyncio.create_task(read()), asyncio.create_task(self._stopping.wait())
        reader.add_done_callback(lambda _: waiting.put_nowait(None))
        stopping.add_done_callback(lambda _: reader.cancel())
        try:
            while item := await waiting.get():
                if waiting.empty():
                    room.set()
                yield await _stream_reply(item.answer, item.id, strict)
            if reader.cancelled():
                raise Unavailable("the server is shutting down")
            reader.result()
        finally:
            stopping.cancel()
            while not waiting.empty():  # the client has gone, so its rows need not run
                if (item := waiting.get_nowait()) and not item.answer.cancel():
                    item.answer.exception()


def unsupported(path: str) -> Unsupported:
    return Unsupported(f"mlpserve does not support the method {quote(path.rpartition('/')[2])}")


async def _stream_reply(answer: asyncio.Future[bytes], request_id: str, strict: bool) -> bytes:
    try:
        inner = await answer + _FINAL
    except MlpserveError as error:
        if strict:
            raise
        # Triton's Python client shows only the text, so the id goes there too.
        message = f"request {quote(request_id)}: {error}" if request_id else str(error)
        failed = pb.ModelStreamInferResponse(
            error_message=message, infer_response={"id": request_id}
        )
        return failed.SerializeToString()
    # Field 2, by length: the same bytes as parsing `inner` into the wrapper and writing that.
    return b"\x12" + _varint(len(inner)) + inner


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )


def _parse(kind: type[M], payload: bytes) -> M:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise InvalidInput(f"the message is not a valid {kind.DESCRIPTOR.name}") from None
