"""Running an imported graph, to show that it can be served before it is published."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper

from mlpserve.errors import InvalidInput, TrainingFailed
from mlpserve.features.encoded import UNSEEN, Matrix
from mlpserve.inference.engine import PIECE_ROWS
from mlpserve_training.importing.graphs.adapter import Adapter
from mlpserve_training.importing.graphs.inputs import FLOATS, spans
from mlpserve_training.importing.graphs.session import Session
from mlpserve_training.importing.source import Feed, Format

_ROWS = 24
_REAL_ROWS = 256
_SCALES = (1, 30, 1000, 1e6)
# Tolerances for float32 rounding, relative to each answer and to the answers' standard deviation.
_VALUE_TOLERANCE, _SPREAD_TOLERANCE = 1e-5, 1e-4


class GraphRunner:
    """Runs a graph that takes the engine's one matrix."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._session = Session(model)
        declared = model.graph.input[0]
        self._input = declared.name
        self._dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)

    def run(self, rows: Matrix) -> Matrix:
        pieces = [self._piece(rows[at : at + PIECE_ROWS]) for at in range(0, len(rows), PIECE_ROWS)]
        return np.concatenate(pieces, dtype=np.float64)

    def _piece(self, rows: Matrix) -> Matrix:
        count, width = rows.shape
        (values,) = self._session.run({self._input: rows.astype(self._dtype)})
        if values.size != count:
            raise InvalidInput(
                f"the model returned {values.size:,} values for an input of [{count}, {width}]; "
                "it must return one number for each row"
            )
        answers: Matrix = values.ravel()
        return answers


def probes(adapter: Adapter, means: Sequence[Matrix], real: Matrix | None) -> list[Matrix]:
    """Return batches of real and random rows. Most scales may saturate a model, so try many."""
    random, scaling = np.random.default_rng(0), adapter.scaling
    width = len(scaling.means)
    groups = [random.random((_ROWS, width)), np.zeros((2, width))]
    groups += [random.normal(size=(_ROWS, width)) * scale for scale in _SCALES]
    groups += [mean + random.normal(size=(_ROWS, width)) for mean in means if len(mean) == width]
    groups = [rows * scaling.scales + scaling.means for rows in groups]
    for one, places in spans(adapter.inputs):
        for rows in groups if one.kind not in FLOATS else ():
            rows[:, places] = np.abs(rows[:, places]).round() % (2 if one.dtype == bool else 1000)
    for place, levels in adapter.levels.items():
        for rows in groups:
            rows[:, place] = random.integers(len(levels.names), size=len(rows))
    if real is not None:
        real = real[(real[:, [*adapter.levels]] != UNSEEN).all(axis=1)]
    if real is not None and len(real):
        groups.append(real[random.permutation(len(real))[:_REAL_ROWS]])
        groups.append(np.array([np.fmin.reduce(real), np.fmax.reduce(real)]))
    if adapter.levels:
        count = min(max(len(levels.names) for levels in adapter.levels.values()), PIECE_ROWS)
        groups.append(rows := np.resize(groups[-1], (count + 1, width)))
        for place, levels in adapter.levels.items():
            rows[:, place] = np.arange(count + 1) * len(levels.names) // count % len(levels.names)
            rows[-1, place] = np.nan if levels.nullable else 0
    return groups


def verify(
    runner: GraphRunner,
    adapter: Adapter,
    original: Callable[[Feed], Matrix],
    kind: Format,
    groups: list[Matrix],
) -> None:
    """Check that each row gets the original model's answer, both alone and in any batch."""
    mean, scale = adapter.scaling.target

    def compare(rows: Matrix, found: Matrix, atol: float) -> None:
        if mismatch := _first_mismatch(found, original(adapter.feed(rows)) * scale + mean, atol):
            raise TrainingFailed(
                f"the served graph disagrees with the {kind} model ({mismatch}), "
                "so nothing was published"
            )

    mixed = runner.run(np.concatenate(groups)[::-1])[::-1]
    ends = np.cumsum([len(rows) for rows in groups])[:-1]
    for rows, among_others in zip(groups, np.split(mixed, ends), strict=True):
        alone = np.concatenate([runner.run(row[None]) for row in rows])
        atol = _absolute_tolerance(alone, mixed[:_ROWS])
        for together in (runner.run(rows), among_others):
            if mismatch := _first_mismatch(together, alone, atol):
                raise InvalidInput(
                    f"the model's answer for a row is random or depends on the other rows in its "
                    f"batch ({mismatch}), so it cannot be served: the server batches requests. "
                    "Export it in inference mode, with dropout off and fixed normalisation "
                    "statistics."
                )
        compare(rows, alone, atol)
    for place in adapter.levels:
        rows = groups[0].copy()
        rows[:, place] = UNSEEN
        found = runner.run(rows)
        with suppress(InvalidInput):  # The original may refuse a level that it does not know.
            compare(rows, found, _absolute_tolerance(found, mixed[:_ROWS]))


def handles_missing(runner: GraphRunner, row: Matrix, places: Sequence[int]) -> bool:
    """Tell whether `row` still gets a finite answer with any one of these values missing."""
    pieces = np.array_split(np.array(places), -(-len(places) // PIECE_ROWS))
    incomplete = (np.where(np.arange(len(row)) == piece[:, None], np.nan, row) for piece in pieces)
    return all(np.isfinite(runner.run(rows)).all() for rows in incomplete)


def _absolute_tolerance(*answers: Matrix) -> float:
    spreads = [np.std(finite) for a in answers if len(finite := a[np.isfinite(a)])]
    return _SPREAD_TOLERANCE * float(max(spreads, default=0))


def _first_mismatch(found: Matrix, expected: Matrix, atol: float) -> str | None:
    close = np.isclose(found, expected, rtol=_VALUE_TOLERANCE, atol=atol, equal_nan=True)
    row = close.argmin()
    return None if close[row] else f"{found[row]:.7g} against {expected[row]:.7g}"
