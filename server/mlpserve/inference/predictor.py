"""A loaded and warmed-up bundle, verified to give the answers that it gave when it was made."""

import sys
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from mlpserve.errors import (
    DeviceUnavailable,
    InvalidBundle,
    InvalidInput,
    ModelFault,
    Remark,
    Unlisted,
)
from mlpserve.features.column_checks import cells_of
from mlpserve.features.encoded import Matrix
from mlpserve.features.validator import MAX_WARNINGS, Rows, Validator
from mlpserve.inference import devices, placement
from mlpserve.inference.clipping import Clipping
from mlpserve.inference.engine import Engine
from mlpserve.inference.gpu_engine import BoundEngine, rows_that_fit
from mlpserve.inference.placement import Device, Workload
from mlpserve.prediction import Prediction

if TYPE_CHECKING:
    from mlpserve.bundles.bundle import Bundle

# This share of the predictions' spread allows for another CPU or a GPU, but not another model.
_TOLERANCE = 1e-4
_ROUNDING_STEPS = 16  # in ULPs of the output's type; they matter if predictions have a large offset


class Predictor:
    def __init__(
        self,
        bundle: "Bundle",
        device: str = "cpu",
        max_rows: int = sys.maxsize,
        load: Workload | None = None,
        keep_sent: bool = False,
        graph: bytes = b"",
    ) -> None:
        """Raises `InvalidBundle`, or `DeviceUnavailable` for a GPU that cannot run the model.

        Given the bundle's `graph`, it does not touch the disk.
        """
        placement.check_request(device)
        self.bundle = bundle
        self.schema = bundle.manifest.model_schema
        self.validator = Validator(self.schema, max_rows, keep_sent)
        try:
            encoded = Validator(self.schema).rows(bundle.manifest.checks.rows).matrix
        except InvalidInput as error:
            raise InvalidBundle(f"{bundle.path}: its check rows are not valid: {error}") from None
        self._clipping = Clipping(bundle.manifest.bounds)
        self._check_rows, graph = self.schema.graph_input(encoded), graph or bundle.graph()
        try:
            self.engine = Engine(graph, bundle.manifest.outputs, self._check_rows)
            self.check(self.engine)
        except (ModelFault, ValueError) as error:
            raise InvalidBundle(f"{bundle.path}: {error}") from None
        self.device = Device("cpu", placement.ASKED_FOR)
        if device != "cpu":
            try:
                self._try_gpu(graph, device, load or Workload())
            except DeviceUnavailable as error:
                if device != "auto":
                    raise
                self.device = Device("cpu", str(error))

    def check(self, engine: Engine) -> None:
        """Raises `ModelFault` unless the bundle's check rows give their recorded answers."""
        manifest = self.bundle.manifest
        expected = np.array([manifest.checks.expected[name] for name in manifest.outputs])
        if not reproduces(engine.run(self._check_rows), expected, self._spread(expected)):
            raise ModelFault("its check rows give other answers than when it was made")

    def run(self, encoded: Matrix) -> Matrix:
        """An encoded matrix to `[outputs, rows]`."""
        return self.engine.run(self.schema.graph_input(encoded))

    def predict(self, rows: Rows) -> Prediction:
        return self.answer(rows, self.run(rows.matrix))

    def flags(
        self, encoded: Matrix, values: Matrix, usual: bool = False
    ) -> NDArray[np.bool_] | None:
        """Return what draws a warning, `[rows, features + 1]`. The last column is the prediction's.

        The usual, fast case is that nothing does, which gives None. `usual` is `Rows.usual`.
        """
        clipped = self._clipping.may_warn(values)
        if not clipped and (usual or self.validator.usual.hold(encoded)):
            return None
        unusual = self.validator.unusual(encoded)
        if not (clipped or np.count_nonzero(unusual)):
            return None
        predictions = self._clipping.rows(values, np.asarray(unusual.any(axis=1)))
        return np.column_stack([unusual, predictions])

    def answer(self, rows: Rows, values: Matrix) -> Prediction:
        """Put the outputs for `rows` together with their warnings."""
        flags = self.flags(rows.matrix, values, rows.usual)
        if flags is None and not rows.doubtful:
            return Prediction(self.bundle.version, values)
        if flags is None:
            flags = np.zeros((rows.count, self.validator.width + 1), dtype=bool)
        for place in rows.doubtful or ():
            flags[place] = True
        warnings = [
            self.validator.warning(rows, row, column)
            if column < self.validator.width
            else Remark(row, None, self._clipping.warning(values[0, row]))
            for row, column in islice(cells_of(flags), MAX_WARNINGS)
        ]
        if unlisted := np.count_nonzero(flags) - len(warnings):
            warnings.append(Unlisted.of(int(unlisted)))
        return Prediction(self.bundle.version, values, warnings)

    def _spread(self, expected: Matrix) -> float:
        """Return the range of predictions for the check rows and, if known, the training rows."""
        profile = self.bundle.manifest.profile
        return float(np.ptp([*expected.flat, *(profile.prediction.edges if profile else ())]))

    def _try_gpu(self, graph: bytes, request: str, load: Workload) -> None:
        if request == "auto" and not devices.gpu_count():
            raise DeviceUnavailable("this machine shows no NVIDIA GPU")
        devices.require_cuda()
        index = placement.gpu_for(request, load.worker, devices.gpu_count())
        session = partial(devices.cuda_session, index=index, memory_mb=load.gpu_memory_mb)
        outputs, rows = self.bundle.manifest.outputs, rows_that_fit(graph, load.gpu_memory_mb)
        try:
            gpu = BoundEngine(graph, outputs, self._check_rows, session, index, rows)
            self.check(gpu)
            timings = self.engine.measure(load.batch_rows), gpu.measure(load.batch_rows)
        except ModelFault as error:
            raise DeviceUnavailable(f"on cuda:{index}, {error}") from None
        self.device = placement.choose(request, index, load, *timings)
        if self.device.name != "cpu":
            self.engine = gpu


def reproduces(values: Matrix, expected: Matrix, spread: float) -> bool:
    is_float32 = (expected.astype(np.float32) == expected).all()  # computed in float32 to the end
    rounding = _ROUNDING_STEPS * float(np.finfo(np.float32 if is_float32 else np.float64).eps)
    # With no spread, as when every check row is clipped to one bound, use the magnitude instead.
    tolerance = _TOLERANCE * (spread or np.abs(expected).max())
    return values.shape == expected.shape and np.allclose(values, expected, rounding, tolerance)
