"""Searching an ONNX graph, and adding nodes to it."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import onnx
from google.protobuf.message import Message
from numpy.typing import NDArray
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"

M = TypeVar("M", bound=Message)


def find_all(message: Message, kind: type[M]) -> Iterator[M]:
    """Yield every protobuf message of the given type, at any depth, including in subgraphs."""
    if isinstance(message, kind):
        yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from find_all(inner, kind)


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def settings(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def constants(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    found = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = (node for node in model.graph.node if node.op_type == "Constant")
    return found | {n.output[0]: a.t for n in nodes for a in n.attribute if a.name == "value"}


def free_name(model: onnx.ModelProto, name: str, new: str = "") -> str:
    """Rename any value that is called `name`, so that the name is free. Return the new one."""
    new = new or f"mlpserve/{len(model.graph.node)}/{name}"
    for node in find_all(model, onnx.NodeProto):
        for names in (node.input, node.output):
            names[:] = [new if used == name else used for used in names]
    values: list[onnx.ValueInfoProto | onnx.TensorProto] = [*find_all(model, onnx.ValueInfoProto)]
    values += find_all(model, onnx.TensorProto)
    for value in values:
        if value.name == name:
            value.name = new
    return new


class Additions:
    """New nodes for `model`, under names that it does not use. The caller places them."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix = f"mlpserve/{len(model.graph.node)}"

    def add(self, kind: str, *inputs: str | NDArray[Any], name: str = "", **attributes: Any) -> str:
        """Add one node, and return its output's name. An array among `inputs` is a constant."""
        names = [
            one
            if isinstance(one, str)
            else self.add("Constant", value=numpy_helper.from_array(one))
            for one in inputs
        ]
        name = name or f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def reshape(self, value: str, *shape: int, name: str = "") -> str:
        return self.add("Reshape", value, np.array(shape, np.int64), name=name)
