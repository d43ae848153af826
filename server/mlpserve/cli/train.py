"""`mlpserve train`: from a table to a published bundle."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from mlpserve import extras
from mlpserve.cli.common import DEFAULT_MODELS, JsonOption, ModelsOption, print_json
from mlpserve.cli.preparing import PromoteOption, RecipeOption, TableArgument, prepares_table


class Preset(StrEnum):
    fast = "fast"
    default = "default"
    best = "best"


@prepares_table
def command(
    table: TableArgument = None,
    *,
    recipe: RecipeOption = None,
    preset: Annotated[
        Preset | None, typer.Option(help="The default model's trade of time for error.")
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The most time to spend fitting.")
    ] = None,
    models: ModelsOption = DEFAULT_MODELS,
    promote: PromoteOption = False,
    json: JsonOption = False,
    options: dict[str, Any],
) -> None:
    """Train a model on a table, and publish it as a new version."""
    chosen = {"preset": preset and preset.value, "time_limit": time_limit}
    train_and_tell(table, recipe, models, promote=promote, json=json, **options, **chosen)


def train_and_tell(
    table: Path | None,
    recipe: Path | None,
    models: Path,
    *,
    promote: bool = False,
    json: bool = False,
    **options: Any,
) -> None:
    """Train with progress on standard error and the result on standard output."""
    extras.require("train")
    from mlpserve.cli import training_screen as screen
    from mlpserve.model.store import Store
    from mlpserve_training.job import plan

    job, store = plan(table, recipe, **options), Store(models)
    with screen.aside(json):
        screen.print_plan(job)
        with screen.progress_bar("Training") as progress:
            from mlpserve_training.pipeline import run

            trained = run(job, store, promote, progress)
        screen.print_result(trained, store, promote)
    if json:
        print_json(screen.record(trained))
