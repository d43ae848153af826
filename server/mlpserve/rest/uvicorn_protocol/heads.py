"""Recognising the head of a plain prediction request: its request line and headers."""

import re
from typing import NamedTuple

from mlpserve.errors import MlpserveError
from mlpserve.protocol.codec import Decode
from mlpserve.rest import routes
from mlpserve.rest.hosts import Hosts
from mlpserve.serving.body_limits import SMALL_BYTES
from mlpserve.serving.service import Service

MAX_HEAD_BYTES = 4096
_MAX_CACHED = 1024
# The headers that decide who may call and how the body is read. They seldom differ between calls.
_STEADY = (
    b"authorization",
    b"x-api-key",
    b"x-timeout-ms",
    b"inference-header-content-length",
    b"host",
)
# With one of these that no other rule takes, a request takes the ordinary route.
_UNUSUAL = (
    *(b"content-length", b"content-encoding", b"transfer-encoding"),
    *(b"connection", b"proxy-connection", b"expect", b"upgrade", b"origin"),
)


def _any_case(text: bytes) -> bytes:
    """With its first letter as a set, `re` rules an alternative out in half the time."""
    return b"[%b%b](?i:%b)" % (text[:1], text[:1].upper(), text[1:])


_LINES = (
    *(_any_case(name) + rb": *([ -~]*)" for name in _STEADY),
    _any_case(b"content-length") + rb":(?(7)(?!)) *([0-9]{1,9})",  # group 7, and only once
    _any_case(b"x-request-id") + rb": *([!-~]*)",
    _any_case(b"traceparent") + rb": *([!-~]*)",
    _any_case(b"connection: keep-alive"),
    *(_any_case(name) + rb"(?=:)" for name in _UNUSUAL),  # the match ends here, in mid-line
    rb"[\w-]+:[ -~]*",
)
# A strict subset of HTTP/1.1. The match stops at the first thing outside it, and never backtracks.
_HEAD = re.compile(rb"POST (/v[\w./:-]+) HTTP/1\.1(?:\r\n(?:%b))*" % b"|".join(_LINES))


class Target(NamedTuple):
    """What a head asks for. Its API key and host have been checked."""

    name: str
    version: str
    decode: Decode
    timeout: float


Head = tuple[Target, int, str, bytes | None]  # the body's length, the id and `traceparent`


class HeadParser:
    """Parses heads through two caches: of whole heads, and of their path and `_STEADY` headers.

    The second serves clients that send a new `traceparent` or length with each request. Python's
    hash is keyed, so the time that a look-up takes says nothing about a cached API key.
    """

    def __init__(self, service: Service) -> None:
        self._service, self._most = service, min(SMALL_BYTES, service.body_limits.limit)
        self._hosts = Hosts(service.settings, service.keys.required)
        self._heads: dict[bytes, Head] = {}
        self._targets: dict[tuple[bytes, ...], Target] = {}
        self.cached = self._heads.get

    def forget(self) -> None:
        """Call when the keys change."""
        self._heads.clear()
        self._targets.clear()

    def parse(self, head: bytes) -> Head | None:
        """None leaves the request to uvicorn, whether it is unusual or wrong."""
        found = _HEAD.match(head, 0, MAX_HEAD_BYTES)
        if found is None or found.end() != len(head):
            return None
        groups = found.groups()
        steady, length, request_id, parent = groups[:6], groups[6], groups[7], groups[8]
        target = self._targets.get(steady) or self._target(steady)
        if not (target and length and 0 < (size := int(length)) <= self._most):
            return None
        if request_id or parent:  # so this head will not come again
            return target, size, request_id.decode() if request_id else "", parent
        if len(self._heads) >= _MAX_CACHED:
            self._heads.clear()
        self._heads[head] = parsed = target, size, "", None
        return parsed

    def _target(self, steady: tuple[bytes, ...]) -> Target | None:
        path, *values = steady
        headers = {name: one for name, one in zip(_STEADY, values, strict=True) if one is not None}
        if (route := routes.match(path.decode())) is None:
            return None
        try:
            self._hosts.check(headers)
            self._service.keys.check(headers)
            decode, timeout = routes.decoder(route, headers), routes.timeout(headers)
        except MlpserveError:
            return None
        if len(self._targets) >= _MAX_CACHED:
            self._targets.clear()
        self._targets[steady] = target = Target(route.name, route.version, decode, timeout)
        return target
