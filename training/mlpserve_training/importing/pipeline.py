"""Verifying an imported model and publishing it as a bundle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from mlpserve.bundles.bundle import GRAPH, Bundle
from mlpserve.bundles.seal import seal
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput, ModelFault, quote
from mlpserve.features.encoded import UNSEEN, Matrix
from mlpserve.features.schema import Schema
from mlpserve.scoring.scores import scores
from mlpserve.tables import Table
from mlpserve_training.importing import columns, verification
from mlpserve_training.importing.graphs import categories, outputs, tracing
from mlpserve_training.importing.graphs.adapter import Adapter
from mlpserve_training.importing.graphs.inputs import FLOATS, declared, spans
from mlpserve_training.importing.graphs.session import Session
from mlpserve_training.importing.scaling import read_scaling
from mlpserve_training.importing.source import Feed, ForeignModel, listed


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
    scaling: Path | None = None,
) -> Imported:
    """`output` chooses among the outputs of an ONNX file; other readers have chosen already."""
    outputs.refuse_classifier(source.model)
    # A Keras model may declare no width, which its normalisation's means then show.
    shown = next((len(means) for means in source.likely_means[:1] if len(means) > 1), 0)
    inputs = [replace(one, width=one.width or shown) for one in declared(source.model)]
    names = columns.feature_names(inputs, features, table, target)
    inputs = [replace(one, width=one.width or len(names)) for one in inputs]
    own = outputs.for_any_batch(source.model, inputs, output if source.format == "ONNX" else None)
    coded, levels = categories.without_text(own, inputs)
    floats = [(one, places) for one, places in spans(inputs) if one.kind in FLOATS]
    scalable = [place for _, places in floats for place in places]
    adapter = Adapter(inputs, levels, read_scaling(scaling, names, scalable))
    model = adapter.attached(coded)
    runner = verification.GraphRunner(model)

    imputed = [at for one, places in floats if tracing.imputes(own, one.name) for at in places]
    typical = verification.probes(adapter, (), None)[0][0]
    if table is not None and imputed:
        read = columns.from_table(table, columns.from_model(names, inputs, levels, ()), None).rows
        typical[scalable] = np.nanmean(np.asarray(read)[:, scalable], axis=0)
    if imputed and not verification.handles_missing(runner, typical, imputed):
        imputed = []
    known = columns.from_model(names, inputs, levels, imputed)

    rows, metrics, notes = None, {}, []
    if table is None:
        found = columns.Columns(Schema(features=tuple(known), target=target))
        if features is None and names[0] == "c1":
            notes.append("The features are named by position; --features gives them real names.")
    else:
        found, notes = columns.from_table(table, known, target), [*table.notes]
        if features is None and columns.are_unnamed(inputs):
            notes.append(
                "The model does not name its features, so it is given the table's columns in "
                f"their order ({listed(names)}); --features gives another order."
            )
        assert found.rows is not None
        usable = _usable_rows(table, found.schema, found.rows, notes)
        rows = found.rows[usable]
    groups = verification.probes(adapter, source.likely_means, rows)
    verification.verify(runner, adapter, source.original or _in_onnx(own), source.format, groups)
    if table is not None and rows is not None:
        predicted = runner.run(rows)
        if not np.isfinite(predicted).all():
            place = table.where(int(usable[np.isfinite(predicted).argmin()]))
            raise InvalidInput(f"{place}: the model's answer is not a finite number")
        if found.actual is not None:
            metrics = _metrics(found.actual[usable], predicted, notes)

    with store.stage(name) as folder:
        (folder / GRAPH).write_bytes(model.SerializeToString())
        provenance = {"imported": source.path.resolve().name, "format": source.format}
        try:
            seal(folder, found.schema, training_rows=rows, metrics=metrics, provenance=provenance)
        except ModelFault as error:
            remedy = "" if table is not None else "; --table shows what real rows look like"
            raise InvalidInput(f"on made-up check rows, {error}{remedy}") from None
        return Imported(store.publish(folder, name), tuple(notes))


def _in_onnx(model: onnx.ModelProto) -> Callable[[Feed], Matrix]:
    session = Session(model)
    return lambda feed: session.run(feed)[0].astype(np.float64).ravel()


def _usable_rows(table: Table, schema: Schema, rows: Matrix, notes: list[str]) -> Any:
    """The numbers of the rows that the model can answer."""
    required = [not feature.takes_null for feature in schema.features]
    usable = np.flatnonzero(~np.isnan(rows[:, required]).any(axis=1))
    if not len(usable):
        emptiest = schema.names[int((np.isnan(rows).sum(axis=0) * required).argmax())]
        raise InvalidInput(
            f"every row of {table.label} lacks a feature, most often {quote(emptiest)}, and the "
            "model cannot fill gaps"
        )
    if incomplete := len(table) - len(usable):
        notes.append(
            f"Left out {incomplete:,} of {len(table):,} rows, which lack a feature: the model "
            "cannot fill gaps, so it will refuse nulls."
        )
    for feature, column in zip(schema.features, rows.T, strict=True):
        if not feature.numeric and (unseen := np.flatnonzero(column == UNSEEN)).size:
            first = table.cell(table.require(feature.name), unseen[0])
            notes.append(
                f"In {len(unseen):,} of {len(table):,} rows, {quote(feature.name)} has a category "
                f"that the model does not know, such as {first}."
            )
    return usable


def _metrics(actual: Matrix, predicted: Matrix, notes: list[str]) -> dict[str, Any]:
    """File the scores under "table", not "test": the model may have trained on these rows."""
    known = ~np.isnan(actual)
    found = scores(actual[known], predicted[known])
    if found["r2"] is not None and found["r2"] < 0:
        notes.append(
            "On this table the model is worse than always answering the mean. Check the order of "
            "the features, and whether it expects a scaling that was done outside the model "
            "(--scaling)."
        )
    return {"table": found}
