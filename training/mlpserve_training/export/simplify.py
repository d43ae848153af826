"""Fuses operators that tf2onnx splits into several nodes. A node costs about 1 µs per call."""

from itertools import product

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper


def simplify(model: ModelProto) -> ModelProto:
    """Restore `Clip` and `Where`, and drop the nodes that they replace."""
    graph = model.graph
    for tensor in graph.initializer:
        # `outputs.py` has to write its float64 constants as arrays, but `Clip` takes scalars.
        if (
            tensor.data_type == TensorProto.DOUBLE
            and tensor.dims == [1]
            and _only_a_bound(graph, tensor)
        ):
            tensor.ClearField("dims")
    matcher = _Matcher(graph)
    for node in graph.node:
        for kind, inputs in (("Clip", matcher.clip(node)), ("Where", matcher.where(node))):
            if inputs:
                node.CopyFrom(helper.make_node(kind, inputs, node.output, node.name))
    needed = {output.name for output in graph.output}
    for node in reversed(list(graph.node)):
        if needed.isdisjoint(node.output):
            graph.node.remove(node)
        else:
            needed.update(node.input)
    return model


def _only_a_bound(graph: GraphProto, tensor: TensorProto) -> bool:
    """Tell whether it is only ever the second operand of Min or Max, which broadcast it anyway."""
    users = [node for node in graph.node if tensor.name in node.input]
    return all(n.op_type in ("Min", "Max") and n.input[0] != tensor.name for n in users)


class _Matcher:
    """Pattern matching: `clip` and `where` return the fused node's inputs, or else None."""

    def __init__(self, graph: GraphProto) -> None:
        self._producers = {node.output[0]: node for node in graph.node}
        self._scalars = {
            tensor.name: float(numpy_helper.to_array(tensor))
            for tensor in graph.initializer
            if not tensor.dims
        }

    def clip(self, node: NodeProto) -> list[str] | None:
        """Match `Max(Min(x, high), low)`, where both limits are scalar constants."""
        if node.op_type == "Max" and (inner := self._inputs(node.input[0], "Min")):
            low, high = node.input[1], inner[1]
            if {low, high} <= self._scalars.keys() and self._scalars[low] <= self._scalars[high]:
                return [inner[0], low, high]
        return None

    def where(self, node: NodeProto) -> list[str] | None:
        """Match `Cast(c) * a + Cast(Not(c)) * b`."""
        if node.op_type != "Add":
            return None
        for (mask, yes), (other, no) in product(*map(self._masked, node.input)):
            if self._inputs(other, "Not") == [mask]:
                return [mask, yes, no]
        return None

    def _masked(self, name: str) -> list[tuple[str, str]]:
        """Each way to read `name` as `Cast(mask) * values`."""
        factors = self._inputs(name, "Mul")
        pairs = zip(factors, reversed(factors), strict=True)
        return [(mask, values) for cast, values in pairs for mask in self._inputs(cast, "Cast")]

    def _inputs(self, name: str, kind: str) -> list[str]:
        producer = self._producers.get(name)
        return [*producer.input] if producer and producer.op_type == kind else []
