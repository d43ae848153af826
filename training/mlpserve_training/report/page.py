"""Putting the page together. The template escapes every value that it is given."""

import math
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np

from mlpserve_training.baselines import verdict
from mlpserve_training.figures import figure
from mlpserve_training.report import measures, plots
from mlpserve_training.report.charts import SIDE
from mlpserve_training.report.findings import Findings
from mlpserve_training.report.measures import Answers, Coverage

_SCORES = {"mse": "MSE", "rmse": "RMSE", "mae": "MAE", "huber": "Huber", "r2": "R²"}
_RANKED_FEATURES = 20
_DRAWN_UNITS = 7
_SPLITS = {
    "random": "drawn at random",
    "ordered": "the latest ones",
    "grouped": "whole groups that training never saw",
}


@dataclass(frozen=True)
class _Intervals:
    sentence: str
    overall: Coverage | None = None
    tables: tuple[tuple[str, list[Coverage]], ...] = ()


def write_report(path: Path, findings: Findings) -> None:
    dataset = findings.dataset
    target = dataset.schema.target or "target"
    answers = Answers.of(findings)
    held = next((part for part in ("test", "validation") if part in findings.scores), None)
    rmse = findings.scores[held]["rmse"] if held else None
    rises = measures.importance(answers, findings.predict)
    ranked = np.argsort(-rises, kind="stable")[:_RANKED_FEATURES]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figure": figure, "grouped": "{:,}".format}
    template = files("mlpserve_training.report").joinpath("report.html.jinja").read_text("utf-8")
    page = environment.from_string(template).render(
        findings=findings,
        dataset=dataset,
        target=target,
        held=held,
        part=answers.part,
        split=_SPLITS[dataset.split],
        score_names=_SCORES,
        verdict=verdict(rmse, findings.baselines, held or ""),
        cautions=[*dict.fromkeys([*dataset.cautions, *findings.cautions])],
        curve=plots.fitted_curve(findings, target),
        accuracy=plots.accuracy(answers, target, in_order=dataset.split == "ordered"),
        learning=plots.learning_curves(findings),
        importance=[(dataset.schema.names[index], rises[index]) for index in ranked],
        intervals=_intervals(findings, answers),
        diagram=_diagram(findings),
        side=SIDE,
    )
    path.write_text(page, "utf-8", errors="replace")


def _intervals(findings: Findings, answers: Answers) -> _Intervals | None:
    if len(answers.outputs) == 1:
        return None
    aim = findings.coverage
    opening = f"The intervals aim to hold {aim * 100:g}% of actual values. " if aim else ""
    if answers.part != "test":
        return _Intervals(f"{opening}With no test rows, their coverage was not measured.")
    overall = measures.overall(answers)
    sentence = (
        f"{opening}They held {overall.share:.1%} of {overall.rows:,} test rows, "
        f"with a mean width of {figure(overall.width)}."
    )
    tables = [("Prediction", measures.by_prediction(answers))]
    if findings.dataset.split == "ordered":
        tables.append(("Period", measures.by_period(answers)))
        sentence += (
            " The rows are in time order, and the intervals were calibrated on earlier ones. "
            "This coverage is what was measured on the latest rows, not a promise: "
            "it can be lower once the data moves on."
        )
    elif aim:
        chance = 1.96 * math.sqrt(aim * (1 - aim) / overall.rows)
        size = "within" if abs(overall.share - aim) <= chance else "beyond"
        sentence += (
            f" The gap from the aim is {size} the {chance * 100:.1f} points that chance alone "
            "can explain with this many rows."
        )
    return _Intervals(sentence, overall, tuple(table for table in tables if table[1]))


def _diagram(findings: Findings) -> list[tuple[int, float, list[float]]]:
    """For the input and each layer with weights: its width, its x and the y of each drawn unit."""
    widths = [len(findings.dataset.schema.features)]
    widths += [layer.units for layer in findings.layers if layer.parameters]
    columns = []
    for index, width in enumerate(widths):
        drawn = min(width, _DRAWN_UNITS)
        heights = 45 + (np.arange(drawn) - (drawn - 1) / 2) * 12
        columns.append((width, round((index + 0.5) / len(widths) * 100, 1), heights.tolist()))
    return columns
