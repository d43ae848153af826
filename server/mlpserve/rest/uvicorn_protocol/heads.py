"""Recognising the head of a plain prediction request: its request line and headers."""

import re
from typing import NamedTuple

from mlpserve.errors import MlpserveError
from mlpserve.protocol.codec import Decode
from mlpserve.rest import routes
from mlpserve.serving.body_limits import SMALL_BYTES
from mlpserve.serving.service import Service

MAX_HEAD_BYTES = 4096
_MAX_CACHED = 1024
# The headers that decide who may call and how the body is read. They seldom differ between calls.
_STEADY = (b"authorization", b"x-api-key", b"x-timeout-ms", b"inference-header-content-length")
# With one of these that no other rule takes, uvicorn decides how the request is framed.
_UNUSUAL = (
    *(b"content-length", b"content-encoding", b"transfer-encoding"),
    *(b"connection", b"proxy-connection", b"expect", b"upgrade"),
)


def _any_case(text: bytes) -> bytes:
    """With its first letter as a set, `re` rules an alternative out in half the time."""
    return b"[%b%b](?i:%b)" % (text[:1], text[:1].upper(), text[1:])


_LINES = (
    *(_any_case(name) + rb": *([ -~]*)" for name in _STEADY),
    _any_case(b"content-length") + rb":(?(6)(?!)) *([0-9]{1,9})",  # group 6, and only once
    _any_case(b"x-request-id") + rb": *([!-~]*)",
    _any_case(b"connection: keep-alive"),
    *(_any_case(name) + rb"(?=:)" for name in _UNUSUAL),  # the match ends here, in mid-line
    rb"[\w-]+:[ -~]*",
)
# A strict subset of HTTP/1.1. The match stops at the first thing outside it, and never backtracks.
_HEAD = re.compile(rb"POST (/v[\w./:-]+) HTTP/1\.1(?:\r\n(?:%b))*" % b"|".join(_LINES))


class Target(NamedTuple):
    """What a head asks for. Its API key has been checked."""

    name: str
    version: str
    decode: Decode
    timeout: float


Head = tuple[Target, int, str]  # and the body's length and the request's id


class HeadParser:
    """Parses heads through two caches: of whole heads, and of their path and `_STEADY` headers.

    The second serves clients that send a new `traceparent` or length with each request. Python's
    hash is keyed, so the time that a look-up takes says nothing about a cached API key.
    """

    def __init__(self, service: Service) -> None:
        self._keys, self._most = service.keys, min(SMALL_BYTES, service.body_limits.limit)
        self._heads: dict[bytes, Head] = {}
        self._targets: dict[tuple[bytes, ...], Target] = {}
        self.cached = self._heads.get

    def parse(self, head: bytes) -> Head | None:
        """None leaves the request to uvicorn, whether it is unusual or wrong."""
        found = _HEAD.match(head, 0, MAX_HEAD_BYTES)
        if found is None or found.end() != len(head):
            return None
        groups = found.groups()
        steady, length, request_id = groups[:5], groups[5], groups[6]
        target = self._targets.get(steady) or self._target(steady)
        if not (target and length and 0 < (size := int(length)) <= self._most):
            return None
        if request_id:  # so this head will not come again
            return target, size, request_id.decode()
        if len(self._heads) >= _MAX_CACHED:
            self._heads.clear()
        self._heads[head] = parsed = target, size, ""
        return parsed

    def _target(self, steady: tuple[bytes, ...]) -> Target | None:
        path, *values = steady
        headers = {name: one for name, one in zip(_STEADY, values, strict=True) if one is not None}
        if (route := routes.match(path.decode())) is None:
            return None
        try:
            self._keys.check(headers)
            decode, timeout = routes.decoder(route, headers), routes.timeout(headers)
        except MlpserveError:
            return None
        if len(self._targets) >= _MAX_CACHED:
            self._targets.clear()
        self._targets[steady] = target = Target(route.name, route.version, decode, timeout)
        return target
