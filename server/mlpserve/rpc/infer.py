"""`ModelInfer` messages to rows, and predictions to serialised replies."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import orjson

from mlpserve.errors import InvalidInput, quote
from mlpserve.prediction import OUTPUTS, Prediction
from mlpserve.protocol.tensors import Tensor, decode_text, read_parameters, select_outputs, to_rows
from mlpserve.rpc.calls import field
from mlpserve.serving.service import Decoded
from mlpserve.serving.versions.repository import Served
from mlpserve_proto.inference_pb2 import InferParameter, ModelInferRequest, ModelInferResponse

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
_REMEMBERED_BYTES = 16 * 1024


class _Header(NamedTuple):
    """All of a request but its id and its values."""

    inputs: list[tuple[str, str, list[int]]]  # each one's name, datatype and shape
    wanted: tuple[int, ...]
    timeout: float | None


def decode(request: ModelInferRequest, served: Served) -> Decoded:
    """Empties `request`."""
    request_id, data = request.id, request.raw_input_contents[:]
    if data:
        request.ClearField("id")
        request.ClearField("raw_input_contents")
        rest = request.SerializeToString()
        read = _remembered_header if len(rest) <= _REMEMBERED_BYTES else _raw_header
        inputs, wanted, timeout = read(rest, served.outputs)
        if len(data) != len(inputs):
            raise InvalidInput(f"there are {len(data)} raw_input_contents for {len(inputs)} inputs")
    else:
        inputs, wanted, timeout = _header(request, served.outputs)
        data = [*map(_typed, request.inputs)]
    if len(data) == 1:
        tensors = [Tensor(*inputs[0], data[0])]
    else:
        tensors = [Tensor(*given, values) for given, values in zip(inputs, data, strict=True)]
    encode = partial(_encode, served.name, request_id, wanted)
    return to_rows(tensors, served.validator), encode, timeout


def _header(request: ModelInferRequest, outputs: tuple[str, ...]) -> _Header:
    parts: list[Any] = [*request.inputs, *request.outputs]
    for part in parts:
        if part.parameters:
            _timeout(part.parameters)
    return _Header(
        [(given.name, given.datatype, given.shape[:]) for given in request.inputs],
        select_outputs([output.name for output in request.outputs], outputs),
        _timeout(request.parameters) if request.parameters else None,
    )


def _raw_header(serialised: bytes, outputs: tuple[str, ...]) -> _Header:
    request = ModelInferRequest.FromString(serialised)
    for given in request.inputs:
        if given.contents.ByteSize():
            raise InvalidInput(f"the input {quote(given.name)} has both raw and typed contents")
    return _header(request, outputs)


# A client sends the same few again and again, and reading each field is slow.
_remembered_header = lru_cache(maxsize=256)(_raw_header)


def _timeout(parameters: Any) -> float | None:
    """Also refuses the parameters that cannot be honoured."""
    fields = {key: parameters[key].ListFields() for key in parameters}
    return read_parameters({key: found[0][1] for key, found in fields.items() if found})


def _typed(given: ModelInferRequest.InferInputTensor) -> Any:
    if given.datatype == "BYTES":
        return decode_text(given.name, given.contents.bytes_contents)
    if given.datatype not in _CONTENTS:
        return b""  # the half-precision types travel only raw
    field, dtype = _CONTENTS[given.datatype]
    return np.asarray(getattr(given.contents, field), dtype)


def _encode(name: str, request_id: str, wanted: tuple[int, ...], answer: Prediction) -> bytes:
    values = answer.values
    reply = _head(name, answer.model_version, wanted, values.shape[1])
    for index in wanted:
        reply += field(_RAW_OUTPUT, values[index].tobytes())
    if request_id:
        reply += field(_ID, request_id.encode())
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
