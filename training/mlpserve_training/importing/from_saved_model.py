"""Loading a SavedModel, after checking its operators against an allow-list of arithmetic."""

import tempfile
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from mlpserve.errors import InvalidInput
from mlpserve_training.backend import tf
from mlpserve_training.importing.convert import private_tensorflow, to_onnx
from mlpserve_training.importing.graph import chosen_output, listed, require_one_input
from mlpserve_training.importing.source import SAVED_MODEL, ForeignModel, brief

# None of these reaches a file, the network or Python. A function that one of them calls lies in
# the same file, and is checked too.
OPERATORS = frozenset(
    """
    Const Identity IdentityN NoOp Placeholder PlaceholderWithDefault StopGradient EnsureShape
    PartitionedCall StatefulPartitionedCall If StatelessIf
    VarHandleOp VarIsInitializedOp ReadVariableOp AssignVariableOp ResourceGather
    AssignAddVariableOp AssignSubVariableOp
    Add AddN AddV2 BiasAdd Sub Mul MulNoNan Div DivNoNan RealDiv FloorDiv FloorMod Neg Reciprocal
    MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum FusedBatchNormV3
    Abs Sign Square SquaredDifference Sqrt Rsqrt Pow Exp Expm1 Log Log1p Erf Erfc Sin Cos Atan
    Ceil Floor Round Maximum Minimum ClipByValue
    Relu Relu6 LeakyRelu Elu Selu Sigmoid Softplus Softsign Tanh Softmax
    Sum Mean Max Min Prod All Any Cumsum
    Equal NotEqual Greater GreaterEqual Less LessEqual LogicalAnd LogicalNot LogicalOr
    IsFinite IsInf IsNan Select SelectV2 OneHot Cast
    Shape Size Rank Range Reshape ExpandDims Squeeze Transpose BroadcastTo BroadcastArgs Tile
    Fill OnesLike ZerosLike Concat ConcatV2 Pack Unpack Split SplitV Slice StridedSlice GatherV2 Pad
    RandomStandardNormal RandomUniform
    """.split()  # noqa: SIM905
)
_SIGNATURE = "serving_default"


def read(path: Path, output: str | None) -> ForeignModel:
    folder = path if path.is_dir() else path.parent
    checked = _sanitised(folder / SAVED_MODEL)
    with tempfile.TemporaryDirectory() as copy:
        Path(copy, SAVED_MODEL).write_bytes(checked)
        Path(copy, "variables").symlink_to(folder.absolute() / "variables")
        try:
            loaded = tf.saved_model.load(copy)
        except Exception as error:  # A damaged file can fail in any way.
            cause = brief(error).replace(copy, str(folder))
            raise InvalidInput(f"{folder} cannot be read as a SavedModel: {cause}") from None
    keys = list(loaded.signatures)
    if _SIGNATURE not in keys and len(keys) != 1:
        raise InvalidInput(f"{folder} needs one signature, or one named {_SIGNATURE}")
    signature = loaded.signatures[_SIGNATURE if _SIGNATURE in keys else keys[0]]
    inputs = signature.structured_input_signature[1]
    require_one_input(list(inputs))
    ((name, spec),) = inputs.items()
    chosen = chosen_output(list(signature.structured_outputs), output)

    def call(rows: Any, _owner: Any = loaded) -> Any:  # `_owner` keeps the variables alive.
        return signature(**{name: rows})[chosen]

    return to_onnx(path, "SavedModel", call, spec)


def _sanitised(file: Path) -> bytes:
    """Check the operators, and return the file without its save and restore functions.

    Those two need file access, so they are removed. TensorFlow 2 restores variables without them.
    """
    saved = private_tensorflow("tensorflow.core.protobuf.saved_model_pb2", "SavedModel")()
    try:
        saved.ParseFromString(file.read_bytes())
    except (DecodeError, OSError) as error:
        raise InvalidInput(f"{file} cannot be read as a SavedModel: {brief(error)}") from None
    if len(saved.meta_graphs) != 1 or not saved.meta_graphs[0].HasField("object_graph_def"):
        raise InvalidInput(f"{file} is damaged or is from TensorFlow 1; convert it to ONNX first")
    meta = saved.meta_graphs[0]
    nodes, functions = meta.graph_def.node, meta.graph_def.library.function
    saver = meta.saver_def
    entries = {name.partition(":")[0] for name in (saver.save_tensor_name, saver.restore_op_name)}
    called = {node.attr["f"].func.name for node in nodes if node.name in entries}
    for node in [node for node in nodes if node.name in entries]:
        nodes.remove(node)
    for function in [function for function in functions if function.signature.name in called]:
        functions.remove(function)
    used = {node.op for node in nodes} | {node.op for f in functions for node in f.node_def}
    if unknown := sorted(used - OPERATORS):
        raise InvalidInput(
            f"the model uses operators that cannot be imported ({listed(unknown)}): only "
            "arithmetic is allowed, so that a model can neither run code nor touch files"
        )
    if meta.asset_file_def:
        raise InvalidInput("the model refers to asset files, which cannot be imported")
    content: bytes = saved.SerializeToString()
    return content
