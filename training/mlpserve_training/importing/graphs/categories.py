"""Taking the text out of a graph, and finding the levels that it knows for each column.

A served graph holds no strings. So each distinct string gets an integer code, which replaces it in
every constant and lookup, and the graph keeps its structure.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix
from mlpserve_training.importing.graphs.editing import ML, constants, copied, find_all, settings
from mlpserve_training.importing.graphs.inputs import INTEGERS, Input, spans
from mlpserve_training.importing.graphs.session import Session
from mlpserve_training.importing.graphs.tracing import readers

_LOOKUPS = ("CategoryMapper", "LabelEncoder", "OneHotEncoder")
_AS_INTEGERS = {
    "cats_strings": "cats_int64s",
    "keys_strings": "keys_int64s",
    "values_strings": "values_int64s",
    "default_string": "default_int64",
    "value_strings": "value_ints",
    "value_string": "value_int",
}
# What Keras and scikit-learn's converter call a missing category, in order of preference.
_MISSING = ("", "nan")
_UNKNOWN_TEXT = "\x7f unknown"
_FIRST_MARK = 2**23  # It is above any code, and float32 holds it exactly.


@dataclass(frozen=True)
class Levels:
    """One column's categories. Each sequence has the missing one, an unseen one, then the rest."""

    values: tuple[str, ...] | tuple[int, ...]  # as the original model takes them
    codes: tuple[int, ...]  # as the graph without strings takes them
    nullable: bool

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.values[2:]))

    def decode(self, encoded: Matrix) -> Any:
        return np.array(self.values, object)[np.nan_to_num(encoded, nan=-2).astype(np.intp) + 2]


def without_text(
    original: onnx.ModelProto, inputs: Sequence[Input]
) -> tuple[onnx.ModelProto, dict[int, Levels]]:
    """A copy whose text inputs are int64, and the levels of each column that is a category."""
    texts = [one.name for one in inputs if one.kind == TensorProto.STRING]
    for node, _ in readers(original, texts):
        if node.op_type not in (*_LOOKUPS, "Equal"):
            raise InvalidInput(
                f"the model passes text to {quote(node.op_type)}; text can be imported only as "
                "categories, which are looked up in a list"
            )
    model = copied(original)
    words = _replace_strings(model) if texts else []
    for node in model.graph.node:
        for attribute in node.attribute:
            # Otherwise one caller's unseen level would fail every request of its batch.
            if (node.op_type, attribute.name) == ("OneHotEncoder", "zeros"):
                attribute.i = 1
    keys, levels = _keys(model, inputs), {}
    for one, places in spans(inputs):
        for place in places:
            if one.kind == TensorProto.STRING:
                levels[place] = _of_text(one, keys.get(place, []), words)
            elif known := keys.get(place):
                values = (max(known) + 1, max(known) + 1, *sorted(known))
                levels[place] = Levels(values, values, nullable=False)
    return model, levels


def _of_text(one: Input, known: list[int], words: list[str]) -> Levels:
    codes = {words[code]: code for code in known} | {_UNKNOWN_TEXT: len(words)}
    missing = next((word for word in _MISSING if word in codes), _UNKNOWN_TEXT)
    named = [word for word in codes if word.strip() and word not in (missing, _UNKNOWN_TEXT)]
    if not named:
        raise InvalidInput(f"the model knows no categories for its input {quote(one.name)}")
    values = (missing, _UNKNOWN_TEXT, *named)
    return Levels(values, tuple(map(codes.__getitem__, values)), missing != _UNKNOWN_TEXT)


def _replace_strings(model: onnx.ModelProto) -> list[str]:
    """Return the string that each code stands for."""
    codes: dict[bytes, int] = defaultdict(lambda: len(codes))
    for tensor in [*find_all(model, TensorProto)]:
        if tensor.data_type == TensorProto.STRING:
            array = np.array([codes[word] for word in tensor.string_data], np.int64)
            tensor.CopyFrom(numpy_helper.from_array(array.reshape(tensor.dims), tensor.name))
    for value in find_all(model, onnx.TypeProto.Tensor):
        if value.elem_type == TensorProto.STRING:
            value.elem_type = TensorProto.INT64
    for node in [*find_all(model, onnx.NodeProto)]:
        if node.op_type == "CategoryMapper":
            _as_label_encoder(model, node)
        for attribute in node.attribute:
            if name := _AS_INTEGERS.get(attribute.name):
                given = helper.get_attribute_value(attribute)
                coded = codes[given] if isinstance(given, bytes) else [codes[g] for g in given]
                if name not in settings(node):
                    attribute.CopyFrom(helper.make_attribute(name, coded))
            elif (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.STRING):
                attribute.i = TensorProto.INT64
    return [word.decode(errors="replace") for word in codes]


def _as_label_encoder(model: onnx.ModelProto, node: onnx.NodeProto) -> None:
    """A CategoryMapper must have text on one side, and a LabelEncoder need not."""
    given = settings(node)
    pairs = {"keys_strings": given["cats_strings"], "values_int64s": given["cats_int64s"]}
    pairs["default_int64"] = given.get("default_int64", -1)
    node.CopyFrom(helper.make_node("LabelEncoder", node.input, node.output, domain=ML, **pairs))
    for opset in model.opset_import:
        if opset.domain == ML:
            opset.version = max(opset.version, 2)


def _keys(model: onnx.ModelProto, inputs: Sequence[Input]) -> dict[int, list[int]]:
    """For each column that is only ever looked up or compared, the codes that it may meet.

    Converters join and cut columns in many ways. So the graph is run once, with a mark of its own
    in each column, to see which marks arrive where.
    """
    coded = [
        replace(o, kind=TensorProto.INT64) if o.kind == TensorProto.STRING else o for o in inputs
    ]
    found = readers(model, [one.name for one in coded if one.kind in INTEGERS])
    if not any(node.op_type in (*_LOOKUPS, "Equal") for node, _ in found):
        return {}
    marks = {
        one.name: (
            np.array([places]) + _FIRST_MARK if one.kind in INTEGERS else np.zeros((1, one.width))
        )
        .astype(one.dtype)
        .reshape(-1 if one.flat else (1, -1))
        for one, places in spans(coded)
    }
    operands = [*dict.fromkeys(name for _, name in found)]
    arrived = dict(zip(operands, Session(_cut_at(model, operands)).run(marks), strict=True))
    texts = {at for one, places in spans(inputs) for at in places if one.kind == TensorProto.STRING}
    fixed, keys = constants(model), defaultdict[int, list[int]](list)
    looked_up, computed = set(texts), set[int]()
    for node, name in found:
        places = {int(mark) - _FIRST_MARK for mark in arrived[name].flat if mark >= _FIRST_MARK}
        known = _known(node, fixed)
        for place in places:
            keys[place] += known or []
        looked_up |= places if node.op_type in _LOOKUPS else set()
        computed |= places - texts if known is None else set()
    return {place: [*dict.fromkeys(keys[place])] for place in looked_up - computed}


def _known(node: onnx.NodeProto, fixed: dict[str, TensorProto]) -> list[int] | None:
    """The integers that a lookup or a comparison tests for. None for any other node."""
    given = settings(node)
    tensors = [fixed[name] for name in node.input if name in fixed and node.op_type == "Equal"]
    if tensor := next(iter(tensors), given.get("keys_tensor")):
        return [int(key) for key in numpy_helper.to_array(tensor).flat]
    keys: list[int] | None = given.get("keys_int64s", given.get("cats_int64s"))
    return keys


def _cut_at(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """A copy that computes only `names`, since a mark may be out of range for what follows."""
    cut, needed, kept = copied(model), {*names}, []
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(name for inner in find_all(node, onnx.NodeProto) for name in inner.input)
    del cut.graph.node[:], cut.graph.output[:]
    cut.graph.node.extend(reversed(kept))
    cut.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return cut
