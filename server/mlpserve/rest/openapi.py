"""The OpenAPI document, made on request from the models that are live."""

import re
from collections.abc import Iterable

import mlpserve
from mlpserve.features.examples import Example
from mlpserve.features.ids import MAX_ID_CHARACTERS
from mlpserve.features.kinds import Feature
from mlpserve.features.schema import Schema
from mlpserve.protocol.tensors import DTYPES, IDS
from mlpserve.serving import describe
from mlpserve.serving.describe import Json
from mlpserve.serving.explaining import MAX_ROWS
from mlpserve.serving.service import Service
from mlpserve.serving.typical import typical_row
from mlpserve.serving.versions.repository import Served

_TEXT: Json = {"type": "string"}
_OBJECT: Json = {"type": "object"}
# `re.escape` also escapes characters that JavaScript's patterns must not.
_SPECIAL = re.compile(r"[\\^$.*+?()[\]{}|/]")


def _list(items: Json, **more: object) -> Json:
    return {"type": "array", "items": items, **more}


def _record(required: Json, optional: Json | None = None, **more: object) -> Json:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": [*required], **more}


_NUMBERS = _list({"type": "number"})
_IDS = _list({"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_CHARACTERS})
_REMARKS = _list(
    _record(
        {
            "row": {"type": ["integer", "null"]},
            "feature": {"type": ["string", "null"]},
            "message": _TEXT,
        },
        {"count": {"type": "integer", "description": "How many more warnings are not listed."}},
    )
)
_ERROR = _record({"error": _TEXT}, {"details": _REMARKS})
_EXPLANATION = _record(
    {
        "model_version": _TEXT,
        "predictions": _NUMBERS,
        "baseline": {"type": "number"},
        "contributions": _list(_OBJECT | {"additionalProperties": {"type": "number"}}),
    },
    {"warnings": _REMARKS},
)
_PER_MODEL = {
    "/v1/models/{}": "Versions, devices, scores and the schema",
    "/v1/models/{}/versions": "Each version's date and scores, without loading it",
    "/v1/models/{}/metadata": "The signature, as TF Serving gives it",
    "/v1/models/{}/drift": "Recent rows against the training profile",
    "/v2/models/{}": "Open Inference Protocol metadata",
    "/v2/models/{}/config": "The configuration, as Triton gives it",
    "/v2/models/{}/ready": "Whether the model can be called",
}
_SERVER = {
    "/health/live": "Whether the process is up",
    "/health/ready": "Whether to send traffic here, and the device",
    "/v1/models": "Every model, with its versions",
    "/v2": "The server's version, extensions and limits",
}


def document(service: Service) -> Json:
    paths: Json = {}
    for _, entry in sorted(service.repository.entries.items()):
        if entry.live:
            paths |= _model_paths(entry.live)
            paths |= _recording_paths(entry.live.name) if service.recording else {}
    paths |= {path: {"get": _operation("server", about)} for path, about in _SERVER.items()}
    paths["/v2/repository/index"] = {"post": _operation("server", "Every version", _list(_OBJECT))}
    paths["/metrics"] = {"get": _operation("server", "Prometheus metrics", _TEXT, "text/plain")}
    about = "Put `/versions/N` after a model's name in any path to ask for that version."
    found: Json = {
        "openapi": "3.1.0",
        "info": {"title": "mlpserve", "version": mlpserve.__version__, "description": about},
        "paths": paths,
    }
    if service.keys.required:
        found["components"] = {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
        found["security"] = [{"key": []}]
    return found


def _operation(
    tag: str, summary: str, reply: Json = _OBJECT, media: str = "application/json"
) -> Json:
    error = {"description": "An error", "content": {"application/json": {"schema": _ERROR}}}
    success = {"description": "Success", "content": {media: {"schema": reply}}}
    return {"tags": [tag], "summary": summary, "responses": {"200": success, "default": error}}


def _post(tag: str, summary: str, request: Json, example: Json, reply: Json) -> Json:
    content = {"application/json": {"schema": request, "example": example}}
    body = {"requestBody": {"required": True, "content": content}}
    return {"post": _operation(tag, summary, reply) | body}


def _model_paths(served: Served) -> Json:
    name, schema = served.name, served.validator.schema
    example = typical_row(served.bundle.manifest)
    rows = _list(_row(schema), minItems=1, maxItems=served.validator.max_rows)

    def named(summary: str, key: str, reply_key: str) -> Json:
        outputs = dict.fromkeys((reply_key, *served.outputs[1:]), _NUMBERS)
        reply = _record({"model_version": _TEXT, **outputs}, {"warnings": _REMARKS})
        options = {"ids": _IDS} | ({"drift": {"type": "boolean"}} if key == "instances" else {})
        return _post(name, summary, _record({key: rows}, options), {key: [example]}, reply)

    paths = {
        f"/v1/models/{name}:predict": named(
            f"Predict from named features (version {served.version} is live)",
            "instances",
            "predictions",
        ),
        f"/v1/models/{name}:regress": named("TF Serving's regress", "examples", "results"),
        f"/v1/models/{name}:explain": _post(
            name,
            "Each feature's contribution to each prediction",
            _record({"instances": rows | {"maxItems": min(MAX_ROWS, rows["maxItems"])}}),
            {"instances": [example]},
            _EXPLANATION,
        ),
        f"/v2/models/{name}/infer": _infer(served, example),
        f"/v1/models/{name}/report": {"get": _operation(name, "The report", _TEXT, "text/html")},
    }
    gets = {path.format(name): {"get": _operation(name, text)} for path, text in _PER_MODEL.items()}
    return paths | gets


def _recording_paths(name: str) -> Json:
    request, example = _record({"ids": _IDS, "actuals": _NUMBERS}), {"ids": ["a7"], "actuals": [1]}
    reply = _record({"stored": {"type": "integer"}})
    return {
        f"/v1/models/{name}:actuals": _post(name, "Store actual values", request, example, reply),
        f"/v1/models/{name}/accuracy": {
            "get": _operation(name, "Recent rows against actual values")
        },
    }


def _infer(served: Served, example: Example) -> Json:
    schema, advertised = served.validator.schema, describe.inputs(served)
    values = [[*example.values()]] if schema.numeric else [[value] for value in example.values()]
    inputs = [
        tensor | {"shape": [1, len(data)], "data": data}
        for tensor, data in zip(advertised, values, strict=True)
    ]
    names = dict.fromkeys([*(tensor["name"] for tensor in advertised), *schema.names, IDS])
    shape = _list({"type": "integer", "minimum": 1}, minItems=1, maxItems=2)

    def tensors(names: Iterable[str], datatypes: Iterable[str], data: Json) -> Json:
        required = {"name": {"enum": [*names]}, "datatype": {"enum": [*datatypes]}, "shape": shape}
        return _list(_record(required | {"data": data}, {"parameters": _OBJECT}), minItems=1)

    extras = {"id": _TEXT, "parameters": _OBJECT}
    wanted = _list(_record({"name": {"enum": served.outputs}}))
    request = _record({"inputs": tensors(names, DTYPES, _list({}))}, extras | {"outputs": wanted})
    outputs = tensors(served.outputs, ["FP64"], _NUMBERS)
    reply = _record({"model_name": _TEXT, "model_version": _TEXT, "outputs": outputs}, extras)
    return _post(served.name, "Predict from tensors", request, {"inputs": inputs}, reply)


def _row(schema: Schema) -> Json:
    row = _record(
        {f.name: _field(f) for f in schema.features if not f.optional},
        {f.name: _field(f) for f in schema.features if f.optional},
        additionalProperties=False,
    )
    if schema.ignored:  # accepted, but kept out of the list of fields
        keys = "|".join(_SPECIAL.sub(r"\\\g<0>", key) for key in sorted(schema.ignored))
        row["patternProperties"] = {f"^(?:{keys})$": {"description": "Ignored."}}
    return row


def _field(feature: Feature) -> Json:
    field = feature.json_schema()
    return field | {"type": [*field["type"], "null"]} if feature.takes_null else field
