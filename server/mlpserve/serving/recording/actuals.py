"""Storing actual values. Whatever waits when the disk is free shares one file and one fsync."""

import queue
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from mlpserve.errors import Overloaded, Unavailable
from mlpserve.records.layout import ModelRecords
from mlpserve.records.segments import SegmentWriter

_MOST_BYTES = 64 * 2**20  # of values that wait for the disk
_REQUEST_BYTES = 2048  # what a waiting request takes besides its values


class _Waiting(NamedTuple):
    table: pa.Table
    stored: Future[None]


class ActualsRecorder:
    def __init__(self, root: Path, wrote: Callable[[int], None]) -> None:
        """`wrote` is told the size of each new file, on the writing thread."""
        self._root, self._wrote = root, wrote
        self._queue: queue.SimpleQueue[tuple[str, _Waiting]] = queue.SimpleQueue()
        self._writers: dict[str, SegmentWriter] = {}
        self._queued_bytes = self._taken_bytes = 0  # each has one thread that adds to it
        threading.Thread(target=self._run, name="actuals", daemon=True).start()

    def store(self, name: str, table: pa.Table) -> Future[None]:
        """Call on the event loop. The future is done once the values are on the disk."""
        if self._queued_bytes - self._taken_bytes > _MOST_BYTES:
            raise Overloaded("too many actual values are waiting for the disk; try again shortly")
        self._queued_bytes += table.nbytes + _REQUEST_BYTES
        waiting = _Waiting(table, Future())
        waiting.stored.set_running_or_notify_cancel()
        self._queue.put((name, waiting))
        return waiting.stored

    def _run(self) -> None:
        while True:
            self._write_all(self._queue.get())

    def _write_all(self, first: tuple[str, _Waiting]) -> None:
        groups = defaultdict(list)
        for name, waiting in [first, *(self._queue.get() for _ in range(self._queue.qsize()))]:
            self._taken_bytes += waiting.table.nbytes + _REQUEST_BYTES
            groups[name].append(waiting)
        for name, group in groups.items():
            if name not in self._writers:
                self._writers[name] = SegmentWriter(ModelRecords(self._root, name).actuals)
            self._write(self._writers[name], group)

    def _write(self, writer: SegmentWriter, group: list[_Waiting]) -> None:
        try:
            self._wrote(writer.append(pa.concat_tables([waiting.table for waiting in group])))
        except Exception as error:  # Whatever failed, the thread must live to store later values.
            cause = getattr(error, "strerror", None) or type(error).__name__
            for waiting in group:
                waiting.stored.set_exception(Unavailable(f"the values were not stored: {cause}"))
        else:
            for waiting in group:
                waiting.stored.set_result(None)
            writer.compact()
