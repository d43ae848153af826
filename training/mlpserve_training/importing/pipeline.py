"""Verifying an imported model and publishing it as a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpserve.bundles.bundle import GRAPH, Bundle
from mlpserve.bundles.seal import seal
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput, ModelFault
from mlpserve.features.encoded import Matrix
from mlpserve.scoring.scores import scores
from mlpserve.tables import Table
from mlpserve_training.importing import columns, graph, verification
from mlpserve_training.importing.source import ForeignModel


@dataclass(frozen=True)
class Imported:
    bundle: Bundle
    notes: tuple[str, ...]


def publish(
    source: ForeignModel,
    store: Store,
    name: str,
    *,
    features: Sequence[str] | None = None,
    table: Table | None = None,
    target: str | None = None,
    output: str | None = None,
) -> Imported:
    """`output` chooses among the outputs of an ONNX file; other readers have chosen already."""
    graph.refuse_classifier(source.model)
    width = graph.declared_width(source.model)
    if table is None:
        found = columns.from_options(width, features, target)
    else:
        found = columns.from_table(table, width, features, target)
    width = len(found.names)
    model = graph.adapted(source.model, width, output if source.format == "ONNX" else None)
    content = model.SerializeToString()
    runner = verification.GraphRunner(content)
    typical = np.full(width, 0.5) if found.rows is None else np.nanmean(found.rows, axis=0)
    imputes = graph.imputes(model) and verification.handles_missing(runner, typical)

    notes = list(table.notes) if table is not None else []
    if table is None and features is None:
        notes.append("The features are named by position; --features gives them real names.")
    rows, metrics = None, {}
    if table is not None and found.rows is not None:
        usable = np.flatnonzero(imputes | ~np.isnan(found.rows).any(axis=1))
        if not len(usable):
            raise InvalidInput(
                f"every row of {table.label} lacks a feature, and the model cannot fill gaps"
            )
        if incomplete := len(table) - len(usable):
            notes.append(
                f"Left out {incomplete:,} of {len(table):,} rows, which lack a feature: the model "
                "cannot fill gaps, so it will refuse nulls."
            )
        rows = found.rows[usable]
    verification.verify(runner, source, verification.probes(source, width, rows))
    if table is not None and rows is not None:
        predicted = runner.run(rows)
        if not np.isfinite(predicted).all():
            place = table.where(int(usable[np.isfinite(predicted).argmin()]))
            raise InvalidInput(f"{place}: the model's answer is not a finite number")
        if found.actual is not None:
            metrics = _metrics(found.actual[usable], predicted, notes)

    with store.stage(name) as folder:
        (folder / GRAPH).write_bytes(content)
        provenance = {"imported": source.path.resolve().name, "format": source.format}
        try:
            schema = found.schema(imputes=imputes)
            seal(folder, schema, training_rows=rows, metrics=metrics, provenance=provenance)
        except ModelFault as error:
            remedy = "" if table is not None else "; --table shows what real rows look like"
            raise InvalidInput(f"on made-up check rows, {error}{remedy}") from None
        return Imported(store.publish(folder, name), tuple(notes))


def _metrics(actual: Matrix, predicted: Matrix, notes: list[str]) -> dict[str, Any]:
    """File the scores under "table", not "test": the model may have trained on these rows."""
    known = ~np.isnan(actual)
    found = scores(actual[known], predicted[known])
    if found["r2"] is not None and found["r2"] < 0:
        notes.append(
            "On this table the model is worse than always answering the mean. Check the order of "
            "the features, and whether it expects a scaling that was done outside the model."
        )
    return {"table": found}
