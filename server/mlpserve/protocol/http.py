"""What both REST dialects share: JSON bodies, messages, and errors with their statuses."""

import codecs
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson
from pydantic_core import from_json

from mlpserve import errors
from mlpserve.features.validator import Validator

Headers = tuple[tuple[bytes, bytes], ...]
Reply = tuple[int, Headers, bytes]  # a plain tuple, since one is made for every request

JSON: Headers = ((b"content-type", b"application/json"),)

STATUSES: dict[type[errors.MlpserveError], int] = {
    errors.InvalidInput: 400,
    errors.Unsupported: 400,  # not 501: a proxy would count it against the server, and retry it
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.ModelNotFound: 404,
    errors.TooLarge: 413,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
    errors.DeadlineExceeded: 504,
}
_HEADERS: dict[int, Headers] = {
    401: ((b"www-authenticate", b"Bearer"),),
    429: ((b"retry-after", b"1"),),
}
_COUNT_ABOVE_BYTES = 1 << 20
_PIECE_BYTES = 1 << 16
_OTHER_KEYS = 4096  # room for the protocol's own, and for objects in ignored columns
_KEY = re.compile(rb'[{,]\s*+"((?:[^"\\]++|\\.)*+)"\s*+:')


class Request(NamedTuple):
    """A prediction request as a caller sends it."""

    body: bytes
    headers: Mapping[str, str] = {"Content-Type": "application/json"}


def serialise(method: str, path: str, host: str, headers: Mapping[str, str], body: bytes) -> bytes:
    """A whole request, as HTTP/1.1 sends it."""
    every = {"host": host, "content-length": len(body), **headers}
    lines = "".join([f"{name}: {value}\r\n" for name, value in every.items()])
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body


def error_reply(error: errors.MlpserveError, request_id: str | None = None) -> Reply:
    status = STATUSES.get(type(error), 500)
    body: dict[str, Any] = {"error": str(error)}
    if error.details:
        body["details"] = error.details
    headers = JSON + _HEADERS.get(status, ())
    if request_id:
        headers += ((b"x-request-id", request_id.encode()),)
    return status, headers, orjson.dumps(body)


def parse(body: bytes) -> tuple[dict[str, Any], bool]:
    """The body's object, and whether it may hold NaN or infinity, which strict JSON cannot."""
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


def check_value_count(body: bytes, validator: Validator) -> None:
    """Parsed, `[[],[],...]` takes 30 times its size. Refuse what cannot be within the row limit."""
    if len(body) <= _COUNT_ABOVE_BYTES:
        return
    schema, rows = validator.schema, validator.max_rows
    most = 2 * rows * (len(schema.features) + len(schema.ignored) + 1)
    if body.count(b",") > most or body.count(b"[") + body.count(b"{") > most:
        raise errors.TooLarge(f"the body holds more values than the limit of {rows:,} rows allows")
    _check_key_count(body, len(schema.features) + len(schema.ignored) + _OTHER_KEYS)


def _check_key_count(body: bytes, most: int) -> None:
    """Parsing millions of distinct keys would hold the interpreter, and so the loop, for seconds.

    This reads in pieces, between which other threads run. A key that two pieces share is missed.
    """
    if body.count(b":") <= most:
        return
    keys: set[bytes] = set()
    for at in range(0, len(body), _PIECE_BYTES):
        keys.update(_KEY.findall(body, at, at + _PIECE_BYTES))
        if len(keys) > most:
            raise errors.InvalidInput(
                f"the body holds over {most:,} different keys, far more than the model's features"
            )
