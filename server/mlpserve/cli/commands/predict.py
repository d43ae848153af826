"""`mlpserve predict`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from mlpserve.base import extras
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
from mlpserve.errors import InvalidInput
from mlpserve.inference.placement import check_request
from mlpserve.tables.options import ReadOptions


@reads_table
def command(
    model: ModelArgument,
    table: TableArgument,
    reading: dict[str, Any],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv, .tsv, .jsonl or .parquet file. By default, CSV on standard output.",
        ),
    ] = None,
    store: ModelsOption = DEFAULT_MODELS,
    device: DeviceOption = "auto",
    keep_going: Annotated[
        bool,
        typer.Option("--keep-going", help="Give a bad row an `error` cell instead of stopping."),
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add a baseline, and each feature's contribution.")
    ] = False,
    ray: Annotated[
        str | None,
        typer.Option("--ray", metavar="ADDRESS", help="Score on this running Ray cluster."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Write a table's columns, followed by the model's predictions."""
    if json and output is None:
        raise InvalidInput("--json needs -o, since the predictions would share standard output")
    from mlpserve.scoring.files import predict_files

    check_request(device)
    bundle = resolve(model, store)
    with ExitStack() as stack:
        runner = None
        if ray is not None:
            extras.require("ray")
            from mlpserve.scoring import cluster

            stack.enter_context(cluster.connected(ray))
            # Only a task that asks Ray for a GPU may use one, so there is no choice to time.
            device = "cpu" if device == "auto" else device
            runner = partial(cluster.on_ray, gpu=device != "cpu")
        tally = predict_files(
            bundle,
            table,
            output,
            ReadOptions(**reading),
            device=device,
            keep_going=keep_going,
            explain=explain,
            runner=runner,
            progress=stack.enter_context(row_progress()),
        )
    sum_up(tally)
    if json:
        counts = {"rows": tally.rows, "failed": tally.failed}
        used = {"name": bundle.name, "version": bundle.version, "device": tally.device}
        print_json(used | {"output": output} | counts | remarks(tally))
    elif output is not None:
        failed = f", {tally.failed:,} of them with an error" if tally.failed else ""
        say(f"Wrote {counted(tally.rows, 'row')} to {output}{failed}.")
