"""The HTML page. It needs no script and no other file, and the template escapes every value."""

import math
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from mlpserve_loadtests import summary
from mlpserve_loadtests.results import Result, Series, figure


@dataclass(frozen=True)
class _Scale:
    """Places a value between 0 and 100."""

    ticks: list[float]
    log: bool

    def __call__(self, value: float) -> float:
        low, at, high = (
            math.log(max(one, self.ticks[0])) if self.log else one
            for one in (self.ticks[0], value, self.ticks[-1])
        )
        return round(100 * (at - low) / (high - low), 2)


def render(result: Result) -> str:
    steps = [step for series in result.series for step in series.steps if step.latency_ms]
    times = [step.latency_ms[name] for step in steps for name in ("p50", "p99")]
    times += filter(None, [result.p99_budget_ms])
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["figure"] = figure
    template = files("mlpserve_loadtests").joinpath("page.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        result=result,
        summary=summary,
        curves=_curves,
        x=_linear(max((step.rate for step in steps), default=0) or 1),
        y=_logarithmic(max(min(times, default=1), 0.001), max(times, default=1)),
    )


def _curves(series: Series) -> list[list[object]]:
    """The steps to join with a line: closed loops, and open ones, each from the lightest load."""
    steps = [step for step in series.steps if step.latency_ms]
    steps.sort(key=lambda step: (step.asked_rate or 0, step.concurrency))
    return [[s for s in steps if (s.asked_rate is None) == closed] for closed in (True, False)]


def _round_numbers(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 2)
    return [digit * 10.0**power for power in powers for digit in (1, 2, 5)]


def _linear(most: float) -> _Scale:
    step = next(one for one in _round_numbers(most / 5, most) if one >= most / 5)
    return _Scale([step * at for at in range(int(most / step) + 2)], log=False)


def _logarithmic(least: float, most: float) -> _Scale:
    numbers = _round_numbers(least / 10, max(least, most))
    low = max(one for one in numbers if one < least)
    high = min(one for one in numbers if one > max(least, most))
    return _Scale([one for one in numbers if low <= one <= high], log=True)
