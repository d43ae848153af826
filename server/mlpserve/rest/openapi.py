"""The OpenAPI document, made on request from the models that are live."""

import re

import mlpserve
from mlpserve.examples import example_rows
from mlpserve.schema import Category, Feature, Number
from mlpserve.serving import describe
from mlpserve.serving.describe import Json
from mlpserve.serving.repository import Served
from mlpserve.serving.service import Service
from mlpserve.tensors import DTYPES

_TEXT: Json = {"type": "string"}
_INTEGER: Json = {"type": "integer"}
_OBJECT: Json = {"type": "object"}


def _list(items: Json, **more: object) -> Json:
    return {"type": "array", "items": items, **more}


def _record(required: Json, optional: Json | None = None, **more: object) -> Json:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": [*required], **more}


_NUMBERS = _list({"type": "number"})
_REMARKS = _list(
    _record(
        {
            "row": {"type": ["integer", "null"]},
            "feature": {"type": ["string", "null"]},
            "message": _TEXT,
        }
    )
)
_ERROR = _record({"error": _TEXT}, {"details": _REMARKS})
_TENSOR = _record(
    {"name": _TEXT, "datatype": {"enum": [*DTYPES]}, "shape": _list(_INTEGER)},
    {"data": _list({}), "parameters": _OBJECT},
)
_PER_MODEL = {
    "/v1/models/{}": "Versions, devices, scores and the schema",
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
    example = example_rows(schema, 1)[0]
    row = _record(
        {f.name: _field(f) for f in schema.features if not f.optional},
        {f.name: _field(f) for f in schema.features if f.optional},
        additionalProperties=False,
    )
    if schema.ignored:  # accepted, but kept out of the list of fields
        keys = "|".join(
            re.sub(r"[\\^$.*+?()[\]{}|/]", r"\\\g<0>", k) for k in sorted(schema.ignored)
        )
        row["patternProperties"] = {f"^(?:{keys})$": {"description": "Ignored."}}
    rows = _list(row, minItems=1, maxItems=served.validator.max_rows)

    def reply(key: str) -> Json:
        outputs = dict.fromkeys((key, *served.outputs[1:]), _NUMBERS)
        return _record({"model_version": _TEXT, **outputs}, {"warnings": _REMARKS})

    values = [[*example.values()]] if schema.numeric else [[value] for value in example.values()]
    tensors = [
        tensor | {"shape": [1, len(data)], "data": data}
        for tensor, data in zip(describe.inputs(served), values, strict=True)
    ]
    extras = {"id": _TEXT, "parameters": _OBJECT}
    paths = {
        f"/v1/models/{name}:predict": _post(
            name,
            f"Predict from named features (version {served.version} is live)",
            _record({"instances": rows}),
            {"instances": [example]},
            reply("predictions"),
        ),
        f"/v1/models/{name}:regress": _post(
            name,
            "Predict, as TF Serving's regress",
            _record({"examples": rows}),
            {"examples": [example]},
            reply("results"),
        ),
        f"/v2/models/{name}/infer": _post(
            name,
            "Predict from tensors",
            _record(
                {"inputs": _list(_TENSOR)}, extras | {"outputs": _list(_record({"name": _TEXT}))}
            ),
            {"inputs": tensors},
            _record(
                {"model_name": _TEXT, "model_version": _TEXT, "outputs": _list(_TENSOR)}, extras
            ),
        ),
        f"/v1/models/{name}/report": {"get": _operation(name, "The report", _TEXT, "text/html")},
    }
    gets = {path.format(name): {"get": _operation(name, text)} for path, text in _PER_MODEL.items()}
    return paths | gets


def _field(feature: Feature) -> Json:
    """Users' text stays out of descriptions, which are rendered as Markdown."""
    field: Json
    if isinstance(feature, Number):
        limits = {"minimum": feature.minimum, "maximum": feature.maximum}
        field = {"type": ["number"]} | {k: v for k, v in limits.items() if v is not None}
        if feature.seen:
            field["description"] = "Trained on {:.12g} to {:.12g}.".format(*feature.seen)
    elif isinstance(feature, Category):
        field = {
            "type": ["string", "number"] if feature.coded else ["string"],
            "examples": feature.levels,
            "description": "A category. One that is not among the examples draws a warning.",
        }
    else:
        zone = "taken in UTC" if feature.utc else "taken as written, whatever its offset"
        field = {"type": ["string"], "description": f"An ISO 8601 date or time, {zone}."}
    return field | {"type": [*field["type"], "null"]} if feature.takes_null else field
