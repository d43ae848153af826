"""Loading a `.keras` or `.h5` file, once its description is shown to name only known parts."""

import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from mlpserve.errors import InvalidInput, quote
from mlpserve_training.backend import keras, tf
from mlpserve_training.importing.convert import converted
from mlpserve_training.importing.graph import chosen_output, one_input
from mlpserve_training.importing.source import ForeignModel, Format, brief

_CLASSES = frozenset(
    """
    Functional Model Sequential InputLayer
    Dense EinsumDense Activation ELU LeakyReLU PReLU ReLU Softmax Identity ActivityRegularization
    Normalization Rescaling BatchNormalization LayerNormalization RMSNormalization UnitNormalization
    Dropout AlphaDropout GaussianDropout GaussianNoise Flatten Reshape
    Add Average Concatenate Dot Maximum Minimum Multiply Subtract
    Absolute Clip Divide Exp Expm1 GetItem Log Log1p Negative Power Sqrt Square TrueDivide
    Constant GlorotNormal GlorotUniform HeNormal HeUniform LecunNormal LecunUniform Ones Orthogonal
    RandomNormal RandomUniform TruncatedNormal VarianceScaling Zeros
    L1 L2 L1L2 MaxNorm MinMaxNorm NonNeg UnitNorm DTypePolicy FloatDTypePolicy Policy
    __ellipsis__ __keras_tensor__ __numpy__ __slice__ __tensor__ __tuple__
    """.split()  # noqa: SIM905
)
_MODULES = {
    *(None, "builtins", "keras", "keras.activations", "keras.constraints", "keras.dtype_policies"),
    *("keras.initializers", "keras.layers", "keras.regularizers", "keras.src.ops.numpy"),
    *("keras.src.models.functional", "keras.src.engine.functional", "keras.engine.functional"),
}
_MEMBERS = {"config.json", "metadata.json", "model.weights.h5"}
_MAX_DESCRIPTION = 16 * 2**20


def read(path: Path, kind: Format, output: str | None) -> ForeignModel:
    with tempfile.TemporaryDirectory() as folder:
        # Keras goes by the ending. With a private copy, too, what is loaded is what was checked.
        copy = Path(folder, "model.keras" if kind == "Keras" else "model.h5")
        shutil.copyfile(path, copy)
        try:
            description, compiled = _describe_archive(copy) if kind == "Keras" else _describe(copy)
            _refuse_unknown(description)
            _refuse_unsaved_inversion(description)
            if any(
                loss in json.dumps(compiled.get("loss")).lower() for loss in ("entropy", "hinge")
            ):
                raise InvalidInput("the model is a classifier; only regressors can be served")
            with warnings.catch_warnings(action="ignore"):
                model = keras.saving.load_model(copy, compile=False, safe_mode=True)
        except InvalidInput:
            raise
        except Exception as error:  # a damaged file can fail in any way
            raise InvalidInput(f"{path} cannot be read as a Keras model: {brief(error)}") from None
    if not getattr(model, "inputs", None):
        raise InvalidInput("the model was saved before it was built, so it has no weights")
    one_input([taken.name for taken in model.inputs])
    names = list(getattr(model, "output_names", ["output"]))
    index = names.index(chosen_output(names, output))

    def call(rows: Any) -> Any:
        given = (
            keras.tree.pack_sequence_as(model.input, [rows])
            if hasattr(model, "output_names")
            else rows
        )
        return keras.tree.flatten(model(given, training=False))[index]

    taken = model.inputs[0]
    return converted(path, kind, call, tf.TensorSpec(taken.shape, taken.dtype))


def _describe_archive(path: Path) -> tuple[Any, dict[str, Any]]:
    """The layers' description and the compile settings, which are never loaded."""
    with zipfile.ZipFile(path) as archive:
        if sorted(archive.namelist()) != sorted(_MEMBERS):
            raise ValueError(f"the archive must hold exactly {', '.join(sorted(_MEMBERS))}")
        if archive.getinfo("config.json").file_size > _MAX_DESCRIPTION:
            raise ValueError("its config.json is larger than 16 MiB")
        description = json.loads(archive.read("config.json"))
    return description, description.pop("compile_config", None) or {}


def _describe(path: Path) -> tuple[Any, dict[str, Any]]:
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ValueError("it holds weights but no layers; save it with model.save")
        description, compiled = (
            file.attrs.get(k, "{}") for k in ("model_config", "training_config")
        )
    return json.loads(description), json.loads(compiled)


def _parts(value: Any) -> Iterator[dict[str, Any]]:
    """Everything that Keras would look up by name and build, in the file's order."""
    if isinstance(value, dict) and "class_name" in value:
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _parts(inner)


def _refuse_unknown(description: Any) -> None:
    for part in _parts(description):
        name = part["class_name"]
        if name == "function":
            name = part["config"]
            known = name in vars(keras.activations) and name not in (
                "get",
                "serialize",
                "deserialize",
            )
        else:
            known = name in _CLASSES
        own_name = part.get("registered_name") in (None, name, part["class_name"])
        if not (known and own_name and part.get("module") in _MODULES):
            raise InvalidInput(
                f"the model holds {quote(name)}, which is not among the built-in Keras parts that "
                "can be imported: Lambda and custom layers could run code. Convert the model to "
                "ONNX where you trust it, and import that."
            )


def _refuse_unsaved_inversion(description: Any) -> None:
    after_dense = False
    for part in _parts(description):
        after_dense |= part["class_name"] == "Dense"
        if after_dense and part["class_name"] == "Normalization" and "invert" not in part["config"]:
            raise InvalidInput(
                f"the layer {quote(part['config'].get('name'))} may undo a scaling, but the Keras "
                "release that wrote the file did not save its `invert` setting; rebuild the "
                "model in a current Keras and save it again"
            )
