"""A bundle that is loaded, warm and shown to give the answers it gave when it was made."""

import sys

import numpy as np

from mlpserve.errors import InvalidBundle, InvalidInput, ModelFault
from mlpserve.model.bundle import GRAPH, Bundle
from mlpserve.model.engine import Engine
from mlpserve.prediction import Prediction
from mlpserve.schema import Matrix
from mlpserve.validator import Rows, Validator

# Of each expected value plus the largest one: room for another CPU or a GPU, not another model.
_TOLERANCE = 1e-4


class Predictor:
    def __init__(self, bundle: Bundle, device: str = "cpu", max_rows: int = sys.maxsize) -> None:
        """Raises `InvalidBundle`, or `DeviceUnavailable` for a GPU that cannot run the model."""
        manifest = bundle.manifest
        self.bundle = bundle
        self.schema = manifest.model_schema
        self.validator = Validator(self.schema, max_rows)
        try:
            encoded = Validator(self.schema).rows(manifest.checks.rows).matrix
        except InvalidInput as error:
            raise InvalidBundle(f"{bundle.path}: its check rows are not valid: {error}") from None
        try:
            sample = self.schema.graph_input(encoded)
            self.engine = Engine(bundle.read(GRAPH), manifest.outputs, sample, device)
            agrees = reproduces(self.run(encoded), np.array(manifest.checks.expected))
        except (ModelFault, ValueError) as error:
            raise InvalidBundle(f"{bundle.path}: {error}") from None
        if not agrees:
            place = self.engine.device.name
            raise InvalidBundle(f"{bundle.path}: its check rows give other answers on {place}")

    def run(self, encoded: Matrix) -> Matrix:
        """An encoded matrix to `[outputs, rows]`."""
        return self.engine.run(self.schema.graph_input(encoded))

    def predict(self, rows: Rows) -> Prediction:
        return self.answer(rows, self.run(rows.matrix))

    def answer(self, rows: Rows, values: Matrix) -> Prediction:
        """Put the outputs for `rows` together with their warnings."""
        unusual = self.validator.unusual(rows.matrix)
        warnings = self.validator.warnings(rows, unusual) if unusual.any() else ()
        return Prediction(self.bundle.version, values, warnings)


def reproduces(values: Matrix, expected: Matrix) -> bool:
    return values.shape == expected.shape and np.allclose(
        values, expected, rtol=_TOLERANCE, atol=_TOLERANCE * np.abs(expected).max()
    )
