"""Converting a traceable TensorFlow function to an ONNX graph with embedded weights."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from mlpserve.errors import InvalidInput, MissingExtra
from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import tf
from mlpserve_training.export.model_files import OPSET
from mlpserve_training.importing.graph import listed
from mlpserve_training.importing.source import ForeignModel, Format, brief

# isort: split
# tf2onnx is imported after `backend`, which silences TensorFlow's start-up messages.
import tf2onnx

_MAX_MEANS = 4


def private_tensorflow(module: str, name: str) -> Any:
    """Look up a name outside TensorFlow's public API, which any release may move."""
    try:
        return resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError):
        raise MissingExtra(
            f"importing this model needs {module}.{name}, which TensorFlow {tf.__version__} "
            "lacks; install the release in mlpserve's requirements.txt, or convert the model "
            "to ONNX and import that"
        ) from None


def to_onnx(path: Path, kind: Format, call: Callable[[Any], Any], given: Any) -> ForeignModel:
    """Convert `call`, whose one input is described by the TensorSpec `given`."""
    if given.dtype not in (tf.float32, tf.float64):
        raise InvalidInput(
            f"the model's input is {given.dtype.name}; it must be float32 or float64"
        )
    freeze = private_tensorflow(
        "tensorflow.python.framework.convert_to_constants", "convert_variables_to_constants_v2"
    )
    spec = tf.TensorSpec(given.shape, given.dtype, "features")
    try:
        traced = tf.function(call, autograph=False).get_concrete_function(spec)
        # tf2onnx's own freezing would make Normalization's statistics into extra inputs.
        frozen = freeze(traced)
        model, _ = tf2onnx.convert.from_graph_def(
            _without_erfc(frozen.graph.as_graph_def()),
            input_names=[frozen.inputs[0].name],
            output_names=[frozen.outputs[0].name],
            opset=OPSET,
        )
    except Exception as error:  # Neither library's errors share a narrower base class.
        raise InvalidInput(f"the model cannot be converted to ONNX: {brief(error)}") from None
    # tf2onnx leaves what it cannot convert in the graph, and returns normally.
    if left := sorted(
        {n.op_type for n in model.graph.node if not onnx.defs.has(n.op_type, n.domain)}
    ):
        raise InvalidInput(f"the model uses operators that ONNX lacks: {listed(left)}")
    fixed_batch = given.shape.rank and given.shape[0]

    def original(rows: Matrix) -> Matrix:
        """Run the model as it was loaded, to check the traced and frozen copy against it."""
        size = fixed_batch or len(rows)
        padded = np.resize(rows, (-(-len(rows) // size), size, rows.shape[1]))
        answers = [call(tf.constant(batch, given.dtype)).numpy() for batch in padded]
        return np.concatenate(answers, dtype=np.float64).ravel()[: len(rows)]

    return ForeignModel(path, kind, model, original, _likely_means(model))


def _without_erfc(graph: Any) -> Any:
    """Rewrite Erfc, which GELU uses and ONNX lacks, as 1 - Erf."""
    for node in [node for node in graph.node if node.op == "Erfc"]:
        erf = graph.node.add(name=f"{node.name}/erf", op="Erf", input=node.input)
        erf.attr["T"].type = node.attr["T"].type
        one = graph.node.add(name=f"{node.name}/one", op="Const")
        one.attr["dtype"].type = node.attr["T"].type
        one.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(1, node.attr["T"].type))
        node.op, node.input[:] = "Sub", [one.name, erf.name]
    return graph


def _likely_means(model: onnx.ModelProto) -> tuple[Matrix, ...]:
    """Find the first constants that the graph subtracts, which may be the features' means."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    names = [n.input[1] for n in model.graph.node if n.op_type == "Sub" and n.input[1] in constants]
    arrays = (numpy_helper.to_array(constants[name]) for name in names[:_MAX_MEANS])
    return tuple(array.astype(np.float64).ravel() for array in arrays)
