"""What one worker counts during one load. Tallies add up."""

from collections import Counter
from typing import Any

from hdrh.histogram import HdrHistogram

_LONGEST = 2**38  # microseconds, about three days


class LatencyHistogram:
    """An HDR histogram of durations, exact to three digits. It can be pickled."""

    def __init__(self) -> None:
        self._counts = HdrHistogram(1, _LONGEST, 3)

    def __len__(self) -> int:
        return int(self._counts.total_count)

    def __getstate__(self) -> Any:
        return self._counts.encode()

    def __setstate__(self, encoded: bytes) -> None:
        self._counts = HdrHistogram.decode(encoded)

    def record(self, seconds: float) -> None:
        self._counts.record_value(int(seconds * 1e6))

    def add(self, other: "LatencyHistogram") -> None:
        self._counts.add(other._counts)

    def milliseconds(self, percentiles: list[float]) -> dict[float, float]:
        """Empty if nothing was recorded."""
        found = self._counts.get_percentile_to_value_dict(percentiles) if len(self) else {}
        return {percentile: value / 1000 for percentile, value in found.items()}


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
