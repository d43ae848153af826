"""Giving a graph the engine's output: `prediction`, with one number for each row of any batch."""

from collections.abc import Sequence

import onnx
from onnx import helper

from mlpserve.errors import InvalidInput, nearest, quote
from mlpserve.prediction import OUTPUTS
from mlpserve_training.importing.graphs.editing import Additions, copied, free_name
from mlpserve_training.importing.graphs.inputs import FLOATS, Input, shape_of
from mlpserve_training.importing.source import listed

PREDICTION = OUTPUTS[0]

_CLASSIFYING = {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier", "ZipMap"}


def refuse_classifier(model: onnx.ModelProto) -> None:
    if _CLASSIFYING & {node.op_type for node in model.graph.node}:
        raise InvalidInput("the model is a classifier; only regressors can be served")


def chosen_output(names: Sequence[str], asked: str | None) -> str:
    if asked is not None and asked not in names:
        raise InvalidInput(f"the model has no output {quote(asked)}{nearest(asked, names)}")
    if asked is None and len(names) != 1 and PREDICTION not in names:
        raise InvalidInput(
            f"the model has {len(names)} outputs ({listed(names)}); --output names the prediction"
        )
    return asked or (PREDICTION if PREDICTION in names else names[0])


def for_any_batch(
    original: onnx.ModelProto, inputs: Sequence[Input], output: str | None
) -> onnx.ModelProto:
    """Return a copy that takes `inputs` with any number of rows, and outputs only `[rows, 1]`."""
    model = copied(original)
    graph = model.graph
    names = [value.name for value in graph.output]
    result = graph.output[names.index(chosen_output(names, output))]
    _require_one_number(result)
    if PREDICTION in (one.name for one in inputs):
        raise InvalidInput(f"an input is named {quote(PREDICTION)}, as the output is; rename it")
    free_name(model, PREDICTION)
    kind, added = result.type.tensor_type.elem_type, Additions(model)
    added.reshape(result.name, -1, 1, name=PREDICTION)
    graph.node.extend(added.nodes)
    weights = {tensor.name for tensor in graph.initializer}
    kept = [value for value in graph.input if value.name in weights]  # as old exporters list them
    del graph.input[:], graph.output[:]
    del graph.value_info[:]  # These shapes may still hold a fixed batch size.
    graph.input.extend([*(one.declaration for one in inputs), *kept])
    graph.output.append(helper.make_tensor_value_info(PREDICTION, kind, ["rows", 1]))
    if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 17))
    return model


def _require_one_number(output: onnx.ValueInfoProto) -> None:
    given = output.type.tensor_type
    if given.elem_type not in FLOATS:
        raise InvalidInput(
            f"the output {quote(output.name)} is not float32 or float64; "
            "only regressors can be served, not classifiers"
        )
    if any(size.dim_value > 1 for size in given.shape.dim[1:]):
        raise InvalidInput(
            f"the model's output has the shape {shape_of(given)}; only regressors with one "
            "number for each row can be served, not classifiers or models of several targets"
        )
