"""What the commands that read recorded rows share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlpserve.cli.options.arguments import flag
from mlpserve.errors import InvalidInput
from mlpserve.tables.options import ReadOptions

if TYPE_CHECKING:
    from mlpserve.bundles.bundle import Bundle
    from mlpserve.scoring.answers import Answers

RECENT_ROWS = 10_000

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The model's name.")]
OptionalTableArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[TABLE]", help="A table with actual values, in place of --records."),
]
_RECORDS = typer.Option("--records", metavar="DIR", help="The folder of `serve --records`.")
RecordsOption = Annotated[Path, _RECORDS]
OptionalRecordsOption = Annotated[Path | None, _RECORDS]
RowsOption = Annotated[
    int | None,
    typer.Option("--rows", metavar="N", min=1, help="Use the latest N rows of the records."),
]
TargetOption = Annotated[
    str | None,
    typer.Option("--target", metavar="COL", help="The actual values; by default as in training."),
]
KeepGoingOption = Annotated[
    bool, typer.Option("--keep-going", help="Leave out and count a table's bad rows.")
]


def answers_of(
    bundles: Sequence["Bundle"],
    table: Path | None,
    records: Path | None,
    rows: int | None,
    target: str | None,
    keep_going: bool,
    reading: dict[str, Any],
) -> "Answers":
    """Score the bundles on whichever of a table and the records the user named."""
    from mlpserve.inference.predictor import Predictor
    from mlpserve.records.layout import ModelRecords
    from mlpserve.scoring import answers

    predictors = [*map(Predictor, bundles)]
    if table is not None and records is None:
        if rows:
            raise InvalidInput("--rows goes with --records; all of a table's rows are used")
        return answers.on_table(predictors, table, ReadOptions(**reading), target, keep_going)
    if table is not None or records is None:
        raise InvalidInput("give either a table or --records DIR")
    if for_tables := [*reading, *["target"] * bool(target), *["keep_going"] * keep_going]:
        raise InvalidInput(f"{flag(for_tables[0])} goes with a table, not with --records")
    return answers.on_records(
        predictors, ModelRecords(records, bundles[0].name), rows or RECENT_ROWS
    )
