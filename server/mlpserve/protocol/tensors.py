"""The Open Inference Protocol's tensors and parameters, as REST and gRPC share them."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from mlpserve.errors import InvalidInput, Remark, Unlisted, Unsupported, nearest, quote
from mlpserve.features.encoded import Column
from mlpserve.features.ids import read_ids
from mlpserve.features.validator import Rows, Validator
from mlpserve.prediction import Prediction

MATRIX = "features"
IDS = "_id"
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BF16": np.dtype("<u2"),  # the upper half of a float32
    "BYTES": np.dtype(object),
}
_LENGTH = struct.Struct("<I")
_UNSUPPORTED = {
    "sequence_id": "sequences",
    "classification": "classification",
    "shared_memory_region": "shared memory",
}


@dataclass(slots=True)
class Tensor:
    name: str
    datatype: str
    shape: Sequence[int]
    # Raw little-endian bytes, a flat array, or a list from JSON (flat, or one list a row).
    data: bytes | memoryview | NDArray[Any] | list[Any]

    @classmethod
    def of(cls, name: str, datatype: str, values: NDArray[Any]) -> Self:
        """The raw form of an array. Missing text is sent as empty text."""
        text = datatype == "BYTES"
        raw = pack_text(cell or "" for cell in values.ravel()) if text else values.tobytes()
        return cls(name, datatype, values.shape, raw)

    def numbers(self) -> NDArray[Any]:
        """The values of a reply's output, flat."""
        if isinstance(self.data, bytes | memoryview):
            return np.frombuffer(self.data, DTYPES[self.datatype])
        return np.ravel(self.data)


class Answer(NamedTuple):
    """A reply as a caller reads it, from mlpserve or from any other server."""

    version: str
    outputs: Sequence[Tensor]
    warnings: str = ""  # JSON

    def prediction(self) -> Prediction:
        values = np.array([output.numbers() for output in self.outputs], np.float64, ndmin=2)
        warnings = remarks(orjson.loads(self.warnings)) if self.warnings else ()
        return Prediction(self.version, values, warnings)


def remarks(found: Iterable[dict[str, Any]]) -> list[Remark]:
    """A reply's warnings, or an error's details, from their JSON form."""
    return [
        Unlisted.of(one["count"])
        if "count" in one
        else Remark(one["row"], one["feature"], one["message"])
        for one in found
    ]


def to_rows(tensors: Sequence[Tensor], validator: Validator) -> Rows:
    """Validate a request's inputs: one tensor for each feature or the one matrix, and any ids."""
    if len(tensors) > 1 and IDS not in validator.names:
        for at, tensor in enumerate(tensors):
            if tensor.name == IDS:
                rows = _features([*tensors[:at], *tensors[at + 1 :]], validator)
                rows.ids = _ids(tensor, rows.count, validator)
                return rows
    return _features(tensors, validator)


def _ids(tensor: Tensor, rows: int, validator: Validator) -> list[str] | None:
    try:
        ids = _flat(tensor, 1, validator)
        return read_ids(ids if isinstance(ids, list) else ids.tolist(), rows)
    except InvalidInput:
        if IDS in validator.schema.ignored:  # A column of the training table may hold anything.
            return None
        raise


def _features(tensors: Sequence[Tensor], validator: Validator) -> Rows:
    if len(tensors) == 1 and tensors[0].name == MATRIX and MATRIX not in validator.names:
        if not validator.numeric:
            raise InvalidInput("this model has text or dates, so it takes one tensor a feature")
        values = _flat(tensors[0], validator.width, validator)
        if isinstance(values, list):
            return validator.flat(values)
        return validator.matrix(values.reshape(-1, validator.width))
    columns: dict[str, Column] = {}
    own = validator.own_names({tensor.name for tensor in tensors})
    for tensor in tensors:
        tensor.name = own.get(tensor.name, tensor.name)
        if tensor.name in columns:
            raise _fault(tensor, "is given twice")
        columns[tensor.name] = ()
    validator.check_names(columns.keys())
    ignored = validator.schema.ignored
    columns = {one.name: _flat(one, 1, validator) for one in tensors if one.name not in ignored}
    if {*map(len, columns.values())} == {1}:
        return validator.rows([{name: values[0] for name, values in columns.items()}])
    return validator.columns(columns)


def pack_text(values: Iterable[str]) -> bytes:
    """The raw form of a BYTES tensor."""
    return b"".join([_LENGTH.pack(len(text)) + text for text in map(str.encode, values)])


def select_outputs(asked: Sequence[str], available: Sequence[str]) -> tuple[int, ...]:
    """The place in `available` of each output that was asked for, or of all if none was."""
    if not asked:
        return tuple(range(len(available)))
    for name in asked:
        if name not in available:
            raise InvalidInput(f"the model has no output {quote(name)}{nearest(name, available)}")
    if len(asked) > len(set(asked)):
        raise InvalidInput("an output is asked for twice")
    return tuple(map(available.index, asked))


def read_parameters(parameters: Mapping[str, object]) -> float | None:
    """The timeout in seconds, if there is one. Refuses parameters that cannot be honoured."""
    for key, extension in _UNSUPPORTED.items():
        if parameters.get(key):
            raise Unsupported(f"mlpserve does not support {extension} (the parameter {quote(key)})")
    microseconds = parameters.get("timeout", 0)
    if type(microseconds) is not int or not 0 <= microseconds < 2**64:
        raise InvalidInput(f"the timeout {quote(microseconds)} is not a count of microseconds")
    return microseconds / 1e6 or None


def _flat(tensor: Tensor, width: int, validator: Validator) -> NDArray[Any] | list[Any]:
    """The values of a tensor that must be `[rows, width]`. Its size is checked before any work.

    One row always comes back as a list.
    """
    datatype, shape, data = tensor.datatype, tensor.shape, tensor.data
    if datatype not in DTYPES:
        raise _fault(tensor, f"has the unknown datatype {quote(datatype)}")
    if (shape[1] if len(shape) == 2 else len(shape) == 1) != width or shape[0] < 0:
        raise _fault(tensor, f"has the shape {[*shape[:8]]}, not [rows, {width}]")
    if not 0 < (rows := shape[0]) <= validator.max_rows:
        validator.check_count(rows)
    size = rows * width
    values: NDArray[Any] | list[Any]
    if isinstance(data, list):
        values = _unnest(tensor, data, width) if data and type(data[0]) is list else data
    elif isinstance(data, np.ndarray):
        values = data
    elif datatype == "BYTES":
        values = _unpack_text(tensor, bytes(data), size)
    else:
        dtype = DTYPES[datatype]
        if len(data) != size * dtype.itemsize:
            need = f"{size * dtype.itemsize:,} that {size:,} {datatype} values take"
            raise _fault(tensor, f"has {len(data):,} bytes, not the {need}")
        values = np.frombuffer(data, dtype)
        if datatype == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
    if len(values) != size:
        raise _fault(tensor, f"has {len(values):,} values, but its shape holds {size:,}")
    if rows > 1 or isinstance(values, list):
        return values
    # For one row, NumPy's fixed costs would be several times pydantic's whole check.
    row: list[Any] = values.tolist()
    return nan_to_null(row) if math.isnan(sum(row)) else row


def _unnest(tensor: Tensor, rows: list[Any], width: int) -> list[Any]:
    for index, row in enumerate(rows):
        if type(row) is not list or len(row) != width:
            raise _fault(tensor, f"is ragged: row {index} is not a list of {width}")
    return [*chain.from_iterable(rows)]


def _unpack_text(tensor: Tensor, raw: bytes, size: int) -> list[str]:
    items: list[bytes] = []
    at = 0
    while len(items) < size and at + _LENGTH.size <= len(raw):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(raw, at)[0]
        items.append(raw[start:at])
    if at != len(raw):
        raise _fault(tensor, f"does not hold {size:,} strings, each after its length in 4 bytes")
    return decode_text(tensor.name, items)


def decode_text(name: str, items: Iterable[bytes]) -> list[str]:
    texts: list[str] = []
    try:
        texts.extend(map(bytes.decode, items))
    except UnicodeDecodeError:
        raise InvalidInput.of([Remark(len(texts), name[:200], "the text is not UTF-8")]) from None
    return texts


def nan_to_null(values: list[Any]) -> list[Any]:
    """For tensors in JSON, where a bare NaN means missing, as it does in any float tensor."""
    return [None if type(value) is float and math.isnan(value) else value for value in values]


def _fault(tensor: Tensor, cause: str) -> InvalidInput:
    return InvalidInput(f"the input {quote(tensor.name)} {cause}")
