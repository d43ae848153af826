"""What every gRPC handler needs: its call, its key, and messages as bytes."""

import asyncio
from typing import Protocol, TypeVar

from google.protobuf.message import DecodeError, Message

from mlpserve.errors import InvalidInput
from mlpserve.serving.request import RequestContext
from mlpserve.serving.service import Service

M = TypeVar("M", bound=Message)


class Context(Protocol):
    """A call, whichever front end carries it."""

    def headers(self) -> dict[bytes, bytes]: ...
    def timeout(self) -> float: ...
    async def watch(self, call: RequestContext, answer: asyncio.Future[bytes]) -> None:
        """Cancel `answer` if the client leaves first."""


def authorise(service: Service, context: Context) -> None:
    if service.keys.required:
        service.keys.check(context.headers())


def parse(kind: type[M], payload: bytes) -> M:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise InvalidInput(f"the message is not a valid {kind.DESCRIPTOR.name}") from None
