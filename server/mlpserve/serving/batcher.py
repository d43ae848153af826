"""Micro-batching: whatever is waiting when the engine is free becomes one call of the model."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mlpserve.base.cores import usable_cores
from mlpserve.errors import DeadlineExceeded, DeviceFault, ModelFault, Overloaded
from mlpserve.features.encoded import Matrix
from mlpserve.features.validator import Rows
from mlpserve.inference.predictor import Predictor
from mlpserve.prediction import Prediction
from mlpserve.serving.batch import Abandoned, Batch, QueuedRequest
from mlpserve.serving.monitoring.observer import BatchObserver
from mlpserve.serving.settings import Settings

# A batch shorter than this runs on the event loop, where it saves two thread switches.
INLINE_SECONDS = 0.001
_INLINE_SECONDS_ON_ONE_CORE = 0.005  # where a thread cannot run beside the loop anyway
_LANE_BYTES = 256 * 2**20  # binds only a wide model, whose rows could otherwise fill the memory


_Faults = dict[QueuedRequest, ModelFault]
# The outputs, the requests that failed alone and the seconds taken; or why the whole batch failed.
_Result = tuple[Matrix, _Faults | None, float] | Exception


class _Lane:
    def __init__(self) -> None:
        self.requests: deque[QueuedRequest] = deque()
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
        observer: BatchObserver,
        loop: asyncio.AbstractEventLoop,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._predictor, self._loop, self._clock = predictor, loop, clock
        self._observer, self._width = observer, predictor.validator.width
        self._max_rows = settings.max_batch_rows
        self._max_queued = min(settings.max_queue_rows, _LANE_BYTES // (8 * self._width))
        self._max_wait = settings.max_wait_ms / 1000
        self._small, self._bulk = _Lane(), _Lane()
        self._bulk_is_next = False
        self._busy = False  # a flush is scheduled, or a batch is running
        self._timer: asyncio.TimerHandle | None = None
        self._on_thread = False
        self.last_run = 0.0, 0.0, 0  # the start, seconds and rows of the batch being answered
        self._inline_seconds = INLINE_SECONDS if usable_cores() > 1 else _INLINE_SECONDS_ON_ONE_CORE

    @property
    def queued_rows(self) -> int:
        return self._small.rows + self._bulk.rows

    def check_room(self) -> None:
        """Refuse before a request is even decoded, which keeps refusals cheap."""
        if self._small.rows >= self._max_queued:
            raise self._overloaded()

    def submit(self, request: QueuedRequest) -> bool:
        """Returns whether the request may wait beyond the loop's next turn.

        Raises `Overloaded`. A lane below its bound takes a request of any size.
        """
        count = request.rows.count
        lane = self._small if count <= self._max_rows else self._bulk
        if lane.rows >= self._max_queued:
            raise self._overloaded()
        lane.rows += count
        if lane is self._small:
            lane.requests.append(request)
        else:
            lane.requests.extend(_Whole(request, self._predictor).pieces(self._max_rows))
        if not self._busy:
            self._busy = True
            if self._max_wait:
                self._timer = self._loop.call_later(self._max_wait, self._flush)
            else:
                self._loop.call_soon(self._flush_or_gather)
        queued = self._small.rows + self._bulk.rows
        if self._timer and queued >= self._max_rows:
            self._timer.cancel()
            self._timer = None
            self._loop.call_soon(self._flush)
        if self._on_thread or self._timer or self._bulk.rows:
            return True
        return queued > self._max_rows and self._predictor.engine.seconds(queued) > INLINE_SECONDS

    def _overloaded(self) -> Overloaded:
        return Overloaded(f"the queue is full at {self._max_queued:,} rows; try again shortly")

    def _flush_or_gather(self) -> None:
        """Under load, one more turn of the loop takes in what arrived while this one was read.

        Those requests would otherwise wait out this batch as well as their own.
        """
        if len(self._small.requests) > 1 and self._small.rows < self._max_rows:
            self._loop.call_soon(self._flush)
        else:
            self._flush()

    def _flush(self) -> None:
        """Run a batch, and with it any short ones that are waiting behind it.

        Those save a turn of the loop each, and replies that go out together wake a client once.
        """
        self._timer, until = None, self._clock() + INLINE_SECONDS
        computed = []
        while batch := self._take():
            if self._is_long(len(batch.encoded)):
                self._hand_over(batch)
                break
            computed.append((batch, self._compute(batch)))
            if not self._small.rows or self._bulk.rows or self._max_wait or self._clock() > until:
                break
        for batch, result in computed:
            self._finish(batch, result)
        if not self._on_thread:
            self._next()

    def _is_long(self, rows: int) -> bool:
        engine = self._predictor.engine
        return engine.on_gpu or engine.seconds(rows) >= self._inline_seconds

    def _hand_over(self, batch: Batch) -> None:
        self._on_thread = True
        running = self._predictor.engine.thread.submit(self._compute, batch)
        # A future keeps its callbacks, so one that named `running` would hold the batch in a cycle.
        running.add_done_callback(
            lambda done: self._loop.call_soon_threadsafe(partial(self._collect, batch, done))
        )

    def _collect(self, batch: Batch, running: Future[_Result]) -> None:
        self._on_thread = False
        # The next batch has gathered meanwhile, and runs while this one's replies are written.
        if self._is_long(min(self.queued_rows, self._max_rows)) and (following := self._take()):
            self._hand_over(following)
        self._finish(batch, running.result())
        if not self._on_thread:
            self._next()

    def _take(self) -> Batch | None:
        now = self._clock()
        self._bulk_is_next = bool(self._bulk.requests) and not (
            self._bulk_is_next and self._small.requests
        )
        lane = self._bulk if self._bulk_is_next else self._small
        waiting, room = lane.requests, self._max_rows
        requests: list[QueuedRequest] = []
        observed = True
        while waiting and (count := (rows := waiting[0].rows).count) <= room:
            request = waiting.popleft()
            lane.rows -= count
            if request.abandoned():
                request.fail(Abandoned("the caller left"))
            elif request.deadline <= now:
                request.fail(DeadlineExceeded("the deadline passed while the request was queued"))
            else:
                requests.append(request)
                room -= count
                if not rows.observed:
                    observed = False
        if not requests:
            return None
        first = requests[0]
        shape, data, usual = (self._max_rows - room, self._width), first.rows.data, first.rows.usual
        if len(requests) == 1:
            encoded = np.ndarray(shape, np.float64, data) if isinstance(data, bytes) else data
        else:
            buffers: list[Any] = [
                part if type(part := one.rows.data) is bytes else one.rows.matrix
                for one in requests
            ]
            encoded, usual = np.ndarray(shape, np.float64, b"".join(buffers)), False
        return Batch(requests, encoded, now - first.arrived, self._bulk_is_next, observed, usual)

    def _compute(self, batch: Batch) -> _Result:
        started = self._clock()
        try:
            try:
                values, faults = self._predictor.run(batch.encoded), None
            except DeviceFault:
                raise
            except ModelFault:
                values, faults = self._run_apart(batch)
        except Exception as error:
            return error
        return values, faults, self._clock() - started

    def _run_apart(self, batch: Batch) -> tuple[Matrix, _Faults]:
        """The model failed on some row. Each request runs alone, so only its sender fails."""
        parts, faults = [], _Faults()
        for request in batch.requests:
            try:
                parts.append(self._predictor.run(request.rows.matrix))
            except ModelFault as own:
                faults[request] = own
                outputs = len(self._predictor.bundle.manifest.outputs)
                parts.append(np.full((outputs, request.rows.count), np.nan))
        return np.hstack(parts), faults

    def _finish(self, batch: Batch, result: _Result) -> None:
        requests, encoded = batch.requests, batch.encoded
        answered = warned = 0
        try:
            if isinstance(result, Exception):
                raise result
            values, faults, seconds = result
            now = self._clock()
            self.last_run = requests[0].arrived + batch.waited, seconds, len(encoded)
            predictor, version = self._predictor, self._predictor.bundle.version
            flagged: Any = None
            if (flags := predictor.flags(encoded, values, batch.usual)) is not None:
                warned = int(np.count_nonzero(flags))
                # A piece's warnings are worded later, for the whole request.
                flagged = None if batch.bulk else flags.any(axis=1).tolist()
            if faults:
                self._observer.faults[0] += len(faults)
            stop = 0
            for request in requests:
                start, stop = stop, stop + request.rows.count
                if faults and request in faults:
                    request.fail(faults[request])
                elif request.rows.doubtful or (flagged and True in flagged[start:stop]):
                    request.succeed(predictor.answer(request.rows, values[:, start:stop]), now)
                else:
                    request.succeed(Prediction(version, values[:, start:stop]), now)
                answered += 1
            self._observer.ran(batch, values, warned, seconds, now)
        except Exception as error:  # whatever went wrong, callers hear of it and the queue goes on
            self._observer.faults[0] += 1
            for request in requests[answered:]:
                request.fail(error)

    def _next(self) -> None:
        self._busy = bool(self._small.requests or self._bulk.requests)
        if self._max_wait and not self._bulk.requests and 0 < self._small.rows < self._max_rows:
            waited = self._clock() - self._small.requests[0].arrived
            self._timer = self._loop.call_later(max(self._max_wait - waited, 0), self._flush)
        elif self._busy:
            self._loop.call_soon(self._flush)


class _Whole:
    """A request larger than a batch, while its pieces run in order."""

    def __init__(self, request: QueuedRequest, predictor: Predictor) -> None:
        self.request, self._predictor = request, predictor
        self._parts: list[Matrix] = []
        self._rows_done = 0
        self.failed = False

    def pieces(self, size: int) -> list["_Piece"]:
        rows = self.request.rows
        return [_Piece(self, rows.piece(slice(at, at + size))) for at in range(0, rows.count, size)]

    def add(self, values: Matrix, now: float) -> None:
        self._parts.append(values)
        self._rows_done += values.shape[1]
        if self._rows_done == self.request.rows.count and not self.failed:
            self.request.succeed(
                self._predictor.answer(self.request.rows, np.hstack(self._parts)), now
            )

    def fail(self, error: Exception) -> None:
        if isinstance(error, ModelFault) and error.details:
            fault = error.details[0]
            error = ModelFault.of([replace(fault, row=(fault.row or 0) + self._rows_done)])
        if not self.failed:
            self.failed = True
            self.request.fail(error)


class _Piece:
    def __init__(self, whole: _Whole, rows: Rows) -> None:
        self._whole, self.rows = whole, rows
        self.arrived, self.deadline = whole.request.arrived, whole.request.deadline

    def abandoned(self) -> bool:
        return self._whole.failed or self._whole.request.abandoned()

    def succeed(self, prediction: Prediction, now: float) -> None:
        self._whole.add(prediction.values, now)

    def fail(self, error: Exception) -> None:
        self._whole.fail(error)
