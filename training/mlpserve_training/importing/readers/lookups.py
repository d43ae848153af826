"""Converting the operators of Keras's lookup and encoding layers, which tf2onnx gets wrong."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from mlpserve_training.backend import tf
from mlpserve_training.importing.graphs.editing import ML

_LOOKUP = "LookupTableFindV2"
_ATTRIBUTE_TYPES = {tf.string: "string", tf.int64: "int64", tf.float32: "float"}


def handlers(graph: Any, traced: Any) -> dict[str, Any]:
    """tf2onnx's `custom_op_handlers` for `graph`, the frozen GraphDef of the function `traced`."""
    functions = {
        _LOOKUP: partial(_label_encoder, _read_tables(graph, traced)),
        "DenseBincount": _bincount,
        "Bucketize": _bucketize,
        "Equal": lambda *_: None,  # It stays as it is; tf2onnx would cast its text to integers.
    }
    return {operator: (function, []) for operator, function in functions.items()}


def _read_tables(graph: Any, traced: Any) -> dict[str, dict[str, Any]]:
    """Read each lookup's table, and return it as the attributes of a LabelEncoder."""
    nodes, lookups = {node.name: node for node in graph.node}, {}
    handles = {inner.op.name: outer for outer, inner in traced.graph.captures}
    for node in [node for node in graph.node if node.op == _LOOKUP]:
        table, default = (_origin(nodes, node.input[at]) for at in (0, 2))
        kinds = (tf.as_dtype(node.attr[key].type) for key in ("Tin", "Tout"))
        keys, values = tf.raw_ops.LookupTableExportV2(
            table_handle=handles[table.name], Tkeys=next(kinds), Tvalues=next(kinds)
        )
        order = np.argsort(values.numpy(), kind="stable")  # a vocabulary's own order
        lookups[node.name] = {
            f"keys_{_ATTRIBUTE_TYPES[keys.dtype]}s": keys.numpy()[order].tolist(),
            f"values_{_ATTRIBUTE_TYPES[values.dtype]}s": values.numpy()[order].tolist(),
            f"default_{_ATTRIBUTE_TYPES[values.dtype]}": tf.make_ndarray(
                default.attr["value"].tensor
            ).item(),
        }
    return lookups


def _origin(nodes: Mapping[str, Any], name: str) -> Any:
    node = nodes[name.partition(":")[0]]
    return _origin(nodes, node.input[0]) if node.op == "Identity" else node


def _label_encoder(lookups: Any, graph: Any, node: Any, name: str, _: object) -> None:
    """tf2onnx calls this for each lookup."""
    node.type, node.domain = "LabelEncoder", ML
    graph.replace_inputs(node, [node.input[1]])
    node.attr.clear()
    for key, value in lookups[name].items():
        node.set_attr(key, value)


def _bincount(graph: Any, node: Any, name: str, _: object) -> None:
    """Compare each value with each bin, and add up each row. Keras gives no weights."""
    add = partial(_add, graph, name)
    values, size = (add("Cast", one, to=TensorProto.INT64) for one in node.input[:2])
    hits = add("Equal", add("Unsqueeze", values, [-1]), add("Range", 0, size, 1))
    counts = add("ReduceSum", add("Cast", hits, to=TensorProto.FLOAT), [-2], keepdims=0)
    _replace(graph, node, add("Sign", counts) if node.get_attr_value("binary_output") else counts)


def _bucketize(graph: Any, node: Any, name: str, _: object) -> None:
    """A value's bucket is the number of boundaries that it has reached."""
    add = partial(_add, graph, name)
    values = add("Unsqueeze", add("Cast", node.input[0], to=TensorProto.DOUBLE), [-1])
    reached = add("GreaterOrEqual", values, [*node.get_attr_value("boundaries")])
    counts = add("ReduceSum", add("Cast", reached, to=TensorProto.FLOAT), [-1], keepdims=0)
    _replace(graph, node, counts)


def _add(graph: Any, scope: str, kind: str, *inputs: Any, **attributes: int) -> str:
    """Add a node to tf2onnx's graph. Any input that is not a name is a constant."""
    names = [
        one
        if isinstance(one, str)
        else graph.make_const(f"{scope}/{kind}/{at}", np.array(one)).output[0]
        for at, one in enumerate(inputs)
    ]
    return str(graph.make_node(kind, names, attributes).output[0])


def _replace(graph: Any, node: Any, value: str) -> None:
    cast = _add(graph, node.name, "Cast", value, to=graph.get_dtype(node.output[0]))
    graph.replace_all_inputs(node.output[0], cast)
    graph.remove_node(node.name)
