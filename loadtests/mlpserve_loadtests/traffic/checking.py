"""Checking replies: a finite number for each row, and the same as the request got before."""

import math
import time

import numpy as np

from mlpserve.errors import InvalidInput, quote
from mlpserve.protocol.codec import MALFORMED
from mlpserve_loadtests.traffic import connections, dialects
from mlpserve_loadtests.traffic.connections import Failure
from mlpserve_loadtests.traffic.script import Script

WRONG = "wrong reply"

_LEARNING_SECONDS = 0.5
# A batch's size changes the order of a model's sums, and so the last digits of its answers.
_OF_VALUE = 1e-5
_OF_SPREAD = 1e-3


class Checker:
    def __init__(self, script: Script, compare: bool) -> None:
        self._script, self._compare = script, compare
        self._read = dialects.READERS[script.dialect]
        self._good: dict[int, bytes] = {}  # a reply that has passed need not be parsed again
        self._known: dict[tuple[int, str], list[float]] = {}  # by request and version
        self._spread = 0.0

    async def learn(self, timeout: float) -> None:
        """Send requests one by one, for a moment. The rest are known by their first reply."""
        async with connections.lanes(self._script, 1, 1, timeout) as (lane,):
            until = time.monotonic() + _LEARNING_SECONDS
            for request in range(len(self._script.payloads)):
                try:
                    self.check(request, await lane(request))
                except Failure as failure:
                    raise InvalidInput(
                        f"{self._script.endpoint} failed request {request + 1}, before any load: "
                        f"{failure.kind}: {failure.message}"
                    ) from None
                if time.monotonic() > until:
                    break
        values = np.concatenate([*self._known.values()])
        self._spread = float(values.std()) or float(abs(values[0]))

    def check(self, request: int, reply: bytes) -> None:
        """Raises `Failure`."""
        if self._good.get(request) == reply:
            return
        try:
            version, (first, *_), _ = self._read(reply)
            values = first.numbers().tolist()
            finite = math.isfinite(sum(values))
            known = self._known.get((request, version))
        except MALFORMED:
            raise Failure(WRONG, "the reply's first output is not a list of numbers") from None
        rows = self._script.rows
        if not values or len(values) % rows or (known and len(known) != len(values)):
            raise Failure(WRONG, f"the reply has {len(values):,} values for {rows:,} rows")
        if not finite:
            raise Failure(WRONG, "a prediction is not finite")
        if known is None:
            self._known[request, version] = values
        elif self._compare and known != values:
            slack = _OF_SPREAD * self._spread
            for now, before in zip(values, known, strict=True):
                if abs(now - before) > slack + _OF_VALUE * abs(before):
                    raise Failure(WRONG, f"a row got {quote(now)}, but {quote(before)} before")
        self._good[request] = reply
