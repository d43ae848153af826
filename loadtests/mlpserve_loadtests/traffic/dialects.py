"""A caller's side of each dialect: rows to a request, and a reply to its first output."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import orjson
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from mlpserve.client import messages, rest, rpc
from mlpserve.protocol.tensors import DTYPES, pack_text
from mlpserve_loadtests import Dialect
from mlpserve_proto.inference_pb2 import (
    ModelInferResponse,
    ModelStreamInferResponse,
)

# What the readers raise for a reply that is not in their dialect.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, DecodeError)

_JSON = {"Content-Type": "application/json"}
_HEAD_BYTES = 4096


class Input(NamedTuple):
    """One input of a request. `values` has the shape that is sent, with rows first."""

    name: str
    datatype: str
    values: NDArray[Any]


class Request(NamedTuple):
    body: bytes
    headers: Mapping[str, str]


class Answer(NamedTuple):
    values: list[float]
    version: str | None


def named_request(rows: Sequence[Mapping[str, object]]) -> Request:
    return Request(orjson.dumps({"instances": rows}), _JSON)


def json_request(inputs: Iterable[Input]) -> Request:
    tensors = [
        {"name": name, "datatype": kind, "shape": values.shape, "data": _listed(values)}
        for name, kind, values in inputs
    ]
    return Request(orjson.dumps({"inputs": tensors}, option=orjson.OPT_SERIALIZE_NUMPY), _JSON)


def binary_request(inputs: Sequence[Input]) -> Request:
    return Request(*rest.binary([*map(_raw, inputs)]))


def grpc_request(model: str, version: str, inputs: Iterable[Input], id: str = "") -> Request:
    return Request(rpc.infer_request(model, version, map(_raw, inputs), id), {})


def infer_path(dialect: Dialect, model: str, version: str = "") -> str:
    place = quote(model, safe="") + (f"/versions/{quote(version, safe='')}" if version else "")
    return f"/v1/models/{place}:predict" if dialect == "named" else f"/v2/models/{place}/infer"


def read_named(body: bytes) -> Answer:
    reply = orjson.loads(body)
    return Answer(reply["predictions"], reply.get("model_version"))


def read_json(body: bytes) -> Answer:
    reply = orjson.loads(body)
    values = reply["outputs"][0]["data"]
    flat = np.ravel(values).tolist() if values and type(values[0]) is list else values
    return Answer(flat, reply.get("model_version"))


def read_binary(body: bytes) -> Answer:
    """Finds the JSON's end by parsing it, since not every server can set the length header."""
    decode = json.JSONDecoder().raw_decode
    try:
        reply, end = decode(body[:_HEAD_BYTES].decode("latin-1"))
    except ValueError:
        reply, end = decode(body.decode("latin-1"))
    output = reply["outputs"][0]
    if "data" in output:
        return read_json(body[:end])
    raw = body[end : end + output["parameters"]["binary_data_size"]]
    return Answer(_numbers(raw, output["datatype"]), reply.get("model_version"))


def read_grpc(payload: bytes) -> Answer:
    return _first_output(ModelInferResponse.FromString(payload))


def read_streamed(payload: bytes) -> Answer:
    reply = ModelStreamInferResponse.FromString(payload)
    if reply.error_message:
        raise ValueError(reply.error_message)
    return _first_output(reply.infer_response)


READERS: dict[Dialect, Callable[[bytes], Answer]] = {
    "named": read_named,
    "json": read_json,
    "binary": read_binary,
    "grpc": read_grpc,
    "stream": read_streamed,
}


def error_text(body: bytes) -> str:
    """What a refusal over REST says."""
    try:
        return printable(str(orjson.loads(body)["error"]))
    except MALFORMED:
        return printable(body[:_HEAD_BYTES].decode(errors="replace"))


def printable(text: str) -> str:
    """A server's words, short and on one line, with nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:300]).strip()


def _first_output(reply: ModelInferResponse) -> Answer:
    output, raw = reply.outputs[0], reply.raw_output_contents
    values = _numbers(raw[0], output.datatype) if raw else [*output.contents.ListFields()[0][1]]
    return Answer(values, reply.model_version)


def _numbers(raw: bytes, datatype: str) -> list[float]:
    values: list[float] = np.frombuffer(raw, DTYPES[datatype]).tolist()
    return values


def _listed(values: NDArray[Any]) -> object:
    return values.ravel().tolist() if values.dtype == object else values.ravel()


def _raw(one: Input) -> messages.Input:
    name, datatype, values = one
    text = datatype == "BYTES"
    raw = pack_text(cell or "" for cell in values.ravel()) if text else values.tobytes()
    return messages.Input(name, datatype, values.shape, raw)
