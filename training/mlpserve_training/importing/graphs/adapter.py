"""From the engine's one matrix to a model's own inputs: in ONNX, and in NumPy as a check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from mlpserve.features.encoded import Matrix
from mlpserve_training.importing.graphs.categories import Levels
from mlpserve_training.importing.graphs.editing import Additions, copied, free_name
from mlpserve_training.importing.graphs.inputs import Input, is_one_matrix, spans
from mlpserve_training.importing.graphs.outputs import PREDICTION
from mlpserve_training.importing.scaling import Scaling
from mlpserve_training.importing.source import Feed

_MATRIX = "features"
_LEAST_OPSET = 9  # for IsNaN and Where


@dataclass(frozen=True)
class Adapter:
    inputs: Sequence[Input]
    levels: Mapping[int, Levels]  # by the feature's place
    scaling: Scaling

    def feed(self, rows: Matrix) -> Feed:
        """What the original model takes for these encoded rows."""
        scaled, feed = (rows - self.scaling.means) / self.scaling.scales, {}
        for one, places in spans(self.inputs):
            columns = [
                self.levels[at].decode(rows[:, at]) if at in self.levels else scaled[:, at]
                for at in places
            ]
            with np.errstate(over="ignore", invalid="ignore"):
                array = np.column_stack(columns).astype(one.dtype)
            feed[one.name] = array[:, 0] if one.flat else array
        return feed

    def attached(self, coded: onnx.ModelProto) -> onnx.ModelProto:
        """A copy of a graph without strings that takes one matrix, and does its own scaling."""
        model = _recent(coded) if self._changes_inputs or self.scaling.of_target else coded
        if self._changes_inputs:
            self._attach_inputs(model)
        if self.scaling.of_target:
            self._attach_target(model)
        return model

    @property
    def _changes_inputs(self) -> bool:
        return self.scaling.of_features or not is_one_matrix(self.inputs)

    def _attach_inputs(self, model: onnx.ModelProto) -> None:
        graph, added, matrix = model.graph, Additions(model), _MATRIX
        renamed = {_MATRIX: free_name(model, _MATRIX)}
        if self.scaling.of_features:  # in float64, as the scaler did, so that an offset is exact
            matrix = added.add(
                "Div", added.add("Sub", matrix, self.scaling.means), self.scaling.scales
            )
        for one, places in spans(self.inputs):
            kind = TensorProto.INT64 if one.kind == TensorProto.STRING else one.kind
            if self.levels.keys().isdisjoint(places):
                part = added.add("Gather", matrix, np.array(places, np.int64), axis=1)
            else:
                part = added.add(
                    "Concat", *(self._integers(added, matrix, at) for at in places), axis=1
                )
            part = added.reshape(part, -1) if one.flat else part
            added.add("Cast", part, to=kind, name=renamed.get(one.name, one.name))
        nodes, weights = [*added.nodes, *graph.node], graph.input[len(self.inputs) :]
        shape: list[str | int] = ["rows", len(self.scaling.means)]
        del graph.node[:], graph.input[:]
        graph.node.extend(nodes)
        graph.input.extend(
            [helper.make_tensor_value_info(_MATRIX, TensorProto.DOUBLE, shape), *weights]
        )

    def _integers(self, added: Additions, matrix: str, place: int) -> str:
        """One column as int64. A level's index becomes its code."""
        column = added.add("Gather", matrix, np.array([place], np.int64), axis=1)
        if not (levels := self.levels.get(place)):
            return added.add("Cast", column, to=TensorProto.INT64)
        index = added.add(
            "Add", added.add("Cast", column, to=TensorProto.FLOAT), np.array(2, np.float32)
        )
        if levels.nullable:
            index = added.add("Where", added.add("IsNaN", index), np.array(0, np.float32), index)
        index = added.add("Cast", index, to=TensorProto.INT64)
        return added.add("Gather", np.array(levels.codes, np.int64), index)

    def _attach_target(self, model: onnx.ModelProto) -> None:
        added, (mean, scale) = Additions(model), self.scaling.target
        scaled = added.add("Cast", free_name(model, PREDICTION), to=TensorProto.DOUBLE)
        added.add("Add", added.add("Mul", scaled, np.array(scale)), np.array(mean), name=PREDICTION)
        model.graph.node.extend(added.nodes)
        output = helper.make_tensor_value_info(PREDICTION, TensorProto.DOUBLE, ["rows", 1])
        model.graph.output[0].CopyFrom(output)


def _recent(original: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which the added operators exist. Tree converters declare very old opsets."""
    model = copied(original)
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version < _LEAST_OPSET:
            opset.version = _LEAST_OPSET
    return model
