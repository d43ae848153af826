"""One run of the load tester, from what the user asked for to its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import uvloop

from mlpserve.client.endpoint import Endpoint
from mlpserve_loadtests import Dialect, sweep
from mlpserve_loadtests.results import thresholds
from mlpserve_loadtests.results.records import Result, Series, Step
from mlpserve_loadtests.results.thresholds import Threshold
from mlpserve_loadtests.target import Target, batching, discover
from mlpserve_loadtests.traffic import script
from mlpserve_loadtests.traffic.checking import Checker
from mlpserve_loadtests.traffic.loops import Load
from mlpserve_loadtests.traffic.workers import WorkerPool


@dataclass(frozen=True)
class BenchRun:
    endpoints: Sequence[Endpoint]  # the server under test, and perhaps one to set it against
    model: str
    dialect: Dialect | None
    cells: Callable[[Target], script.Cells]  # the rows to send
    rows: int
    loads: Sequence[Load]  # for a sweep, the one closed loop that finds its ceiling
    p99_budget_ms: float | None  # makes it a sweep
    processes: int
    compare_values: bool
    thresholds: Sequence[Threshold]


class Watcher(Protocol):
    def started(self, load: Load) -> None: ...
    def progress(self, seconds: float, replies: int, errors: int) -> None: ...
    def finished(self, step: Step) -> None: ...


def run(plan: BenchRun, watcher: Watcher) -> Result:
    with WorkerPool(plan.processes) as pool:  # first, so that the workers start up meanwhile
        targets = [discover(endpoint, plan.model) for endpoint in plan.endpoints]
        dialects = [script.dialect_for(target, plan.dialect) for target in targets]
        prepared = []
        for target, dialect in zip(targets, dialects, strict=True):
            cells = plan.cells(target)
            requests = script.write(target, dialect, cells, plan.rows)
            checker = Checker(requests, plan.compare_values)
            uvloop.run(checker.learn(plan.loads[0].timeout))
            prepared.append((target, requests, checker, len(cells)))
        series = []
        for target, requests, checker, _ in prepared:
            pool.set_script(requests, checker)
            steps, best = _steps(plan, target, pool, watcher)
            series.append(
                Series(str(target.endpoint), target.server, requests.dialect, steps, best)
            )
    swept = plan.p99_budget_ms is not None
    failures = thresholds.failures(series[0], plan.thresholds, swept)
    return Result(
        plan.model, plan.rows, prepared[0][3], plan.p99_budget_ms, series, _ratios(series, swept),
        failures,
    )  # fmt: skip


def _steps(
    plan: BenchRun, target: Target, pool: WorkerPool, watcher: Watcher
) -> tuple[list[Step], Step | None]:
    def measure(load: Load) -> Step:
        watcher.started(load)
        scraped = target.native and not target.endpoint.grpc
        before = batching(target.endpoint, target.model) if scraped else None
        tally = pool.run(load, watcher.progress)
        step = Step.of(load, tally, before, before and batching(target.endpoint, target.model))
        watcher.finished(step)
        return step

    steps, budget = [*map(measure, plan.loads)], plan.p99_budget_ms
    if budget is None:
        return steps, None
    held: dict[float, bool] = {}
    while rate := sweep.next_rate(steps[0].rate, held):
        steps.append(measure(replace(plan.loads[0], rate=rate)))
        held[rate] = steps[-1].within(budget)
    steps[1:] = sorted(steps[1:], key=lambda step: step.asked_rate or 0)
    return steps, next((step for step in reversed(steps) if step.within(budget)), None)


def _ratios(series: list[Series], swept: bool) -> dict[str, float]:
    if len(series) < 2:
        return {}
    one, other = series
    if swept:
        return {"the best rate": one.best.rate / other.best.rate} if one.best and other.best else {}
    pairs = zip(one.steps, other.steps, strict=True)
    return {ours.label: ours.rate / theirs.rate for ours, theirs in pairs if theirs.rate}
