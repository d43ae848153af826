"""Asking a server what a model takes."""

import math
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import grpc
import orjson
from google.protobuf.json_format import MessageToDict
from prometheus_client.parser import text_string_to_metric_families

from mlpserve.client import rpc
from mlpserve.client.endpoint import Endpoint
from mlpserve.client.messages import Transient
from mlpserve.client.rest_blocking import Transport
from mlpserve.errors import InvalidInput, MlpserveError, quote
from mlpserve.features.kinds import Category, Feature, Number
from mlpserve.features.schema import Schema
from mlpserve.protocol.codec import MALFORMED
from mlpserve.protocol.tensors import DTYPES
from mlpserve_loadtests.traffic import dialects
from mlpserve_proto import SERVICE
from mlpserve_proto import inference_pb2 as pb

_SECONDS = 10


@dataclass(frozen=True)
class Slot:
    """One input of the model. It takes the next `width` features of a row."""

    name: str
    datatype: str
    shape: tuple[int, ...]  # rows first, where -1 is any number

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])


@dataclass(frozen=True)
class Target:
    endpoint: Endpoint
    model: str
    version: str  # empty for whichever the server chooses
    server: str  # its name and version
    slots: tuple[Slot, ...]
    schema: Schema
    native: bool  # mlpserve gave the schema; otherwise it is made up from the slots


@dataclass(frozen=True)
class Batching:
    """mlpserve's own totals for one model."""

    batches: float
    rows: float
    queue_seconds: float
    queued: float


def discover(endpoint: Endpoint, model: str) -> Target:
    """`model` is NAME or NAME:VERSION."""
    name, _, version = model.partition(":")
    try:
        about, metadata, interface = (_over_grpc if endpoint.grpc else _over_rest)(
            endpoint, name, version
        )
        slots = tuple(
            Slot(one["name"], one["datatype"], tuple(map(int, one.get("shape", ()))))
            for one in metadata.get("inputs") or ()
        )
        schema = Schema(**interface["schema"]) if interface else _schema_of(name, slots)
        server = f"{about['name']} {about.get('version', '')}".strip()
    except MALFORMED:
        raise MlpserveError(f"{endpoint} does not speak the Open Inference Protocol") from None
    return Target(endpoint, name, version, server, slots, schema, bool(interface))


def batching(endpoint: Endpoint, model: str) -> Batching | None:
    """None if the server does not show its metrics, as it may not while it is overloaded."""
    try:
        families = [*text_string_to_metric_families(_get(endpoint, "/metrics").decode())]
    except (MlpserveError, ValueError):
        return None
    samples = [s for family in families for s in family.samples if s.labels.get("model") == model]
    names = ("batch_rows_count", "batch_rows_sum", "queue_seconds_sum", "queue_seconds_count")
    return Batching(*(sum(s.value for s in samples if s.name == f"mlpserve_{n}") for n in names))


def _over_rest(endpoint: Endpoint, name: str, version: str) -> tuple[Any, Any, Any]:
    path = dialects.infer_path("json", name, version).removesuffix("/infer")
    metadata, about = (orjson.loads(_get(endpoint, route)) for route in (path, "/v2"))
    if about["name"] != "mlpserve":
        return about, metadata, None
    return about, metadata, orjson.loads(_get(endpoint, path.replace("/v2", "/v1", 1)))


def _get(endpoint: Endpoint, path: str) -> bytes:
    with closing(Transport(endpoint)) as transport:
        try:
            reply = transport.exchange(
                "GET", endpoint.prefix + path, endpoint.headers, None, _SECONDS
            )
        except Transient as failed:
            raise failed.error from None
    if reply.status != 200:
        said = dialects.error_text(reply.body)
        raise InvalidInput(f"{endpoint}{path} answered with status {reply.status}: {said}")
    return reply.body


def _over_grpc(endpoint: Endpoint, name: str, version: str) -> tuple[Any, Any, Any]:
    asks = {
        "ServerMetadata": b"",
        "ModelMetadata": pb.ModelMetadataRequest(name=name, version=version).SerializeToString(),
    }
    options: dict[str, Any] = {"timeout": _SECONDS, "metadata": (*endpoint.headers.items(),)}
    with rpc.channel(grpc, endpoint) as channel:
        try:
            about, metadata = (
                MessageToDict(
                    getattr(pb, f"{method}Response").FromString(
                        channel.unary_unary(f"/{SERVICE}/{method}")(request, **options)
                    )
                )
                for method, request in asks.items()
            )
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                raise rpc.unanswered(endpoint, error) from None
            raise InvalidInput(f"{endpoint}: {error.code().name}: {error.details()}") from None
    return about, metadata, orjson.loads(metadata.get("interface", "null"))


def _schema_of(model: str, slots: tuple[Slot, ...]) -> Schema:
    if not slots:
        raise InvalidInput(f"the server declares no inputs for {quote(model)}")
    features: list[Feature] = []
    for slot in slots:
        place = f"the input {quote(slot.name)}"
        if slot.datatype not in DTYPES or slot.datatype == "BF16":
            raise InvalidInput(f"{place} is {quote(slot.datatype)}, which bench cannot send")
        if not slot.shape or min(slot.shape[1:], default=1) < 1:
            shape = [*slot.shape]
            raise InvalidInput(f"{place} has the shape {shape}; only the first size may vary")
        for at in range(slot.width):
            name = slot.name if slot.width == 1 else f"{slot.name}[{at}]"
            text = slot.datatype == "BYTES"
            features.append(Category(name=name, levels=("?",)) if text else Number(name=name))
    return Schema(features=tuple(features))
