"""Following an input's values through a graph."""

import math
from collections.abc import Collection

import onnx

from mlpserve_training.importing.graphs.editing import settings
from mlpserve_training.importing.graphs.inputs import FLOATS
from mlpserve_training.importing.graphs.outputs import PREDICTION

# These move the values of their first operand, and change none.
_MOVING = {
    *("ArrayFeatureExtractor", "Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape"),
    *("Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}
_PROPAGATING_NAN = _MOVING - {"Cast"} | {"Add", "Concat", "Div", "Mul", "Scaler", "Sub"}


def readers(model: onnx.ModelProto, sources: Collection[str]) -> list[tuple[onnx.NodeProto, str]]:
    """Each node that computes with the values of `sources`, and its operand that holds them."""
    holding, found = {*sources}, []
    for node in model.graph.node:
        moved = {"Concat": node.input, "Where": node.input[1:]}.get(
            node.op_type, node.input[: node.op_type in _MOVING]
        )
        if not holding.isdisjoint(moved):
            holding.update(node.output)
        if node.op_type not in ("Shape", "Size"):
            found += [(node, name) for name in node.input if name in holding and name not in moved]
    return found


def imputes(model: onnx.ModelProto, source: str) -> bool:
    """Tell whether every NaN in the input `source` reaches an operator that handles missing values.

    A finite answer alone proves nothing: a ReLU or a comparison can swallow a NaN by accident.
    """
    may_be_nan, nan_masks = {source}, set[str]()
    for node in model.graph.node:
        kind = node.op_type
        if any(attribute.HasField("g") for attribute in node.attribute):
            return False  # A subgraph can read values that are not among its node's inputs.
        if kind == "IsNaN" or (kind == "Not" and node.input[0] in nan_masks):
            nan_masks.update(node.output)
        elif may_be_nan.isdisjoint(node.input) or kind == "Shape":
            continue
        elif kind in _PROPAGATING_NAN or (kind == "Cast" and settings(node)["to"] in FLOATS):
            may_be_nan.update(node.output)
        elif not (
            (kind == "Where" and node.input[0] in nan_masks)
            or math.isnan(settings(node).get("replaced_value_float", 0))
            or any(settings(node).get("nodes_missing_value_tracks_true", ()))
        ):
            return False
    return PREDICTION not in may_be_nan
