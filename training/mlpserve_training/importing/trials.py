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
# Room for float32 sums taken in another order: of each value, and of the spread of the values.
_OF_VALUE, _OF_SPREAD = 1e-5, 1e-4


class GraphRunner:
    """Unlike the engine, this lets NaN and infinity through: made-up rows may well cause them."""

    def __init__(self, graph: bytes) -> None:
        try:
            self._session = devices.cpu_session(graph)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InvalidInput(f"onnxruntime cannot load the model: {brief(error)}") from None
        taken = self._session.get_inputs()[0]
        self._input = taken.name
        self.input_type = np.float32 if taken.type == "tensor(float)" else np.float64

    def run(self, rows: Matrix) -> Matrix:
        pieces = [self._piece(rows[at : at + PIECE_ROWS]) for at in range(0, len(rows), PIECE_ROWS)]
        return np.concatenate(pieces, dtype=np.float64)

    def _piece(self, rows: Matrix) -> Matrix:
        count, width = rows.shape
        try:
            (values,) = self._session.run(None, {self._input: rows.astype(self.input_type)})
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
    """Groups of rows: real ones, and made-up ones of many sizes, since most may saturate it."""
    random = np.random.default_rng(0)
    groups = [random.random((_ROWS, width)), np.zeros((2, width))]
    groups += [random.normal(size=(_ROWS, width)) * scale for scale in _SCALES]
    groups += [c + random.normal(size=(_ROWS, width)) for c in source.centres if len(c) == width]
    if real is not None:
        groups.append(real[random.permutation(len(real))[:_REAL_ROWS]])
        groups.append(np.array([np.fmin.reduce(real), np.fmax.reduce(real)]))
    return groups


def verify(trial: GraphRunner, source: ForeignModel, groups: list[Matrix]) -> None:
    """Each row gets one answer, alone or in any batch, and that is the original model's."""
    mixed = trial.run(np.concatenate(groups)[::-1])[::-1]
    ends = np.cumsum([len(rows) for rows in groups])[:-1]
    for rows, among_others in zip(groups, np.split(mixed, ends), strict=True):
        alone = np.concatenate([trial.run(row[None]) for row in rows])
        room = _room(alone, mixed[:_ROWS])
        for together in (trial.run(rows), among_others):
            if gap := _gap(together, alone, room):
                raise InvalidInput(
                    f"the model's answer for a row is random or depends on the other rows in its "
                    f"batch ({gap}), so it cannot be served: the server batches requests. Export "
                    "it in inference mode, with dropout off and fixed normalisation statistics."
                )
        if source.original and (gap := _gap(alone, source.original(rows), room)):
            raise TrainingFailed(
                f"the ONNX graph disagrees with the {source.format} model ({gap}), "
                "so nothing was published"
            )


def answers_gaps(trial: GraphRunner, row: Matrix) -> bool:
    """Whether `row` still gets a finite answer with any one of its values missing."""
    pieces = np.array_split(np.arange(len(row)), -(-len(row) // PIECE_ROWS))
    gapped = (np.where(np.arange(len(row)) == piece[:, None], np.nan, row) for piece in pieces)
    return all(np.isfinite(trial.run(rows)).all() for rows in gapped)


def _room(*answers: Matrix) -> float:
    spreads = [np.std(finite) for a in answers if len(finite := a[np.isfinite(a)])]
    return _OF_SPREAD * float(max(spreads, default=0))


def _gap(found: Matrix, expected: Matrix, room: float) -> str | None:
    close = np.isclose(found, expected, rtol=_OF_VALUE, atol=room, equal_nan=True)
    row = close.argmin()
    return None if close[row] else f"{found[row]:.7g} against {expected[row]:.7g}"
