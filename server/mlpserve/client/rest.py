"""Requests and replies over REST, whichever library carries them."""

from collections.abc import Mapping
from typing import Any

import orjson

from mlpserve.client.endpoint import Endpoint
from mlpserve.client.messages import Kind, Request, failure
from mlpserve.errors import MlpserveError, ModelFault, Unavailable
from mlpserve.protocol import actuals, infer_rest
from mlpserve.protocol.codec import MALFORMED
from mlpserve.protocol.http import STATUSES
from mlpserve.protocol.tensors import remarks

_LENGTH = infer_rest.LENGTH_HEADER.decode()
_ROUTES: dict[Kind, tuple[str, str]] = {
    "infer": ("POST", "/v2/models/{}/infer"),
    "actuals": ("POST", "/v1/models/{}:actuals"),
    "server": ("GET", "/v2"),
    "ready": ("GET", "/v2/health/ready"),
    "model_ready": ("GET", "/v2/models/{}/ready"),
    "interface": ("GET", "/v1/models/{}"),
    "index": ("POST", "/v2/repository/index"),
}
# If two errors share a status, the first is the one that this client's requests can cause.
_ERRORS = {status: kind for kind, status in reversed(STATUSES.items())} | {502: Unavailable}


def write(
    endpoint: Endpoint, request: Request, seconds: float
) -> tuple[str, str, dict[str, str], bytes | None]:
    """Return the request's method, path, headers and body."""
    method, route = _ROUTES[request.kind]
    model = f"{request.model}/versions/{request.version}" if request.version else request.model
    path = endpoint.prefix + route.format(model)
    if request.kind == "actuals":
        headers = endpoint.headers | {"content-type": "application/json"}
        return method, path, headers, actuals.write_request(request.ids, request.actuals)
    if request.kind != "infer":
        return (
            method,
            path,
            endpoint.headers,
            b'{"ready":true}' if request.kind == "index" else None,
        )
    # The timeout goes in the body, since the server is fastest with headers that it has seen
    # before.
    body, own = infer_rest.write_request(request.inputs, timeout=int(seconds * 1e6) + 1)
    return method, path, {**endpoint.headers, **own}, body


def read(
    endpoint: Endpoint, request: Request, status: int, headers: Mapping[str, str], body: bytes
) -> Any:
    if status != 200:
        pause = headers.get("retry-after", "")
        raise failure(_error(endpoint, status, body), float(pause) if pause.isdecimal() else 0)
    try:
        if request.kind == "infer":
            return infer_rest.read_reply(body, int(headers[_LENGTH])).prediction()
        return _from_json(request, orjson.loads(body))
    except MALFORMED:
        raise endpoint.unreadable_reply() from None


def _from_json(request: Request, found: Any) -> Any:
    match request.kind:
        case "ready" | "model_ready":
            return found["ready"]
        case "actuals":
            return found["stored"]
        case "index":
            return [(one["name"], one["version"]) for one in found]
        case "server":
            return {key: found[key] for key in ("name", "version", "extensions", "limits")}
        case _ if not request.version and found["live_version"] is None:
            raise failure(Unavailable(f'model "{request.model}" has no live version'))
    return found


def _error(endpoint: Endpoint, status: int, body: bytes) -> MlpserveError:
    try:
        found = orjson.loads(body)
        message, details = str(found["error"]), remarks(found.get("details", ()))
    except MALFORMED:  # a proxy's page
        message, details = f"{endpoint} answered with status {status}", []
    return _ERRORS.get(status, ModelFault if details else MlpserveError)(message, details)
