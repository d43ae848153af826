"""`mlpserve models recalibrate`."""

from typing import Annotated, Any

import typer

from mlpserve.base.formatting import counted
from mlpserve.cli.display.terminal import print_json, say
from mlpserve.cli.options.arguments import DEFAULT_MODELS, JsonOption, ModelsOption, PromoteOption
from mlpserve.cli.options.reading import reads_table
from mlpserve.cli.options.records import (
    KeepGoingOption,
    OptionalRecordsOption,
    OptionalTableArgument,
    RowsOption,
    TargetOption,
    answers_of,
)
from mlpserve.cli.options.scoring import resolve
from mlpserve.errors import InvalidInput


@reads_table
def recalibrate(
    model: Annotated[
        str, typer.Argument(metavar="NAME", help="NAME for its live version, or NAME:VERSION.")
    ],
    reading: dict[str, Any],
    table: OptionalTableArgument = None,
    records: OptionalRecordsOption = None,
    rows: RowsOption = None,
    coverage: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="What the intervals aim for; as before, or else 0.9."),
    ] = None,
    target: TargetOption = None,
    keep_going: KeepGoingOption = False,
    promote: PromoteOption = False,
    store: ModelsOption = DEFAULT_MODELS,
    json: JsonOption = False,
) -> None:
    """Publish a version with no clear bias, whose intervals hold their aim on recent rows."""
    from mlpserve.bundles import rollout
    from mlpserve.bundles.store import check_name
    from mlpserve.cli.display.bundle_text import print_measured, promotion
    from mlpserve_training.recalibration import pipeline

    if coverage is not None and not 0.5 <= coverage <= 0.99:
        raise InvalidInput(f"--coverage must be from 0.5 to 0.99, not {coverage:g}")
    check_name(model.partition(":")[0])
    parent = resolve(model, store)
    answers = answers_of([parent], table, records, rows, target, keep_going, reading)
    done = pipeline.recalibrate(parent, answers, store, coverage, find_change=not (table or rows))
    name, version = done.bundle.name, done.bundle.version
    live, obstacles = rollout.go_live(store, done.bundle, promote)
    say(*done.notes, stderr=True)
    if json:
        print_json(
            {"name": name, "version": version, "parent": parent.version, "live": live}
            | {"rows": done.rows, "slope": done.slope, "offset": done.offset}
            | {"before": done.before, "after": done.after, "notes": done.notes}
        )
        return
    say(f"Published {name}:{version}. {done.summary}")
    scored = {f"{name}:{parent.version}": done.before, f"{name}:{version}": done.after}
    print_measured(f"on {counted(done.rows, 'row')}", scored)
    say(*([f"{name}:{version} is live."] if live else promotion(store, name, version, obstacles)))
