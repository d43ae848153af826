"""What a run found. These records are the JSON output."""

from dataclasses import dataclass, field
from typing import Self

from mlpserve_loadtests.target import Batching
from mlpserve_loadtests.traffic.loops import Load
from mlpserve_loadtests.traffic.tally import Tally

PERCENTILES = {"p50": 50, "p75": 75, "p90": 90, "p95": 95, "p99": 99, "p99.9": 99.9, "max": 100}

_BUSY = 0.9  # of a core
_NOISE_MS = 1.0
_CROWDED = 0.05  # of the requests
_KEEPING_UP = 0.95
_OVERLOADED = ("HTTP 429", "gRPC RESOURCE_EXHAUSTED")


@dataclass(frozen=True)
class Errors:
    count: int
    example: str


@dataclass(frozen=True)
class Step:
    """One load on one server."""

    label: str
    concurrency: int
    asked_rate: float | None  # None in a closed loop
    seconds: float
    requests: int
    rate: float  # good replies a second
    latency_ms: dict[str, float]  # of good replies; empty if there were none
    errors: dict[str, Errors]  # by kind
    generator_cpu: float
    generator_limited: bool
    note: str | None
    mean_batch_rows: float | None  # these two come from mlpserve's metrics
    mean_queue_ms: float | None
    # A closed loop sends nothing during a stall, so its percentiles hide one. This does not.
    longest_gap_ms: float = 0

    @classmethod
    def of(cls, load: Load, tally: Tally, before: Batching | None, after: Batching | None) -> Self:
        found = tally.latency.milliseconds([*PERCENTILES.values()])
        latency = {name: found[at] for name, at in PERCENTILES.items() if found}
        requests = len(tally.latency) + tally.errors.total()
        refused = sum(tally.errors[kind] for kind in _OVERLOADED)
        limit = None if refused else _generator_limit(load, tally, latency)
        note = limit and f"The generator was the limit, not the server: {limit}."
        if refused:
            note = f"The server was the limit: it refused {refused:,} of {requests:,} requests."
        elif not limit and tally.waited > _CROWDED * requests > 0:
            note = (
                f"{min(tally.waited / requests, 1):.0%} of the requests were due while "
                f"{load.concurrency} others were in flight, and their wait counts as latency. "
                "If the server was not saturated, raise --concurrency."
            )
        batch = queue = None
        if before and after and after.batches > before.batches and after.queued > before.queued:
            batch = (after.rows - before.rows) / (after.batches - before.batches)
            waits = after.queue_seconds - before.queue_seconds
            queue = 1000 * waits / (after.queued - before.queued)
        errors = {kind: Errors(n, tally.examples[kind]) for kind, n in tally.errors.most_common()}
        return cls(
            label=load.label,
            concurrency=load.concurrency,
            asked_rate=load.rate,
            seconds=load.duration,
            requests=requests,
            rate=tally.arrived / load.duration,
            latency_ms=latency,
            errors=errors,
            generator_cpu=tally.cpu,
            generator_limited=bool(limit),
            note=note,
            mean_batch_rows=batch,
            mean_queue_ms=queue,
            longest_gap_ms=1000 * tally.longest_gap,
        )

    @property
    def brief(self) -> str:
        p99 = figure(self.latency_ms.get("p99"))
        return f"{self.label}: {figure(self.rate)} replies/s, p99 {p99} ms, {self.failed:,} errors"

    @property
    def failed(self) -> int:
        return sum(errors.count for errors in self.errors.values())

    def within(self, p99_ms: float) -> bool:
        """Whether an open loop was served in full, at its rate and inside the budget."""
        if self.asked_rate is None or self.failed or not self.latency_ms:
            return False
        kept_up = self.rate + 1 / self.seconds >= _KEEPING_UP * self.asked_rate
        return kept_up and self.latency_ms["p99"] <= p99_ms


@dataclass(frozen=True)
class Series:
    """Every load on one server."""

    url: str
    server: str
    protocol: str
    steps: list[Step]
    best: Step | None  # a sweep's highest rate within its budget


@dataclass(frozen=True)
class Result:
    model: str
    rows: int  # in each request
    distinct_rows: int
    p99_budget_ms: float | None
    series: list[Series]  # the server under test, and then the one that it is set against
    ratios: dict[str, float]  # the first one's rate over the second's, by load
    failures: list[str] = field(default_factory=list)


def figure(value: float | None) -> str:
    """Three significant digits or a whole number, never with an exponent."""
    if value is None:
        return "-"
    return (
        f"{value:,.0f}" if value >= 99.95 else f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")
    )


def _generator_limit(load: Load, tally: Tally, latency: dict[str, float]) -> str | None:
    """Its timers fire late when it has too much to do, or shares its core."""
    behind = not load.rate or tally.waited > _CROWDED * len(tally.latency)
    if behind and tally.cpu > _BUSY:
        return f"a process used {tally.cpu:.0%} of a core; add --processes, if there are free cores"
    name, share = ("p99", 1 / 2) if load.rate else ("p50", 1 / 4)
    lag = tally.lag.milliseconds([PERCENTILES[name]]).get(PERCENTILES[name], 0)
    if latency and lag > max(_NOISE_MS, share * latency[name]):
        return f"it ran {figure(lag)} ms late at {name}; give it more --processes or freer cores"
    return None
