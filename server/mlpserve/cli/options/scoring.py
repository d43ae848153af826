"""What `predict` and `evaluate` share: arguments, and what they show on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn

from mlpserve.bundles.bundle import Bundle
from mlpserve.bundles.store import Store
from mlpserve.cli.display.terminal import progress_bar, say

if TYPE_CHECKING:
    from mlpserve.scoring.scorer import ScoringSummary

TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A table, or a folder of them.")
]
DeviceOption = Annotated[
    str, typer.Option("--device", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")
]


def resolve(model: str, store: Store) -> Bundle:
    bundle, note = store.resolve(model)
    if note:
        say(note, stderr=True)
    return bundle


@contextmanager
def row_progress() -> Iterator[Callable[[float, int], None]]:
    rows = TextColumn("{task.fields[rows]:,} rows")
    with progress_bar(BarColumn(), TaskProgressColumn(), rows, TimeRemainingColumn()) as bar:
        task = bar.add_task("", total=1, rows=0)
        yield lambda share, rows: bar.update(task, completed=share, rows=rows)


def sum_up(tally: "ScoringSummary") -> None:
    device = tally.device
    chosen = [f"Ran on {device.name}: {device.reason}."] if device else []
    say(*chosen, *tally.notes, *(f"warning: {text}" for text in tally.warnings), stderr=True)


def remarks(tally: "ScoringSummary") -> dict[str, list[str]]:
    """The same, for `--json`."""
    return {"warnings": tally.warnings, "notes": tally.notes}
