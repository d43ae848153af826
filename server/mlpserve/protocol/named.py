"""Named features, in the shapes of TF Serving's `:predict` and `:regress`."""

from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, get_args

import orjson

from mlpserve.errors import InvalidInput, TooLarge, quote
from mlpserve.features.ids import read_ids
from mlpserve.features.validator import Rows, Validator
from mlpserve.prediction import Prediction
from mlpserve.protocol.codec import Decoded, Model
from mlpserve.protocol.fast_json import Signature
from mlpserve.protocol.http import JSON, Reply, Request, check_value_count, parse
from mlpserve.protocol.tensors import MATRIX, Answer, Tensor

_MAX_REPEATED_VALUES = 1_000_000
_BASE64_DEPTH = 3  # rows, features, and a list around the one value
_FEW_VALUES = 32  # which orjson writes faster from a list than from an array


def write_request(rows: Sequence[Mapping[str, object]]) -> Request:
    return Request(orjson.dumps({"instances": rows}))


def read_reply(body: bytes) -> Answer:
    reply = orjson.loads(body)
    output = Tensor("prediction", "FP64", (-1,), reply["predictions"])
    return Answer(reply.get("model_version", ""), [output])


def decode_predict(body: bytes, model: Model) -> Decoded:
    if plain := model.named_rows.read(body):
        return plain, _encode_predictions, None
    request = _parse(body, validator := model.validator)
    if "inputs" not in request:
        rows, encode = _instances(request.get("instances"), validator), _encode_predictions
    elif "instances" in request:
        raise InvalidInput('give "instances" or "inputs", not both')
    else:
        rows, encode = _columns(request["inputs"], validator), _encode_outputs
    if "drift" in request:
        rows.observed = request["drift"] is not False
    return _with_ids(rows, request), encode, None


def decode_regress(body: bytes, model: Model) -> Decoded:
    request = _parse(body, model.validator)
    examples, context = request.get("examples"), request.get("context", {})
    if type(examples) is not list or any(type(one) is not dict for one in [*examples, context]):
        raise InvalidInput('"examples" must be a list of objects, and "context" an object')
    model.validator.check_count(len(examples))
    if len(examples) * len(context) > _MAX_REPEATED_VALUES:
        raise TooLarge(f'"context" would be repeated to over {_MAX_REPEATED_VALUES:,} values')
    model.validator.check_names(context.keys() | examples[0].keys())
    for row, example in enumerate(examples):
        if shared := example.keys() & context.keys():
            raise InvalidInput(f'row {row}: {quote(min(shared))} is also in "context"')
    rows = [{key: _single(value) for key, value in (context | one).items()} for one in examples]
    return _with_ids(model.validator.rows(rows), request), _encode_results, None


def _with_ids(rows: Rows, request: dict[str, Any]) -> Rows:
    if (ids := request.get("ids")) is not None:
        rows.ids = read_ids(ids, rows.count)
    return rows


def _parse(body: bytes, validator: Validator) -> dict[str, Any]:
    check_value_count(body, validator)
    request = parse(body)[0]
    if (signature := request.get("signature_name", "")) not in get_args(Signature):
        raise InvalidInput(f'there is no signature {quote(signature)}; use "serving_default"')
    if b'"b64"' in body and "b64" not in validator.names:
        return {key: _from_base64(value, _BASE64_DEPTH) for key, value in request.items()}
    return request


def _from_base64(value: Any, depth: int) -> Any:
    """TF Serving's `{"b64": ...}` as text. One that is not UTF-8 is left for the validator."""
    if type(value) is dict and [*value] == ["b64"]:
        with suppress(ValueError, TypeError):
            return b64decode(value["b64"], validate=True).decode()
    elif depth and type(value) is dict:
        return {key: _from_base64(inner, depth - 1) for key, inner in value.items()}
    elif depth and type(value) is list:
        return [_from_base64(inner, depth - 1) for inner in value]
    return value


def _instances(rows: Any, validator: Validator) -> Rows:
    if type(rows) is not list:
        raise InvalidInput('the body needs "instances": a list with one object for each row')
    try:
        return validator.rows(rows)
    except InvalidInput:
        if not (rows and type(rows[0]) is dict and list in map(type, rows[0].values())):
            raise
    # TF Serving's other forms: the SavedModel's one input by name, or each value in a list.
    if _is_matrix(rows[0], validator):
        return validator.rows([row[MATRIX] if _is_matrix(row, validator) else row for row in rows])
    return validator.rows(
        [{k: _single(v) for k, v in row.items()} if type(row) is dict else row for row in rows]
    )


def _is_matrix(value: Any, validator: Validator) -> bool:
    return type(value) is dict and [*value] == [MATRIX] and MATRIX not in validator.schema.names


def _single(value: Any) -> Any:
    """TF Serving's clients may wrap a feature's one value in a list."""
    return value[0] if type(value) is list and len(value) == 1 else value


def _columns(inputs: Any, validator: Validator) -> Rows:
    if _is_matrix(inputs, validator):
        inputs = inputs[MATRIX]
    if type(inputs) is list:
        return validator.rows(inputs)
    if type(inputs) is not dict:
        raise InvalidInput('"inputs" must be a list of rows, or an object with a list a feature')
    columns = {}
    for name, column in inputs.items():
        column = column if type(column) is list else [column]
        columns[name] = [*map(_single, column)] if column and type(column[0]) is list else column
    return validator.columns(columns)


def _encoder(key: str) -> Callable[[Prediction], Reply]:
    def encode(prediction: Prediction) -> Reply:
        values: Any = prediction.values
        if values.size < _FEW_VALUES:
            values = values.tolist()
        reply = {"model_version": prediction.model_version, key: values[0]}
        if len(values) > 1:
            _, reply["lower"], reply["upper"] = values
        if prediction.warnings:
            reply["warnings"] = prediction.warnings
        return 200, JSON, orjson.dumps(reply, None, orjson.OPT_SERIALIZE_NUMPY)

    return encode


_encode_predictions, _encode_outputs, _encode_results = map(
    _encoder, ("predictions", "outputs", "results")
)
