"""Recording answered rows. The event loop only copies them, and one thread writes them."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlpserve.bundles.bundle import Bundle
from mlpserve.features.encoded import Matrix
from mlpserve.features.validator import Rows
from mlpserve.records.buffer import RowBuffer
from mlpserve.records.layout import ModelRecords
from mlpserve.records.segments import SegmentWriter, microseconds
from mlpserve.serving.monitoring import logs
from mlpserve.serving.monitoring.metrics import Metrics
from mlpserve.serving.monitoring.observer import Record

FLUSH_SECONDS = 1.0

_MOST_BYTES = 256 * 2**20  # of rows that wait for the disk; any more are dropped and counted
_EARLY_BYTES = 32 * 2**20  # so many are written without waiting out the second
_STALLED_SECONDS = 10


@dataclass(eq=False)
class _Destination:
    """One loaded version's writer and counters."""

    bundle: Bundle
    writer: SegmentWriter
    written: list[float]
    lost: list[float]
    failing: bool = False


class PredictionRecorder:
    """The lock guards the buffers and the counts, and is never held across a call to the disk."""

    def __init__(self, root: Path, metrics: Metrics, wrote: Callable[[int], None]) -> None:
        """`wrote` is told the size of each new file, on the writing thread."""
        self._root, self._metrics, self._wrote = root, metrics, wrote
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._buffers: dict[_Destination, RowBuffer] = {}
        self._flushes: list[Future[None]] = []
        self._buffered_bytes = self._writing_bytes = self.waiting_rows = 0
        self._writing_since: float | None = None
        threading.Thread(target=self._run, name="records", daemon=True).start()

    @property
    def stalled(self) -> bool:
        since = self._writing_since
        return since is not None and time.monotonic() - since > _STALLED_SECONDS

    def of(self, bundle: Bundle) -> Record:
        """The function that records one version's batches. Both run on the event loop."""
        labels = bundle.name, bundle.version
        writer = SegmentWriter(ModelRecords(self._root, bundle.name).predictions(bundle.version))
        written, lost = (
            self._metrics.series(f"records_{end}", *labels) for end in ("written", "lost")
        )
        destination = _Destination(bundle, writer, written, lost)
        return partial(self._add, destination)

    def flush(self) -> Future[None]:
        """Done once every row so far has been written, or counted as lost."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with self._lock:
            self._flushes.append(done)
        self._wake.set()
        return done

    def _add(self, to: _Destination, parts: list[Rows], encoded: Matrix, values: Matrix) -> None:
        with self._lock:
            if self._buffered_bytes + self._writing_bytes > _MOST_BYTES:
                to.lost[0] += len(encoded)
                return
            if (buffer := self._buffers.get(to)) is None:
                buffer = self._buffers[to] = RowBuffer(to.bundle.version, to.bundle.manifest)
            self._buffered_bytes += buffer.add(parts, encoded, values, microseconds())
            self.waiting_rows += len(encoded)
        if self._buffered_bytes > _EARLY_BYTES:
            self._wake.set()

    def _run(self) -> None:
        started = time.monotonic()
        while True:
            self._wake.wait(started + FLUSH_SECONDS - time.monotonic())
            self._wake.clear()
            self._writing_since = started = time.monotonic()
            self._write_all()
            self._writing_since = None

    def _write_all(self) -> None:
        with self._lock:
            buffers, flushes, self._buffers, self._flushes = self._buffers, self._flushes, {}, []
            self._writing_bytes, self._buffered_bytes = self._buffered_bytes, 0
        for destination, buffer in buffers.items():
            self._write(destination, buffer)
        self._writing_bytes = 0
        for done in flushes:
            done.set_result(None)
        for destination in buffers:
            destination.writer.compact()

    def _write(self, to: _Destination, buffer: RowBuffer) -> None:
        written = lost = 0
        try:
            table = buffer.table()
            self._wrote(to.writer.append(table))
            written = len(table)
        except Exception as error:  # Whatever failed, the thread must live to write later rows.
            lost = buffer.rows
            if not isinstance(error, OSError):
                logs.log_bug(error)
            elif not to.failing:
                labels = {"model": to.bundle.name, "version": to.bundle.version}
                logs.log("records lost", logging.ERROR, **labels, reason=error.strerror)
        to.failing = bool(lost)
        with self._lock:
            to.written[0] += written
            to.lost[0] += lost
            self.waiting_rows -= buffer.rows
