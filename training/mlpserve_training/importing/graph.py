"""Adapting an imported ONNX graph to the engine, which sends any batch and reads `prediction`."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mlpserve.errors import InvalidInput, nearest, quote
from mlpserve.prediction import OUTPUTS
from mlpserve_training.importing.from_onnx import find_all

PREDICTION = OUTPUTS[0]

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)
_CLASSIFYING = {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier", "ZipMap"}
# These operators propagate NaN.
_PROPAGATING = {
    *("Add", "ArrayFeatureExtractor", "Concat", "Div", "Flatten", "Gather", "Identity", "Mul"),
    *("Reshape", "Scaler", "Slice", "Split", "Squeeze", "Sub", "Unsqueeze"),
}


def refuse_classifier(model: onnx.ModelProto) -> None:
    if _CLASSIFYING & {node.op_type for node in model.graph.node}:
        raise InvalidInput("the model is a classifier; only regressors can be served")


def declared_width(model: onnx.ModelProto) -> int | None:
    """Return the declared number of features. Refuse any input but one float matrix."""
    given = _input(model).type.tensor_type
    if given.elem_type not in _FLOATS:
        kind = TensorProto.DataType.Name(given.elem_type).lower()
        raise InvalidInput(f"the model's input is {kind}; it must be float32 or float64")
    if not given.HasField("shape"):
        return None
    if len(given.shape.dim) != 2:
        raise InvalidInput(f"the model's input has the shape {_shape(given)}, not [rows, features]")
    return max(given.shape.dim[1].dim_value, 0) or None


def chosen_output(names: Sequence[str], asked: str | None) -> str:
    if asked is not None and asked not in names:
        raise InvalidInput(f"the model has no output {quote(asked)}{nearest(asked, names)}")
    if asked is None and len(names) != 1 and PREDICTION not in names:
        raise InvalidInput(
            f"the model has {len(names)} outputs ({listed(names)}); --output names the prediction"
        )
    return asked or (PREDICTION if PREDICTION in names else names[0])


def require_one_input(names: Sequence[str]) -> None:
    if len(names) != 1:
        raise InvalidInput(
            f"the model has {len(names)} inputs ({listed(names)}); "
            "export it with one, a matrix of [rows, features]"
        )


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quote, names[:8])) + (", ..." if len(names) > 8 else "")


def adapted(original: onnx.ModelProto, width: int, output: str | None) -> onnx.ModelProto:
    """Return a copy that takes `[rows, width]` for any `rows`, and outputs only `[rows, 1]`."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    names = [value.name for value in graph.output]
    result = graph.output[names.index(chosen_output(names, output))]
    _require_one_number(result)
    _free_name(model, PREDICTION)
    source = _input(model)
    kinds = [value.type.tensor_type.elem_type for value in (source, result)]
    source.CopyFrom(helper.make_tensor_value_info(source.name, kinds[0], ["rows", width]))
    shape = f"mlpserve/{len(graph.node)}/shape"
    column = numpy_helper.from_array(np.array([-1, 1], dtype=np.int64))
    graph.node.append(helper.make_node("Constant", [], [shape], value=column))
    graph.node.append(helper.make_node("Reshape", [result.name, shape], [PREDICTION]))
    del graph.output[:]
    del graph.value_info[:]  # These shapes may still hold a fixed batch size.
    graph.output.append(helper.make_tensor_value_info(PREDICTION, kinds[1], ["rows", 1]))
    if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 17))
    return model


def imputes(model: onnx.ModelProto) -> bool:
    """Tell whether every NaN in the input reaches an operator that handles missing values.

    A finite answer alone proves nothing: a ReLU or a comparison can swallow a NaN by accident.
    """
    may_be_nan, nan_masks = {_input(model).name}, set[str]()
    for node in model.graph.node:
        if any(attribute.HasField("g") for attribute in node.attribute):
            return False  # A subgraph can read values that are not among its node's inputs.
        settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "IsNaN" or (node.op_type == "Not" and node.input[0] in nan_masks):
            nan_masks.update(node.output)
        elif may_be_nan.isdisjoint(node.input) or node.op_type == "Shape":
            continue
        elif node.op_type in _PROPAGATING or (node.op_type == "Cast" and settings["to"] in _FLOATS):
            may_be_nan.update(node.output)
        elif not (
            (node.op_type == "Where" and node.input[0] in nan_masks)
            or math.isnan(settings.get("replaced_value_float", 0))
            or any(settings.get("nodes_missing_value_tracks_true", ()))
        ):
            return False
    return PREDICTION not in may_be_nan


def _input(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    require_one_input([value.name for value in inputs])
    return inputs[0]


def _require_one_number(output: onnx.ValueInfoProto) -> None:
    given = output.type.tensor_type
    if given.elem_type not in _FLOATS:
        raise InvalidInput(
            f"the output {quote(output.name)} is not float32 or float64; "
            "only regressors can be served, not classifiers"
        )
    if any(size.dim_value > 1 for size in given.shape.dim[1:]):
        raise InvalidInput(
            f"the model's output has the shape {_shape(given)}; only regressors with one "
            "number for each row can be served, not classifiers or models of several targets"
        )


def _shape(tensor: onnx.TypeProto.Tensor) -> str:
    return f"[{', '.join(str(size.dim_value or '?') for size in tensor.shape.dim)}]"


def _free_name(model: onnx.ModelProto, name: str) -> None:
    """Rename any value that is called `name`, so that the name is free to use."""
    new = f"mlpserve/{len(model.graph.node)}/{name}"
    for node in find_all(model, onnx.NodeProto):
        for names in (node.input, node.output):
            names[:] = [new if used == name else used for used in names]
    values: list[onnx.ValueInfoProto | TensorProto] = [*find_all(model, onnx.ValueInfoProto)]
    values += find_all(model, TensorProto)
    for value in values:
        if value.name == name:
            value.name = new
