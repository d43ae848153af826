"""Micro-batching: whatever is waiting when the engine is free becomes one call of the model."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from mlpserve.base.cores import usable_cores
from mlpserve.errors import DeadlineExceeded, DeviceFault, MlpserveError, ModelFault, Overloaded
from mlpserve.features.encoded import Matrix
from mlpserve.features.validator import Rows
from mlpserve.inference.predictor import Predictor
from mlpserve.prediction import Prediction
from mlpserve.serving.monitoring.drift import Window
from mlpserve.serving.monitoring.metrics import ROWS, SECONDS, Metrics, observe
from mlpserve.serving.settings import Settings

# A batch shorter than this runs on the event loop, where it saves two thread switches.
INLINE_SECONDS = 0.001
_INLINE_SECONDS_ON_ONE_CORE = 0.005  # where a thread cannot run beside the loop anyway
_LANE_BYTES = 256 * 2**20  # binds only a wide model, whose rows could otherwise fill the memory


class Abandoned(MlpserveError):
    """The caller left before its rows reached the model."""


class QueuedRequest(Protocol):
    """One request in the queue. It gets exactly one `succeed` or `fail`, and neither may raise."""

    rows: Rows
    arrived: float
    deadline: float

    def abandoned(self) -> bool: ...
    def succeed(self, prediction: Prediction, now: float) -> None: ...
    def fail(self, error: Exception) -> None: ...


@dataclass(slots=True)
class _Batch:
    jobs: list[QueuedRequest]
    encoded: Matrix
    bulk: bool  # its jobs are pieces of larger requests
    observed: bool  # all of its rows count towards drift


_Result = tuple[Matrix, dict[QueuedRequest, ModelFault], float]  # outputs, failed jobs, seconds


class _Lane:
    def __init__(self) -> None:
        self.jobs: deque[QueuedRequest] = deque()
        self.rows = 0


class Batcher:
    """One version's queue. Only `_compute` ever runs off the event loop.

    Requests that fit in a batch wait in one lane, and the pieces of larger ones in another. The
    lanes take turns and are bounded separately, so a huge request cannot shut out small ones.
    """

    def __init__(
        self,
        predictor: Predictor,
        settings: Settings,
        metrics: Metrics,
        loop: asyncio.AbstractEventLoop,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._predictor, self._loop, self._clock = predictor, loop, clock
        bundle, self._width = predictor.bundle, len(predictor.schema.features)
        self._max_rows = settings.max_batch_rows
        self._max_queued = min(settings.max_queue_rows, _LANE_BYTES // (8 * self._width))
        self._max_wait = settings.max_wait_ms / 1000
        self._small, self._bulk = _Lane(), _Lane()
        self._bulk_is_next = False
        self._busy = False  # a flush is scheduled, or a batch is running
        self._timer: asyncio.TimerHandle | None = None
        self._on_thread = False
        self._inline_seconds = INLINE_SECONDS if usable_cores() > 1 else _INLINE_SECONDS_ON_ONE_CORE
        self.window = Window(bundle.manifest, settings.drift_rows)
        (
            self._queue_seconds,
            self._batch_rows,
            self._engine_seconds,
            self._faults,
            self._warnings,
        ) = (
            metrics.series(family, bundle.name, bundle.version)
            for family in (
                "queue_seconds",
                "batch_rows",
                "engine_seconds",
                "engine_faults",
                "warnings",
            )
        )

    @property
    def queued_rows(self) -> int:
        return self._small.rows + self._bulk.rows

    @property
    def holds_requests(self) -> bool:
        """Whether a request queued now may wait beyond the loop's next turn."""
        return self._on_thread or self._timer is not None or self.queued_rows > self._max_rows

    def check_room(self) -> None:
        """Refuse before a request is even decoded, which keeps refusals cheap."""
        if self._small.rows >= self._max_queued:
            raise self._overloaded()

    def submit(self, job: QueuedRequest) -> None:
        """Raises `Overloaded`. A lane below its bound takes a request of any size."""
        count = job.rows.count
        lane = self._small if count <= self._max_rows else self._bulk
        if lane.rows >= self._max_queued:
            raise self._overloaded()
        lane.rows += count
        if lane is self._small:
            lane.jobs.append(job)
        else:
            lane.jobs.extend(_Whole(job, self._predictor).pieces(self._max_rows))
        if not self._busy:
            self._busy = True
            if self._max_wait:
                self._timer = self._loop.call_later(self._max_wait, self._flush)
            else:
                self._loop.call_soon(self._look_again)
        if self._timer and self.queued_rows >= self._max_rows:
            self._timer.cancel()
            self._timer = None
            self._loop.call_soon(self._flush)

    def _overloaded(self) -> Overloaded:
        return Overloaded(f"the queue is full at {self._max_queued:,} rows; try again shortly")

    def _look_again(self) -> None:
        """Under load, one more turn of the loop takes in what arrived while this one was read.

        Those requests would otherwise wait out this batch as well as their own.
        """
        if len(self._small.jobs) > 1 and self._small.rows < self._max_rows:
            self._loop.call_soon(self._flush)
        else:
            self._flush()

    def _flush(self) -> None:
        self._timer = None
        batch = self._take()
        if batch and self._is_long(len(batch.encoded)):
            return self._hand_over(batch)
        if batch:
            self._finish(batch, self._compute)
        return self._next()

    def _is_long(self, rows: int) -> bool:
        engine = self._predictor.engine
        return engine.on_gpu or engine.seconds(rows) >= self._inline_seconds

    def _hand_over(self, batch: _Batch) -> None:
        self._on_thread = True
        running = self._predictor.engine.thread.submit(self._compute, batch)
        # A future keeps its callbacks, so one that named `running` would hold the batch in a cycle.
        running.add_done_callback(
            lambda done: self._loop.call_soon_threadsafe(partial(self._collect, batch, done))
        )

    def _collect(self, batch: _Batch, running: Future[_Result]) -> None:
        self._on_thread = False
        # The next batch has gathered meanwhile, and runs while this one's replies are written.
        if self._is_long(min(self.queued_rows, self._max_rows)) and (following := self._take()):
            self._hand_over(following)
        self._finish(batch, lambda _: running.result())
        if not self._on_thread:
            self._next()

    def _take(self) -> _Batch | None:
        now = self._clock()
        self._bulk_is_next = bool(self._bulk.jobs) and not (self._bulk_is_next and self._small.jobs)
        lane = self._bulk if self._bulk_is_next else self._small
        waiting, room = lane.jobs, self._max_rows
        jobs: list[QueuedRequest] = []
        buffers: list[Any] = []
        observed = True
        while waiting and (count := (rows := waiting[0].rows).count) <= room:
            job = waiting.popleft()
            lane.rows -= count
            if job.abandoned():
                job.fail(Abandoned("the caller left"))
            elif job.deadline <= now:
                job.fail(DeadlineExceeded("the deadline passed while the request was queued"))
            else:
                jobs.append(job)
                buffers.append(rows.data)
                room -= count
                if not rows.observed:
                    observed = False
        if not jobs:
            return None
        observe(self._queue_seconds, SECONDS, now - jobs[0].arrived)
        data = buffers[0] if len(jobs) == 1 else b"".join(buffers)
        shape = (self._max_rows - room, self._width)
        return _Batch(jobs, np.ndarray(shape, np.float64, data), self._bulk_is_next, observed)

    def _compute(self, batch: _Batch) -> _Result:
        started = self._clock()
        faults: dict[QueuedRequest, ModelFault] = {}
        try:
            values = self._predictor.run(batch.encoded)
        except DeviceFault:
            raise
        except ModelFault:
            # Some row upset the model. Each request runs alone, so that only its sender fails.
            parts = []
            for job in batch.jobs:
                try:
                    parts.append(self._predictor.run(job.rows.matrix))
                except ModelFault as own:
                    faults[job] = own
                    outputs = len(self._predictor.bundle.manifest.outputs)
                    parts.append(np.full((outputs, job.rows.count), np.nan))
            values = np.hstack(parts)
        return values, faults, self._clock() - started

    def _finish(self, batch: _Batch, compute: Callable[[_Batch], _Result]) -> None:
        jobs, encoded = batch.jobs, batch.encoded
        answered = 0
        try:
            values, faults, seconds = compute(batch)
            now = self._clock()
            observe(self._engine_seconds, SECONDS, seconds)
            observe(self._batch_rows, ROWS, len(encoded))
            if batch.observed:
                self.window.add(encoded, values[0], now)
            else:
                kept = np.repeat([j.rows.observed for j in jobs], [j.rows.count for j in jobs])
                self.window.add(encoded[kept], values[0, kept], now)
            predictor, version = self._predictor, self._predictor.bundle.version
            flagged: Any = None
            if (flags := predictor.flags(encoded, values)) is not None:
                self._warnings[0] += int(np.count_nonzero(flags))
                # A piece's warnings are worded later, for the whole request.
                flagged = None if batch.bulk else flags.any(axis=1).tolist()
            self._faults[0] += len(faults)
            stop = 0
            for job in jobs:
                start, stop = stop, stop + job.rows.count
                if faults and job in faults:
                    job.fail(faults[job])
                elif job.rows.doubtful or (flagged and True in flagged[start:stop]):
                    job.succeed(predictor.answer(job.rows, values[:, start:stop]), now)
                else:
                    job.succeed(Prediction(version, values[:, start:stop]), now)
                answered += 1
        except Exception as error:  # whatever went wrong, callers hear of it and the queue goes on
            self._faults[0] += 1
            for job in jobs[answered:]:
                job.fail(error)

    def _next(self) -> None:
        self._busy = bool(self._small.jobs or self._bulk.jobs)
        if self._max_wait and not self._bulk.jobs and 0 < self._small.rows < self._max_rows:
            waited = self._clock() - self._small.jobs[0].arrived
            self._timer = self._loop.call_later(max(self._max_wait - waited, 0), self._flush)
        elif self._busy:
            self._loop.call_soon(self._flush)


class _Whole:
    """A request larger than a batch, while its pieces run in order."""

    def __init__(self, job: QueuedRequest, predictor: Predictor) -> None:
        self.job, self._predictor = job, predictor
        self._parts: list[Matrix] = []
        self._rows_done = 0
        self.failed = False

    def pieces(self, size: int) -> list["_Piece"]:
        encoded = self.job.rows.matrix
        return [_Piece(self, encoded[at : at + size]) for at in range(0, len(encoded), size)]

    def add(self, values: Matrix, now: float) -> None:
        self._parts.append(values)
        self._rows_done += values.shape[1]
        if self._rows_done == self.job.rows.count and not self.failed:
            self.job.succeed(self._predictor.answer(self.job.rows, np.hstack(self._parts)), now)

    def fail(self, error: Exception) -> None:
        if isinstance(error, ModelFault) and error.details:
            fault = error.details[0]
            error = ModelFault.of([replace(fault, row=(fault.row or 0) + self._rows_done)])
        if not self.failed:
            self.failed = True
            self.job.fail(error)


class _Piece:
    def __init__(self, whole: _Whole, encoded: Matrix) -> None:
        self._whole = whole
        self.rows = Rows(encoded, len(encoded), observed=whole.job.rows.observed)
        self.arrived, self.deadline = whole.job.arrived, whole.job.deadline

    def abandoned(self) -> bool:
        return self._whole.failed or self._whole.job.abandoned()

    def succeed(self, prediction: Prediction, now: float) -> None:
        self._whole.add(prediction.values, now)

    def fail(self, error: Exception) -> None:
        self._whole.fail(error)
