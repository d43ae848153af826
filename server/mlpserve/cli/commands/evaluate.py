"""`mlpserve evaluate`."""

from typing import Annotated, Any

import typer

from mlpserve.base.formatting import counted
from mlpserve.cli.display.terminal import print_json, say
from mlpserve.cli.options.arguments import DEFAULT_MODELS, JsonOption, ModelArgument, ModelsOption
from mlpserve.cli.options.reading import reads_table
from mlpserve.cli.options.scoring import (
    DeviceOption,
    TableArgument,
    remarks,
    resolve,
    row_progress,
    sum_up,
)
from mlpserve.errors import quote
from mlpserve.scoring.scores import LABELS
from mlpserve.tables.options import ReadOptions


@reads_table
def command(
    model: ModelArgument,
    table: TableArgument,
    reading: dict[str, Any],
    target: Annotated[
        str | None,
        typer.Option("--target", metavar="COL", help="The true values; by default as in training."),
    ] = None,
    weight: Annotated[
        str | None, typer.Option("--weight", metavar="COL", help="Weigh each row's error by this.")
    ] = None,
    store: ModelsOption = DEFAULT_MODELS,
    device: DeviceOption = "auto",
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Leave out and count bad rows instead of stopping.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Score a model on a table that holds the true values."""
    from mlpserve.scoring.evaluation import evaluate
    from mlpserve.scoring.scorer import load_for_files

    bundle = resolve(model, store)
    predictor = load_for_files(bundle, device)
    with row_progress() as progress:
        found = evaluate(
            predictor, table, ReadOptions(**reading), target, progress, keep_going, weight=weight
        )
    tally = found.tally
    sum_up(tally)
    if json:
        print_json(
            {
                "name": bundle.name,
                "version": bundle.version,
                "target": found.target,
                "rows": tally.rows,
                "failed": tally.failed,
                "metrics": found.scores,
                "coverage": found.coverage,
            }
            | remarks(tally)
        )
        return
    say(f"{bundle.name}:{bundle.version}, {quote(found.target)}, {counted(tally.rows, 'row')}")
    for key, label in LABELS.items():
        value = found.scores[key]
        say(f"  {label:<6}{'undefined' if value is None else f'{value:.6g}'}")
    if found.coverage is not None:
        say(f"  {found.coverage:.1%} of the true values lie within the interval")
