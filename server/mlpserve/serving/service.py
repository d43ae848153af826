"""The one service under every transport."""

import asyncio
import logging
import math
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

from mlpserve import errors
from mlpserve.features.validator import Rows
from mlpserve.prediction import Prediction
from mlpserve.protocol.codec import Decode, Decoded, Encode, Model
from mlpserve.serving.api_keys import Keys
from mlpserve.serving.batcher import Abandoned
from mlpserve.serving.body_limits import Intake
from mlpserve.serving.monitoring import drift, logs
from mlpserve.serving.monitoring.metrics import SECONDS, Metrics, Snapshot, total
from mlpserve.serving.settings import Settings
from mlpserve.serving.versions.repository import Repository, Served

# A larger payload is decoded on a thread, which lets the loop answer others meanwhile.
_INLINE_BYTES = 1 << 19
# A larger one takes as long to decode as many small requests take to answer.
LARGE_BYTES = 1 << 14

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


class Call:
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
        successes, latency = self.served.meters[self.transport]  # type: ignore[union-attr]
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


class Service:
    def __init__(
        self,
        settings: Settings,
        keys: Keys,
        gather: Callable[[], Awaitable[Snapshot]] | None = None,
        worker: int = 0,
    ) -> None:
        """`gather` sums every worker's `snapshot`; without it, this worker is the only one."""
        self.settings, self.keys, self._gather = settings, keys, gather
        self.timeout, self.access_log = settings.request_timeout, settings.access_log
        self.metrics = Metrics()
        self.intake = Intake(settings.max_request_bytes)
        self.failures = logs.FailureLog()
        self.repository = Repository(settings, self.metrics, worker)
        self.draining = False
        self._decoding = asyncio.Lock()  # parsed JSON is many times its size: one at a time
        self._small_arrived = self._next_large = -math.inf

    @property
    def ready(self) -> bool:
        entries = self.repository.entries.values()
        return not self.draining and any(entry.live and not entry.live.fault for entry in entries)

    @property
    def shared(self) -> bool:
        """Whether `submit` has lately had small requests, with which large ones must take turns.

        grpcio accepts one call in each turn of the loop, so long turns would starve its callers.
        """
        return monotonic() - self._small_arrived < 1

    def begin(self, call: Call, served: Served, decode: Decode, payload: Any) -> None:
        """Validate a request and queue it. Whatever happens goes to the call's caller."""
        call.served = served
        try:
            served.batcher.check_room()
            call.rows, call.encode, timeout = decode(payload, served)
            if timeout is not None:
                call.deadline = min(call.deadline, call.arrived + timeout)
            served.batcher.submit(call)
        except Exception as error:
            call.fail(error)

    def submit(
        self, call: Call, name: str, version: str, decode: Decode, payload: Any, size: int
    ) -> Awaitable[None] | None:
        """`begin`, for a request of `size` bytes that may be large or need its version loaded.

        If it returns anything, that must be awaited.
        """
        served, small = self.repository.loaded(name, version), size <= LARGE_BYTES
        if small:
            self._small_arrived = call.arrived
        if served and (small or not (size > _INLINE_BYTES or self.shared)):
            self.begin(call, served, decode, payload)
            return None

        async def slowly() -> None:
            try:
                call.served = served
                with self.intake.holding(size):
                    call.served = found = served or await self.repository.acquire(name, version)
                    decoded = await self._decode_in_turn(found, decode, payload, size)
            except Exception as error:
                call.fail(error)
            else:
                self.begin(call, found, _decoded, decoded)

        return slowly()

    async def _decode_in_turn(
        self, served: Served, decode: Decode, payload: Any, size: int
    ) -> Decoded:
        async with self._decoding:
            if self.shared:
                await asyncio.sleep(self._next_large - monotonic())
            served.batcher.check_room()
            started = monotonic()
            try:
                if size > _INLINE_BYTES:
                    return await asyncio.to_thread(decode, payload, served)
                return decode(payload, served)
            finally:
                self._next_large = 2 * monotonic() - started  # as long again, for the others

    async def snapshot(self) -> Snapshot:
        """This worker's counts."""
        snapshot = self.metrics.snapshot() | {("workers",): [1.0]} | _memory()
        for entry in self.repository.entries.values():
            for served in entry.loaded.values():
                labels, device = (served.name, served.version), served.predictor.device
                snapshot[("queue_rows", *labels)] = [served.batcher.queued_rows]
                snapshot[("device_faulty", *labels)] = [int(bool(served.fault))]
                snapshot[("model_loaded", *labels, entry.role(served), device.name)] = [1]
        now = monotonic()
        return snapshot | await self._merged(
            lambda served: served.batcher.window.snapshot(served.name, served.version, now)
        )

    async def totals(self) -> Snapshot:
        """Every worker's counts, with the drift that follows from them."""
        totals = await (self._gather or self.snapshot)()
        return totals | await self._merged(lambda served: drift.gauges(self.drift(served, totals)))

    async def _merged(self, count: Callable[[Served], Snapshot]) -> Snapshot:
        """`count` of every loaded version, off the loop: wide models take tens of milliseconds."""
        entries = self.repository.entries.values()
        loaded = [served for entry in entries for served in entry.loaded.values()]
        return await asyncio.to_thread(lambda: total(map(count, loaded)))

    def drift(self, served: Served, totals: Snapshot) -> dict[str, Any]:
        return drift.report(served.name, served.version, served.bundle.manifest, totals)


async def wait_unless_gone(
    call: Call, answer: asyncio.Future[Any], leaving: Callable[[], Awaitable[object]]
) -> None:
    """For transports that do not cancel a handler whose client has left.

    If the call has to wait, `leaving` is awaited beside it, and takes it off the queue.
    """
    if answer.done() or not call.may_wait:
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


def _decoded(payload: Decoded, model: Model) -> Decoded:
    return payload


def _memory() -> Snapshot:
    status = Path("/proc/self/status")
    if not status.exists():
        return {}
    return {("memory_bytes",): [int(status.read_text().split("VmRSS:")[1].split()[0]) * 1024]}
