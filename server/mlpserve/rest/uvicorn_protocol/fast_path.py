"""The fast path: a plain prediction request goes from the socket to the batcher and back with no
task, future or ASGI cycle. Anything unusual goes to uvicorn's parser and the ordinary route.
"""

from time import monotonic
from typing import Any, NamedTuple

import httptools

from mlpserve.errors import MlpserveError
from mlpserve.protocol.codec import Decode
from mlpserve.protocol.http import JSON, Reply, error_reply
from mlpserve.rest import routes
from mlpserve.rest.uvicorn_protocol.connection import Connection
from mlpserve.serving.body_limits import SMALL_BYTES
from mlpserve.serving.request import RequestContext
from mlpserve.serving.service import LARGE_BYTES, Service

_END_OF_HEAD = b"\r\n\r\n"
_UNUSUAL = {b"transfer-encoding", b"content-encoding", b"expect", b"upgrade"}
_MAX_HEAD_BYTES = 4096
_MAX_CACHED_HEADS = 1024
_OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class ParsedHead(NamedTuple):
    """What a request's head asks for. Its API key has been checked."""

    length: int
    name: str
    version: str
    decode: Decode
    timeout: float
    request_id: str


class HeadParser:
    """Parses heads, and remembers the result: a client sends the same few again and again.

    Equal bytes parse equally, so this is safe. The dictionary's hash is keyed, so the time that a
    look-up takes says nothing about an API key inside a remembered head.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self.cache: dict[bytes, ParsedHead] = {}

    def parse(self, head: bytes) -> ParsedHead | None:
        parsed = self.cache.get(head)
        if parsed is None and head.startswith(b"POST /v") and (parsed := self._parse(head)):
            if len(self.cache) >= _MAX_CACHED_HEADS:
                self.cache.clear()
            self.cache[head] = parsed
        return parsed

    def _parse(self, head: bytes) -> ParsedHead | None:
        self._url, self._headers = b"", dict[bytes, bytes]()
        parser = httptools.HttpRequestParser(self)
        try:
            parser.feed_data(head + _END_OF_HEAD)
            headers, route = self._headers, routes.match(self._url.decode("ascii"))
            length = routes.whole_number(headers, b"content-length")
            plain = (
                parser.get_http_version() == "1.1"
                and parser.should_keep_alive()
                and len(headers) == head.count(b"\n")  # one request, and no header twice
                and _UNUSUAL.isdisjoint(headers)
                and 0 < length <= min(SMALL_BYTES, self._service.body_limits.limit)
            )
            if not (route and plain):
                return None
            self._service.keys.check(headers)
            decode, timeout = routes.decoder(route, headers), routes.timeout(headers)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade, ValueError, MlpserveError):
            return None
        return ParsedHead(
            length, route.name, route.version, decode, timeout, routes.request_id(headers)
        )

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.rstrip(b" \t")


class FastConnection(Connection):
    """Also the `Caller` of its one request in flight."""

    def __init__(self, service: Service, parser: HeadParser, **arguments: Any) -> None:
        super().__init__(service, **arguments)
        self._head_parser, self._heads = parser, parser.cache
        self._loaded = service.repository.loaded
        self._request: RequestContext | None = None
        self._lost = self._taking = False

    @property
    def answering(self) -> bool:
        return self._request is not None or super().answering

    def data_received(self, data: bytes) -> None:
        if self.free:  # the usual case: one whole request, with a head seen before
            head, _, body = data.partition(_END_OF_HEAD)
            parsed = self._heads.get(head)
            if parsed and parsed[0] == len(body) and self._begin(parsed, body):
                return
        super().data_received(data)

    def take(self) -> bool:
        end = self.unread.find(_END_OF_HEAD, 0, _MAX_HEAD_BYTES)
        while end > 0 and (parsed := self._head_parser.parse(self.unread[:end])):
            start = end + len(_END_OF_HEAD)
            if len(self.unread) < start + parsed.length:
                return True  # the rest of the body is on its way
            self._taking = True  # a refusal comes back at once, and must not recurse
            begun = self._begin(parsed, self.unread[start : start + parsed.length])
            self._taking = False
            if not begun:
                break
            self.unread = self.unread[start + parsed.length :]
            if self._request or not self.unread or self.flow.write_paused or self.closing:
                return True
            end = self.unread.find(_END_OF_HEAD, 0, _MAX_HEAD_BYTES)
        return False

    def _begin(self, parsed: ParsedHead, body: bytes) -> bool:
        length, name, version, decode, timeout, request_id = parsed
        served = self._loaded(name, version)
        if served is None or (length > LARGE_BYTES and self.service.has_small_requests):
            return False
        self.free = False
        self._request = request = RequestContext(self.service, "rest", self, timeout, request_id)
        self.service.begin(request, served, decode, body)
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._lost, self._request = True, None

    def done(self) -> bool:
        return self._lost

    def set_result(self, reply: Reply) -> None:
        self._request, self.since = None, monotonic()
        if self.transport.is_closing():
            return
        if reply[1] is JSON and reply[0] == 200 and not self.closing:
            self.free = not self.unread  # set first: the write may pause the connection
            self.transport.write(_OK % (len(reply[2]), reply[2]))
        else:
            self.write(reply)
        if not (self.free or self._taking):
            self.advance()

    def set_exception(self, error: MlpserveError) -> None:
        self.set_result(error_reply(error, self._request.id if self._request else None))
