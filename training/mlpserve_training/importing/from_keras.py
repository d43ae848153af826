"""Loading a `.keras` or `.h5` file, after checking its config against an allow-list."""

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
from mlpserve_training.importing.convert import to_onnx
from mlpserve_training.importing.graph import chosen_output, require_one_input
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
_MAX_CONFIG_BYTES = 16 * 2**20


def read(path: Path, kind: Format, output: str | None) -> ForeignModel:
    with tempfile.TemporaryDirectory() as folder:
        # Keras picks the format by suffix. A private copy also cannot change after it is checked.
        copy = Path(folder, "model.keras" if kind == "Keras" else "model.h5")
        shutil.copyfile(path, copy)
        try:
            config, compiled = _archive_config(copy) if kind == "Keras" else _hdf5_config(copy)
            _refuse_unknown(config)
            _refuse_unsaved_inversion(config)
            loss = json.dumps(compiled.get("loss")).lower()
            if "entropy" in loss or "hinge" in loss:
                raise InvalidInput("the model is a classifier; only regressors can be served")
            with warnings.catch_warnings(action="ignore"):
                model = keras.saving.load_model(copy, compile=False, safe_mode=True)
        except InvalidInput:
            raise
        except Exception as error:  # A damaged file can fail in any way.
            raise InvalidInput(f"{path} cannot be read as a Keras model: {brief(error)}") from None
    if not getattr(model, "inputs", None):
        raise InvalidInput("the model was saved before it was built, so it has no weights")
    require_one_input([tensor.name for tensor in model.inputs])
    names = list(getattr(model, "output_names", ["output"]))
    index = names.index(chosen_output(names, output))

    def call(rows: Any) -> Any:
        if hasattr(model, "output_names"):  # A functional model's input may be nested.
            rows = keras.tree.pack_sequence_as(model.input, [rows])
        return keras.tree.flatten(model(rows, training=False))[index]

    tensor = model.inputs[0]
    return to_onnx(path, kind, call, tf.TensorSpec(tensor.shape, tensor.dtype))


def _archive_config(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return the model's config and, separately, its compile settings, which are not loaded."""
    with zipfile.ZipFile(path) as archive:
        if sorted(archive.namelist()) != sorted(_MEMBERS):
            raise ValueError(f"the archive must hold exactly {', '.join(sorted(_MEMBERS))}")
        if archive.getinfo("config.json").file_size > _MAX_CONFIG_BYTES:
            raise ValueError("its config.json is larger than 16 MiB")
        config = json.loads(archive.read("config.json"))
    return config, config.pop("compile_config", None) or {}


def _hdf5_config(path: Path) -> tuple[Any, dict[str, Any]]:
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ValueError("it holds weights but no layers; save it with model.save")
        config, compiled = (file.attrs.get(k, "{}") for k in ("model_config", "training_config"))
    return json.loads(config), json.loads(compiled)


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every object that Keras would look up by name and build, in the file's order."""
    if isinstance(value, dict) and "class_name" in value:
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _objects(inner)


def _refuse_unknown(config: Any) -> None:
    for part in _objects(config):
        name = part["class_name"]
        if name == "function":
            name = part["config"]
            known = name in vars(keras.activations).keys() - {"get", "serialize", "deserialize"}
        else:
            known = name in _CLASSES
        own_name = part.get("registered_name") in (None, name, part["class_name"])
        if not (known and own_name and part.get("module") in _MODULES):
            raise InvalidInput(
                f"the model holds {quote(name)}, which is not among the built-in Keras parts that "
                "can be imported: Lambda and custom layers could run code. Convert the model to "
                "ONNX where you trust it, and import that."
            )


def _refuse_unsaved_inversion(config: Any) -> None:
    after_dense = False
    for part in _objects(config):
        after_dense |= part["class_name"] == "Dense"
        if after_dense and part["class_name"] == "Normalization" and "invert" not in part["config"]:
            raise InvalidInput(
                f"the layer {quote(part['config'].get('name'))} may undo a scaling, but the Keras "
                "release that wrote the file did not save its `invert` setting; rebuild the "
                "model in a current Keras and save it again"
            )
