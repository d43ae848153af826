"""Telling a client that only stopped sending from one that left.

Both send the same FIN, and differ only once they are written to: one that left answers with a
reset. So the bytes with which every reply starts are sent early.
"""

import asyncio
import socket
from typing import Any, cast

_START = b"HTTP/1.1 "
_FIRST_SECONDS, _LONGEST_SECONDS = 0.002, 0.25


class _Started:
    """A transport that has already sent `_START` of what is next written."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.ahead = transport, len(_START)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        ahead, self.ahead = self.ahead, 0
        self._transport.write(data[ahead:])

    def writelines(self, parts: list[bytes]) -> None:
        self.write(b"".join(parts))


def probe(transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> asyncio.Transport:
    """Abort the connection if its client has left. The reply goes to the returned transport."""
    started = _Started(transport)

    def look(waited: float) -> None:
        if not started.ahead or transport.is_closing():
            return
        if transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            transport.abort()
        else:
            loop.call_later(waited, look, min(2 * waited, _LONGEST_SECONDS))

    transport.write(_START)
    look(_FIRST_SECONDS)
    return cast(asyncio.Transport, started)
