"""The channel between the supervisor and one worker: a socket pair that no one else holds."""

import asyncio
import pickle
import socket
from typing import Any


class WorkerChannel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def over(cls, end: socket.socket) -> "WorkerChannel":
        return cls(*await asyncio.open_unix_connection(sock=end))

    def send(self, kind: str, content: object = None) -> None:
        if not self._writer.is_closing():
            message = pickle.dumps((kind, content))
            self._writer.write(len(message).to_bytes(4) + message)

    async def receive(self) -> tuple[str, Any]:
        """The next message, or `("closed", None)` once the other process has gone."""
        try:
            length = int.from_bytes(await self._reader.readexactly(4))
            kind, content = pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            self._writer.close()
            return "closed", None
        return kind, content
