"""Reading an ONNX file, which may refer to no other file than its own external weights."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, inliner

from mlpserve.errors import InvalidInput, quote
from mlpserve_training.importing.graphs.editing import find_all
from mlpserve_training.importing.source import MAX_BYTES, ForeignModel, brief

# Operators of other domains can load libraries and files.
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


def read(path: Path) -> ForeignModel:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise InvalidInput(
            f"{path} is damaged, or is not an ONNX, .keras or .h5 model or a SavedModel folder"
        )
    try:
        for tensor in find_all(model, onnx.TensorProto):
            if external_data_helper.uses_external_data(tensor):
                _embed_weights(tensor, path)
        model = inliner.inline_local_functions(model) if model.functions else model
    except (onnx.checker.ValidationError, OSError, RuntimeError, ValueError) as error:
        raise InvalidInput(f"{path} cannot be read: {brief(error)}") from None
    for node in find_all(model, onnx.NodeProto):
        if node.domain not in _DOMAINS:
            operator = quote(f"{node.domain}.{node.op_type}")
            raise InvalidInput(f"{path} uses {operator}, which is not a standard ONNX operator")
    return ForeignModel(path, "ONNX", model)


def _embed_weights(tensor: onnx.TensorProto, path: Path) -> None:
    """Move weights into the graph from the file that exporters write beside it."""
    location = external_data_helper.ExternalDataInfo(tensor).location
    if location not in (f"{path.name}.data", f"{path.name}_data"):
        raise InvalidInput(
            f"{path} takes weights from {quote(location)}, but may read only {path.name}.data "
            "beside it; save the model as one file"
        )
    if path.stat().st_size + path.with_name(location).stat().st_size > MAX_BYTES:
        raise InvalidInput(f"{path} and its weights exceed 2 GiB, the most that can be imported")
    external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
