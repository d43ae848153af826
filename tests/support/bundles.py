"""Small real bundles, built with onnx alone, whose answers a test can work out."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from mlpserve.bundles.seal import seal
from mlpserve.bundles.store import Store
from mlpserve.features.examples import example_rows
from mlpserve.features.kinds import Category, Number, Time
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from mlpserve.prediction import OUTPUTS

NUMERIC = Schema(
    features=(
        Number(name="speed", seen=(0, 25), minimum=0, maximum=100),
        Number(name="density", seen=(1, 2), nullable=True),
        Number(name="angle", seen=(-10, 10)),
    ),
    target="power",
    unused=("id",),
)
MIXED = Schema(
    features=(
        Number(name="speed", seen=(0, 25), minimum=0, maximum=100),
        Category(name="site", levels=("North", "South", "West end"), nullable=True),
        Time(name="at", parts=("hour", "weekday")),
        Number(name="density", seen=(1, 2), optional=True),
    ),
    target="power",
    unused=("id",),
)


def graph_of(nodes, constants, width, outputs=("prediction",), dtype=TensorProto.DOUBLE):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("features", dtype, [None, width])],
        [helper.make_tensor_value_info(name, dtype, [None, 1]) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model.SerializeToString()


def linear_graph(width, bias=0.0, intervals=False):
    """bias + 1*x0 + 2*x1 + ..., with 0.5 for a missing value; intervals are 1 either side."""
    nodes = [
        helper.make_node("IsNaN", ["features"], ["missing"]),
        helper.make_node("Where", ["missing", "fill", "features"], ["filled"]),
        helper.make_node("MatMul", ["filled", "weights"], ["sum"]),
        helper.make_node("Add", ["sum", "bias"], ["prediction"]),
    ]
    constants = {"fill": 0.5, "weights": np.arange(1.0, width + 1)[:, None], "bias": float(bias)}
    if not intervals:
        return graph_of(nodes, constants, width)
    nodes += [
        helper.make_node("Sub", ["prediction", "one"], ["lower"]),
        helper.make_node("Add", ["prediction", "one"], ["upper"]),
    ]
    return graph_of(nodes, constants | {"one": 1.0}, width, ("prediction", "lower", "upper"))


def linear(rows, bias=0.0):
    """What `linear_graph` answers for rows of its input."""
    rows = np.nan_to_num(np.array(rows, dtype=float), nan=0.5)
    return rows @ np.arange(1.0, rows.shape[1] + 1) + bias


def publish(models, name, schema=NUMERIC, *, bias=0.0, intervals=False, graph=None):
    store = Store(Path(models))
    graph = graph or linear_graph(len(schema.graph_columns), bias, intervals)
    rows = Validator(schema).rows(example_rows(schema, 2000)).matrix
    with store.stage(name) as folder:
        (folder / "model.onnx").write_bytes(graph)
        (folder / "report.html").write_text(f"<h1>{name}</h1>")
        seal(folder, schema, outputs=OUTPUTS if intervals else OUTPUTS[:1], training_rows=rows)
        return store.publish(folder, name)
