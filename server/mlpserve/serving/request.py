"""The request context, which every transport makes and the service and the batcher act on."""

import logging
import math
from bisect import bisect_left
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

    def limit(self, timeout: float) -> None:
        """Apply a timeout that the request's body gave."""
        self.deadline = min(self.deadline, self.arrived + timeout)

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
        self.caller.set_result(reply)  # first, as the caller is waiting
        seconds = now - self.arrived
        successes, latency = self.served.observer.successes[self.transport]  # type: ignore[union-attr]
        successes[0] += 1
        latency[bisect_left(SECONDS, seconds)] += 1
        latency[-1] += seconds
        if self.service.access_log:
            logs.log("request", logging.INFO, **self._describe("ok"))
        return None

    def fail(self, error: Exception) -> None:
        if not isinstance(error, errors.MlpserveError):
            error = internal_error(error)
        # Their frames hold this request and its payload, in a cycle that could last for minutes.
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


def internal_error(bug: Exception) -> errors.MlpserveError:
    """Log an unexpected exception, and return what its caller is told."""
    logs.log_bug(bug)
    return errors.MlpserveError("the server failed; its log says where")
