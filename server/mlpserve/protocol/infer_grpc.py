"""The Open Inference Protocol's `ModelInfer` and `ModelStreamInfer` messages."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson
from google.protobuf.message import DecodeError, Message

from mlpserve.errors import InvalidInput, MlpserveError, quote
from mlpserve.prediction import OUTPUTS, Prediction
from mlpserve.protocol import tensors
from mlpserve.protocol.codec import Decoded, Model
from mlpserve.protocol.tensors import Answer, Tensor
from mlpserve_proto.inference_pb2 import (
    InferParameter,
    ModelInferRequest,
    ModelInferResponse,
    ModelStreamInferResponse,
)

M = TypeVar("M", bound=Message)

_CONTENTS: dict[str, tuple[str, type[Any]]] = {
    "BOOL": ("bool_contents", np.bool_),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", np.int32)),
    "INT64": ("int64_contents", np.int64),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", np.uint32)),
    "UINT64": ("uint64_contents", np.uint64),
    "FP32": ("fp32_contents", np.float32),
    "FP64": ("fp64_contents", np.float64),
}
_RAW_OUTPUT = ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER
_ID = ModelInferResponse.ID_FIELD_NUMBER
_INFER_RESPONSE = ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER
_FINAL = ModelInferResponse(
    parameters={"triton_final_response": InferParameter(bool_param=True)}
).SerializeToString()
_OTHER_TENSORS = 4096  # millions would hold the interpreter for seconds
_CACHED_BYTES = 16 * 1024


class _Header(NamedTuple):
    """All of a request but its id and its values."""

    inputs: list[tuple[str, str, list[int]]]  # each one's name, datatype and shape
    wanted: tuple[int, ...]
    timeout: float | None


def write_request(model: str, version: str, inputs: Iterable[Tensor], id: str = "") -> bytes:
    """`inputs` are raw."""
    request = ModelInferRequest(model_name=model, model_version=version, id=id)
    for one in inputs:
        request.inputs.add(name=one.name, datatype=one.datatype, shape=one.shape)
        request.raw_input_contents.append(bytes(one.data))
    return request.SerializeToString()


def read_reply(payload: bytes) -> Answer:
    return _answer(ModelInferResponse.FromString(payload))


def read_stream_reply(payload: bytes) -> Answer:
    reply = ModelStreamInferResponse.FromString(payload)
    if reply.error_message:
        raise ValueError(reply.error_message)
    return _answer(reply.infer_response)


def _answer(reply: ModelInferResponse) -> Answer:
    data = reply.raw_output_contents or map(_typed, reply.outputs)
    pairs = zip(reply.outputs, data, strict=False)
    outputs = [Tensor(output.name, output.datatype, (-1,), values) for output, values in pairs]
    warnings = reply.parameters.get("warnings")
    return Answer(reply.model_version, outputs, warnings.string_param if warnings else "")


def stream_reply(reply: bytes) -> bytes:
    """A unary reply, wrapped for a stream."""
    return _field(_INFER_RESPONSE, reply + _FINAL)


def stream_failure(error: MlpserveError, request_id: str) -> bytes:
    # Triton's Python client shows only the text, so the id goes there too.
    message = f"request {quote(request_id)}: {error}" if request_id else str(error)
    failed = ModelStreamInferResponse(error_message=message, infer_response={"id": request_id})
    return failed.SerializeToString()


def parse(kind: type[M], payload: bytes) -> M:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise InvalidInput(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


def decode(request: ModelInferRequest, model: Model) -> Decoded:
    """Empties `request`."""
    if len(request.inputs) + len(request.outputs) > model.validator.width + _OTHER_TENSORS:
        raise InvalidInput("the request names far more tensors than the model has")
    request_id, data = request.id, request.raw_input_contents[:]
    if data:
        request.ClearField("id")
        request.ClearField("raw_input_contents")
        rest = request.SerializeToString()
        read = _cached_header if len(rest) <= _CACHED_BYTES else _raw_header
        inputs, wanted, timeout = read(rest, model.outputs)
        if len(data) != len(inputs):
            raise InvalidInput(f"there are {len(data)} raw_input_contents for {len(inputs)} inputs")
    else:
        inputs, wanted, timeout = _header(request, model.outputs)
        data = [*map(_typed, request.inputs)]
    if len(data) == 1:
        found = [Tensor(*inputs[0], data[0])]
    else:
        found = [Tensor(*given, values) for given, values in zip(inputs, data, strict=True)]
    encode = partial(_encode, model.name, request_id, wanted)
    return tensors.to_rows(found, model.validator), encode, timeout


def _header(request: ModelInferRequest, outputs: tuple[str, ...]) -> _Header:
    parts: list[Any] = [*request.inputs, *request.outputs]
    for part in parts:
        if part.parameters:
            _timeout(part.parameters)
    return _Header(
        [(given.name, given.datatype, given.shape[:]) for given in request.inputs],
        tensors.select_outputs([output.name for output in request.outputs], outputs),
        _timeout(request.parameters) if request.parameters else None,
    )


def _raw_header(serialised: bytes, outputs: tuple[str, ...]) -> _Header:
    request = ModelInferRequest.FromString(serialised)
    for given in request.inputs:
        if given.contents.ByteSize():
            raise InvalidInput(f"the input {quote(given.name)} has both raw and typed contents")
    return _header(request, outputs)


# A client sends the same few again and again, and reading each field is slow.
_cached_header = lru_cache(maxsize=256)(_raw_header)


def _timeout(parameters: Any) -> float | None:
    """Also refuses the parameters that cannot be honoured."""
    fields = {key: parameters[key].ListFields() for key in parameters}
    return tensors.read_parameters({key: found[0][1] for key, found in fields.items() if found})


def _typed(given: Any) -> Any:
    if given.datatype == "BYTES":
        return tensors.decode_text(given.name, given.contents.bytes_contents)
    if given.datatype not in _CONTENTS:
        return b""  # the half-precision types travel only raw
    contents, dtype = _CONTENTS[given.datatype]
    return np.asarray(getattr(given.contents, contents), dtype)


def _encode(name: str, request_id: str, wanted: tuple[int, ...], answer: Prediction) -> bytes:
    values = answer.values
    reply = _head(name, answer.model_version, wanted, values.shape[1])
    for index in wanted:
        reply += _field(_RAW_OUTPUT, values[index].tobytes())
    if request_id:
        reply += _field(_ID, request_id.encode())
    if answer.warnings:
        said = {"warnings": InferParameter(string_param=orjson.dumps(answer.warnings).decode())}
        reply += ModelInferResponse(parameters=said).SerializeToString()
    return reply


@lru_cache(maxsize=1024)
def _head(name: str, version: str, wanted: tuple[int, ...], rows: int) -> bytes:
    head = ModelInferResponse(model_name=name, model_version=version)
    for index in wanted:
        head.outputs.add(name=OUTPUTS[index], datatype="FP64", shape=[rows, 1])
    return head.SerializeToString()


def _field(number: int, content: bytes) -> bytes:
    """A serialised message that holds this one field of bytes. Messages merge when joined."""
    return _field_head(number, len(content)) + content


@lru_cache(maxsize=1024)
def _field_head(number: int, length: int) -> bytes:
    return _varint(number << 3 | 2) + _varint(length)


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
