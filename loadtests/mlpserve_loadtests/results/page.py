"""The HTML page. It needs no script and no other file, and the template escapes every value."""

from importlib.resources import files

import jinja2
import numpy as np

from mlpserve.charts.axis import Axis
from mlpserve_loadtests.results import summary
from mlpserve_loadtests.results.records import Result, Series, figure


def render(result: Result) -> str:
    steps = [step for series in result.series for step in series.steps if step.latency_ms]
    times = [step.latency_ms[name] for step in steps for name in ("p50", "p99")]
    times += filter(None, [result.p99_budget_ms])
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["figure"] = figure
    template = files("mlpserve_loadtests.results").joinpath("page.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        result=result,
        summary=summary,
        curves=_curves,
        x=Axis("", 0, 1.05 * max([1, *(step.rate for step in steps)])),
        y=Axis.over("", np.clip(times or [1], 0.001, None), log=True),
    )


def _curves(series: Series) -> list[list[object]]:
    """The steps to join with a line: closed loops, and open ones, each from the lightest load."""
    steps = [step for step in series.steps if step.latency_ms]
    steps.sort(key=lambda step: (step.asked_rate or 0, step.concurrency))
    return [[s for s in steps if (s.asked_rate is None) == closed] for closed in (True, False)]
