"""The networks, and the requests that every server gets, with onnxruntime's answers."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from mlpserve.bundles.seal import seal
from mlpserve.bundles.store import Store
from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from mlpserve.inference.devices import cpu_session
from mlpserve.protocol import named
from mlpserve.protocol.http import Request
from mlpserve_loadtests import Dialect
from mlpserve_loadtests.traffic import dialects

from .cells import TRAINED, Cell

MODEL = "mlp"
FEATURES = tuple(f"x{index}" for index in range(13))
LAYERS = {"small": (13, 64, 64, 1), "large": (13, 512, 512, 512, 1)}


@dataclass(frozen=True)
class Workload:
    dialect: Dialect
    requests: list[Request]
    expected: NDArray[np.float32]  # [requests, rows]


def graph(layers: Sequence[int]) -> bytes:
    random = np.random.default_rng(0)
    nodes, weights, flowing = [], [], "features"
    for layer, (inputs, units) in enumerate(pairwise(layers)):
        kernel = random.normal(0, (2 / inputs) ** 0.5, (inputs, units))
        for name, array in {f"w{layer}": kernel, f"b{layer}": random.normal(0, 0.1, units)}.items():
            weights.append(numpy_helper.from_array(array.astype(np.float32), name))
        total = "prediction" if units == 1 else f"sum{layer}"
        nodes.append(helper.make_node("Gemm", [flowing, f"w{layer}", f"b{layer}"], [total]))
        if units > 1:
            flowing = f"relu{layer}"
            nodes.append(helper.make_node("Relu", [total], [flowing]))
    source = helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, layers[0]])
    result = helper.make_tensor_value_info("prediction", TensorProto.FLOAT, [None, 1])
    model = helper.make_model(
        helper.make_graph(nodes, MODEL, [source], [result], weights),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=9,
    )
    return model.SerializeToString()


def publish(models: Path, layers: Sequence[int]) -> Path:
    """Make the bundle, with ranges and a training profile. Returns the ONNX file inside it."""
    rows = _rows(2000, seed=1, width=layers[0])
    schema = Schema(features=tuple(Number(name=f"x{at}", seen=(-2, 2)) for at in range(layers[0])))
    store = Store(models)
    with store.stage(MODEL) as folder:
        (folder / "model.onnx").write_bytes(graph(layers))
        seal(folder, schema, training_rows=rows)
        store.publish(folder, MODEL)
    return models / MODEL / "1" / "model.onnx"


def train(home: Path, levels: int = 0) -> Path:
    """The default model of a simulated table, trained only if `home` lacks it.

    With `levels`, three columns are categories of that many, and a tenth of all cells are empty.
    """
    graph = home / "models" / MODEL / "1" / "model.onnx"
    if not graph.exists():
        rows, table, random = _rows(2000, seed=1), home / "table.csv", np.random.default_rng(3)
        noise = random.normal(0, 0.1, len(rows))
        target = np.sin(rows[:, :6] * rows[:, 6:12]).sum(1) + rows[:, 12] ** 2 + noise
        home.mkdir(parents=True, exist_ok=True)
        header = ",".join((*FEATURES, "y"))
        cells = rows.astype(str)
        if levels:
            cells[:, :3] = np.char.add(
                "kind ", np.digitize(rows[:, :3], np.linspace(-2, 2, levels + 1)[1:-1]).astype(str)
            )
            cells[random.random(cells.shape) < 0.1] = ""
        np.savetxt(table, np.c_[cells, target.round(4)], "%s", ",", header=header, comments="")
        command = [sys.executable, "-m", "mlpserve", "train", str(table), "--target", "y"]
        command += ["--name", MODEL, "--models", str(home / "models")]
        subprocess.run(command, stdout=sys.stderr, check=True)
    return graph


def workload(cell: Cell, dialect: Dialect, onnx_file: Path) -> Workload:
    count = 512 if cell.rows == 1 else 16
    rows = _rows(count * cell.rows, seed=2)
    matrix = rows.astype("f8" if cell.network == TRAINED else "f4")
    expected = cpu_session(onnx_file.read_bytes()).run(["prediction"], {"features": matrix})[0]
    requests = [_request(dialect, part) for part in np.split(rows, count)]
    return Workload(dialect, requests, expected.reshape(count, cell.rows))


def _rows(count: int, seed: int, width: int = len(FEATURES)) -> NDArray[np.float64]:
    return np.random.default_rng(seed).uniform(-2, 2, (count, width)).round(4)


def _request(dialect: Dialect, rows: NDArray[np.float64]) -> Request:
    if dialect == "named":
        return named.write_request([dict(zip(FEATURES, row, strict=True)) for row in rows.tolist()])
    return dialects.tensor_request(dialect, [("features", "FP32", rows.astype(np.float32))], MODEL)
