"""The closed and the open loop, as one worker runs its share of them."""

import asyncio
import math
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic

from mlpserve_loadtests.traffic.checking import WRONG, Checker
from mlpserve_loadtests.traffic.connections import CONNECTION, Failure, Lane
from mlpserve_loadtests.traffic.tally import Tally

_PROBE_SECONDS = 0.02
_PROBES_A_REPORT = 10
_PAUSE_SECONDS = 0.01
_ROUNDING = 5e-8  # a request that is due just as the window opens is inside it


@dataclass(frozen=True)
class Load:
    concurrency: int
    rate: float | None  # requests a second; None is the closed loop
    warm_up: float
    duration: float
    timeout: float
    channels: int

    @property
    def label(self) -> str:
        if self.rate is None:
            return f"{self.concurrency:,} in flight"
        return f"{self.rate:,.{0 if self.rate >= 100 else 2}f}".removesuffix(".00") + "/s asked"


class Alarm:
    """Sleeps to within microseconds. The event loop's timers are up to a millisecond late,
    which an open loop would count as latency. It takes SIGALRM, so a process has only one."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGALRM, self._rung.set)

    async def until(self, moment: float) -> None:
        if moment <= monotonic():
            await asyncio.sleep(0)
        while (seconds := moment - monotonic()) > 0:
            self._rung.clear()
            signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-6))
            await self._rung.wait()


class Driver:
    """One load, from `begin` on the monotonic clock. Its window opens after the warm-up."""

    def __init__(
        self, load: Load, begin: float, order: Iterator[int], checker: Checker, alarm: Alarm
    ) -> None:
        self._load, self._order, self._check, self._alarm = load, order, checker.check, alarm
        self._begin, self._opens = begin, begin + load.warm_up - _ROUNDING
        self._closes = self._opens + load.duration
        self._tally, self._last_reply = Tally(), self._opens
        # The open loop's requests are numbered. Only counts are kept, so a backlog takes no room.
        self._released = self._taken = 0
        self._idle: list[asyncio.Future[None]] = []

    async def run(self, lanes: list[Lane], report: Callable[[int, int], None]) -> Tally:
        """`report` gets the good replies and the errors so far."""
        await self._alarm.until(self._begin)
        rate = self._load.rate
        loop = self._open(lanes, rate) if rate else asyncio.gather(*map(self._closed, lanes))
        await asyncio.gather(loop, self._watch(report))
        return self._tally

    async def _send(self, lane: Lane, due: float) -> None:
        tally, request = self._tally, next(self._order)
        try:
            try:
                reply = await lane(request)
            finally:
                now = monotonic()
                tally.longest_gap = max(tally.longest_gap, now - max(self._last_reply, due))
                self._last_reply = max(now, self._opens)
            self._check(request, reply)
        except Failure as failure:
            if due >= self._opens or failure.kind == WRONG:
                tally.fail(failure.kind, failure.message)
            if not self._load.rate and failure.kind in (CONNECTION, "gRPC UNAVAILABLE"):
                await asyncio.sleep(_PAUSE_SECONDS)
            return
        if due >= self._opens:
            tally.latency.record(now - due)
        if self._opens <= now < self._closes:
            tally.arrived += 1

    async def _closed(self, lane: Lane) -> None:
        while (now := monotonic()) < self._closes:
            await self._send(lane, now)

    async def _open(self, lanes: list[Lane], rate: float) -> None:
        warming = math.ceil((self._opens - self._begin) * rate)
        total = math.ceil((self._closes - self._begin) * rate)
        working = asyncio.gather(*(self._take_turns(lane, rate, total) for lane in lanes))
        while self._released < total:
            due = self._begin + self._released / rate
            await self._alarm.until(due)
            now, before = monotonic(), self._released
            self._released = min(total, max(before + 1, int((now - self._begin) * rate) + 1))
            fresh = self._released - before
            if before >= warming:
                self._tally.lag.record(now - due)
                self._tally.waited += max(0, fresh - len(self._idle))
            for _ in range(min(fresh, len(self._idle))):
                self._idle.pop().set_result(None)
        while self._idle:
            self._idle.pop().set_result(None)
        await working
        if unsent := total - max(self._taken, warming):
            self._tally.fail("not sent", "the backlog outlasted the load by the timeout", unsent)

    async def _take_turns(self, lane: Lane, rate: float, total: int) -> None:
        give_up, loop = self._closes + self._load.timeout, asyncio.get_running_loop()
        while self._taken < total and monotonic() < give_up:
            if self._taken < self._released:
                self._taken += 1
                await self._send(lane, self._begin + (self._taken - 1) / rate)
            else:
                self._idle.append(turn := loop.create_future())
                await turn

    async def _watch(self, report: Callable[[int, int], None]) -> None:
        """Measures the generator itself."""
        tally, probes = self._tally, 0
        await asyncio.sleep(self._opens - monotonic())
        since, used = monotonic(), time.process_time()
        while (before := monotonic()) < self._closes:
            await asyncio.sleep(_PROBE_SECONDS)
            if not self._load.rate:
                tally.lag.record(max(0, monotonic() - before - _PROBE_SECONDS))
            if (probes := probes + 1) % _PROBES_A_REPORT == 0:
                report(tally.arrived, tally.errors.total())
        tally.cpu = (time.process_time() - used) / max(monotonic() - since, _PROBE_SECONDS)
