"""A result in words and cells, for the terminal and the page alike."""

from mlpserve.base.formatting import counted
from mlpserve_loadtests.results.records import Result, Series, Step, figure

_SHOWN = ("p50", "p90", "p99", "p99.9", "max")
HEADINGS = ("Load", "Replies/s", *_SHOWN, "Gap", "Errors", "Batch", "Queue")
LEGEND = (
    "Times are in ms. Gap is the longest wait with no reply at all. "
    "Batch is the mean rows in a call of the model, and Queue its mean wait."
)


def heading(result: Result, series: Series) -> str:
    rows = f"{counted(result.rows, 'row')} a request"
    return f"{result.model} on {series.server} at {series.url}: {series.protocol}, {rows}"


def cells(step: Step) -> tuple[str, ...]:
    figures = (step.rate, *map(step.latency_ms.get, _SHOWN), step.longest_gap_ms, step.failed)
    server = (step.mean_batch_rows, step.mean_queue_ms)
    return (step.label + " *" * step.generator_limited, *map(figure, figures + server))


def remarks(result: Result, series: Series) -> list[str]:
    lines = []
    for mark in ("* ", ""):  # one note of each kind stands for the others
        noted = [s for s in series.steps if s.note and s.generator_limited == bool(mark)]
        lines += [f"{mark}{step.label}: {step.note}" for step in noted[:1]]
    lines += [
        f"{step.label}: {errors.count:,} x {kind}, such as: {errors.example}"
        for step in series.steps
        for kind, errors in step.errors.items()
    ]
    return lines if result.p99_budget_ms is None else [*lines, answer(result, series)]


def answer(result: Result, series: Series) -> str:
    """The highest rate that met the budget or, with no budget, that had no errors."""
    if result.p99_budget_ms is None:
        clean = [step for step in series.steps if step.latency_ms and not step.failed]
        if not clean:
            return "No load was served without errors."
        top = max(clean, key=lambda step: step.rate)
        doubt = " The generator was the limit, so the server may manage more."
        return (
            f"The highest rate without errors was {figure(top.rate)}/s, "
            f"at a p99 of {figure(top.latency_ms['p99'])} ms.{doubt * top.generator_limited}"
        )
    budget = f"a p99 of {figure(result.p99_budget_ms)} ms"
    if (best := series.best) is None:
        return f"No rate was within {budget}."
    above = series.steps[series.steps.index(best) + 1 :][:1]
    limited = any(step.generator_limited for step in above)
    doubt = " The generator ended the sweep, so the server may manage more." * limited
    return f"The highest rate within {budget} is {figure(best.asked_rate)}/s.{doubt}"


def verdicts(result: Result) -> list[str]:
    urls = [series.url for series in result.series]
    return [
        f"At {load}, {urls[0]} served {ratio:.2f} times as many as {urls[1]}."
        for load, ratio in result.ratios.items()
    ] + [f"FAILED: {failure}" for failure in result.failures]
