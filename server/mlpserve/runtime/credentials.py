"""API keys and certificates, and replacing them while the server runs."""

import asyncio
import logging
import os
import signal
import ssl
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from mlpserve.errors import InvalidInput
from mlpserve.serving.api_keys import Keys
from mlpserve.serving.disk import Disk
from mlpserve.serving.monitoring.logs import log
from mlpserve.serving.settings import Settings


@dataclass(frozen=True)
class Tls:
    """The files' contents, so that both ports of every worker use just what was checked."""

    chain: bytes
    key: bytes = field(repr=False)
    authority: bytes | None

    @classmethod
    def read(cls, settings: Settings) -> "Tls | None":
        chain, key, authority = paths = settings.tls_cert, settings.tls_key, settings.tls_client_ca
        if not (chain and key):
            return None
        try:
            trusted = authority.read_bytes() if authority else None
            tls = cls(chain.read_bytes(), key.read_bytes(), trusted)
            tls.context()
        except OSError as error:
            files = ", ".join(map(str, filter(None, paths)))
            raise InvalidInput(f"cannot use the TLS files {files}: {error}") from None
        return tls

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with _as_file(self.chain) as chain, _as_file(self.key) as key:
            context.load_cert_chain(chain, key, password="")
        if self.authority is not None:
            with _as_file(self.authority) as authority:
                context.load_verify_locations(authority)
            context.verify_mode = ssl.CERT_REQUIRED
            # A resumed session would let in a client whose authority has since been removed.
            context.options |= ssl.OP_NO_TICKET
            context.num_tickets = 0
        return context


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` reads only files. On Linux, this one is never on a disk."""
    if sys.platform == "linux":
        with os.fdopen(os.memfd_create("pem"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name


@dataclass(frozen=True)
class Credentials:
    keys: Keys
    tls: Tls | None

    @classmethod
    def read(cls, settings: Settings) -> "Credentials":
        return cls(Keys.read(settings), Tls.read(settings))


class Source:
    """The credentials in force. Only the parent process watches the files, and tells workers."""

    def __init__(self, current: Credentials) -> None:
        self.current = current
        self._subscriber: Callable[[Credentials], None] = lambda _: None

    def subscribe(self, subscriber: Callable[[Credentials], None]) -> None:
        self._subscriber = subscriber
        subscriber(self.current)

    def replace(self, credentials: Credentials) -> None:
        self._subscriber(credentials)
        self.current = credentials

    async def watch(self, settings: Settings) -> None:
        """Take new files once two looks agree, as one may catch them half written, or on SIGHUP."""
        asked, disk = asyncio.Event(), Disk()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
        readers: dict[str, Callable[[Settings], object]] = {}
        if settings.api_keys_file and settings.api_keys_file.is_file():  # a pipe is read once
            readers["keys"] = Keys.read
        if settings.tls_cert:
            readers["tls"] = Tls.read
        seen = {part: getattr(self.current, part) for part in readers}
        handled = dict(seen)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(asked.wait(), settings.poll if readers else None)
            if at_once := asked.is_set():
                asked.clear()
                log("reloading credentials")
            for part, read in readers.items():
                before, seen[part] = seen[part], await disk.run(_outcome, read, settings)
                if at_once or before == seen[part] != handled[part]:
                    handled[part] = seen[part]
                    self._take(part, seen[part])

    def _take(self, part: str, outcome: Any) -> None:
        if isinstance(outcome, str):
            log("credentials refused", logging.ERROR, part=part, reason=outcome)
        elif outcome != getattr(self.current, part):
            self.replace(replace(self.current, **{part: outcome}))
            log("credentials replaced", part=part)


def _outcome(read: Callable[[Settings], object], settings: Settings) -> object:
    """What was read, or else the reason as text."""
    try:
        return read(settings)
    except InvalidInput as error:
        return str(error)
