"""Putting the training report together."""

import time
from pathlib import Path

import numpy as np

from mlpserve.bundles.report_version import VERSION_PLACEHOLDER
from mlpserve.charts.page import render_page
from mlpserve.scoring.scores import LABELS
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.evaluation import measures
from mlpserve_training.evaluation.measures import Answers
from mlpserve_training.evaluation.verdict import verdict
from mlpserve_training.report import errors, intervals, plots, rules
from mlpserve_training.report.findings import Findings, TestOrigin

_RANKED_FEATURES = 20
_DRAWN_UNITS = 7
_ORIGINS: dict[TestOrigin, str] = {
    "random": "drawn at random",
    "ordered": "the latest ones",
    "grouped": "whole groups that training never saw",
    "listed": "those that the recipe lists",
    "table": "a separate table",
}


def write_report(path: Path, findings: Findings) -> None:
    dataset = findings.dataset
    target = dataset.schema.target or "target"
    answers, origin = Answers.of(dataset, findings.predict), _test_origin(dataset)
    held_out = next((part for part in ("test", "validation") if part in findings.scores), None)
    rmse = findings.scores[held_out]["rmse"] if held_out else None
    rises = measures.importance(answers, dataset, findings.predict)
    ranked = np.argsort(-rises, kind="stable")[:_RANKED_FEATURES]
    judged = findings.verdict or verdict(rmse, findings.baselines, held_out or "")
    coverage = intervals.summarise(findings, answers, origin)
    caution = coverage.caution if coverage else None
    worst = errors.summarise(dataset, answers, in_order=origin == "ordered")
    notices = [worst and worst.cause, *dataset.cautions, *findings.cautions, caution]
    # The verdict comes first on the page, and no notice is shown twice.
    _, *cautions = dict.fromkeys([judged.sentence, *notices])
    page = render_page(
        "mlpserve_training.report",
        "report.html.jinja",
        findings=findings,
        dataset=dataset,
        target=target,
        version_placeholder=VERSION_PLACEHOLDER,
        table=Path(findings.table).name if findings.table else "a frame",
        trained=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        rules=rules.sentences(findings.serving),
        held_out=held_out,
        part=answers.part,
        split=_ORIGINS[origin],
        score_names=LABELS,
        verdict=judged,
        cautions=filter(None, cautions),
        curve=plots.fitted_curve(findings, target),
        accuracy=plots.accuracy(answers, target, in_order=origin == "ordered"),
        learning=plots.learning_curves(findings),
        importance=[(dataset.schema.names[index], rises[index]) for index in ranked],
        intervals=coverage,
        errors=worst,
        diagram=_diagram(findings),
    )
    path.write_text(page, "utf-8", errors="replace")


def _test_origin(dataset: Dataset) -> TestOrigin:
    if dataset.separate_test:
        return "table"
    return "listed" if dataset.recipe.test_rows else dataset.split


def _diagram(findings: Findings) -> list[tuple[int, float, list[float]]]:
    """Lay out the input and each layer with weights as (width, x, each unit's y), in percent."""
    widths = [len(findings.dataset.schema.features)]
    widths += [layer.units for layer in findings.layers if layer.parameters]
    columns = []
    for index, width in enumerate(widths):
        drawn = min(width, _DRAWN_UNITS)
        heights = 45 + (np.arange(drawn) - (drawn - 1) / 2) * 12
        columns.append((width, round((index + 0.5) / len(widths) * 100, 1), heights.tolist()))
    return columns
