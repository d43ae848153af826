"""What one worker counts during one load. Tallies add up."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate

_BITS = 11  # of a duration that are kept, so that it is within 0.1%


class LatencyHistogram:
    """Durations in microseconds, exact to three digits, as in an HDR histogram."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()  # by the longest duration of each bucket

    def __len__(self) -> int:
        return self._counts.total()

    def record(self, seconds: float) -> None:
        if (micros := int(seconds * 1e6)) >= 0:
            self._counts[micros | ((1 << micros.bit_length()) - 1) >> _BITS] += 1

    def add(self, other: "LatencyHistogram") -> None:
        self._counts += other._counts

    def milliseconds(self, percentiles: list[float]) -> dict[float, float]:
        """By nearest rank. Empty if nothing was recorded."""
        if not (buckets := sorted(self._counts)):
            return {}
        ranks = [*accumulate(self._counts[bucket] for bucket in buckets)]
        return {
            one: buckets[bisect_left(ranks, math.ceil(round(one * ranks[-1] / 100, 6)))] / 1000
            for one in percentiles
        }


class Tally:
    def __init__(self) -> None:
        self.latency = LatencyHistogram()  # of good replies to requests due in the window
        self.lag = LatencyHistogram()  # how late the generator's own timers fired
        self.arrived = 0  # good replies that arrived in the window
        self.longest_gap = 0.0  # seconds in which a request was waiting and no reply came
        self.errors: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self.waited = 0  # requests that were due while every lane was in use
        self.cpu = 0.0  # the busiest worker's share of a core

    def fail(self, kind: str, message: str, count: int = 1) -> None:
        self.errors[kind] += count
        self.examples.setdefault(kind, message)

    def add(self, other: "Tally") -> None:
        self.latency.add(other.latency)
        self.lag.add(other.lag)
        self.arrived += other.arrived
        self.longest_gap = max(self.longest_gap, other.longest_gap)
        self.errors += other.errors
        self.examples = other.examples | self.examples
        self.waited += other.waited
        self.cpu = max(self.cpu, other.cpu)
