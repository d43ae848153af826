"""Keeping the event loop awake between the requests of a caller who sends them back to back.

Waking a sleeping core costs as much as answering a small request. A server that is called less
often than `SECONDS` never polls, so it uses no more CPU.
"""

import asyncio
import os
from time import monotonic

SECONDS = 0.00015


class BusyPoll:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._call_soon, self._until = loop.call_soon, 0.0
        self.last_caller: object = None  # with several, the loop seldom sleeps anyway

    def extend(self, now: float) -> None:
        """Have the loop poll its sockets, and not sleep, until `SECONDS` after `now`."""
        if not self._until:
            self._call_soon(self._turn)
        self._until = now + SECONDS

    def _turn(self) -> None:
        if monotonic() < self._until:
            os.sched_yield()  # the caller may share this core
            self._call_soon(self._turn)
        else:
            self._until = 0
