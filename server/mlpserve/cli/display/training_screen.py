"""What `train` and `search` show: decisions first, then progress, scores and the next step."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from typing import Any

from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mlpserve.bundles.bundle import REPORT
from mlpserve.bundles.store import Store
from mlpserve.cli.display import bundle_text
from mlpserve.cli.display.bundle_text import NextStep
from mlpserve.cli.display.terminal import print_table, progress_bar, say
from mlpserve_training.data.dataset import Decision
from mlpserve_training.job import TrainingJob
from mlpserve_training.result import Trained

# Past this many columns, those that are used for the same reason share a line.
_LISTED_COLUMNS = 25
_NAMED_COLUMNS = 4


def aside(json: bool) -> AbstractContextManager[object]:
    """With `--json`, text for people goes to standard error."""
    return redirect_stdout(sys.stderr if json else sys.stdout)


def print_plan(job: TrainingJob) -> None:
    dataset = job.dataset
    print_table(("column", "used as", "why", "to change"), _lines(dataset.decisions))
    say("")
    say(*dataset.notes)
    kind = {"random": "at random", "ordered": "in order", "grouped": "by group"}[dataset.split]
    counts = f"{len(dataset.train):,} to train on and {len(dataset.test):,} to test on"
    given = job.recipe.data.test_table or job.recipe.data.test_rows or not len(dataset.test)
    say(f"Read {dataset.rows_read:,} rows: {counts}{'' if given else f', split {kind}'}.")
    say(*(f"Caution: {caution}" for caution in dataset.cautions))


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal; elsewhere a line at each quarter."""
    columns = TextColumn(label), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with progress_bar(*columns) as bar:
        task = bar.add_task(label, total=None)

        def advance(share: float) -> None:
            if bar.disable and int(share * 4) > int(bar.tasks[0].completed * 4):
                say(f"{label}: {share:.0%}", stderr=True)
            bar.update(task, total=1 if share < 1 else None, completed=share)

        yield advance


def fit(job: TrainingJob, store: Store, promote: bool) -> Trained:
    """Train and publish, and then show the scores."""
    with progress("Training") as advance:
        from mlpserve_training import pipeline  # slow, so the bar comes first

        trained = pipeline.run(job, store, promote, advance)
    metrics = trained.metrics
    part = next(part for part in bundle_text.PARTS if part in metrics)
    say("")
    bundle_text.print_scores(
        f"on {part} rows", {"this model": metrics[part]} | metrics["baselines"]
    )
    say("")
    if trained.verdict not in trained.cautions:
        say(trained.verdict)
    bundle_text.print_coverage(metrics)
    if trained.refitted:
        say("Those scores are from before the refit. The published model also saw the test rows.")
    bundle_text.print_bounds(trained.bounds)
    say(*(f"Caution: {caution}" for caution in trained.cautions))
    say(f"Report: {trained.path / REPORT}")
    return trained


def next_step(trained: Trained, store: Store, promote: bool = False) -> NextStep:
    published = f"Published {trained.name}:{trained.version}"
    if trained.live:
        serve = f"mlpserve serve{bundle_text.models_option(store)}"
        return NextStep((f"{published}, which is live. To serve it:",), serve)
    state = "but did not promote it" if promote else "which is not live"
    if trained.useless and not promote:
        state += ", since it is no better than the mean"
    step = bundle_text.promotion_step(store, trained.name, trained.version, trained.breaks)
    return NextStep((f"{published}, {state}.", *step.purpose), step.command)


def print_next_step(trained: Trained, store: Store, promote: bool = False) -> None:
    say(*next_step(trained, store, promote).lines())


def record(trained: Trained) -> dict[str, Any]:
    features = [{"name": feature.name, "kind": feature.kind} for feature in trained.features]
    return vars(trained) | {
        "features": features,
        "bounds": [b.model_dump() for b in trained.bounds],
    }


def _lines(decisions: Sequence[Decision]) -> list[tuple[str, ...]]:
    if len(decisions) <= _LISTED_COLUMNS:
        return [(d.column, d.role, d.reason, d.override) for d in decisions]
    alike: dict[tuple[str, str], list[Decision]] = {}
    for decision in decisions:
        plain = decision.role in ("number", "category")
        alike.setdefault((decision.role, "" if plain else decision.reason), []).append(decision)
    lines: list[tuple[str, ...]] = []
    for (role, reason), group in alike.items():
        if len(group) <= _NAMED_COLUMNS:
            lines += [(d.column, d.role, d.reason, d.override) for d in group]
        else:
            names = f"{group[0].column}, {group[1].column} and {len(group) - 2:,} more"
            lines.append((names, role, reason or "see the report", f"e.g. {group[0].override}"))
    return lines
