"""`mlpserve records`: add actual values to the recorded predictions, and export both."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from mlpserve.base.formatting import counted
from mlpserve.bundles.store import check_name
from mlpserve.cli.display.terminal import print_json, say
from mlpserve.cli.options.arguments import JsonOption, StrictCommand
from mlpserve.cli.options.reading import reads_table
from mlpserve.cli.options.records import NameArgument, RecordsOption, TargetOption
from mlpserve.cli.options.scoring import TableArgument
from mlpserve.errors import InvalidInput, quote
from mlpserve.tables.options import ReadOptions

command = typer.Typer(
    help="Add actual values to the recorded predictions, and export both.", no_args_is_help=True
)


@command.command(cls=StrictCommand)
@reads_table
def actuals(
    name: NameArgument,
    table: TableArgument,
    id_column: Annotated[
        str, typer.Option("--id", metavar="COL", help="The ids that the predictions were given.")
    ],
    records: RecordsOption,
    reading: dict[str, Any],
    target: TargetOption = None,
    json: JsonOption = False,
) -> None:
    """Store a table's actual values. A value that is sent again corrects the earlier one."""
    from mlpserve.records.actuals_file import add_actuals
    from mlpserve.records.layout import ModelRecords

    if not records.is_dir():
        raise InvalidInput(f"there is no folder {records}; `mlpserve serve --records DIR` makes it")
    model = ModelRecords(records, check_name(name))
    added = add_actuals(model, table, ReadOptions(**reading), id_column, target)
    say(*added.notes, stderr=True)
    if json:
        print_json({"name": name} | vars(added))
    else:
        unmatched = f"; no recorded prediction matches {added.unmatched:,} of their ids"
        say(f"Stored {counted(added.stored, 'actual value')}{unmatched * bool(added.unmatched)}.")


@command.command(cls=StrictCommand)
def export(
    name: NameArgument,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="OUT", help="A .csv, .tsv, .jsonl or .parquet file."
        ),
    ],
    records: RecordsOption,
    json: JsonOption = False,
) -> None:
    """Write the recorded rows that have actual values, as a table that `train` takes."""
    from mlpserve.records.export import export as write
    from mlpserve.records.layout import ModelRecords

    os.umask(0o077)  # The table is as private as the records that it comes from.
    rows, target = write(ModelRecords(records, check_name(name)), output)
    if json:
        print_json({"name": name, "output": output, "rows": rows, "target": target})
    else:
        say(f"Wrote {counted(rows, 'row')} to {output}; the target is {quote(target)}.")
