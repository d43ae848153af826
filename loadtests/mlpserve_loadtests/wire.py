"""A caller's side of each dialect: rows to a request, and a reply to its first output."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from mlpserve.tensors import DTYPES, pack_text
from mlpserve_proto.inference_pb2 import (
    ModelInferRequest,
    ModelInferResponse,
    ModelStreamInferResponse,
)

SERVICE = "/inference.GRPCInferenceService"
LENGTH_HEADER = "Inference-Header-Content-Length"
# What the readers raise for a reply that is not in their dialect.
MALFORMED = (ValueError, LookupError, TypeError, DecodeError)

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


class Refused(Exception):
    """A stream's reply holds an error."""


def named_request(rows: Sequence[Mapping[str, object]]) -> Request:
    return Request(orjson.dumps({"instances": rows}), _JSON)


def json_request(inputs: Iterable[Input]) -> Request:
    tensors = [_described(one) | {"data": _listed(one.values)} for one in inputs]
    return Request(orjson.dumps({"inputs": tensors}, option=orjson.OPT_SERIALIZE_NUMPY), _JSON)


def binary_request(inputs: Sequence[Input]) -> Request:
    raw = [*map(_raw, inputs)]
    tensors = [
        _described(one) | {"parameters": {"binary_data_size": len(data)}}
        for one, data in zip(inputs, raw, strict=True)
    ]
    head = orjson.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}})
    headers = {"Content-Type": "application/octet-stream", LENGTH_HEADER: str(len(head))}
    return Request(b"".join([head, *raw]), headers)


def grpc_request(model: str, version: str, inputs: Iterable[Input], id: str = "") -> Request:
    request = ModelInferRequest(model_name=model, model_version=version, id=id)
    for one in inputs:
        request.inputs.add(**_described(one))
        request.raw_input_contents.append(_raw(one))
    return Request(request.SerializeToString(), {})


def http_request(path: str, host: str, request: Request) -> bytes:
    """The whole of a POST, as HTTP/1.1 sends it."""
    headers = {"Host": host, **request.headers, "Content-Length": len(request.body)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + request.body


def read_named(body: bytes) -> list[float]:
    values: list[float] = orjson.loads(body)["predictions"]
    return values


def read_json(body: bytes) -> list[float]:
    values: list[float] = orjson.loads(body)["outputs"][0]["data"]
    return np.ravel(values).tolist() if values and type(values[0]) is list else values


def read_binary(body: bytes) -> list[float]:
    """Finds the JSON's end by parsing it, since not every server can set the length header."""
    decode = json.JSONDecoder().raw_decode
    try:
        reply, end = decode(body[:_HEAD_BYTES].decode("latin-1"))
    except ValueError:
        reply, end = decode(body.decode("latin-1"))
    output = reply["outputs"][0]
    if "data" in output:
        return read_json(body[:end])
    return _numbers(body[end : end + output["parameters"]["binary_data_size"]], output["datatype"])


def read_grpc(payload: bytes) -> list[float]:
    return first_output(ModelInferResponse.FromString(payload))


def read_streamed(payload: bytes) -> list[float]:
    reply = ModelStreamInferResponse.FromString(payload)
    if reply.error_message:
        raise Refused(reply.error_message)
    return first_output(reply.infer_response)


def first_output(reply: ModelInferResponse) -> list[float]:
    output = reply.outputs[0]
    if raw := reply.raw_output_contents:
        return _numbers(raw[0], output.datatype)
    return [*output.contents.ListFields()[0][1]]


def _numbers(raw: bytes, datatype: str) -> list[float]:
    values: list[float] = np.frombuffer(raw, DTYPES[datatype]).tolist()
    return values


def _described(one: Input) -> dict[str, Any]:
    return {"name": one.name, "datatype": one.datatype, "shape": one.values.shape}


def _listed(values: NDArray[Any]) -> object:
    return values.ravel().tolist() if values.dtype == object else values.ravel()


def _raw(one: Input) -> bytes:
    if one.datatype == "BYTES":
        return pack_text(text or "" for text in one.values.ravel())
    return one.values.tobytes()
