"""`mlpserve train`: from a table to a published bundle."""

from typing import Annotated, Any

import typer

from mlpserve import extras
from mlpserve.cli.arguments import DEFAULT_MODELS, JsonOption, ModelsOption, PromoteOption
from mlpserve.cli.preparing import RecipeOption, TableArgument, help_for, prepares_table
from mlpserve.cli.terminal import print_json
from mlpserve_training.recipe import Preset


@prepares_table
def command(
    table: TableArgument = None,
    *,
    recipe: RecipeOption = None,
    preset: Annotated[Preset | None, typer.Option(help=help_for("preset"))] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help=help_for("time_limit"))
    ] = None,
    models: ModelsOption = DEFAULT_MODELS,
    promote: PromoteOption = False,
    json: JsonOption = False,
    options: dict[str, Any],
) -> None:
    """Train a model on a table, and publish it as a new version."""
    extras.require("train")
    from mlpserve.cli import training_screen as screen
    from mlpserve.model.store import Store
    from mlpserve_training.job import plan

    job, store = plan(table, recipe, preset=preset, time_limit=time_limit, **options), Store(models)
    with screen.aside(json):
        screen.print_plan(job)
        trained = screen.fit(job, store, promote)
        screen.print_next_step(trained, store, promote)
    if json:
        print_json(screen.record(trained))
