"""Bounds on the bytes that requests bring in, before any of them is parsed."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from mlpserve.errors import InvalidInput, Overloaded, TooLarge, Unsupported, quote

SMALL_BYTES = 256 * 1024
_LARGE_AT_ONCE = 4
_WINDOWS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
_FIRST_BYTES = {0x1F: b"gzip", 0x78: b"deflate"}
_INFLATE_STEP = 1 << 20


class BodyLimits:
    """The size limit for one request, and a budget for all large requests held at once."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._held = 0

    def check(self, size: int) -> None:
        if size > self.limit:
            raise TooLarge(f"the request is larger than the limit of {self.limit:,} bytes")

    def grow(self, before: int, after: int) -> None:
        """Account for a body's growth; call with 0 to give it back. Small ones are not counted."""
        self.check(after)
        more = max(after - SMALL_BYTES, 0) - max(before - SMALL_BYTES, 0)
        if more > 0 and self._held + more > _LARGE_AT_ONCE * self.limit:
            raise Overloaded("too many large requests are under way; try again shortly")
        self._held += more

    def inflated(self, message: bytes) -> bytes:
        """A gRPC message as its sender wrote it, whether or not it came compressed.

        No message of ours starts as compressed data does, since none has a field 15 or wire type 7.
        """
        if not message or message[0] not in _FIRST_BYTES:
            return message
        with Body(self, _FIRST_BYTES[message[0]]) as body:
            body.add(message)
            return body.take()

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self.grow(0, size)
        try:
            yield
        finally:
            self.grow(size, 0)


class Body:
    """A request body as it arrives, inflated if need be. Use it as a context manager."""

    def __init__(self, body_limits: BodyLimits, encoding: bytes = b"") -> None:
        encoding = encoding.strip().lower()
        if encoding not in (b"", b"identity", *_WINDOWS):
            shown = quote(encoding.decode("latin-1"))
            raise Unsupported(f"the encoding {shown} is not supported; use gzip or deflate")
        self._body_limits = body_limits
        self._inflater = zlib.decompressobj(_WINDOWS[encoding]) if encoding in _WINDOWS else None
        self._parts: list[bytes] = []
        self._size = self._received = 0

    def __enter__(self) -> "Body":
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.clear()
        self._body_limits.grow(self._size, 0)

    def add(self, chunk: bytes) -> None:
        self._received += len(chunk)
        self._body_limits.check(self._received)
        if self._inflater is None:
            return self._keep(chunk)
        try:
            while chunk and not self._inflater.eof:
                self._keep(self._inflater.decompress(chunk, _INFLATE_STEP))
                chunk = self._inflater.unconsumed_tail
        except zlib.error as error:
            raise InvalidInput(f"the compressed body is damaged: {error}") from None
        if chunk or self._inflater.unused_data:
            raise InvalidInput("the body goes on after its compressed data ends")
        return None

    def take(self) -> bytes:
        if self._inflater:
            self._keep(self._inflater.flush())
            if not self._inflater.eof:
                raise InvalidInput("the compressed body is cut short")
        whole = b"".join(self._parts)
        self._parts.clear()
        return whole

    def _keep(self, part: bytes) -> None:
        self._body_limits.grow(self._size, self._size + len(part))
        self._size += len(part)
        self._parts.append(part)
