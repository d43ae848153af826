"""The request context, which every transport makes and the service and the batcher act on."""

import asyncio
import logging
import math
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from mlpserve import errors
from mlpserve.features.validator import Rows
from mlpserve.prediction import Prediction
from mlpserve.protocol.codec import Encode
from mlpserve.serving.batch import Abandoned
from mlpserve.serving.monitoring import logs
from mlpserve.serving.monitoring.metrics import SECONDS
from mlpserve.serving.versions.repository import Served

if TYPE_CHECKING:
    from mlpserve.serving.service import Service

OUTCOMES: dict[type[Exception], str] = {
    errors.InvalidInput: "invalid",
    errors.Unsupported: "invalid",
    errors.Unauthenticated: "unauthenticated",
    errors.ModelNotFound: "not_found",
    errors.TooLarge: "too_large",
    errors.Overloaded: "overloaded",
    errors.Unavailable: "unavailable",
    errors.DeadlineExceeded: "deadline",
    Abandoned: "abandoned",
}


class Caller(Protocol):
    """Where a reply goes: a future, or anything with these methods of one."""

    def done(self) -> bool: ...
    def set_result(self, result: Any, /) -> None: ...
    def set_exception(self, exception: errors.MlpserveError, /) -> None: ...


class RequestContext:
    """One prediction request, from its arrival until its caller has a reply or an error."""

    __slots__ = (
        "abandoned", "arrived", "caller", "deadline", "encode", "id", "rows", "served", "service",
        "transport",
    )  # fmt: skip
    rows: Rows
    encode: Encode

    def __init__(
        self,
        service: "Service",
        transport: str,
        caller: Caller,
        timeout: float = math.inf,
        id: str = "",
    ) -> None:
        self.service, self.transport, self.caller, self.id = service, transport, caller, id
        self.abandoned = caller.done
        self.served: Served | None = None
        self.arrived = now = monotonic()
        self.deadline = now + (timeout if timeout < service.timeout else service.timeout)

    @property
    def may_wait(self) -> bool:
        """Whether it may stay queued beyond the loop's next turn, so that its client may leave."""
        return self.served is not None and self.served.batcher.holds_requests

    def restart(self, timeout: float) -> None:
        """Count from now: the time that a body took to upload was the client's."""
        self.arrived = monotonic()
        self.deadline = self.arrived + min(timeout, self.service.timeout)

    def succeed(self, prediction: Prediction, now: float) -> None:
        if self.abandoned():
            return self.fail(Abandoned("the caller left"))
        try:
            reply = self.encode(prediction)
        except Exception as error:
            return self.fail(error)
        seconds = now - self.arrived
        successes, latency = self.served.observer.successes[self.transport]  # type: ignore[union-attr]
        successes[0] += 1
        latency[bisect_left(SECONDS, seconds)] += 1
        latency[-1] += seconds
        if self.service.access_log:
            logs.log("request", logging.INFO, **self._describe("ok"))
        return self.caller.set_result(reply)

    def fail(self, error: Exception) -> None:
        if not isinstance(error, errors.MlpserveError):
            logs.log_bug(error)
            error = errors.MlpserveError("the server failed; its log says where")
        # Their frames hold this call and its payload, in a cycle that could last for minutes.
        error.__traceback__ = error.__context__ = None
        service, outcome = self.service, OUTCOMES.get(type(error), "error")
        labels = (self.served.name, self.served.version) if self.served else ("", "")
        service.metrics.series("requests", *labels, self.transport, outcome)[0] += 1
        self.id = logs.request_id(self.id)
        if service.failures.has_room():
            level = logging.ERROR if outcome == "error" else logging.INFO
            service.failures.write(level, **self._describe(outcome))
        if not self.abandoned():
            self.caller.set_exception(error)

    def _describe(self, outcome: str) -> dict[str, Any]:
        return {
            "request_id": logs.request_id(self.id),
            "model": self.served.name if self.served else "",
            "version": self.served.version if self.served else "",
            "transport": self.transport,
            "outcome": outcome,
            "ms": round((monotonic() - self.arrived) * 1000, 3),
        }


async def wait_unless_gone(
    request: RequestContext, answer: asyncio.Future[Any], leaving: Callable[[], Awaitable[object]]
) -> None:
    """For transports that do not cancel a handler whose client has left.

    If the call has to wait, `leaving` is awaited beside it, and takes it off the queue.
    """
    if answer.done() or not request.may_wait:
        return

    async def watch() -> None:  # h2corn's own awaitables cannot be given to asyncio.wait
        await leaving()

    gone = asyncio.create_task(watch())
    try:
        await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        if not answer.done():
            answer.cancel()
    if answer.cancelled():
        raise Abandoned("the caller left")
