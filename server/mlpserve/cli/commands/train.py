"""`mlpserve train`: from a table to a published bundle."""

from typing import Annotated, Any

import typer

from mlpserve.base import extras
from mlpserve.cli.display.terminal import print_json
from mlpserve.cli.options.arguments import DEFAULT_MODELS, JsonOption, ModelsOption, PromoteOption
from mlpserve.cli.options.preparing import RecipeOption, TableArgument, help_for, prepares_table
from mlpserve_training.recipe.sections import Preset


@prepares_table
def command(
    table: TableArgument = None,
    *,
    recipe: RecipeOption = None,
    preset: Annotated[Preset | None, typer.Option(help=help_for("preset"))] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help=help_for("time_limit"))
    ] = None,
    refit: Annotated[
        bool | None, typer.Option("--refit/--no-refit", help=help_for("refit"), show_default=False)
    ] = None,
    store: ModelsOption = DEFAULT_MODELS,
    promote: PromoteOption = False,
    json: JsonOption = False,
    options: dict[str, Any],
) -> None:
    """Train a model on a table, and publish it as a new version."""
    extras.require("train")
    from mlpserve.cli.display import training_screen as screen
    from mlpserve_training.job import plan

    job = plan(table, recipe, preset=preset, time_limit=time_limit, refit=refit, **options)
    with screen.aside(json):
        screen.print_plan(job)
        trained = screen.fit(job, store, promote)
        screen.print_next_step(trained, store, promote)
    if json:
        print_json(screen.record(trained))
