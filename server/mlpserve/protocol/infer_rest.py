"""The Open Inference Protocol's `infer` over REST, with JSON or binary tensors."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import orjson

from mlpserve.errors import InvalidInput, quote
from mlpserve.prediction import OUTPUTS, Prediction
from mlpserve.protocol import fast_json, tensors
from mlpserve.protocol.codec import Decoded, Model
from mlpserve.protocol.http import JSON, Reply, Request, check_value_count, parse
from mlpserve.protocol.tensors import Answer, Tensor, nan_to_null

LENGTH_HEADER = b"inference-header-content-length"

_Wanted = tuple[tuple[int, bool], ...]  # each output's index, and whether it goes as binary
_ALL: dict[int, _Wanted] = {count: tuple((i, False) for i in range(count)) for count in (1, 3)}
_NUMPY = orjson.OPT_SERIALIZE_NUMPY
_BINARY = (b"content-type", b"application/octet-stream")
_HEAD_BYTES = _CACHED_BYTES = 4096


def write_request(inputs: Sequence[Tensor], **parameters: object) -> Request:
    """Raw tensors are sent as binary, and then the reply's are binary too."""
    listed: list[dict[str, Any]] = []
    raw = []
    for one in inputs:
        described = {"name": one.name, "datatype": one.datatype, "shape": one.shape}
        if isinstance(one.data, bytes):
            listed.append(described | {"parameters": {"binary_data_size": len(one.data)}})
            raw.append(one.data)
        else:
            listed.append(described | {"data": one.data})
    if not raw:
        return Request(orjson.dumps({"inputs": listed}, option=_NUMPY))
    head = orjson.dumps({"inputs": listed, "parameters": {"binary_data_output": True} | parameters})
    headers = {"content-type": "application/octet-stream", LENGTH_HEADER.decode(): str(len(head))}
    return Request(b"".join([head, *raw]), headers)


def read_reply(body: bytes, json_length: int | None = None) -> Answer:
    at = json_length or _json_length(body)
    reply, outputs = orjson.loads(body[:at]), []
    for output in reply["outputs"]:
        if (data := output.get("data")) is None:
            data = memoryview(body)[at : (at := at + output["parameters"]["binary_data_size"])]
        outputs.append(Tensor(output.get("name", ""), output.get("datatype", ""), (-1,), data))
    warnings = (reply.get("parameters") or {}).get("warnings", "")
    return Answer(reply.get("model_version") or "", outputs, warnings)


def _json_length(body: bytes) -> int:
    """Found by parsing, since not every server can set `LENGTH_HEADER`."""
    if b"binary_data_size" not in body:
        return len(body)
    decode = json.JSONDecoder().raw_decode
    try:
        return decode(body[:_HEAD_BYTES].decode("latin-1"))[1]
    except ValueError:
        return decode(body.decode("latin-1"))[1]


class _Header(NamedTuple):
    """A request's JSON. An input's data is a list, an index from `cut_numbers`, or a byte range."""

    inputs: list[tuple[str, str, list[int], list[Any] | int | slice]]
    request_id: str | None
    wanted: _Wanted
    timeout: float | None


def decode(body: bytes, model: Model, json_length: int | None = None) -> Decoded:
    """`json_length` is the value of `LENGTH_HEADER`: binary tensors follow that many bytes."""
    if json_length is not None and not 0 < json_length <= len(body):
        raise InvalidInput(
            f"Inference-Header-Content-Length must be the length of the JSON that starts the body: "
            f"from 1 to {len(body):,}, not {json_length:,}"
        )
    if json_length and json_length < len(body):
        text, binary = body[:json_length], memoryview(body)[json_length:]
        read = _cached_header if json_length <= _CACHED_BYTES else _header
        check_value_count(text, model.validator)
        return _decode(read(text, model.outputs, len(binary)), model, binary)
    check_value_count(body, model.validator)
    if len(body) > fast_json.LONG_BYTES:
        text, arrays = fast_json.cut_numbers(body)
        with suppress(InvalidInput):  # to be worded below, from the values as they were sent
            if arrays:
                return _decode(_header(text, model.outputs, 0, len(arrays)), model, arrays)
    return _decode(_header(body, model.outputs, 0), model, b"")


def _decode(header: _Header, model: Model, store: Any) -> Decoded:
    """`store` holds the data that the header only points to."""
    found = []
    for name, datatype, shape, data in header.inputs:
        if type(data) is int and name in model.validator.text_names:
            raise InvalidInput("a float cannot stand for a code as it was written")
        found.append(Tensor(name, datatype, shape, data if type(data) is list else store[data]))
    encode = partial(_encode, model.name, header.request_id, header.wanted)
    return tensors.to_rows(found, model.validator), encode, header.timeout


def _header(text: bytes, outputs: tuple[str, ...], binary_bytes: int, cut: int = 0) -> _Header:
    """`binary_bytes` follow `text`, and `cut` lists have been taken out of it."""
    request, lenient = parse(text)
    listed, request_id = request.get("inputs"), request.get("id")
    if type(listed) is not list:
        raise InvalidInput('the body needs "inputs": a list of tensors')
    if request_id is not None and type(request_id) is not str:
        raise InvalidInput(f'"id" must be text, not {quote(request_id)}')
    inputs: list[Any] = []
    at = restored = 0
    for given in listed:
        try:
            name, datatype, shape = given["name"], given["datatype"], given["shape"]
            if not (type(name) is type(datatype) is str and type(shape) is list):
                raise TypeError
            for extent in shape:
                if type(extent) is not int:
                    raise TypeError
        except (KeyError, TypeError):
            raise InvalidInput(
                f'input {len(inputs)} needs a "name", a "datatype" and a "shape" of whole numbers'
            ) from None
        data = given.get("data")
        size = _parameters(given)[0].get("binary_data_size") if "parameters" in given else None
        if size is None and type(data) is list:
            if lenient:
                data = nan_to_null([nan_to_null(v) if type(v) is list else v for v in data])
        elif size is None and type(data) is int and data - fast_json.MARK == restored < cut:
            data, restored = restored, restored + 1
        elif data is None and type(size) is int and 0 <= size <= binary_bytes - at and not cut:
            data = slice(at, at := at + size)
        else:
            raise InvalidInput(
                f'the input {quote(name)} needs either "data", as a list, or a "binary_data_size" '
                "that fits in the bytes after the JSON"
            )
        inputs.append((name, datatype, shape, data))
    if at != binary_bytes or restored != cut:
        raise InvalidInput(f"the last {binary_bytes - at:,} bytes of the body belong to no input")
    wanted, timeout = _ALL[len(outputs)], None
    if "parameters" in request or "outputs" in request:
        parameters, timeout = _parameters(request)
        wanted = _wanted(request.get("outputs"), parameters.get("binary_data_output"), outputs)
    return _Header(inputs, request_id, wanted, timeout)


# With its values outside the JSON, a client sends the same few again and again.
_cached_header = lru_cache(maxsize=256)(_header)


def _parameters(holder: dict[str, Any]) -> tuple[dict[str, Any], float | None]:
    parameters = holder.get("parameters") or {}
    if type(parameters) is not dict:
        raise InvalidInput(f'"parameters" must be an object, not {quote(parameters)}')
    return parameters, tensors.read_parameters(parameters)


def _wanted(outputs: Any, binary: object, available: tuple[str, ...]) -> _Wanted:
    if not outputs:
        return tuple((index, binary is True) for index in range(len(available)))
    if type(outputs) is not list or not all(
        type(output) is dict and type(output.get("name")) is str for output in outputs
    ):
        raise InvalidInput('"outputs" must be a list of objects, each with a "name"')
    indices = tensors.select_outputs([output["name"] for output in outputs], available)
    forms = [_parameters(output)[0].get("binary_data", binary) is True for output in outputs]
    return tuple(zip(indices, forms, strict=True))


def _encode(name: str, request_id: str | None, wanted: _Wanted, answer: Prediction) -> Reply:
    values, raw = answer.values, []
    head, pieces = _reply_template(name, answer.model_version, wanted, values.shape[1])
    for index, binary, after in pieces:
        if binary:
            raw.append(values[index].tobytes())
        else:
            head += orjson.dumps(values[index], option=_NUMPY) + after
    if request_id is not None:
        head += b',"id":' + orjson.dumps(request_id)
    if answer.warnings:
        said = {"warnings": orjson.dumps(answer.warnings).decode()}
        head += b',"parameters":' + orjson.dumps(said)
    head += b"}"
    if not raw:
        return 200, JSON, head
    return 200, (_BINARY, (LENGTH_HEADER, b"%d" % len(head))), b"".join([head, *raw])


@lru_cache(maxsize=1024)
def _reply_template(
    name: str, version: str, wanted: _Wanted, rows: int
) -> tuple[bytes, list[tuple[int, bool, bytes]]]:
    """A reply's JSON, less its last brace: what comes before the outputs' data, and after each."""
    gap = orjson.Fragment(b"\0")  # JSON holds no such byte
    outputs = [
        {"name": OUTPUTS[index], "datatype": "FP64", "shape": (rows, 1)}
        | ({"parameters": {"binary_data_size": 8 * rows}} if binary else {"data": gap})
        for index, binary in wanted
    ]
    whole = orjson.dumps({"model_name": name, "model_version": version, "outputs": outputs})
    head, *afters = whole[:-1].split(b"\0")
    return head, [(index, binary, b"" if binary else afters.pop(0)) for index, binary in wanted]
