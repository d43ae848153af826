"""A model file's format, and what each format's reader makes of it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx

from mlpserve.errors import InvalidInput
from mlpserve.features.encoded import Matrix

Format = Literal["ONNX", "Keras", "Keras HDF5", "SavedModel"]

SAVED_MODEL = "saved_model.pb"
MAX_BYTES = 2**31 - 1  # the most that one ONNX graph can hold

_MAGIC: dict[bytes, Format] = {b"PK\x03\x04": "Keras", b"\x89HDF": "Keras HDF5"}


@dataclass(frozen=True)
class ForeignModel:
    path: Path
    format: Format
    model: onnx.ModelProto
    # The model as its own framework runs it, `[rows, width]` to `[rows]`. None for ONNX.
    original: Callable[[Matrix], Matrix] | None = None
    # Vectors that may hold the inputs' usual sizes, such as the means of a normalising layer.
    centres: tuple[Matrix, ...] = ()


def format_of(path: Path) -> Format:
    """By content, since older Keras releases also gave HDF5 files the ending `.keras`."""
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


def brief(error: Exception) -> str:
    """A library's message, on one line and cut short."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 300 else f"{text[:300]}..."
