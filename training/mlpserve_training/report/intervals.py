"""What the report says of the intervals: only what was measured on the test rows."""

import math
from dataclasses import dataclass

from mlpserve.base.formatting import figure
from mlpserve_training.evaluation import measures
from mlpserve_training.evaluation.measures import Answers, Coverage
from mlpserve_training.report.findings import Findings

# Coverage is short if it misses the aim by this much, and by more than chance explains.
_SHORT = 0.03


@dataclass(frozen=True)
class Account:
    sentences: list[str]
    overall: Coverage | None = None
    tables: tuple[tuple[str, list[Coverage]], ...] = ()
    caution: str | None = None  # for the top of the page


def account(findings: Findings, answers: Answers, origin: str) -> Account | None:
    """`origin` is how the test rows were chosen. None for a model without intervals."""
    aim = findings.coverage
    if aim is None:
        return None
    sentences = [f"The intervals aim to hold {aim * 100:g}% of actual values."]
    if answers.part != "test":
        return Account([*sentences, "With no test rows, their coverage was not measured."])
    overall, bands = measures.overall(answers), measures.by_prediction(answers)
    held = f"{overall.share:.1%} of {overall.rows:,} test rows"
    sentences.append(f"They held {held}, with a mean width of {figure(overall.width)}.")
    if origin == "random":  # other rows are not independent draws
        chance = _chance(overall, aim)
        size = "within" if abs(overall.share - aim) <= chance else "beyond"
        sentences.append(
            f"The gap from the aim is {size} the {chance * 100:.1f} points that chance alone "
            "can explain with this many rows."
        )
    if short := [band for band in bands if _is_short(band, aim)]:
        worst = min(short, key=lambda band: band.share)
        sentences.append(f"For predictions of {worst.label}, they held only {worst.share:.1%}.")
    if findings.dataset.split == "ordered":
        sentences.append(
            "The rows are in time order. This coverage is what was measured, not a promise: "
            "it can be lower once the data moves on."
        )
    periods = measures.by_period(answers) if origin == "ordered" else []
    tables = tuple(table for table in (("Prediction", bands), ("Period", periods)) if table[1])
    return Account(sentences, overall, tables, shortfall(overall, aim))


def shortfall(overall: Coverage, aim: float) -> str | None:
    """A caution if the intervals held clearly less than their aim."""
    held = f"{overall.share:.1%} of {overall.rows:,} test rows"
    return f"The {aim * 100:g}% intervals held only {held}." if _is_short(overall, aim) else None


def _chance(coverage: Coverage, aim: float) -> float:
    return 1.96 * math.sqrt(aim * (1 - aim) / coverage.rows)


def _is_short(coverage: Coverage, aim: float) -> bool:
    return aim - coverage.share > max(_SHORT, _chance(coverage, aim))
