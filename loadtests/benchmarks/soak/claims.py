"""What the scenarios share."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.bundles import linear_graph

Claims = Iterator[tuple[bool, str]]  # whether each claim held, and what was measured
MIB = 2**20


def split(outcomes: Counter[object]) -> tuple[int, dict[object, int]]:
    """The count of right answers in `Traffic.outcomes`, and everything else."""
    right = {key for key in outcomes if isinstance(key, str) and key.isdigit()}
    others = {key: count for key, count in outcomes.items() if key not in right}
    return sum(outcomes[key] for key in right), others


def heavy_graph(bias: float, units: int) -> bytes:
    """The answers of `linear_graph`, at the cost in time and memory of three wide layers."""
    model = onnx.load_from_string(linear_graph(3, bias))
    model.graph.node[-1].output[0] = "answer"
    flowing = "narrow"
    nodes = [helper.make_node("Cast", ["filled"], [flowing], to=TensorProto.FLOAT)]
    for layer, kernel in enumerate(_kernels(units)):
        nodes.append(helper.make_node("MatMul", [flowing, kernel.name], [f"sum{layer}"]))
        nodes.append(helper.make_node("Relu", [f"sum{layer}"], [flowing := f"relu{layer}"]))
    nodes.append(helper.make_node("Cast", [flowing], ["zero"], to=TensorProto.DOUBLE))
    nodes.append(helper.make_node("Add", ["answer", "zero"], ["prediction"]))
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(_kernels(units))
    return model.SerializeToString()


@cache
def _kernels(units: int) -> list[TensorProto]:
    shapes = [(3, units), (units, units), (units, units)]
    arrays = [np.random.default_rng(0).normal(0, 0.05, shape) for shape in shapes]
    arrays.append(np.zeros((units, 1)))
    return [numpy_helper.from_array(a.astype(np.float32), f"k{i}") for i, a in enumerate(arrays)]
