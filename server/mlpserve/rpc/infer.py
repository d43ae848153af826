"""`ModelInfer` messages to rows, and predictions to serialised replies."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import orjson

from mlpserve.errors import InvalidInput, quote
from mlpserve.prediction import OUTPUTS, Prediction
from mlpserve.serving.repository import Served
from mlpserve.serving.service import Decoded
from mlpserve.tensors import Tensor, decode_text, read_parameters, select_outputs, to_rows
from mlpserve_proto.inference_pb2 import ModelInferRequest, ModelInferResponse

_CONTENTS: dict[str, tuple[str, type[Any]]] = {
    "BOOL": ("bool_contents", np.bool_),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", np.int32)),
    "INT64": ("int64_contents", np.int64),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", np.uint32)),
    "UINT64": ("uint64_contents", np.uint64),
    "FP32": ("fp32_contents", np.float32),
    "FP64": ("fp64_contents", np.float64),
}


def decode(request: ModelInferRequest, served: Served) -> Decoded:
    inputs, raw = request.inputs, request.raw_input_contents
    if raw and len(raw) != len(inputs):
        raise InvalidInput(f"there are {len(raw)} raw_input_contents for {len(inputs)} inputs")
    tensors = []
    for index, given in enumerate(inputs):
        if parameters := given.parameters:
            _timeout(parameters)
        if raw and given.HasField("contents") and given.contents.ByteSize():
            raise InvalidInput(f"the input {quote(given.name)} has both raw and typed contents")
        data = raw[index] if raw else _typed(given)
        tensors.append(Tensor(given.name, given.datatype, given.shape[:], data))
    asked = []
    for output in request.outputs:
        _timeout(output.parameters)
        asked.append(output.name)
    wanted = select_outputs(asked, served.outputs)
    timeout = _timeout(parameters) if (parameters := request.parameters) else None
    encode = partial(_encode, served.name, request.id, wanted)
    return to_rows(tensors, served.validator), encode, timeout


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
    # Serialised messages merge when joined, so the part that repeats is written only once.
    values = answer.values
    rest = ModelInferResponse(
        id=request_id, raw_output_contents=[values[index].tobytes() for index in wanted]
    )
    if answer.warnings:
        rest.parameters["warnings"].string_param = orjson.dumps(answer.warnings).decode()
    return _head(name, answer.model_version, wanted, values.shape[1]) + rest.SerializeToString()


@lru_cache(maxsize=1024)
def _head(name: str, version: str, wanted: tuple[int, ...], rows: int) -> bytes:
    head = ModelInferResponse(model_name=name, model_version=version)
    for index in wanted:
        head.outputs.add(name=OUTPUTS[index], datatype="FP64", shape=[rows, 1])
    return head.SerializeToString()
