"""uvicorn's HTTP protocol, with the bounds that it lacks.

One request is read at a time. The size of its head, the time that a client may take, and the bytes
held for a client that sends faster than it reads are all limited.
"""

import asyncio
from time import monotonic
from typing import Any

import httptools
import orjson
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from mlpserve.protocol.http import JSON, Reply
from mlpserve.rest.uvicorn_protocol import half_close
from mlpserve.serving.body_limits import SMALL_BYTES
from mlpserve.serving.service import Service
from mlpserve.serving.settings import MAX_HEADER_BYTES

_MAX_HELD_BYTES = SMALL_BYTES + MAX_HEADER_BYTES
_SLOWEST_BYTES_A_SECOND = 100_000  # a client at this rate never times out
_LAST_CALL_SECONDS = 0.25  # at shutdown, for a request that is already on the wire
_REPLY = b"%b%b%bcontent-length: %d\r\n\r\n%b"
_NOT_HTTP = "the request is not valid HTTP/1.1"


class _Flow(FlowControl):
    """uvicorn resumes reading whenever an application asks for a body; `held` overrules that."""

    held = False

    def resume_reading(self) -> None:
        if not self.held:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    # What each request touches. With uvicorn's, there are too many attributes for a quick dict.
    __slots__ = ("closing", "free", "input_ended", "service", "since", "transport", "unread")
    flow: _Flow

    def __init__(self, service: Service, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.service = service
        self.unread = b""  # received, but not yet given to a parser
        self.free = True  # no request is arriving or waiting, and replies are being read
        self.closing = False  # the next reply is the last
        self.since = monotonic()  # when the client's present turn began
        self._in_message = False  # uvicorn's parser is part-way through a request
        self._framing_bytes = self._body_bytes = self._unsent_bytes = 0
        self._in_body = self.input_ended = False
        self._watch: asyncio.TimerHandle | None = None

    @property
    def answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def take(self) -> bool:
        """Between requests, a subclass may take `unread` itself. False leaves it to uvicorn."""
        return False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        self.closing = self.server_state.lame_duck
        self._check_time()
        if len(self.connections) > (most := self.service.settings.max_connections):
            self._refuse(503, f"the server has its limit of {most:,} connections")

    def eof_received(self) -> bool:  # type: ignore[override]
        """The client has sent all that it will. It may have left, or be waiting for its replies."""
        if self.scheme == "https":  # which asyncio closes, whatever is returned
            return False
        self.input_ended = True
        self._close_if_finished()
        cycle = self.cycle if self.cycle and not self.cycle.response_complete else None
        unstarted = not (self.pipeline or (cycle and cycle.response_started))
        if self.answering and unstarted and not self.transport.is_closing():
            self.transport = half_close.probe(self.transport, self.loop)
            if cycle:
                cycle.transport = self.transport
        return True

    def _close_if_finished(self) -> None:
        if self.pipeline or (self.unread and self.flow.write_paused):
            return
        if not self.answering or (self._in_message and not self.unread):
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.unread, self.free = b"", False
        if self._watch:
            self._watch.cancel()

    def data_received(self, data: bytes) -> None:
        if self.free:
            self.since = monotonic()
        self.unread += data
        self.advance()

    def advance(self) -> None:
        """Parse as much as may be parsed now."""
        while self.unread and not self.transport.is_closing():
            between = not self._in_message or self.pipeline
            if between and (self.answering or self.flow.write_paused or self.take()):
                break
            self._feed()
        self.free = not (
            self.unread or self._in_message or self.answering or self.flow.write_paused
        )
        if self.input_ended:
            return self._close_if_finished()
        held = len(self.unread) > _MAX_HELD_BYTES
        if held != self.flow.held and not self.transport.is_closing():
            self.flow.held = held
            self.flow.pause_reading() if held else self.flow.resume_reading()
        return None

    def write(self, reply: Reply) -> None:
        status, headers, body = reply
        lines = b"".join(map(b"%b: %b\r\n".__mod__, headers))
        last = b"connection: close\r\n" if self.closing else b""
        self.transport.write(_REPLY % (STATUS_LINE[status], lines, last, len(body), body))
        if self.closing:
            self.transport.close()

    def _feed(self) -> None:
        room = MAX_HEADER_BYTES - self._framing_bytes
        if room <= 0:
            return self._refuse(431, f"the headers are larger than {MAX_HEADER_BYTES:,} bytes")
        piece, self.unread = self.unread[:room], self.unread[room:]
        self._framing_bytes += len(piece)
        try:
            return self.parser.feed_data(piece)
        except httptools.HttpParserError:
            return self._refuse(400, _NOT_HTTP)
        except httptools.HttpParserUpgrade as stopped:
            return self._decline_upgrade(piece[stopped.args[0] :])

    def _decline_upgrade(self, rest: bytes) -> None:
        """The parser skips the body of an offer to upgrade, so it gets the head again without."""
        lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(lines) == len(self.headers):  # CONNECT
            return self._refuse(400, _NOT_HTTP)
        start = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        self.unread = b"".join([start, *lines, b"\r\n", rest, self.unread])
        self._in_message, self._framing_bytes = False, 0
        return None

    def _refuse(self, status: int, message: str) -> None:
        self.closing = True
        if self._in_message and self.cycle and self.cycle.more_body and self.cycle.response_started:
            self.transport.close()  # this request has had its reply
        else:
            self.write((status, JSON, orjson.dumps({"error": message})))

    def _check_time(self) -> None:
        before, self._unsent_bytes = self._unsent_bytes, self.transport.get_write_buffer_size()
        if 0 < self._unsent_bytes < before:  # reading earns time, as sending does
            earned = (before - self._unsent_bytes) / _SLOWEST_BYTES_A_SECOND
            self.since = min(self.since + earned, monotonic())
        settings, waited = self.service.settings, monotonic() - self.since
        uploaded = min(self._body_bytes, settings.max_request_bytes)
        if self._unsent_bytes or self.transport.is_closing():
            if waited > settings.client_timeout:
                return self.transport.abort()
        elif self.free:
            if waited > settings.keep_alive:
                self.transport.close()
        elif self.answering and (self.pipeline or not self._in_message):
            self.since = monotonic()  # it is the server's turn
        elif waited > settings.client_timeout + uploaded / _SLOWEST_BYTES_A_SECOND:
            self._refuse(408, f"the request took more than {settings.client_timeout:g} s to arrive")
        period = min(settings.client_timeout, settings.keep_alive, 8) / 4
        self._watch = self.loop.call_later(period, self._check_time)
        return None

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_message, self._in_body, self._body_bytes = True, False, 0

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # uvicorn would take a trailer for a header, which no proxy checked
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._in_body = True
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        self._body_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._in_message, self._framing_bytes = False, 0

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unset_keepalive_if_required()
        self.since = monotonic()
        self.advance()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.since = monotonic()
        self.advance()

    def pause_writing(self) -> None:
        super().pause_writing()
        self.free = False

    def retire(self, within: float) -> None:
        super().retire(within)
        self.closing = True

    def shutdown(self) -> None:
        self.retire(0)
        self.loop.call_later(_LAST_CALL_SECONDS, self._close_when_free)

    def _close_when_free(self) -> None:
        if self.free:
            self.transport.close()
        elif not self.transport.is_closing():
            self.loop.call_later(_LAST_CALL_SECONDS, self._close_when_free)
