"""Adding a correction to an ONNX graph, for a bundle that holds no other model file."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from mlpserve.prediction import OUTPUTS
from mlpserve_training.recalibration.correction import Correction

_OPERATORS = {
    "abs": "Abs",
    "add": "Add",
    "equal": "Equal",
    "logical_and": "And",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "subtract": "Sub",
    "where": "Where",
}


class OnnxOps:
    """Mimics NumPy's functions. Each appends an ONNX node, and returns the name of its result."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph

    def __getattr__(self, name: str) -> Callable[..., str]:
        return lambda *inputs: self.node(_OPERATORS[name], *inputs)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [
            one
            if isinstance(one, str)
            else self.node("Constant", value=numpy_helper.from_array(one))
            for one in inputs
        ]
        result = f"correction/{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result


def corrected_graph(content: bytes, outputs: Sequence[str], correction: Correction) -> bytes:
    """The graph keeps its input's name and type, and returns all three outputs in float64."""
    model = compose.add_prefix(onnx.load_from_string(content), "parent/", rename_inputs=False)
    graph = model.graph
    ops, column = OnnxOps(graph), np.array([-1, 1], np.int64)
    old = [
        ops.node("Reshape", ops.node("Cast", f"parent/{name}", to=TensorProto.DOUBLE), column)
        for name in outputs
    ]
    del graph.output[:]
    for name, result in zip(OUTPUTS, correction.apply(ops, old), strict=True):
        graph.node.append(helper.make_node("Identity", [result], [name]))
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None, 1]))
    serialised: bytes = model.SerializeToString()
    return serialised
