"""Loading what a SavedModel's signature reaches, if that is all on an allow-list of operators."""

import tempfile
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from mlpserve.errors import InvalidInput
from mlpserve_training.backend import tf
from mlpserve_training.importing.graphs.outputs import chosen_output
from mlpserve_training.importing.readers.convert import private_tensorflow, to_onnx
from mlpserve_training.importing.source import SAVED_MODEL, ForeignModel, brief, listed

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
    RandomStandardNormal RandomUniform Assert StringFormat Where GatherNd Bincount DenseBincount
    HashTableV2 MutableHashTableV2 LookupTableFindV2 LookupTableImportV2 LookupTableExportV2
    LookupTableSizeV2 Bucketize
    """.split()  # noqa: SIM905
)
_SIGNATURE = "serving_default"
_PLAIN = "_generic_user_object"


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
    (signature,) = loaded.signatures.values()
    chosen = chosen_output(list(signature.structured_outputs), output)

    def call(inputs: dict[str, Any], _owner: Any = loaded) -> Any:  # It keeps the variables alive.
        return signature(**inputs)[chosen]

    specs = signature.structured_input_signature[1]
    return to_onnx(path, "SavedModel", call, {name: specs[name] for name in sorted(specs)})


def _sanitised(file: Path) -> bytes:
    """Return the file with nothing but its serving signature, whose operators are checked.

    The rest may hold anything: the functions that adapt a layer, train, or write checkpoints.
    TensorFlow 2 restores variables without them.
    """
    saved = private_tensorflow("tensorflow.core.protobuf.saved_model_pb2", "SavedModel")()
    try:
        saved.ParseFromString(file.read_bytes())
    except (DecodeError, OSError) as error:
        raise InvalidInput(f"{file} cannot be read as a SavedModel: {brief(error)}") from None
    if len(saved.meta_graphs) != 1 or not saved.meta_graphs[0].HasField("object_graph_def"):
        raise InvalidInput(f"{file} is damaged or is from TensorFlow 1; convert it to ONNX first")
    meta = saved.meta_graphs[0]
    try:
        _keep_functions(meta.graph_def, _keep_objects(meta.object_graph_def, file.parent))
    except LookupError:
        raise InvalidInput(f"{file} is damaged: it refers to a part that it lacks") from None
    del meta.asset_file_def[:]
    used = {node.op for f in meta.graph_def.library.function for node in f.node_def}
    if unknown := sorted(used - OPERATORS):
        raise InvalidInput(
            f"the model uses operators that cannot be imported ({listed(unknown)}): only "
            "arithmetic is allowed, so that a model can neither run code nor touch files"
        )
    if any(node.HasField("asset") for node in meta.object_graph_def.nodes):
        raise InvalidInput("the model refers to asset files, which cannot be imported")
    content: bytes = saved.SerializeToString()
    return content


def _keep_objects(graph: Any, folder: Path) -> set[str]:
    """Empty every object that the signature does not need. Return the functions that it does.

    The empty objects keep their children, since a checkpoint finds each variable by its path.
    """
    holder = next((c.node_id for c in graph.nodes[0].children if c.local_name == "signatures"), 0)
    offered = graph.nodes[holder].children if holder else []
    chosen = [child for child in offered if child.local_name == _SIGNATURE or len(offered) == 1]
    if len(chosen) != 1:
        raise InvalidInput(f"{folder} needs one signature, or one named {_SIGNATURE}")
    del offered[:]
    offered.extend(chosen)
    waiting, needed, functions = [holder], set[int](), set[str]()
    while waiting:
        if (index := waiting.pop()) in needed:
            continue
        needed.add(index)
        node = graph.nodes[index]
        names = [*node.function.concrete_functions, node.captured_tensor.concrete_function]
        names = [*filter(None, [*names, node.bare_concrete_function.concrete_function_name])]
        functions.update(names)
        waiting += [at for name in names for at in graph.concrete_functions[name].bound_inputs]
        waiting += [reference.node_id for reference in (*node.children, *node.dependencies)]
        for saveable in node.saveable_objects.values():
            waiting += [saveable.save_function, saveable.restore_function]
    for index, node in enumerate(graph.nodes):
        for field in ("slot_variables", "registered_name", "registered_saver"):
            node.ClearField(field)
        if index not in needed:
            node.CopyFrom(type(node)(children=[*node.children], user_object={"identifier": _PLAIN}))
        elif node.HasField("user_object"):
            node.user_object.identifier = "signature_map" if index == holder else _PLAIN
    for name in graph.concrete_functions.keys() - functions:
        del graph.concrete_functions[name]
    return functions


def _keep_functions(graph: Any, names: set[str]) -> None:
    """Keep the constants, these functions, and the functions that they call."""
    library = {function.signature.name: function for function in graph.library.function}
    waiting, kept = [*names], {}
    while waiting:
        if (name := waiting.pop()) not in kept:
            kept[name] = library[name]
            attributes = [value for node in kept[name].node_def for value in node.attr.values()]
            waiting += [f.name for one in attributes for f in (one.func, *one.list.func) if f.name]
    constants = [node for node in graph.node if node.op == "Const"]
    functions = {"function": [*kept.values()]}
    graph.CopyFrom(type(graph)(node=constants, library=functions, versions=graph.versions))
