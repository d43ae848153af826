"""`mlpserve predict`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from mlpserve.base import extras
from mlpserve.base.formatting import counted
from mlpserve.buckets import is_url
from mlpserve.cli.display.terminal import print_json, say
from mlpserve.cli.options.arguments import DEFAULT_MODELS, JsonOption, ModelArgument, ModelsOption
from mlpserve.cli.options.reading import reads_table
from mlpserve.cli.options.scoring import (
    DeviceOption,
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
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="A table, a folder of them, or a bucket's URL.")
    ],
    reading: dict[str, Any],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv, .tsv, .jsonl or .parquet file; or, for parts, a FOLDER/ or a bucket's "
            "URL. By default, CSV on standard output.",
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
    part_mb: Annotated[
        float,
        typer.Option(min=0, help="For parts: how many MiB of a Parquet file one task reads."),
    ] = 64,
    json: JsonOption = False,
) -> None:
    """Write a table's columns, followed by the model's predictions."""
    if json and output is None:
        raise InvalidInput("--json needs -o, since the predictions would share standard output")
    in_parts = output is not None and _is_folder(output)
    if is_url(table) and not in_parts:
        raise InvalidInput("a bucket's tables are scored into parts: give -o a FOLDER/ or a URL")
    check_request(device)
    bundle = resolve(model, store)
    with ExitStack() as stack:
        how: dict[str, Any] = {"keep_going": keep_going, "explain": explain}
        if ray is not None:
            extras.require("ray")
            from mlpserve.scoring import cluster

            stack.enter_context(cluster.connected(ray))
            # Only a task that asks Ray for a GPU may use one, so there is no choice to time.
            device = "cpu" if device == "auto" else device
            runner = cluster.as_tasks if in_parts else cluster.on_ray
            how["runner"] = partial(runner, gpu=device != "cpu")
        how |= {"device": device, "progress": stack.enter_context(row_progress())}
        options, parts = ReadOptions(**reading), {}
        if output is not None and in_parts:
            from mlpserve.scoring.parts.job import predict_parts

            size = int(min(part_mb, 2**30) * 2**20)
            written = predict_parts(bundle, table, output, options, part_bytes=size, **how)
            tally, parts = written.summary, {"parts": written.parts, "skipped": written.skipped}
        else:
            from mlpserve.scoring.files import predict_files

            file = None if output is None else Path(output)
            tally = predict_files(bundle, Path(table), file, options, **how)
    sum_up(tally)
    if json:
        counts = {"rows": tally.rows, "failed": tally.failed}
        used = {"name": bundle.name, "version": bundle.version, "device": tally.device}
        print_json(used | {"output": output} | counts | parts | remarks(tally))
    elif output is not None:
        failed = f", {tally.failed:,} of them with an error" if tally.failed else ""
        say(f"Wrote {counted(tally.rows, 'row')} to {output}{failed}.")
        if parts:
            earlier = f", {parts['skipped']:,} from an earlier run" if parts["skipped"] else ""
            say(f"It holds {counted(parts['parts'], 'part')}{earlier}.")


def _is_folder(output: str) -> bool:
    return is_url(output) or output.endswith("/") or Path(output).is_dir()
