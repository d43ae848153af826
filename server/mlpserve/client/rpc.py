"""Requests and replies over gRPC, on a blocking channel or an asyncio one."""

from pathlib import Path
from typing import Any

import grpc
import orjson

from mlpserve import errors
from mlpserve.client.endpoint import Endpoint
from mlpserve.client.messages import Kind, Request, failure
from mlpserve.protocol import infer_grpc
from mlpserve.protocol.codec import MALFORMED
from mlpserve.protocol.grpc_status import CODES, DETAILS_KEY, ERROR_KEY
from mlpserve.protocol.tensors import remarks
from mlpserve_proto import SERVICE
from mlpserve_proto import inference_pb2 as pb

_METHODS: dict[Kind, str] = {
    "infer": "ModelInfer",
    "actuals": "ModelActuals",
    "server": "ServerMetadata",
    "ready": "ServerReady",
    "model_ready": "ModelReady",
    "interface": "ModelMetadata",
    "index": "RepositoryIndex",
}
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # a connection for each client, to spread over workers
    ("grpc.enable_http_proxy", 0),  # as over REST
    ("grpc.enable_retries", 0),
    # A retry fails at once while the channel waits to reconnect, which by default takes minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_BY_NAME = {kind.__name__: kind for kind in (*CODES, errors.ModelFault)}
# A status from grpcio or a proxy has no error name, so it maps to the first error with its code.
_BY_CODE = {code: kind for kind, code in reversed(CODES.items())}


class Transport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._metadata = endpoint, (*endpoint.headers.items(),)
        self._channel, self._calls = _connect(grpc, endpoint)

    def send(self, request: Request, seconds: float) -> Any:
        try:
            reply = self._calls[request.kind](
                _write(request), timeout=seconds, metadata=self._metadata
            )
        except grpc.RpcError as error:
            raise _failure(self._endpoint, error) from None
        return _read(self._endpoint, request, reply)

    def close(self) -> None:
        self._channel.close()


class AsyncTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._metadata = endpoint, (*endpoint.headers.items(),)
        endpoint.tls_context()  # refuses unusable files now
        self._channel: Any = None  # it needs a running loop

    async def send(self, request: Request, seconds: float) -> Any:
        if self._channel is None:
            self._channel, self._calls = _connect(grpc.aio, self._endpoint)
        call = self._calls[request.kind]
        try:
            reply = await call(_write(request), timeout=seconds, metadata=self._metadata)
        except grpc.RpcError as error:
            raise _failure(self._endpoint, error) from None
        return _read(self._endpoint, request, reply)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()


def channel(library: Any, endpoint: Endpoint) -> Any:
    """A channel with a connection of its own. `library` is `grpc` or `grpc.aio`."""
    target = f"dns:///{endpoint.address}"
    if endpoint.tls_context() is None:  # That call also reports a bad file, which gRPC only logs.
        return library.insecure_channel(target, _OPTIONS)
    files = (endpoint.ca, endpoint.key, endpoint.cert)
    contents = (Path(one).read_bytes() if one else None for one in files)
    return library.secure_channel(target, grpc.ssl_channel_credentials(*contents), _OPTIONS)


def unanswered(endpoint: Endpoint, error: Any) -> errors.MlpserveError:
    if "http1.x server" in (error.details() or ""):  # gRPC says this when it reaches the REST port.
        return endpoint.unreadable_reply()
    return endpoint.unreachable(error.details())


def _connect(library: Any, endpoint: Endpoint) -> tuple[Any, dict[Kind, Any]]:
    opened = channel(library, endpoint)
    return opened, {k: opened.unary_unary(f"/{SERVICE}/{name}") for k, name in _METHODS.items()}


def _write(request: Request) -> bytes:
    match request.kind:
        case "infer":
            return infer_grpc.write_request(request.model, request.version, request.inputs)
        case "actuals":
            message = pb.ModelActualsRequest(
                name=request.model, ids=request.ids, actuals=request.actuals
            )
            return message.SerializeToString()
        case "model_ready":
            return pb.ModelReadyRequest(
                name=request.model, version=request.version
            ).SerializeToString()
        case "interface":
            return pb.ModelMetadataRequest(
                name=request.model, version=request.version
            ).SerializeToString()
        case "index":
            return pb.RepositoryIndexRequest(ready=True).SerializeToString()
    return b""


def _read(endpoint: Endpoint, request: Request, payload: bytes) -> Any:
    try:
        if request.kind == "infer":
            return infer_grpc.read_reply(payload).prediction()
        reply = getattr(pb, f"{_METHODS[request.kind]}Response").FromString(payload)
        match request.kind:
            case "actuals":
                return reply.stored
            case "interface":
                return orjson.loads(reply.interface)
            case "index":
                return [(one.name, one.version) for one in reply.models]
            case "server":
                about = {"name": reply.name, "version": reply.version}
                return about | {"extensions": [*reply.extensions], "limits": dict(reply.limits)}
        return reply.ready
    except MALFORMED:
        raise endpoint.unreadable_reply() from None


def _failure(endpoint: Endpoint, error: Any) -> Exception:
    trailers, code = dict([*(error.trailing_metadata() or ())]), error.code()
    if ERROR_KEY in trailers:
        kind = _BY_NAME.get(trailers[ERROR_KEY], errors.MlpserveError)
        details = remarks(orjson.loads(trailers.get(DETAILS_KEY, b"[]")))
        return failure(kind(error.details(), details))
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return endpoint.timed_out()
    # A call that meets a server as it stops is cancelled.
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return failure(unanswered(endpoint, error))
    return _BY_CODE.get(code, errors.MlpserveError)(f"{endpoint}: {error.details()}")
