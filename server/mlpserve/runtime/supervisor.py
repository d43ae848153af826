"""Several workers on the same ports: starting and replacing them, and summing their counts."""

import asyncio
import logging
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from mlpserve.errors import MlpserveError, Unavailable
from mlpserve.runtime.credentials import Source
from mlpserve.runtime.lifecycle import Listening, Stop
from mlpserve.runtime.worker_channel import WorkerChannel
from mlpserve.serving.monitoring import logs
from mlpserve.serving.monitoring.logs import log
from mlpserve.serving.monitoring.metrics import Snapshot, cumulative, total
from mlpserve.serving.settings import Settings
from mlpserve.serving.versions.checksums import Known

_REPORT_SECONDS = 2  # a scrape waits this long for a worker, then uses its last counts
_HEARTBEAT_SECONDS = 5
_HUNG_AFTER_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 10


class _Worker:
    def __init__(self, process: asyncio.subprocess.Process, channel: WorkerChannel) -> None:
        self.process, self.channel = process, channel
        self.listening = False
        self.heard = time.monotonic()
        self.snapshot: Snapshot = {}
        self.reports: deque[asyncio.Future[None]] = deque()  # asked for, and not yet answered

    def report(self) -> asyncio.Future[None]:
        self.reports.append(asyncio.get_running_loop().create_future())
        self.channel.send("report")
        return self.reports[-1]

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            self.process.send_signal(number)


class Supervisor:
    def __init__(
        self, settings: Settings, source: Source, count: int, own_counts: Callable[[], Snapshot]
    ) -> None:
        self._settings, self._source, self._count = settings, source, count
        self._own_counts = own_counts
        self._workers: set[_Worker] = set()
        self._checksums: Known = {}  # so that a new worker, too, refuses an overwritten version
        source.subscribe(partial(self._tell_all, "credentials"))
        self._departed: Snapshot = {("worker_restarts",): [0]}  # what dead workers had counted
        self._stop = Stop()
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._scrapes: asyncio.Queue[_Worker] = asyncio.Queue()

    async def run(self, listening: Listening) -> None:
        slots = asyncio.gather(*(self._keep_running(slot) for slot in range(self._count)))
        tasks = [asyncio.create_task(task()) for task in (self._answer_scrapes, self._heartbeat)]
        asked: asyncio.Future[Any] = asyncio.ensure_future(self._stop.asked.wait())
        try:
            await asyncio.wait([self._started, asked], return_when=asyncio.FIRST_COMPLETED)
            if self._started.done():
                self._started.result()
                listening(self._settings)
            await asked
        finally:
            hurry = self._stop.hurry.is_set() or not self._stop.asked.is_set()
            self._stop.asked.set()
            for worker in self._workers:
                worker.signal(signal.SIGINT if hurry and worker.listening else signal.SIGTERM)
            settings = self._settings
            await asyncio.wait([slots], timeout=settings.drain + settings.request_timeout + 5)
            for worker in self._workers:
                worker.signal(signal.SIGKILL)
            await slots
            for task in tasks:
                task.cancel()

    async def _keep_running(self, slot: int) -> None:
        pause = 0.0
        while not self._stop.asked.is_set():
            worker = await self._spawn(slot)
            failure = await self._handle_messages(worker)
            code = await worker.process.wait()
            self._workers.remove(worker)
            self._departed = total([self._departed, cumulative(worker.snapshot)])
            if self._stop.asked.is_set():
                return
            if not self._started.done():
                self._started.set_exception(failure or Unavailable(f"a worker exited with {code}"))
                return
            self._departed["worker_restarts",][0] += 1
            log("worker died", logging.ERROR, worker=worker.process.pid, code=code)
            pause = 0 if worker.listening else min(2 * pause + 0.5, _LONGEST_PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.asked.wait(), pause)

    async def _spawn(self, slot: int) -> _Worker:
        # A new interpreter, never a fork: onnxruntime's sessions and gRPC's threads survive none.
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", "mlpserve.runtime.worker", str(theirs.fileno())]
            process = await asyncio.create_subprocess_exec(
                *command, pass_fds=[theirs.fileno()], start_new_session=True
            )
        worker = _Worker(process, await WorkerChannel.over(ours))
        self._workers.add(worker)
        worker.channel.send("start", (self._settings, self._source.current, slot, self._checksums))
        if self._stop.asked.is_set():
            worker.signal(signal.SIGTERM)
        return worker

    async def _handle_messages(self, worker: _Worker) -> MlpserveError | None:
        """Handle a worker's messages until it ends. Returns why it could not start, if it says."""
        while True:
            kind, content = await worker.channel.receive()
            worker.heard = time.monotonic()
            if kind == "snapshot":
                worker.snapshot = content
                worker.reports.popleft().set_result(None)
            elif kind == "gather":
                self._scrapes.put_nowait(worker)
            elif kind == "checksums":
                self._tell_all(
                    kind, {k: self._checksums.setdefault(k, v) for k, v in content.items()}
                )
            elif kind == "listening":
                worker.listening = True
                log("worker listening", worker=worker.process.pid)
                up = sum(other.listening for other in self._workers)
                if up == self._count and not self._started.done():
                    self._started.set_result(None)
            else:
                for report in worker.reports:
                    report.set_result(None)
                worker.snapshot, worker.reports = cumulative(worker.snapshot), deque()
                failure: MlpserveError | None = content
                return failure

    def _tell_all(self, kind: str, content: object) -> None:
        for worker in self._workers:
            worker.channel.send(kind, content)

    async def _answer_scrapes(self) -> None:
        while True:
            asker = await self._scrapes.get()
            reports = [worker.report() for worker in self._workers if worker.listening]
            if reports:
                await asyncio.wait(reports, timeout=_REPORT_SECONDS)
            snapshots = [self._own_counts(), *(worker.snapshot for worker in self._workers)]
            asker.channel.send("totals", total([self._departed, logs.snapshot(), *snapshots]))

    async def _heartbeat(self) -> None:
        """Keeps counts fresh, so that few die with a worker, and ends a worker that hangs."""
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            for worker in self._workers:
                if worker.reports and time.monotonic() - worker.heard > _HUNG_AFTER_SECONDS:
                    worker.signal(signal.SIGKILL)
                elif worker.listening:
                    worker.report()
