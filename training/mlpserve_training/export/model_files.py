"""Exports a model as SavedModel and ONNX, and verifies that both match the original."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tf2onnx

from mlpserve.bundles.bundle import GRAPH
from mlpserve.errors import ModelFault, TrainingFailed
from mlpserve.features.encoded import Matrix
from mlpserve.features.examples import example_rows
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from mlpserve.inference.engine import Engine
from mlpserve.prediction import OUTPUTS
from mlpserve_training.backend import tf
from mlpserve_training.data.split import thin
from mlpserve_training.export.simplify import simplify

OPSET = 17
# This is relative to each value plus the outputs' spread. It allows for reordered float32 sums.
TOLERANCE = 1e-4

_REAL_ROWS = 512
_VARIED_FEATURES = 100

# A model maps a tensor `[rows, columns]` to named outputs, each `[rows, 1]`.
Function = Callable[[Any], Mapping[str, Any]]


def export(
    folder: Path,
    function: Function,
    owner: Any,
    schema: Schema,
    rows: Matrix | None = None,
    dtype: str = "float64",
) -> Engine:
    """Write both exports of `function` into `folder`, verify them, and return the ONNX one.

    `owner` is the Keras model or module that holds the function's variables. `rows` are real,
    encoded rows to verify on, beside made-up edge rows. Raises `TrainingFailed`.
    """
    signature = [tf.TensorSpec([None, len(schema.graph_columns)], dtype, name="features")]
    traced = tf.function(lambda features: dict(function(features)), signature, autograph=False)
    outputs = [
        name for name in OUTPUTS if name in traced.get_concrete_function().structured_outputs
    ]
    _write_saved_model(folder, traced, owner)
    graph = _to_onnx(traced, signature)
    (folder / GRAPH).write_bytes(graph)

    encoded = edge_rows(schema)
    if rows is not None:
        encoded = np.vstack([thin(rows, _REAL_ROWS), encoded])
    inputs = schema.graph_input(encoded).astype(dtype)
    reloaded = tf.saved_model.load(str(folder))
    try:
        engine = Engine(graph, outputs, inputs[:1])
        answers = {
            "the SavedModel": _stack(
                reloaded.signatures["serving_default"](features=tf.constant(inputs)), outputs
            ),
            "the ONNX graph": engine.run(inputs),
            "the ONNX graph, on one row,": engine.run(inputs[:1]),
        }
    except ModelFault as error:
        raise TrainingFailed(f"the exported model is broken: {error}") from None
    require_agreement(_stack(function(tf.constant(inputs)), outputs), answers)
    return engine


def require_agreement(expected: Matrix, answers: Mapping[str, Matrix]) -> None:
    """Raise unless each answer, `[outputs, rows]`, matches the first rows of `expected`."""
    if not np.isfinite(expected).all():
        raise TrainingFailed("the model's answer to a valid row is not a finite number")
    centre = np.median(expected)
    # The tolerance is measured from the median, so that a large offset cannot hide a difference.
    # Only the rounding of the output's own type grows with the offset.
    rounding = 8 * np.finfo(expected.dtype).eps * np.abs(expected)
    allowed = TOLERANCE * (np.abs(expected - centre) + expected.std()) + rounding
    if (expected.astype(np.float32) == expected).all():  # computed in float32 to the end
        allowed += 32 * np.finfo(np.float32).eps * np.abs(expected)
    for name, found in answers.items():
        count = found.shape[1]
        wrong = ~(np.abs(found - expected[:, :count]) <= allowed[:, :count])
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            raise TrainingFailed(
                f"{name} answers {found[at]:.9g} where the model answers {expected[at]:.9g}, "
                "so nothing was published"
            )


def edge_rows(schema: Schema) -> Matrix:
    """Return encoded rows with nulls, unseen levels, and values at and beyond each range's ends."""
    usual = Validator(schema).rows(example_rows(schema, 16)).matrix
    edges = [[np.nan] * f.takes_null + f.edge_values() for f in schema.features]
    rows = [*usual]
    for index in range(0, len(edges), -(-len(edges) // _VARIED_FEATURES)):
        for value in edges[index]:
            rows.append(usual[0].copy())
            rows[-1][index] = value
    for turn in range(5):  # every feature at an edge at once
        pairs = zip(edges, usual[0], strict=True)
        rows.append(np.array([e[turn % len(e)] if e else middle for e, middle in pairs]))
    return np.array(rows)


def _write_saved_model(folder: Path, traced: Any, owner: Any) -> None:
    root = tf.Module()
    if isinstance(owner, tf.Module) or not hasattr(owner, "weights"):
        root.owner = owner
    else:  # Track only a Keras model's variables. Tracking the model would save its call graph.
        root.weights = [variable.value for variable in owner.variables]
    root.serve = traced
    tf.saved_model.save(root, str(folder), {"serving_default": traced.get_concrete_function()})
    (folder / "assets").rmdir()


def _to_onnx(traced: Any, signature: Sequence[Any]) -> bytes:
    try:
        model, _ = tf2onnx.convert.from_function(traced, signature, opset=OPSET)
    except Exception as error:  # tf2onnx's errors share no narrower base
        raise TrainingFailed(f"the model cannot be converted to ONNX: {error}") from None
    graph: bytes = simplify(model).SerializeToString()
    return graph


def _stack(answer: Mapping[str, Any], outputs: Sequence[str]) -> Matrix:
    return np.stack([np.asarray(answer[name]).ravel() for name in outputs])
