"""A table's rows as a caller would send them. They are read as `mlpserve predict` reads them."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mlpserve.errors import InvalidInput
from mlpserve.features.encoded import Coded
from mlpserve.features.kinds import Feature
from mlpserve.features.validator import Validator
from mlpserve.scoring import pipeline
from mlpserve.scoring.scorer import Inputs
from mlpserve.tables import ReadOptions, Table
from mlpserve.tables.source import Piece
from mlpserve.tables.table import Suspicion
from mlpserve_loadtests.target import Target
from mlpserve_loadtests.traffic.script import Cells

MOST_ROWS = 100_000
_MOST_CELLS = 2_000_000


def read(path: Path, target: Target, options: ReadOptions) -> tuple[Cells, list[str]]:
    """The rows, and notes for the user. Raises `InvalidInput` at a row that the model refuses."""
    inputs = Inputs(target.schema, columns=(), units={}, options=options)
    most = max(1, min(MOST_ROWS, _MOST_CELLS // len(target.schema.features)))
    files, notes = inputs.open(path)
    pieces = pipeline.Pieces(files, inputs)
    parts: list[Cells] = []
    with closing(pieces.results(partial(_piece, target, inputs))) as results:  # type: ignore[type-var]
        for (cells, noted), _ in results:
            parts.append(cells)
            notes += noted
            if sum(map(len, parts)) > most:
                notes.append(f"Only the first {most:,} rows of {path} are replayed.")
                break
    if not any(map(len, parts)):
        raise InvalidInput(f"{path} has no rows of data")
    return np.concatenate(parts)[:most], [*dict.fromkeys(notes)]


def _piece(target: Target, inputs: Inputs, piece: Piece) -> tuple[Cells, tuple[str, ...]]:
    schema, table = target.schema, piece.read().whole()
    worded = sorted(row for row, why in table.suspects.items() if why is not Suspicion.EMPTY)
    note = f"Did not replay {table.list_rows(worded)}: totals, units or notes." if worded else None
    table = table.without(table.suspects, note)
    if not target.native and any(slot.width > 1 for slot in target.slots):
        table = _by_position(table, target)
    table = inputs.named(table)
    names = {feature.name: name for feature, name in inputs.features(table)}
    cells = np.full((len(table), len(schema.features)), None)
    if not len(table):
        return cells, table.notes
    for column, feature in enumerate(schema.features):
        if feature.name in names:
            cells[:, column] = _values(table, feature, names[feature.name])
    _, refusals = Validator(schema).sift(dict(zip(schema.names, cells.T.tolist(), strict=True)))
    if refusal := next(refusals, None):
        place = table.where(refusal.row or 0, names[refusal.feature or ""])
        raise InvalidInput(f"{place}: {refusal.message}")
    return cells, table.notes


def _by_position(table: Table, target: Target) -> Table:
    """Another server's matrix has no names for its columns."""
    if table.has_header and len(table.names) > len(target.schema.names):  # as after a last comma
        kept = [at for at, heading in enumerate(table.written) if heading.strip()]
        written = tuple(table.written[at] for at in kept)
        table = replace(table, frame=table.frame[:, kept], written=written)
    if len(table.names) != len(target.schema.names):
        raise InvalidInput(
            f"{table.label} has {len(table.names)} columns, but the model takes "
            f"{len(target.schema.names)} values a row, by position"
        )
    return table.named(target.schema.names)


def _values(table: Table, feature: Feature, name: str) -> Cells:
    column, read = feature.read(table, name)
    if isinstance(column, Coded):
        return np.array(column.values, dtype=object).take(column.codes)
    assert read is not None
    table.refuse_damage({name: read})
    if np.asarray(column).dtype.kind == "M":  # times, which are by now in UTC if that matters
        moments, zone = np.asarray(column).tolist(), "Z" * feature.may_assume
        return np.array([moment and moment.isoformat() + zone for moment in moments], dtype=object)
    if not feature.numeric:  # durations, which travel as text
        texts = [
            None if value != value else feature.as_text(value) for value in read.array.tolist()
        ]
        return np.array(texts, dtype=object)
    return np.where(np.isnan(read.array), None, read.array)  # type: ignore[call-overload,no-any-return]
