"""The fast path: a plain prediction request goes from the socket to the batcher and back with no
task, future or ASGI cycle. Anything unusual goes to uvicorn's parser and the ordinary route.
"""

from time import monotonic
from typing import Any

from mlpserve.base import busy_poll
from mlpserve.errors import MlpserveError
from mlpserve.protocol.http import JSON, Reply, error_reply
from mlpserve.rest.uvicorn_protocol.connection import Connection
from mlpserve.rest.uvicorn_protocol.heads import MAX_HEAD_BYTES, Head, HeadParser
from mlpserve.serving.monitoring.logs import new_ids, request_id
from mlpserve.serving.request import RequestContext
from mlpserve.serving.service import Service

_END_OF_HEAD = b"\r\n\r\n"
_OK = (
    b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nx-request-id: %b\r\n"
    b"content-length: %d\r\n\r\n%b"
)


class FastConnection(Connection):
    """Also the `Caller` of its one request in flight."""

    __slots__ = (
        "_back_to_back", "_cached", "_id", "_lost", "_parse", "_poll", "_request", "_taking",
    )  # fmt: skip

    def __init__(
        self, service: Service, heads: HeadParser, poll: busy_poll.BusyPoll, **arguments: Any
    ) -> None:
        super().__init__(service, **arguments)
        self._cached, self._parse = heads.cached, heads.parse
        self._request: RequestContext | None = None
        self._poll, self._id = poll, ""
        self._lost = self._taking = self._back_to_back = False

    @property
    def answering(self) -> bool:
        return self._request is not None or super().answering

    def data_received(self, data: bytes) -> None:
        if self.free:  # the usual case: one whole request
            raw, _, body = data.partition(_END_OF_HEAD)
            head = self._cached(raw) or self._parse(raw)
            if head and head[1] == len(body):
                return self._submit(head, body)
        return super().data_received(data)

    def take(self) -> bool:
        while (end := self.unread.find(_END_OF_HEAD, 0, MAX_HEAD_BYTES)) > 0:
            raw, start = self.unread[:end], end + len(_END_OF_HEAD)
            if not (head := self._cached(raw) or self._parse(raw)):
                break
            if len(self.unread) < (stop := start + head[1]):
                return True  # the rest of the body is on its way
            self._taking = True  # a refusal comes back at once, and must not recurse
            self._submit(head, self.unread[start:stop])
            self._taking, self.unread = False, self.unread[stop:]
            if self._request or not self.unread or self.flow.write_paused or self.closing:
                return True
        return False

    def _submit(self, head: Head, body: bytes) -> None:
        (name, version, decode, timeout), size, sent_id, parent = head
        self.free = False
        self._id = request_id(sent_id) if sent_id else next(new_ids)
        request = RequestContext(self.service, "rest", self, timeout, self._id)
        if self.service.tracer:
            request = self.service.tracer.follow(request, parent)
        self._request = request
        alone, self._poll.last_caller = self._poll.last_caller is self, self
        self._back_to_back = alone and request.arrived - self.since < busy_poll.SECONDS
        self.service.submit(request, name, version, decode, body, size)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._lost, self._request = True, None

    def done(self) -> bool:
        return self._lost

    def set_result(self, reply: Reply) -> None:
        self._request, self.since = None, monotonic()
        if self.transport.is_closing():
            return
        # Set first: the write may pause the connection.
        self.free = not (self.unread or self.input_ended)
        if reply[1] is JSON and reply[0] == 200 and not self.closing:
            self.transport.write(_OK % (self._id.encode(), len(reply[2]), reply[2]))
        else:
            self.write((reply[0], (*reply[1], (b"x-request-id", self._id.encode())), reply[2]))
        if not (self.free or self._taking):
            self.advance()
        elif self._back_to_back:
            self._poll.extend(self.since)

    def set_exception(self, error: MlpserveError) -> None:
        self.set_result(error_reply(error))
