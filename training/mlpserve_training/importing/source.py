"""Detecting a model file's format, and the record that every format's reader returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import onnx
from numpy.typing import NDArray

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix

Format = Literal["ONNX", "Keras", "Keras HDF5", "SavedModel"]
Feed = Mapping[str, NDArray[Any]]  # an array for each of a model's inputs, by name

SAVED_MODEL = "saved_model.pb"
MAX_BYTES = 2**31 - 1  # One ONNX graph can hold no more than this.

_MAGIC: dict[bytes, Format] = {b"PK\x03\x04": "Keras", b"\x89HDF": "Keras HDF5"}


@dataclass(frozen=True)
class ForeignModel:
    path: Path
    format: Format
    model: onnx.ModelProto
    # Runs the model in its own framework, and returns `[rows]`. It is None for ONNX.
    original: Callable[[Feed], Matrix] | None = None
    # These vectors may be typical inputs, such as the means of a normalisation layer.
    likely_means: tuple[Matrix, ...] = ()


def format_of(path: Path) -> Format:
    """Detect the format by content, since older Keras releases named HDF5 files `.keras` too."""
    if (path / SAVED_MODEL).is_file() or (path.name == SAVED_MODEL and path.is_file()):
        return "SavedModel"
    if path.is_dir():
        raise InvalidInput(f"{path} is a folder with no {SAVED_MODEL}; name the model's file")
    if not path.is_file():
        raise InvalidInput(f"there is no file {path}")
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    if path.stat().st_size > MAX_BYTES:
        raise InvalidInput(f"{path} is larger than 2 GiB, the most that can be imported")
    return _MAGIC.get(start, "ONNX")


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quote, names[:8])) + (", ..." if len(names) > 8 else "")


def brief(error: Exception) -> str:
    """Put a library's error message on one line, and truncate it."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 300 else f"{text[:300]}..."
