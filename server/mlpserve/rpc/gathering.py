"""grpcio hands over waiting calls one at a time, so each would be a batch of its own.

This holds a call back while, and only while, grpcio has accepted another and is reading it.
"""

import asyncio

from mlpserve.serving.service import LARGE_BYTES

MOST_CALLS = 32
_TURNS = 5  # of the loop, from grpcio accepting a call to its asking for the handler; it takes 4
_LONGEST_SECONDS = 0.01  # for a call whose message is slow to follow its headers


class Gathering:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._expected = self._bytes = 0
        self._held: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def expect(self) -> None:
        """A call has been accepted."""
        self._expected += 1

    def join(self, size: int) -> asyncio.Future[None]:
        """Its message has been read. The future is done when the call may go on."""
        self._expected = max(self._expected - 1, 0)
        self._bytes += size
        self._held.append(turn := self._loop.create_future())
        if len(self._held) >= MOST_CALLS or self._bytes > LARGE_BYTES:
            self._release()
        else:
            self._loop.call_soon(self._check, _TURNS)
        return turn

    def _check(self, turns: int) -> None:
        if not self._expected and turns > 1:
            self._loop.call_soon(self._check, turns - 1)
        elif not self._expected:
            self._release()
        elif self._held and not self._timer:
            self._timer = self._loop.call_later(_LONGEST_SECONDS, self._give_up)

    def _give_up(self) -> None:
        self._expected = 0
        self._release()

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        held, self._held, self._bytes, self._timer = self._held, [], 0, None
        for turn in held:
            if not turn.done():
                turn.set_result(None)
