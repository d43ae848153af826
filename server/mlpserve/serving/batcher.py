"""Micro-batching: whatever is waiting when the engine is free becomes one call of the model."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from mlpserve.errors import DeadlineExceeded, MlpserveError, ModelFault, Overloaded
from mlpserve.model.predictor import Predictor
from mlpserve.prediction import Prediction
from mlpserve.schema import Matrix
from mlpserve.serving.drift import Window
from mlpserve.serving.metrics import ROWS, SECONDS, Metrics, observe
from mlpserve.serving.settings import Settings
from mlpserve.validator import Rows

# A batch shorter than this runs on the event loop, where it saves two thread switches.
INLINE_SECONDS = 0.001


class Abandoned(MlpserveError):
    """The caller left before its rows reached the model."""


class Job(Protocol):
    """One request in the queue. It gets exactly one `succeed` or `fail`, and neither may raise."""

    rows: Rows
    arrived: float
    deadline: float

    def abandoned(self) -> bool: ...
    def succeed(self, prediction: Prediction, now: float) -> None: ...
    def fail(self, error: Exception) -> None: ...


class _Lane:
    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()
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
        self._max_rows, self._max_queued = settings.max_batch_rows, settings.max_queue_rows
        self._max_wait = settings.max_wait_ms / 1000
        self._small, self._bulk = _Lane(), _Lane()
        self._bulk_is_next = False
        self._busy = False  # a flush is scheduled, or a batch is running
        self._timer: asyncio.TimerHandle | None = None
        # Its thread starts with the first long batch, and ends when the batcher is dropped.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="engine")
        self._on_thread = False
        bundle = predictor.bundle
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

    def submit(self, job: Job) -> None:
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
                self._loop.call_soon(self._flush)
        if self._timer and self.queued_rows >= self._max_rows:
            self._timer.cancel()
            self._timer = None
            self._loop.call_soon(self._flush)

    def _overloaded(self) -> Overloaded:
        return Overloaded(f"the queue is full at {self._max_queued:,} rows; try again shortly")

    def _flush(self) -> None:
        self._timer = None
        now = self._clock()
        jobs, count = self._take(now)
        if not jobs:
            self._next()
            return
        observe(self._queue_seconds, SECONDS, now - jobs[0].arrived)
        buffers: list[Any] = [job.rows.data for job in jobs]
        data = buffers[0] if len(jobs) == 1 else b"".join(buffers)
        encoded = np.frombuffer(data).reshape(count, -1)
        if self._predictor.engine.seconds(count) < INLINE_SECONDS:
            self._finish(jobs, encoded, lambda: self._compute(jobs, encoded))
        else:
            self._on_thread = True
            running = self._thread.submit(self._compute, jobs, encoded)
            finish = partial(self._finish, jobs, encoded, running.result)
            running.add_done_callback(lambda _: self._loop.call_soon_threadsafe(finish))

    def _take(self, now: float) -> tuple[list[Job], int]:
        self._bulk_is_next = bool(self._bulk.jobs) and not (self._bulk_is_next and self._small.jobs)
        lane = self._bulk if self._bulk_is_next else self._small
        waiting, room = lane.jobs, self._max_rows
        jobs = []
        while waiting and (count := waiting[0].rows.count) <= room:
            job = waiting.popleft()
            lane.rows -= count
            if job.abandoned():
                job.fail(Abandoned("the caller left"))
            elif job.deadline <= now:
                job.fail(DeadlineExceeded("the deadline passed while the request was queued"))
            else:
                jobs.append(job)
                room -= count
        return jobs, self._max_rows - room

    def _compute(self, jobs: list[Job], encoded: Matrix) -> "_Result":
        started = self._clock()
        faults: dict[int, ModelFault] = {}
        try:
            values = self._predictor.run(encoded)
        except ModelFault as error:
            if not error.details:
                raise
            # Some row upset the model. Each request runs alone, so that only its sender fails.
            parts = []
            for index, job in enumerate(jobs):
                try:
                    parts.append(self._predictor.run(job.rows.matrix))
                except ModelFault as own:
                    faults[index] = own
                    outputs = len(self._predictor.bundle.manifest.outputs)
                    parts.append(np.full((outputs, job.rows.count), np.nan))
            values = np.hstack(parts)
        return values, faults, self._clock() - started

    def _finish(self, jobs: list[Job], encoded: Matrix, result: Callable[[], "_Result"]) -> None:
        self._on_thread = False
        answered = 0
        try:
            values, faults, seconds = result()
            now = self._clock()
            observe(self._engine_seconds, SECONDS, seconds)
            observe(self._batch_rows, ROWS, len(encoded))
            self.window.add(encoded, values[0], now)
            validator, version = self._predictor.validator, self._predictor.bundle.version
            unusual = validator.unusual(encoded)
            warned = np.count_nonzero(unusual)
            self._warnings[0] += int(warned)
            self._faults[0] += len(faults)
            # A piece's warnings are worded later, for the whole request.
            flagged: Any = (
                unusual.any(axis=1).tolist() if warned and not self._bulk_is_next else None
            )
            stop = 0
            for job in jobs:
                start, stop = stop, stop + job.rows.count
                if faults and answered in faults:
                    job.fail(faults[answered])
                elif flagged and True in flagged[start:stop]:
                    warnings = validator.warnings(job.rows, unusual[start:stop])
                    job.succeed(Prediction(version, values[:, start:stop], warnings), now)
                else:
                    job.succeed(Prediction(version, values[:, start:stop]), now)
                answered += 1
        except Exception as error:  # whatever went wrong, callers hear of it and the queue goes on
            self._faults[0] += 1
            for job in jobs[answered:]:
                job.fail(error)
        self._next()

    def _next(self) -> None:
        self._busy = bool(self._small.jobs or self._bulk.jobs)
        if self._busy:
            self._loop.call_soon(self._flush)


_Result = tuple[Matrix, dict[int, ModelFault], float]  # outputs, failed jobs by index, seconds


class _Whole:
    """A request larger than a batch, while its pieces run in order."""

    def __init__(self, job: Job, predictor: Predictor) -> None:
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
        self.rows = Rows(encoded, len(encoded))
        self.arrived, self.deadline = whole.job.arrived, whole.job.deadline

    def abandoned(self) -> bool:
        return self._whole.failed or self._whole.job.abandoned()

    def succeed(self, prediction: Prediction, now: float) -> None:
        self._whole.add(prediction.values, now)

    def fail(self, error: Exception) -> None:
        self._whole.fail(error)
