"""Every gRPC method but predictions: health, metadata, actual values and reflection."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import orjson
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from mlpserve.errors import ModelNotFound, quote
from mlpserve.protocol import actuals
from mlpserve.protocol.infer_grpc import M, parse
from mlpserve.serving import describe, feedback
from mlpserve.serving.service import Service
from mlpserve_proto import SERVICE
from mlpserve_proto import inference_pb2 as pb

HEALTH = "grpc.health.v1.Health"

_WATCH_SECONDS = 0.2

# From a call's serialised messages to its serialised replies. It may raise `MlpserveError`.
Handler = Callable[[AsyncIterator[bytes]], AsyncGenerator[bytes, None]]


class Handlers:
    """`public` and `guarded` map a method's path to its handler. Only `guarded` needs a key."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.stopping = False
        self.public: dict[str, Handler] = {
            f"/{SERVICE}/ServerLive": _unary(pb.ServerLiveRequest, self._live),
            f"/{SERVICE}/ServerReady": _unary(pb.ServerReadyRequest, self._ready),
            f"/{HEALTH}/Check": _unary(health_pb2.HealthCheckRequest, self._check),
            f"/{HEALTH}/Watch": self._watch,
        }
        self.guarded: dict[str, Handler] = {
            f"/{SERVICE}/ModelReady": _unary(pb.ModelReadyRequest, self._model_ready),
            f"/{SERVICE}/ServerMetadata": _unary(pb.ServerMetadataRequest, self._server),
            f"/{SERVICE}/ModelMetadata": _unary(pb.ModelMetadataRequest, self._metadata),
            f"/{SERVICE}/ModelConfig": _unary(pb.ModelConfigRequest, self._config),
            f"/{SERVICE}/RepositoryIndex": _unary(pb.RepositoryIndexRequest, self._index),
            f"/{SERVICE}/ModelActuals": _unary(pb.ModelActualsRequest, self._actuals),
            # The two versions of reflection are the same on the wire.
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo": self._reflect,
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": self._reflect,
        }
        pool = DescriptorPool()
        for module in (pb, health_pb2):
            pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
        self._reflection = reflection.aio.ReflectionServicer([SERVICE, HEALTH], pool)

    async def _live(self, request: Message) -> Message:
        return pb.ServerLiveResponse(live=not self._service.liveness.lost)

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

    async def _actuals(self, request: pb.ModelActualsRequest) -> Message:
        service = self._service
        decode = partial(actuals.decode_message, request, service.settings.max_request_rows)
        stored = await feedback.store_actuals(service, request.name, decode, request.ByteSize())
        return pb.ModelActualsResponse(stored=stored)

    async def _check(self, request: Any) -> Any:
        if request.service not in ("", SERVICE):
            raise ModelNotFound(f"there is no service {quote(request.service)}")
        return health_pb2.HealthCheckResponse(
            status="SERVING" if self._service.ready else "NOT_SERVING"
        )

    async def _watch(self, payloads: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        request, last = parse(health_pb2.HealthCheckRequest, await anext(payloads, b"")), None
        while True:
            try:
                state = await self._check(request)
            except ModelNotFound:
                state = health_pb2.HealthCheckResponse(status="SERVICE_UNKNOWN")
            if state != last:
                yield (last := state).SerializeToString()
            if self.stopping:
                return
            await asyncio.sleep(_WATCH_SECONDS)

    async def _reflect(self, payloads: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        requests = (parse(reflection_pb2.ServerReflectionRequest, one) async for one in payloads)
        async for reply in self._reflection.ServerReflectionInfo(requests, None):
            yield reply.SerializeToString()


def _unary(kind: type[M], answer: Callable[[M], Awaitable[Message]]) -> Handler:
    async def handle(payloads: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        yield (await answer(parse(kind, await anext(payloads, b"")))).SerializeToString()

    return handle
