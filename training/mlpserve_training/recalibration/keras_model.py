"""Adds a correction to a trained model, and writes all three of its model files again."""

from pathlib import Path

from mlpserve.bundles.bundle import KERAS, Bundle
from mlpserve.prediction import OUTPUTS
from mlpserve_training.backend import keras
from mlpserve_training.export.model_files import export
from mlpserve_training.recalibration.correction import Correction


def write_corrected(folder: Path, parent: Bundle, correction: Correction) -> None:
    """Write the Keras file, the SavedModel and the ONNX graph, and verify that they agree."""
    (folder / KERAS).write_bytes(parent.read(KERAS))
    trained = keras.saving.load_model(folder / KERAS, compile=False)
    # The parent stays one nested layer, so its operations' names cannot clash with the new ones.
    trained.name = "parent"
    features = keras.Input(trained.input.shape[1:], dtype="float64", name="features")
    answers = trained(features)
    outputs = correction.apply(keras.ops, [answers[name] for name in parent.manifest.outputs])
    model = keras.Model(features, dict(zip(OUTPUTS, outputs, strict=True)), name="recalibrated")
    model.save(folder / KERAS)
    export(folder, model, model, parent.manifest.model_schema)
