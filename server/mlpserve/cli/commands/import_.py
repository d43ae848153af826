"""`mlpserve import`: make a bundle from a model that was trained elsewhere."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlpserve.base import extras
from mlpserve.cli.display.terminal import print_json, say
from mlpserve.cli.options.arguments import DEFAULT_MODELS, JsonOption, ModelsOption, PromoteOption
from mlpserve.cli.options.reading import reads_table, require_table
from mlpserve.errors import InvalidInput

if TYPE_CHECKING:
    from mlpserve_training.importing.source import ForeignModel


@reads_table
def command(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="An ONNX, .keras or .h5 file, or a SavedModel folder."),
    ],
    name: Annotated[str, typer.Option(metavar="N", help="The name to serve it under.")],
    reading: dict[str, Any],
    features: Annotated[
        str | None,
        typer.Option(metavar="a,b,c", help="The features' names, in the order of its inputs."),
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Rows like its training rows, for names and ranges."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COL", help="What it predicts; with --table, it is scored."),
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="NAME", help="The output to serve, if it has several.")
    ] = None,
    scaling: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="JSON with the means and scales that it was trained with."
        ),
    ] = None,
    store: ModelsOption = DEFAULT_MODELS,
    promote: PromoteOption = False,
    json: JsonOption = False,
) -> None:
    """Check a regressor that was trained elsewhere, and publish it as a bundle."""
    from mlpserve.bundles import rollout
    from mlpserve.bundles.store import check_name
    from mlpserve.cli.display import bundle_json, bundle_text
    from mlpserve.tables import ReadOptions, read_table
    from mlpserve_training.importing.pipeline import publish

    check_name(name)
    require_table(reading, table)
    names = None if features is None else _split(features)
    expected = [*filter(None, [*(names or ()), target])]
    rows = None if table is None else read_table(table, ReadOptions(**reading), expected, target)
    imported = publish(
        _read(file, output),
        store,
        name,
        features=names,
        table=rows,
        target=target,
        output=output,
        scaling=scaling,
    )
    bundle = imported.bundle
    say(*imported.notes, stderr=True)
    if promote:
        try:
            rollout.promote(store, name, int(bundle.version))
        except InvalidInput as error:
            raise InvalidInput(f"{bundle.path} is published, but not live: {error}") from None
    record = bundle_json.of_bundle(bundle)
    if json:
        print_json(record | {"notes": imported.notes})
    else:
        bundle_text.print_bundle(bundle)
    if record["state"] != "live":
        obstacles = rollout.obstacles(store, name, bundle.manifest)
        say(*bundle_text.promotion(store, name, bundle.version, obstacles), stderr=json)


def _split(features: str) -> list[str]:
    """As one line of a CSV file, so that a name in quotes may hold a comma."""
    cells = next(csv.reader([" ".join(features.splitlines())], skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _read(file: Path, output: str | None) -> "ForeignModel":
    from mlpserve_training.importing.source import format_of

    kind = format_of(file)
    if kind == "ONNX":
        from mlpserve_training.importing.readers import from_onnx

        return from_onnx.read(file)
    extras.require("train")
    if kind == "SavedModel":
        from mlpserve_training.importing.readers import from_saved_model

        return from_saved_model.read(file, output)
    from mlpserve_training.importing.readers import from_keras

    return from_keras.read(file, kind, output)
