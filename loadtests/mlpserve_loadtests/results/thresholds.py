"""`--fail-if`: conditions that turn a run into a failure."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mlpserve.errors import InvalidInput, quote
from mlpserve_loadtests.results.records import PERCENTILES, Series, Step, figure
from mlpserve_loadtests.traffic.checking import WRONG

_FORM = re.compile(r"\s*([\w.]+)\s*([<>]=?)\s*(\d+\.?\d*|\.\d+)\s*(\S*)\s*")
_SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_UNITS = {
    **dict.fromkeys(PERCENTILES, ("ms", "", "s")),
    "rate": ("/s", ""),
    "errors": ("", "%"),
}


@dataclass(frozen=True)
class Threshold:
    text: str
    measure: str
    sign: str
    limit: float
    unit: str

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FORM.fullmatch(text.lower())
        if not found or found[4] not in _UNITS.get(found[1], ()):
            raise InvalidInput(
                f"--fail-if {quote(text)} is not a condition such as 'p99>20ms', 'rate<1000' or "
                f"'errors>0.1%' (quote it in a shell); the measures are {', '.join(_UNITS)}"
            )
        return cls(text, found[1], found[2], float(found[3]), found[4] or _UNITS[found[1]][0])

    def breach(self, step: Step) -> str | None:
        if self.measure == "errors":
            value = 100 * step.failed / max(step.requests, 1) if self.unit else step.failed
        elif self.measure == "rate":
            value = step.rate
        elif step.latency_ms:
            value = step.latency_ms[self.measure] / (1000 if self.unit == "s" else 1)
        else:
            return None  # no good reply is a failure of its own
        if not _SIGNS[self.sign](value, self.limit):
            return None
        return f"{self.text}: it was {figure(value)}{self.unit} at {step.label}"


def failures(series: Series, thresholds: Sequence[Threshold], swept: bool) -> list[str]:
    """Any error fails a run, unless a threshold allows some. A wrong reply always does.

    A sweep overloads the server on purpose, so it is judged by its best step.
    """
    if not any(threshold.measure == "errors" for threshold in thresholds):
        thresholds = [*thresholds, Threshold.parse("errors>0")]
    found = [
        f"{step.errors[WRONG].count:,} replies were wrong at {step.label}"
        for step in series.steps
        if WRONG in step.errors
    ]
    if swept and not series.best:
        return [*found, "no rate was within the p99 budget"]
    for step in [series.best] if series.best else series.steps:
        found += [] if step.latency_ms else [f"no request succeeded at {step.label}"]
        found += filter(None, (threshold.breach(step) for threshold in thresholds))
    return found
