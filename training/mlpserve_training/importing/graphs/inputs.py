"""A graph's inputs. Side by side, their columns are the features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from mlpserve.errors import InvalidInput, quote
from mlpserve_training.importing.graphs.editing import find_all

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)
INTEGERS = (TensorProto.INT32, TensorProto.INT64)


@dataclass(frozen=True)
class Input:
    name: str
    kind: int  # one of ONNX's element types
    width: int  # 0 until it is known
    flat: bool  # Its shape is `[rows]`, not `[rows, width]`.

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.kind)

    @property
    def declaration(self) -> onnx.ValueInfoProto:
        shape: list[str | int] = ["rows"] if self.flat else ["rows", self.width]
        return helper.make_tensor_value_info(self.name, self.kind, shape)


def declared(model: onnx.ModelProto) -> list[Input]:
    """The inputs that the graph reads. Converters also declare the columns that it drops."""
    read = {name for node in find_all(model, onnx.NodeProto) for name in node.input}
    read -= {tensor.name for tensor in model.graph.initializer}
    inputs = [_input(value) for value in model.graph.input if value.name in read]
    if not inputs:
        raise InvalidInput("the model reads no input")
    return inputs if len(inputs) == 1 else [replace(one, width=one.width or 1) for one in inputs]


def spans(inputs: Sequence[Input]) -> list[tuple[Input, range]]:
    """Each input, with the places of its columns among the features."""
    ends = np.cumsum([one.width for one in inputs]).tolist()
    return [(one, range(end - one.width, end)) for one, end in zip(inputs, ends, strict=True)]


def is_one_matrix(inputs: Sequence[Input]) -> bool:
    return len(inputs) == 1 and inputs[0].kind in FLOATS and not inputs[0].flat


def shape_of(tensor: onnx.TypeProto.Tensor) -> str:
    return f"[{', '.join(str(size.dim_value or '?') for size in tensor.shape.dim)}]"


def _input(value: onnx.ValueInfoProto) -> Input:
    given, name = value.type.tensor_type, quote(value.name)
    if given.elem_type not in (*FLOATS, *INTEGERS, TensorProto.STRING, TensorProto.BOOL):
        kind = TensorProto.DataType.Name(given.elem_type).lower()
        raise InvalidInput(
            f"the input {name} is {kind}; it must be float32, float64, int32, int64, bool or text"
        )
    sizes = [max(size.dim_value, 0) for size in given.shape.dim]
    if given.HasField("shape") and len(sizes) not in (1, 2):
        raise InvalidInput(
            f"the input {name} has the shape {shape_of(given)}, not [rows, features] or [rows]"
        )
    flat = len(sizes) == 1
    return Input(value.name, given.elem_type, 1 if flat else sizes[1] if sizes else 0, flat)
