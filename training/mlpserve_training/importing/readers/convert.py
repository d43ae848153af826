"""Converting a traceable TensorFlow function to an ONNX graph with embedded weights."""

from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mlpserve.errors import InvalidInput, MissingExtra
from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import tf
from mlpserve_training.export.model_files import OPSET
from mlpserve_training.importing.graphs.editing import ML, free_name
from mlpserve_training.importing.readers import lookups
from mlpserve_training.importing.source import Feed, ForeignModel, Format, brief, listed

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


def to_onnx(
    path: Path, kind: Format, call: Callable[[dict[str, Any]], Any], specs: Mapping[str, Any]
) -> ForeignModel:
    """Convert `call`, which takes a tensor for each of the TensorSpecs in `specs`, by name."""
    freeze = private_tensorflow(
        "tensorflow.python.framework.convert_to_constants", "convert_variables_to_constants_v2"
    )
    # TensorFlow would change some names, so the inputs get theirs back after the conversion.
    numbered = [
        tf.TensorSpec(s.shape, s.dtype, f"mlpserve_{n}") for n, s in enumerate(specs.values())
    ]
    try:
        function = tf.function(
            lambda *given: call(dict(zip(specs, given, strict=True))), autograph=False
        )
        # tf2onnx's own freezing would make Normalization's statistics into extra inputs.
        traced = function.get_concrete_function(*numbered)
        frozen = freeze(traced)
        graph = _without_erfc(frozen.graph.as_graph_def())
        model, _ = tf2onnx.convert.from_graph_def(
            graph,
            input_names=[tensor.name for tensor in frozen.inputs[: len(specs)]],
            output_names=[frozen.outputs[0].name],
            opset=OPSET,
            custom_op_handlers=lookups.handlers(graph, traced),
        )
    except Exception as error:  # Neither library's errors share a narrower base class.
        raise InvalidInput(f"the model cannot be converted to ONNX: {brief(error)}") from None
    # tf2onnx leaves what it cannot convert in the graph, and returns normally.
    if left := sorted(
        {n.op_type for n in model.graph.node if not onnx.defs.has(n.op_type, n.domain)}
    ):
        raise InvalidInput(f"the model uses operators that ONNX lacks: {listed(left)}")
    if ML in {node.domain for node in model.graph.node} - {o.domain for o in model.opset_import}:
        model.opset_import.append(helper.make_opsetid(ML, 2))
    _rename_inputs(
        model, {f"{spec.name}:0": name for spec, name in zip(numbered, specs, strict=True)}
    )

    def original(feed: Feed) -> Matrix:
        """Run the model as it was loaded, to check the traced and frozen copy against it."""
        count = len(next(iter(feed.values())))
        size = max((s.shape.rank and s.shape[0]) or 0 for s in specs.values()) or count
        try:
            answers = [
                call(
                    {
                        n: _batch(feed.get(n), s, np.arange(at, at + size) % count)
                        for n, s in specs.items()
                    }
                )
                for at in range(0, count, size)
            ]
        except (tf.errors.OpError, ValueError) as error:
            raise InvalidInput(f"the {kind} model fails on check rows: {brief(error)}") from None
        return np.concatenate(answers, dtype=np.float64).ravel()[:count]

    return ForeignModel(path, kind, model, original, _likely_means(model))


def _batch(array: Any, spec: Any, rows: Any) -> Any:
    if array is None:  # The chosen output does not depend on this input.
        return tf.zeros([len(rows), *(size or 1 for size in spec.shape[1:])], spec.dtype)
    return tf.constant(array[rows], spec.dtype)


def _rename_inputs(model: onnx.ModelProto, names: Mapping[str, str]) -> None:
    for name in names.values():
        free_name(model, name)
    for old, new in names.items():
        free_name(model, old, new)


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
