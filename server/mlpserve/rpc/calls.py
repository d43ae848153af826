"""What every gRPC handler needs: its call, its key, and messages as bytes."""

import asyncio
from functools import lru_cache
from typing import Protocol, TypeVar

from google.protobuf.message import DecodeError, Message

from mlpserve.errors import InvalidInput
from mlpserve.serving.service import Call, Service

M = TypeVar("M", bound=Message)


class Context(Protocol):
    """A call, whichever front end carries it."""

    def headers(self) -> dict[bytes, bytes]: ...
    def timeout(self) -> float: ...
    async def watch(self, call: Call, answer: asyncio.Future[bytes]) -> None:
        """Cancel `answer` if the client leaves first."""


def authorise(service: Service, context: Context) -> None:
    if service.keys.required:
        service.keys.check(context.headers())


def parse(kind: type[M], payload: bytes) -> M:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise InvalidInput(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


def field(number: int, content: bytes) -> bytes:
    """A serialised message that holds this one field of bytes. Messages merge when joined."""
    return _field_head(number, len(content)) + content


@lru_cache(maxsize=1024)
def _field_head(number: int, length: int) -> bytes:
    return _varint(number << 3 | 2) + _varint(length)


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
