"""A bundle that is loaded, warm and shown to give the answers it gave when it was made."""

import sys
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mlpserve.errors import DeviceUnavailable, InvalidBundle, InvalidInput, ModelFault
from mlpserve.features.encoded import Matrix
from mlpserve.features.validator import Rows, Validator
from mlpserve.inference import devices, placement
from mlpserve.inference.engine import Engine
from mlpserve.inference.gpu_engine import BoundEngine, rows_that_fit
from mlpserve.inference.placement import Device, Workload
from mlpserve.prediction import Prediction

if TYPE_CHECKING:
    from mlpserve.bundles.bundle import Bundle

# Of each expected value plus the largest one: room for another CPU or a GPU, not another model.
_TOLERANCE = 1e-4


class Predictor:
    def __init__(
        self,
        bundle: "Bundle",
        device: str = "cpu",
        max_rows: int = sys.maxsize,
        load: Workload | None = None,
    ) -> None:
        """Raises `InvalidBundle`, or `DeviceUnavailable` for a GPU that cannot run the model."""
        placement.check_request(device)
        self.bundle = bundle
        self.schema = bundle.manifest.model_schema
        self.validator = Validator(self.schema, max_rows)
        try:
            encoded = Validator(self.schema).rows(bundle.manifest.checks.rows).matrix
        except InvalidInput as error:
            raise InvalidBundle(f"{bundle.path}: its check rows are not valid: {error}") from None
        self._check_rows, graph = self.schema.graph_input(encoded), bundle.graph()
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
        expected = np.array(self.bundle.manifest.checks.expected)
        if not reproduces(engine.run(self._check_rows), expected):
            raise ModelFault("its check rows give other answers than when it was made")

    def run(self, encoded: Matrix) -> Matrix:
        """An encoded matrix to `[outputs, rows]`."""
        return self.engine.run(self.schema.graph_input(encoded))

    def predict(self, rows: Rows) -> Prediction:
        return self.answer(rows, self.run(rows.matrix))

    def answer(self, rows: Rows, values: Matrix) -> Prediction:
        """Put the outputs for `rows` together with their warnings."""
        unusual = self.validator.unusual(rows.matrix)
        warnings = self.validator.warnings(rows, unusual) if np.count_nonzero(unusual) else ()
        return Prediction(self.bundle.version, values, warnings)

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


def reproduces(values: Matrix, expected: Matrix) -> bool:
    return values.shape == expected.shape and np.allclose(
        values, expected, rtol=_TOLERANCE, atol=_TOLERANCE * np.abs(expected).max()
    )
