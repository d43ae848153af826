"""Measuring one cell: its servers take turns, so that each ratio comes from adjacent runs."""

import signal
import time
from typing import Any

from . import generators, replies
from .cells import LAUNCH, OURS, Cell
from .comparing import DISTURBED
from .fleet import Failed, Fleet, Server
from .generators import Run
from .recipes import Settings

_WARM_UP = 0.15


class Trial:
    """One server under one load. Its answers are checked before it is first timed."""

    def __init__(self, fleet: Fleet, name: str, cell: Cell, settings: Settings) -> None:
        self._fleet, self._name, self._cell, self._settings = fleet, name, cell, settings
        self._work = fleet.workload(name, cell)
        with fleet.awake(name, cell, settings) as server:
            self._reply_bytes = replies.check(server, cell, self._work)
            if not cell.rest:  # sets the pace
                generators.load(server, cell, self._work, 0, self._reply_bytes)

    def run(self, seconds: float) -> Run:
        if self._cell.name == LAUNCH:
            return self._launch()
        with self._fleet.awake(self._name, self._cell, self._settings) as server:
            generators.load(server, self._cell, self._work, _WARM_UP, self._reply_bytes)
            server.settle()
            run = self._timed(server, seconds)
            if run["others_cpu"] > DISTURBED:  # whichever server it is, and whatever its figure
                run = self._timed(server, seconds)
        if not run["rate"]:
            raise Failed(f"{self._name} answered nothing in {seconds} s of {self._cell.name}")
        return run

    def _timed(self, server: Server, seconds: float) -> Run:
        """`others_cpu` is the share of the server's core that other programs took."""
        before = server.batches() if self._name in OURS else None
        others, began = server.others_seconds(), time.monotonic()
        run = generators.load(server, self._cell, self._work, seconds, self._reply_bytes)
        run["others_cpu"] = max(0, server.others_seconds() - others) / (time.monotonic() - began)
        if before:
            rows, calls = server.batches()
            run["mean_batch"] = (rows - before[0]) / (calls - before[1])
        server.settle()
        return run

    def _launch(self) -> Run:
        """The server that was checked has already warmed the file cache."""
        server, seconds = self._fleet.start(self._name, self._cell, self._settings)
        generators.load(server, self._cell, self._work, 0.5, self._reply_bytes)
        run = {"launch_seconds": seconds, "memory_mb": server.memory_mb()}
        server.signal(signal.SIGSTOP)
        return run


def measure(
    fleet: Fleet, cell: Cell, settings: dict[str, Settings], seconds: float, repeats: int
) -> dict[str, Any]:
    """`settings` has one entry for each server to measure."""
    trials = {name: Trial(fleet, name, cell, chosen) for name, chosen in settings.items()}
    runs: dict[str, list[Run]] = {name: [] for name in trials}
    for repeat in range(repeats):
        for name in reversed(trials) if repeat % 2 else trials:
            runs[name].append(trials[name].run(seconds))
    return {"settings": settings, "runs": runs}
