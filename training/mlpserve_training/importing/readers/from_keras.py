"""Loading a `.keras` or `.h5` file, with the generation of Keras that wrote it."""

import importlib
import io
import json
import re
import shutil
import tempfile
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from mlpserve.errors import InvalidInput, MissingExtra
from mlpserve_training.backend import keras, tf
from mlpserve_training.importing.graphs.outputs import chosen_output
from mlpserve_training.importing.readers import keras_config, keras_repairs
from mlpserve_training.importing.readers.convert import to_onnx
from mlpserve_training.importing.source import ForeignModel, Format, brief

_MEMBERS = {"config.json", "metadata.json", "model.weights.h5"}
_VOCABULARY = re.compile(r"assets(/\w+)+/vocabulary\.txt")
_MAX_CONFIG_BYTES = 16 * 2**20


@dataclass(frozen=True)
class _Description:
    config: Any
    compiled: dict[str, Any]  # These settings are not loaded.
    version: str  # of the Keras that wrote the file


def read(path: Path, kind: Format, output: str | None) -> ForeignModel:
    with tempfile.TemporaryDirectory() as folder:
        # Keras picks the format by suffix. A private copy also cannot change after it is checked.
        copy = Path(folder, "model.keras" if kind == "Keras" else "model.h5")
        shutil.copyfile(path, copy)
        try:
            found = _describe_archive(copy) if kind == "Keras" else _describe_hdf5(copy)
            keras_config.check(found.config, found.compiled)
            if old := found.version.startswith("2."):
                (keras_repairs.repair_archive if kind == "Keras" else keras_repairs.repair_hdf5)(
                    copy
                )
            with warnings.catch_warnings(action="ignore"):
                library = _keras_2() if old else keras
                model = library.models.load_model(copy, compile=False, safe_mode=True)
        except (InvalidInput, MissingExtra):
            raise
        except Exception as error:  # A damaged file can fail in any way.
            raise InvalidInput(f"{path} cannot be read as a Keras model: {brief(error)}") from None
    if not getattr(model, "inputs", None):
        raise InvalidInput("the model was saved before it was built, so it has no weights")
    names = list(getattr(model, "output_names", ["output"]))
    index = names.index(chosen_output(names, output))
    structure = model.input if hasattr(model, "output_names") else model.inputs[0]
    tensors = tf.nest.flatten(structure)
    inputs = sorted(structure) if isinstance(structure, dict) else [t.name for t in tensors]

    def call(given: dict[str, Any]) -> Any:
        nested = tf.nest.pack_sequence_as(structure, [given[name] for name in inputs])
        return tf.nest.flatten(model(nested, training=False))[index]

    specs = {n: tf.TensorSpec(t.shape, t.dtype) for n, t in zip(inputs, tensors, strict=True)}
    return to_onnx(path, kind, call, specs)


def _keras_2() -> Any:
    """Keras 3 refuses many older files, and drops the statistics of others without a word."""
    try:
        return importlib.import_module("tf_keras")
    except ImportError:
        raise MissingExtra(
            "Keras 2 wrote this file, so reading it needs tf-keras: in a clone of mlpserve, run "
            'pip install ".[train]"'
        ) from None


def _describe_archive(path: Path) -> _Description:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not _VOCABULARY.fullmatch(name)]
        if sorted(members) != sorted(_MEMBERS):
            raise ValueError(f"the archive must hold {', '.join(sorted(_MEMBERS))} and no more")
        if archive.getinfo("config.json").file_size > _MAX_CONFIG_BYTES:
            raise ValueError("its config.json is larger than 16 MiB")
        config = json.loads(archive.read("config.json"))
        version = json.loads(archive.read("metadata.json")).get("keras_version", "")
        with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
            _refuse_other_files(weights)
    return _Description(config, config.pop("compile_config", None) or {}, version)


def _describe_hdf5(path: Path) -> _Description:
    with h5py.File(path, "r") as file:
        _refuse_other_files(file)
        if "model_config" not in file.attrs:
            raise ValueError("it holds weights but no layers; save it with model.save")
        config, compiled = (file.attrs.get(k, "{}") for k in ("model_config", "training_config"))
        version = file.attrs.get("keras_version", "")
    text = version.decode() if isinstance(version, bytes) else str(version)
    return _Description(json.loads(config), json.loads(compiled), text)


def _refuse_other_files(file: h5py.File) -> None:
    """Keras 3 checks this too, but Keras 2 does not."""

    def outside(name: str, link: object) -> str | None:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        stored = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if item is None or stored else None

    if name := file.visititems_links(outside):
        raise ValueError(f"its weights at {name} are a link, or lie in an external file")
