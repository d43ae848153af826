"""One worker's recorders, expiry and live accuracy, wired together."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from mlpserve.errors import DeadlineExceeded, Unavailable
from mlpserve.features.encoded import Matrix
from mlpserve.records.actuals import actuals_table
from mlpserve.records.layout import ModelRecords
from mlpserve.serving.monitoring import logs
from mlpserve.serving.monitoring.metrics import Metrics, Snapshot
from mlpserve.serving.recording.accuracy import LiveAccuracy
from mlpserve.serving.recording.actuals import ActualsRecorder
from mlpserve.serving.recording.expiry import Expiry
from mlpserve.serving.recording.predictions import FLUSH_SECONDS, PredictionRecorder
from mlpserve.serving.settings import Settings

if TYPE_CHECKING:
    from mlpserve.serving.versions.repository import Served, ServedModel

_CLOSE_SECONDS = 10
_IDLE_TIMES = 10  # the pause after a round of accuracy, as a multiple of the time that it took


class Recording:
    def __init__(self, root: Path, settings: Settings, metrics: Metrics, worker: int) -> None:
        actuals_table([""], np.zeros(1))  # pyarrow's first use imports much; no request must wait
        self._root, self._settings, self._metrics = root.absolute(), settings, metrics
        # Snapshots are summed, so only one worker may put accuracy in its own.
        self._reports_accuracy = worker == 0
        expiry = Expiry(self._root, settings.records_days * 86_400, settings.records_mb * 2**20)
        self.predictions = PredictionRecorder(self._root, metrics, expiry.wrote)
        self._actuals = ActualsRecorder(self._root, expiry.wrote)
        self._accuracy = LiveAccuracy(settings.accuracy_rows)
        self._computing: set[asyncio.Task[Any]] = set()

    async def store_actuals(self, name: str, ids: list[str], values: Matrix) -> None:
        """Returns once the values are on the disk."""
        stored = self._actuals.store(name, actuals_table(ids, values))
        if not await _within(stored, self._settings.request_timeout):
            raise Unavailable("the disk did not confirm the values in time; send them again")
        stored.result()
        self._metrics.series("actuals", name)[0] += len(ids)

    async def accuracy(self, served: "Served", entry: "ServedModel") -> dict[str, Any]:
        """A computation that outlasts the request goes on, so that the next request can use it."""
        await _within(self.predictions.flush(), FLUSH_SECONDS)
        task = asyncio.create_task(self._reports(served.name, [*entry.loaded.values(), served]))
        self._keep(task)
        await asyncio.wait([task], timeout=self._settings.request_timeout)
        if not task.done():
            raise DeadlineExceeded("the accuracy is still being computed; ask again shortly")
        report: dict[str, Any] = task.result()[served.version]
        return report

    def start(self, entries: Mapping[str, "ServedModel"]) -> None:
        """`entries` is the repository's own mapping, which stays current."""
        self._keep(asyncio.create_task(self._watch(entries)))

    async def _watch(self, entries: Mapping[str, "ServedModel"]) -> None:
        """Keep the accuracy metrics current, in a bounded share of one core."""
        while self._reports_accuracy:
            started = monotonic()
            for name, entry in [*entries.items()]:
                try:
                    if entry.loaded:
                        await self._reports(name, [*entry.loaded.values()])
                except Exception as error:
                    self._accuracy.forget(name)
                    self._metrics.series("accuracy_failures", name)[0] += 1
                    logs.log("accuracy unknown", logging.ERROR, model=name, reason=str(error))
            pause = _IDLE_TIMES * (monotonic() - started)
            await asyncio.sleep(max(self._settings.accuracy_interval, pause))

    def snapshot(self, entries: Mapping[str, "ServedModel"]) -> Snapshot:
        found: Snapshot = {("records_stalled",): [int(self.predictions.stalled)]}
        for name, entry in entries.items() if self._reports_accuracy else ():
            for series in ("actuals", "accuracy_failures"):  # so that a first rise is seen
                self._metrics.series(series, name)
            for version in entry.loaded:
                found |= self._accuracy.gauges(name, version)
        return found

    async def close(self) -> None:
        """Call once the last request has been answered."""
        for task in self._computing:
            task.cancel()
        self._accuracy.close()
        if not await _within(self.predictions.flush(), _CLOSE_SECONDS):
            rows = self.predictions.waiting_rows
            logs.log("records lost", logging.ERROR, rows=rows, reason="the disk does not answer")

    async def _reports(self, name: str, loaded: list["Served"]) -> dict[str, Any]:
        manifests = {served.version: served.bundle.manifest for served in loaded}
        return await self._accuracy.reports(ModelRecords(self._root, name), manifests)

    def _keep(self, task: asyncio.Task[Any]) -> None:
        self._computing.add(task)
        task.add_done_callback(self._computed)

    def _computed(self, task: asyncio.Task[Any]) -> None:
        self._computing.remove(task)
        if not task.cancelled():
            task.exception()  # Its caller may have left, and asyncio would then log the error.


async def _within(future: Future[None], seconds: float) -> bool:
    """Whether it was done in time. It is never cancelled."""
    waiting = asyncio.wrap_future(future)
    await asyncio.wait([waiting], timeout=seconds)
    if not waiting.cancel():
        waiting.exception()
    return future.done()
