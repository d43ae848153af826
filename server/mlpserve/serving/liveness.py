"""Telling a part that is lost for good, which only a restart brings back, from a passing fault."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from time import monotonic

from mlpserve.serving.monitoring.logs import log


class Liveness:
    def __init__(self, lost_after: float) -> None:
        self._lost_after = lost_after
        self.lost: list[str] = []

    async def watch(
        self, failing: Mapping[str, Callable[[], bool]], on_loss: Callable[[], None] | None
    ) -> None:
        """A part is lost once `failing` has said so at every check for `lost_after` seconds."""
        sound = dict.fromkeys(failing, monotonic())
        while True:
            await asyncio.sleep(min(self._lost_after / 20, 1))
            now = monotonic()
            sound |= {part: now for part, fails in failing.items() if not fails()}
            before = self.lost
            self.lost = [part for part, last in sound.items() if now - last > self._lost_after]
            if self.lost and self.lost != before:
                log("lost for good", logging.ERROR, parts=self.lost)
                if on_loss:
                    on_loss()
