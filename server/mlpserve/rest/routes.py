"""What a prediction request's path and headers ask for. The fast path and ASGI share this."""

import math
import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from mlpserve.errors import InvalidInput, quote
from mlpserve.protocol import infer_rest, named
from mlpserve.protocol.codec import Decode

_MODEL = r"/models/([^/:]+)(?:/versions/([^/:]+))?"
_PATHS: dict[re.Pattern[str], Decode] = {
    re.compile(f"/v1{_MODEL}:predict"): named.decode_predict,
    re.compile(f"/v1{_MODEL}:regress"): named.decode_regress,
    re.compile(f"/v2{_MODEL}/infer"): infer_rest.decode,
}


class Route(NamedTuple):
    name: str
    version: str
    decode: Decode


def match(path: str) -> Route | None:
    for pattern, decode in _PATHS.items():
        if found := pattern.fullmatch(path):
            return Route(found[1], found[2] or "", decode)
    return None


def decoder(route: Route, headers: Mapping[bytes, bytes]) -> Decode:
    if route.decode is infer_rest.decode and infer_rest.LENGTH_HEADER in headers:
        return partial(
            infer_rest.decode, json_length=whole_number(headers, infer_rest.LENGTH_HEADER)
        )
    return route.decode


def timeout(headers: Mapping[bytes, bytes]) -> float:
    if b"x-timeout-ms" not in headers:
        return math.inf
    return whole_number(headers, b"x-timeout-ms") / 1000


def request_id(headers: Mapping[bytes, bytes]) -> str:
    return headers.get(b"x-request-id", b"").decode("latin-1")


def whole_number(headers: Mapping[bytes, bytes], name: bytes) -> int:
    value = headers.get(name, b"0").strip()
    if not value.isdigit() or len(value) > 20:
        shown = quote(value.decode("latin-1"))
        raise InvalidInput(f"the header {name.decode()} must be a whole number, not {shown}")
    return int(value)
