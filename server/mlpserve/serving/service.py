"""The one service under every transport."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from mlpserve.errors import DeadlineExceeded
from mlpserve.protocol.codec import Decode, Decoded
from mlpserve.serving.api_keys import Keys
from mlpserve.serving.body_limits import BodyLimits
from mlpserve.serving.liveness import Liveness
from mlpserve.serving.monitoring import drift, logs
from mlpserve.serving.monitoring.metrics import Metrics, Snapshot, total
from mlpserve.serving.request import RequestContext
from mlpserve.serving.settings import Settings
from mlpserve.serving.versions.repository import Repository, Served

if TYPE_CHECKING:
    from mlpserve.serving.monitoring.tracing import Tracer
    from mlpserve.serving.recording.recording import Recording

_T = TypeVar("_T")

# A larger payload is decoded on a thread, which lets the loop answer others meanwhile.
_INLINE_BYTES = 1 << 19
# Decoding a larger payload takes as long as answering many small requests.
_LARGE_BYTES = 1 << 14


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
        self.body_limits = BodyLimits(settings.max_request_bytes)
        self.failures = logs.FailureLog()
        self.recording = _recording(settings, self.metrics, worker)
        recorder = self.recording.predictions.of if self.recording else None
        self.repository = Repository(settings, self.metrics, worker, recorder)
        self.draining = False
        self.tracer: Tracer | None = None
        self.liveness = Liveness(settings.lost_after)
        self.arrivals = {"rest": 0, "grpc": 0}  # requests so far
        self._decoding = asyncio.Lock()  # parsed JSON is many times its size: one at a time
        self._submitting: set[asyncio.Task[None]] = set()
        self._small_arrived = self._next_large = -math.inf

    @property
    def ready(self) -> bool:
        entries = self.repository.entries.items()
        answering = {name for name, entry in entries if entry.live and not entry.live.fault}
        return not self.draining and bool(answering) and answering.issuperset(self.settings.require)

    @property
    def _has_small_requests(self) -> bool:
        """Whether small requests arrived in the last second. Large ones then yield to them."""
        return monotonic() - self._small_arrived < 1

    def submit(
        self,
        request: RequestContext,
        name: str,
        version: str,
        decode: Decode,
        payload: Any,
        size: int,
    ) -> bool:
        """Validate a request of `size` bytes and queue it. Any failure goes to its caller.

        Returns whether it may wait beyond the loop's next turn. The transport should then watch
        for its client leaving.
        """
        self.arrivals[request.transport] += 1
        request.served = served = self.repository.loaded(name, version)
        if small := size <= _LARGE_BYTES:
            self._small_arrived = request.arrived
        if not (served and (small or (size <= _INLINE_BYTES and not self._has_small_requests))):
            later = self._submit_later(request, name, version, decode, payload, size)
            self._submitting.add(task := asyncio.create_task(later))
            task.add_done_callback(self._submitting.remove)
            return True
        try:
            served.batcher.check_room()
            request.rows, request.encode, timeout = decode(payload, served)
            if timeout is not None:
                request.limit(timeout)
            return served.batcher.submit(request)
        except Exception as error:
            request.fail(error)
            return False

    async def _submit_later(
        self,
        request: RequestContext,
        name: str,
        version: str,
        decode: Decode,
        payload: Any,
        size: int,
    ) -> None:
        """For a request that is large, or whose version must be loaded first."""
        try:
            with self.body_limits.holding(size):
                served = request.served or await self._acquire(request, name, version)
                request.served = served
                decoded = await self._decode_in_turn(served, decode, payload, size)
            request.rows, request.encode, timeout = decoded
            if timeout is not None:
                request.limit(timeout)
            served.batcher.submit(request)
        except Exception as error:
            request.fail(error)

    async def _acquire(self, request: RequestContext, name: str, version: str) -> Served:
        try:
            async with asyncio.timeout(request.deadline - monotonic()):
                return await self.repository.acquire(name, version)
        except TimeoutError:
            raise DeadlineExceeded("the deadline passed while the version was loading") from None

    async def _decode_in_turn(
        self, served: Served, decode: Decode, payload: Any, size: int
    ) -> Decoded:
        async with self._decoding:
            if self._has_small_requests:
                await asyncio.sleep(self._next_large - monotonic())
            served.batcher.check_room()
            started = monotonic()
            try:
                if size > _INLINE_BYTES:
                    return await asyncio.to_thread(decode, payload, served)
                return decode(payload, served)
            finally:
                self._next_large = (now := monotonic()) + (now - started) / 2  # the others' turn

    async def decoded(self, decode: Callable[[], _T], size: int) -> _T:
        """For a request of `size` bytes that is no prediction, and so can always wait its turn."""
        if size <= _LARGE_BYTES:
            return decode()
        async with self._decoding:
            return await asyncio.to_thread(decode)

    async def snapshot(self) -> Snapshot:
        """This worker's counts."""
        snapshot = self.recording.snapshot(self.repository.entries) if self.recording else {}
        snapshot |= self.metrics.snapshot() | {("workers",): [1.0]} | _memory() | logs.snapshot()
        for entry in self.repository.entries.values():
            for served in entry.loaded.values():
                labels, device = (served.name, served.version), served.predictor.device
                snapshot[("queue_rows", *labels)] = [served.batcher.queued_rows]
                snapshot[("device_faulty", *labels)] = [int(bool(served.fault))]
                snapshot[("model_loaded", *labels, entry.role(served), device.name)] = [1]
        now = monotonic()
        return snapshot | await self._merged(
            lambda served: served.observer.window.snapshot(served.name, served.version, now)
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


def _recording(settings: Settings, metrics: Metrics, worker: int) -> "Recording | None":
    if settings.records is None:
        return None
    from mlpserve.serving.recording.recording import Recording  # only this loads pyarrow

    return Recording(settings.records, settings, metrics, worker)


def _memory() -> Snapshot:
    try:
        status = Path("/proc/self/status").read_text()
    except OSError:  # not Linux, or no descriptor is free
        return {}
    return {("memory_bytes",): [int(status.split("VmRSS:")[1].split()[0]) * 1024]}
