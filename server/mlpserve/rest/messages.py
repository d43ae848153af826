"""JSON bodies in, and replies out."""

import codecs
from typing import Any

import orjson
from pydantic_core import from_json

from mlpserve import errors
from mlpserve.protocol.http_status import STATUSES
from mlpserve.serving.versions.repository import Served

Headers = tuple[tuple[bytes, bytes], ...]
Reply = tuple[int, Headers, bytes]  # a plain tuple, since one is made for every request

JSON: Headers = ((b"content-type", b"application/json"),)

_HEADERS: dict[int, Headers] = {
    401: ((b"www-authenticate", b"Bearer"),),
    429: ((b"retry-after", b"1"),),
}
_COUNT_ABOVE_BYTES = 1 << 20


def error_reply(error: errors.MlpserveError, request_id: str | None = None) -> Reply:
    status = STATUSES.get(type(error), 500)
    body: dict[str, Any] = {"error": str(error)}
    if error.details:
        body["details"] = error.details
    headers = JSON + _HEADERS.get(status, ())
    if request_id:
        headers += ((b"x-request-id", request_id.encode()),)
    return status, headers, orjson.dumps(body)


def parse(body: bytes, served: Served) -> tuple[dict[str, Any], bool]:
    """The body's object, and whether it may hold NaN or infinity, which strict JSON cannot."""
    if len(body) > _COUNT_ABOVE_BYTES:
        _refuse_swelling(body, served)
    try:
        parsed, lenient = orjson.loads(body), False
    except orjson.JSONDecodeError:
        # Python's json module writes bare NaN. Parsing it lets the error name its row and feature.
        try:
            parsed, lenient = from_json(body.removeprefix(codecs.BOM_UTF8)), True
        except ValueError as error:
            raise errors.InvalidInput(f"the body is not valid JSON: {error}") from None
    if type(parsed) is not dict:
        raise errors.InvalidInput(f"the body must be a JSON object, not {errors.quote(parsed)}")
    return parsed, lenient


def _refuse_swelling(body: bytes, served: Served) -> None:
    """Parsed, `[[],[],...]` takes 30 times its size. Refuse what cannot be within the row limit."""
    schema, rows = served.validator.schema, served.validator.max_rows
    most = 2 * rows * (len(schema.features) + len(schema.ignored) + 1)
    if body.count(b",") > most or body.count(b"[") + body.count(b"{") > most:
        raise errors.TooLarge(f"the body holds more values than the limit of {rows:,} rows allows")
