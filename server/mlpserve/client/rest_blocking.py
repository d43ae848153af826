"""REST over pooled sockets, parsed by httptools. urllib3 nearly doubles a small call's time."""

import os
import select
import socket
import ssl
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Any

import httptools

from mlpserve.client import rest
from mlpserve.client.endpoint import Endpoint
from mlpserve.client.messages import Request, Transient
from mlpserve.protocol import http

_MAX_IDLE_CONNECTIONS = 64
_READ_BYTES = 1 << 16
_LENGTHS = {"content-length", "transfer-encoding"}


class Transport:
    """A connection belongs to one thread from its request until its reply is complete."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._context = endpoint, endpoint.tls_context()
        self._idle: deque[tuple[int, socket.socket]] = deque()  # each with its process's id

    def send(self, request: Request, seconds: float) -> Any:
        reply = self.exchange(*rest.write(self._endpoint, request, seconds), seconds)
        return rest.read(self._endpoint, request, reply.status, reply.headers, reply.body)

    def exchange(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None, seconds: float
    ) -> "Reply":
        """Send any HTTP request and return its reply. Raises `Transient` or an `MlpserveError`."""
        endpoint, deadline = self._endpoint, monotonic() + seconds
        message = http.serialise(method, path, endpoint.address, headers, body or b"")
        connection, reply = self._reuse(), Reply()
        try:
            connection = connection or self._connect(deadline)
            connection.settimeout(_left(deadline))
            with suppress(ConnectionError, ssl.SSLEOFError):  # The server may have replied early.
                connection.sendall(message)
            reply.read(connection, deadline)
        except TimeoutError as error:
            if error.errno is None:  # This is our deadline, and not the system's TCP timeout.
                raise endpoint.timed_out() from None
            raise Transient(endpoint.unreachable(error)) from None
        except ssl.SSLCertVerificationError as error:
            raise endpoint.unreachable(error) from None
        except OSError as error:
            raise Transient(endpoint.unreachable(error)) from None
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise endpoint.unreadable_reply() from None
        finally:
            if connection and reply.reusable and len(self._idle) < _MAX_IDLE_CONNECTIONS:
                self._idle.append((os.getpid(), connection))
            elif connection:
                connection.close()
        return reply

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[1].close()

    def _reuse(self) -> socket.socket | None:
        with suppress(IndexError):
            while True:
                owner, connection = self._idle.pop()
                hung_up = select.poll()
                hung_up.register(connection, select.POLLIN)
                # Forked processes that shared a socket would read each other's predictions.
                if owner == os.getpid() and not hung_up.poll(0):
                    return connection
                connection.close()
        return None

    def _connect(self, deadline: float) -> socket.socket:
        host = self._endpoint.host
        connection = socket.create_connection((host, self._endpoint.port), _left(deadline))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return (
            self._context.wrap_socket(connection, server_hostname=host)
            if self._context
            else connection
        )


class Reply:
    """The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self.status, self.complete, self.reusable = 0, False, False
        self.headers: dict[str, str] = {}
        self._parts: list[bytes] = []

    @property
    def body(self) -> bytes:
        return b"".join(self._parts)

    def read(self, connection: socket.socket, deadline: float) -> None:
        self._parser = httptools.HttpResponseParser(self)
        try:
            while not self.complete:
                connection.settimeout(_left(deadline))
                if data := connection.recv(_READ_BYTES):
                    self._parser.feed_data(data)
                elif self.status and not self.headers.keys() & _LENGTHS:
                    return  # such a reply ends with its connection
                else:
                    raise ConnectionResetError("the connection closed before the reply was whole")
        finally:
            del self._parser  # a cycle would keep each body until the next collection

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        self.complete = self.status >= 200
        self.reusable = self.complete and self._parser.should_keep_alive()


def _left(deadline: float) -> float:
    if (seconds := deadline - monotonic()) <= 0:
        raise TimeoutError
    return seconds
