"""What `train` and `search` show: decisions first, then progress, scores and the next step."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from typing import Any

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mlpserve.cli.common import console
from mlpserve.cli.describing import models_option, print_table, promote_command, say
from mlpserve.model.bundle import REPORT
from mlpserve.model.store import Store
from mlpserve_training.dataset import Decision
from mlpserve_training.figures import figure
from mlpserve_training.job import Job
from mlpserve_training.result import Trained

# Past this many columns, those that are used for the same reason share a line.
_LISTED_COLUMNS = 25
_NAMED_COLUMNS = 4
_SHOWN_BREAKS = 3


def aside(json: bool) -> AbstractContextManager[object]:
    """With `--json`, text for people goes to standard error."""
    return redirect_stdout(sys.stderr if json else sys.stdout)


def print_plan(job: Job) -> None:
    dataset = job.dataset
    print_table(("column", "used as", "why", "to change"), _lines(dataset.decisions))
    say("")
    for note in dataset.notes:
        say(note)
    kind = {"random": "at random", "ordered": "in order", "grouped": "by group"}[dataset.split]
    counts = f"{len(dataset.train):,} to train on and {len(dataset.test):,} to test on"
    given = job.recipe.data.test_table or job.recipe.data.test_rows or not len(dataset.test)
    say(f"Read {dataset.rows_read:,} rows: {counts}{'' if given else f', split {kind}'}.")
    for caution in dataset.cautions:
        say(f"Caution: {caution}")


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal; elsewhere a line at each quarter."""
    screen = console(stderr=True)
    columns = TextColumn(label), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(label, total=None)

        def advance(share: float) -> None:
            if not screen.is_terminal and int(share * 4) > int(bar.tasks[0].completed * 4):
                screen.print(f"{label}: {share:.0%}")
            bar.update(task, total=1 if share < 1 else None, completed=share)

        yield advance


def print_result(trained: Trained, store: Store, promote: bool) -> None:
    metrics = trained.metrics
    part = next(part for part in ("test", "validation", "train") if part in metrics)
    scored = {"this model": metrics[part], **metrics["baselines"]}
    rows = [(name, *(figure(s[k]) for k in ("rmse", "mae", "r2"))) for name, s in scored.items()]
    say("")
    print_table((f"on {part} rows", "RMSE", "MAE", "R²"), rows)
    say("")
    if trained.verdict not in trained.cautions:
        say(trained.verdict)
    intervals = metrics.get("intervals")
    if intervals and intervals["coverage"] is not None:
        say(
            f"Its {intervals['nominal']:.0%} intervals covered {intervals['coverage']:.1%} of the "
            f"test rows, at a mean width of {figure(intervals['width'])}."
        )
    for caution in trained.cautions:
        say(f"Caution: {caution}")
    say(f"Report: {trained.path / REPORT}")
    published = f"Published {trained.name}:{trained.version}"
    command = promote_command(store, trained.name, trained.version)
    if trained.live:
        serve = f"mlpserve serve{models_option(store)}"
        say(f"{published}, which is live. To serve it: {serve}")
    elif trained.breaks:
        more = "; ..." if len(trained.breaks) > _SHOWN_BREAKS else ""
        outcome = "but did not promote it" if promote else "which is not live"
        say(f"{published}, {outcome}. It would break callers of the live version:")
        say(f"  {'; '.join(trained.breaks[:_SHOWN_BREAKS])}{more}")
        say(f"To make it live all the same: {command} --force")
    else:
        say(f"{published}, which is not live. To make it live: {command}")


def record(trained: Trained) -> dict[str, Any]:
    features = [{"name": feature.name, "kind": feature.kind} for feature in trained.features]
    return vars(trained) | {"features": features}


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
