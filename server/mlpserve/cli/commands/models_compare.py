"""`mlpserve models compare`."""

from typing import Annotated, Any

import typer

from mlpserve.base.formatting import counted, figure
from mlpserve.cli.display.terminal import print_json, say
from mlpserve.cli.options.arguments import DEFAULT_MODELS, JsonOption, ModelsOption
from mlpserve.cli.options.reading import reads_table
from mlpserve.cli.options.records import (
    KeepGoingOption,
    NameArgument,
    OptionalRecordsOption,
    OptionalTableArgument,
    RowsOption,
    TargetOption,
    answers_of,
)
from mlpserve.errors import InvalidInput, quote


@reads_table
def compare(
    name: NameArgument,
    first: Annotated[int, typer.Argument(metavar="A", help="One version's number.")],
    second: Annotated[int, typer.Argument(metavar="B", help="The other version's number.")],
    reading: dict[str, Any],
    table: OptionalTableArgument = None,
    records: OptionalRecordsOption = None,
    rows: RowsOption = None,
    target: TargetOption = None,
    keep_going: KeepGoingOption = False,
    store: ModelsOption = DEFAULT_MODELS,
    json: JsonOption = False,
) -> None:
    """Score two versions on the same rows, and say whether one is better beyond chance."""
    from mlpserve.scoring import comparison

    bundles = [store.open(name, version) for version in (first, second)]
    targets = [*filter(None, (bundle.manifest.model_schema.target for bundle in bundles))]
    if len({*targets}) > 1 and not target:
        raise InvalidInput(
            f"{name}:{first} predicts {quote(targets[0])}, but {name}:{second} predicts "
            f"{quote(targets[1])}; to compare them all the same, give a table and --target"
        )
    if table and targets:
        target = target or targets[0]
    answers = answers_of(bundles, table, records, rows, target, keep_going, reading)
    found = comparison.compare(bundles, answers)
    say(*found["notes"], stderr=True)
    if json:
        print_json(found)
    else:
        _print(name, found)


def _print(name: str, found: dict[str, Any]) -> None:
    from mlpserve.cli.display.bundle_text import print_measured

    first, second = labels = [f"{name}:{one['version']}" for one in found["versions"]]
    rows, difference, moves = counted(found["rows"], "row"), found["difference"], found["movement"]
    if difference is None:
        say(f"No recorded row has an actual value yet, so only the answers to {rows} are compared.")
    else:
        print_measured(f"on {rows}", dict(zip(labels, found["versions"], strict=True)))
    say(
        f"From {first} to {second}, an answer moves by {figure(moves['mean_absolute'])} on average "
        f"and by {figure(moves['largest'])} at most; their mean moves by {figure(moves['mean'])}."
    )
    if difference is None:
        return
    if difference["lower"] is None:
        say("There are too few rows to say which version is better.")
        return
    interval = f"95% interval: {figure(difference['lower'])} to {figure(difference['upper'])}"
    verdict = (
        f"{name}:{found['better']} is better" if found["better"] else "Chance could explain that"
    )
    say(f"The RMSE changes by {figure(difference['rmse'])} ({interval}). {verdict}.")
