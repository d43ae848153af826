"""Running an imported graph, to show that it can be served before it is published."""

import numpy as np

from mlpserve.errors import InvalidInput, TrainingFailed
from mlpserve.features.encoded import Matrix
from mlpserve.inference import devices
from mlpserve.inference.engine import PIECE_ROWS
from mlpserve_training.importing.source import ForeignModel, brief

_ROWS = 24
_REAL_ROWS = 256
_SCALES = (1, 30, 1000, 1e6)
# Tolerances for float32 rounding, relative to each answer and to the answers' standard deviation.
_VALUE_TOLERANCE, _SPREAD_TOLERANCE = 1e-5, 1e-4


class GraphRunner:
    """Runs a graph. Unlike the engine, it allows NaN and infinity, which random rows may cause."""

    def __init__(self, graph: bytes) -> None:
        try:
            self._session = devices.cpu_session(graph)
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise InvalidInput(f"onnxruntime cannot load the model: {brief(error)}") from None
        declared = self._session.get_inputs()[0]
        self._input = declared.name
        self._dtype = np.float32 if declared.type == "tensor(float)" else np.float64

    def run(self, rows: Matrix) -> Matrix:
        pieces = [self._piece(rows[at : at + PIECE_ROWS]) for at in range(0, len(rows), PIECE_ROWS)]
        return np.concatenate(pieces, dtype=np.float64)

    def _piece(self, rows: Matrix) -> Matrix:
        count, width = rows.shape
        try:
            (values,) = self._session.run(None, {self._input: rows.astype(self._dtype)})
        except Exception as error:
            raise InvalidInput(
                f"the model cannot run on an input of [{count}, {width}]. It must take {width} "
                f"features and any number of rows: if its batch size is fixed, export it again "
                f"with a dynamic one. onnxruntime says: {brief(error)}"
            ) from None
        if values.size != count:
            raise InvalidInput(
                f"the model returned {values.size:,} values for an input of [{count}, {width}]; "
                "it must return one number for each row"
            )
        answers: Matrix = values.ravel()
        return answers


def probes(source: ForeignModel, width: int, real: Matrix | None) -> list[Matrix]:
    """Return batches of real and random rows. Most scales may saturate a model, so try many."""
    random = np.random.default_rng(0)
    groups = [random.random((_ROWS, width)), np.zeros((2, width))]
    groups += [random.normal(size=(_ROWS, width)) * scale for scale in _SCALES]
    means = [mean for mean in source.likely_means if len(mean) == width]
    groups += [mean + random.normal(size=(_ROWS, width)) for mean in means]
    if real is not None:
        groups.append(real[random.permutation(len(real))[:_REAL_ROWS]])
        groups.append(np.array([np.fmin.reduce(real), np.fmax.reduce(real)]))
    return groups


def verify(runner: GraphRunner, source: ForeignModel, groups: list[Matrix]) -> None:
    """Check that each row gets the original model's answer, both alone and in any batch."""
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
        if source.original and (mismatch := _first_mismatch(alone, source.original(rows), atol)):
            raise TrainingFailed(
                f"the ONNX graph disagrees with the {source.format} model ({mismatch}), "
                "so nothing was published"
            )


def handles_missing(runner: GraphRunner, row: Matrix) -> bool:
    """Tell whether `row` still gets a finite answer with any one of its values missing."""
    pieces = np.array_split(np.arange(len(row)), -(-len(row) // PIECE_ROWS))
    incomplete = (np.where(np.arange(len(row)) == piece[:, None], np.nan, row) for piece in pieces)
    return all(np.isfinite(runner.run(rows)).all() for rows in incomplete)


def _absolute_tolerance(*answers: Matrix) -> float:
    spreads = [np.std(finite) for a in answers if len(finite := a[np.isfinite(a)])]
    return _SPREAD_TOLERANCE * float(max(spreads, default=0))


def _first_mismatch(found: Matrix, expected: Matrix, atol: float) -> str | None:
    close = np.isclose(found, expected, rtol=_VALUE_TOLERANCE, atol=atol, equal_nan=True)
    row = close.argmin()
    return None if close[row] else f"{found[row]:.7g} against {expected[row]:.7g}"
