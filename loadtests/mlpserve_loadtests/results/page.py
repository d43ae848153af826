"""The load report as an HTML page."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mlpserve.charts.axis import Axis
from mlpserve.charts.chart import Chart, Marker, Series, Tone
from mlpserve.charts.page import render_page
from mlpserve_loadtests.results import summary
from mlpserve_loadtests.results.records import Result, Step, figure

_TONES: tuple[Tone, ...] = ("main", "second")  # A result holds one server or two.
_MIN_MS = 0.001  # A log axis cannot show 0.


def render(result: Result) -> str:
    return render_page(
        "mlpserve_loadtests.results",
        "page.html.jinja",
        result=result,
        summary=summary,
        comparisons=summary.verdicts(replace(result, failures=[])),
        failures=summary.verdicts(replace(result, ratios={})),
        chart=_latency_chart(result),
        tones=_TONES,
    )


def _latency_chart(result: Result) -> Chart:
    servers = zip(result.series, _TONES, strict=False)
    lines = [line for server, tone in servers for line in _latency_lines(server.steps, tone)]
    x = Axis("good replies a second", 0, 1.05 * max([1, *(line.x.max() for line in lines)]))
    caption = (
        "A solid line is p99, and a dashed line with faint points is the median. "
        "At a hollow point the generator was the limit."
    )
    if result.p99_budget_ms:
        budget = np.full(2, max(result.p99_budget_ms, _MIN_MS))
        lines.insert(0, Series("line", "bad", np.array([x.low, x.high]), budget, "p99 budget"))
        caption += " The points off the lines are the closed loop that the sweep began with."
    latencies = [line.y for line in lines] or [np.ones(1)]
    y = Axis.over("milliseconds, on a log scale", *latencies, log=True)
    return Chart("Latency against throughput", caption, x, y, lines)


def _latency_lines(steps: Sequence[Step], tone: Tone) -> Iterator[Series]:
    """Closed-loop and open-loop steps get separate lines, each starting at the lightest load."""
    steps = sorted(steps, key=lambda step: (step.asked_rate or 0, step.concurrency))
    for name in ("p50", "p99"):
        for closed in (True, False):
            if joined := [s for s in steps if s.latency_ms and (s.asked_rate is None) == closed]:
                rates = np.array([step.rate for step in joined])
                latencies = np.maximum([step.latency_ms[name] for step in joined], _MIN_MS)
                markers = [_marker(step, name) for step in joined]
                yield Series("line", tone, rates, latencies, pale=name == "p50", markers=markers)


def _marker(step: Step, percentile: str) -> Marker:
    latency = f"{percentile} {figure(step.latency_ms[percentile])} ms"
    return Marker(f"{step.label}: {figure(step.rate)}/s, {latency}", step.generator_limited)
