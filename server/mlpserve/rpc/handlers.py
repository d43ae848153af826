"""Every gRPC method, from serialised request to serialised reply. Either front end serves them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

import orjson
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from mlpserve.errors import ModelNotFound, Unsupported, quote
from mlpserve.rpc.calls import Context, M, authorise, parse
from mlpserve.rpc.predictions import Predictions
from mlpserve.serving import describe
from mlpserve.serving.service import Service
from mlpserve_proto import SERVICE
from mlpserve_proto import inference_pb2 as pb

MODEL_INFER = f"/{SERVICE}/ModelInfer"
HEALTH = "grpc.health.v1.Health"

_WATCH_SECONDS = 0.2

Unary = Callable[[bytes, Context], Awaitable[bytes]]
Stream = Callable[[AsyncIterator[bytes], Context], AsyncGenerator[bytes, None]]


class Handlers:
    """`unary` and `streams` map a method's path to its handler. Handlers raise `MlpserveError`."""

    def __init__(self, service: Service) -> None:
        self._service, self.keys = service, service.keys
        self._stopping = asyncio.Event()
        predictions = Predictions(service, self._stopping)
        open_to_all: dict[str, tuple[Any, Any]] = {
            f"/{SERVICE}/ServerLive": (pb.ServerLiveRequest, self._live),
            f"/{SERVICE}/ServerReady": (pb.ServerReadyRequest, self._ready),
            f"/{HEALTH}/Check": (health_pb2.HealthCheckRequest, self._check),
        }
        guarded: dict[str, tuple[Any, Any]] = {
            f"/{SERVICE}/ModelReady": (pb.ModelReadyRequest, self._model_ready),
            f"/{SERVICE}/ServerMetadata": (pb.ServerMetadataRequest, self._server),
            f"/{SERVICE}/ModelMetadata": (pb.ModelMetadataRequest, self._metadata),
            f"/{SERVICE}/ModelConfig": (pb.ModelConfigRequest, self._config),
            f"/{SERVICE}/RepositoryIndex": (pb.RepositoryIndexRequest, self._index),
        }
        self.unary: dict[str, Unary] = {
            path: self._plain(kind, answer, path in guarded)
            for path, (kind, answer) in (open_to_all | guarded).items()
        }
        self.unary[MODEL_INFER] = predictions.unary
        self.streams: dict[str, Stream] = {
            f"/{SERVICE}/ModelStreamInfer": predictions.stream,
            f"/{HEALTH}/Watch": self._watch,
            # The two versions of reflection are the same on the wire.
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo": self._reflect,
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": self._reflect,
        }
        pool = DescriptorPool()
        for module in (pb, health_pb2):
            pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
        self._reflection = reflection.aio.ReflectionServicer([SERVICE, HEALTH], pool)

    def end_streams(self) -> None:
        """Open streams answer what they have read, and then end as UNAVAILABLE."""
        self._stopping.set()

    def _plain(
        self, kind: type[M], answer: Callable[[M], Awaitable[Message]], guard: bool
    ) -> Unary:
        async def handle(payload: bytes, context: Context) -> bytes:
            if guard:
                authorise(self._service, context)
            return (await answer(parse(kind, payload))).SerializeToString()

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
        if request.service not in ("", SERVICE):
            raise ModelNotFound(f"there is no service {quote(request.service)}")
        return health_pb2.HealthCheckResponse(
            status="SERVING" if self._service.ready else "NOT_SERVING"
        )

    async def _watch(
        self, payloads: AsyncIterator[bytes], context: Context
    ) -> AsyncGenerator[bytes, None]:
        request, last = parse(health_pb2.HealthCheckRequest, await anext(payloads, b"")), None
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
        authorise(self._service, context)
        requests = (parse(reflection_pb2.ServerReflectionRequest, one) async for one in payloads)
        async for reply in self._reflection.ServerReflectionInfo(requests, None):
            yield reply.SerializeToString()


def unsupported(path: str) -> Unsupported:
    return Unsupported(f"mlpserve does not support the method {quote(path.rpartition('/')[2])}")
