"""The report's section on prediction intervals, which states only their measured coverage."""

import math
from dataclasses import dataclass

from mlpserve.base.formatting import figure
from mlpserve_training.evaluation import measures
from mlpserve_training.evaluation.measures import Answers, Coverage
from mlpserve_training.report.findings import Findings, TestOrigin

# Coverage falls short if it is below nominal by more than both this and the margin of error.
_TOLERANCE = 0.03


@dataclass(frozen=True)
class CoverageSummary:
    sentences: list[str]
    overall: Coverage | None = None
    tables: tuple[tuple[str, list[Coverage]], ...] = ()
    caution: str | None = None  # This is shown at the top of the page.


def summarise(findings: Findings, answers: Answers, origin: TestOrigin) -> CoverageSummary | None:
    """Describe the coverage on the test rows. Return None if the model has no intervals."""
    aim = findings.coverage
    if aim is None:
        return None
    sentences = [f"The intervals aim to hold {aim * 100:g}% of actual values."]
    if answers.part != "test":
        return CoverageSummary([*sentences, "With no test rows, their coverage was not measured."])
    overall, bands = measures.overall(answers), measures.by_prediction(answers)
    held = f"{overall.share:.1%} of {overall.rows:,} test rows"
    sentences.append(f"They held {held}, with a mean width of {figure(overall.width)}.")
    if origin == "random":  # The margin of error assumes independent rows.
        margin = _margin_of_error(overall, aim)
        size = "within" if abs(overall.share - aim) <= margin else "beyond"
        sentences.append(
            f"The gap from the aim is {size} the {margin * 100:.1f} points that chance alone "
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
    return CoverageSummary(sentences, overall, tables, shortfall(overall, aim))


def shortfall(overall: Coverage, aim: float) -> str | None:
    """Return a caution if the measured coverage is clearly below the nominal coverage, `aim`."""
    held = f"{overall.share:.1%} of {overall.rows:,} test rows"
    return f"The {aim * 100:g}% intervals held only {held}." if _is_short(overall, aim) else None


def _margin_of_error(coverage: Coverage, aim: float) -> float:
    """Return the half-width of a 95% confidence interval for a binomial proportion."""
    return 1.96 * math.sqrt(aim * (1 - aim) / coverage.rows)


def _is_short(coverage: Coverage, aim: float) -> bool:
    return aim - coverage.share > max(_TOLERANCE, _margin_of_error(coverage, aim))
