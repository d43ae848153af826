"""A caller's rows as binary tensors.

The rows pass through the model's own validator here, so every form that a local model takes is
read in the same way, a fault is found before anything is sent, and other columns never leave.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mlpserve.features.encoded import UNSEEN, Matrix
from mlpserve.features.kinds import Category, Feature
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from mlpserve.protocol.tensors import MATRIX, Tensor, pack_text
from mlpserve.scoring.frames import to_rows

_TIME = np.dtype([("length", "<u4"), ("text", "S26"), ("zone", "S1")])
_ENVELOPE_BYTES = 512  # of a request around its inputs, at most
_TENSOR_BYTES = 112  # of an input around its name and values, at most
_UNSEEN_CHARACTERS = 200  # more than a warning shows

_NOT_READING = {"nullable", "optional", "seen", "minimum", "maximum", "parts", "weights", "effects"}
_NOT_READING |= {"day_effects", "latest"}


class Codec:
    """Stateless once built, so any thread may call it."""

    def __init__(self, schema: Schema) -> None:
        self.as_sent = [at for at, one in enumerate(schema.features) if one.travels_as_sent]
        self.schema, self.validator = schema, Validator(schema, keep_sent=bool(self.as_sent))
        # Schemas that agree on this make the same tensors of any rows that they both accept.
        self.reading = [feature.model_dump(exclude=_NOT_READING) for feature in schema.features]
        self.texts: dict[int, _Levels | _Times] = {
            column: _Levels(feature) if isinstance(feature, Category) else _Times()
            for column, feature in enumerate(schema.features)
            if not (feature.numeric or feature.travels_as_sent)
        }
        self.row_bytes = sum(texts.widest for texts in self.texts.values())
        self.row_bytes += 8 * sum(feature.numeric for feature in schema.features)
        # JSON may spell a character in 6 bytes.
        names = sum(_TENSOR_BYTES + 6 * len(name) for name in schema.names)
        self.head_bytes = _ENVELOPE_BYTES + names


class Encoded:
    """Validated rows, any run of which can be sent. Raises `InvalidInput`."""

    def __init__(self, rows: Any, codec: Codec) -> None:
        valid, schema = to_rows(rows, codec.validator), codec.schema
        self.count, self._matrix, self._codec = valid.count, valid.matrix, codec
        self._doubtful: dict[int, dict[int, bytes]] = {}
        self._head_bytes = codec.head_bytes
        for (row, column), value in (valid.doubtful or {}).items():
            packed = codec.texts[column].pack_as_sent(value)
            self._doubtful.setdefault(column, {})[row] = packed
            self._head_bytes += len(packed)
        sent = valid.sent or {}
        self._as_sent = {at: _packed(schema.features[at], sent[at]) for at in codec.as_sent}
        self._row_bytes = codec.row_bytes
        self._row_bytes += sum(max(map(len, texts)) for texts in self._as_sent.values())
        # Named rows travel by name, so that no change of order on the server can mix them up.
        self._whole = schema.numeric and MATRIX not in schema.names and _positional(rows)

    def rows_within(self, size: int) -> int:
        return max((size - self._head_bytes) // self._row_bytes, 1)

    def inputs(self, start: int, stop: int) -> list[Tensor]:
        piece, shape = self._matrix[start:stop], (stop - start, 1)
        if self._whole:
            return [Tensor(MATRIX, "FP64", (len(piece), piece.shape[1]), _pack_numbers(piece))]
        return [
            Tensor(one.name, "FP64" if one.numeric else "BYTES", shape, self._pack(at, start, stop))
            for at, one in enumerate(self._codec.schema.features)
        ]

    def _pack(self, column: int, start: int, stop: int) -> bytes:
        values = self._matrix[start:stop, column]
        if column in self._as_sent:
            return b"".join(self._as_sent[column][start:stop])
        if column not in self._codec.texts:
            return _pack_numbers(values)
        sent = self._doubtful.get(column, {}).items()
        own = {row - start: text for row, text in sent if start <= row < stop}
        return self._codec.texts[column].pack(values, own)


class _Levels:
    """A category's levels, each packed once.

    The validator keeps only as many unseen values as there can be warnings. The rest all mean the
    same to the model, and travel as a text that is too long to be any level.
    """

    def __init__(self, feature: Category) -> None:
        self._stranger = "?" * (max(map(len, feature.levels)) + 1)
        texts = (*feature.levels, "", self._stranger)  # blank is null, and `UNSEEN` is the last
        self._packed = np.array([pack_text([text]) for text in texts], dtype=object)
        self.widest = max(map(len, self._packed))

    def pack(self, codes: Matrix, unseen: Mapping[int, bytes] | None = None) -> bytes:
        places = np.where(np.isnan(codes), UNSEEN - 1, codes).astype(np.intp)
        items = self._packed[places].tolist()
        for row, text in (unseen or {}).items():
            items[row] = text
        return b"".join(items)

    def pack_as_sent(self, value: object) -> bytes:
        text = _encodable(str(value))
        if len(text) > _UNSEEN_CHARACTERS:
            text = text[:_UNSEEN_CHARACTERS] + self._stranger
        return pack_text([text])


class _Times:
    """Times go as UTC, since the validator has already applied the feature's time-zone rule."""

    widest = _TIME.itemsize

    def pack(self, seconds: Matrix, doubtful: Mapping[int, bytes] | None = None) -> bytes:
        packed = np.empty(len(seconds), _TIME)
        packed["length"], packed["zone"] = _TIME.itemsize - 4, b"Z"
        packed["text"] = np.rint(seconds * 1e6).astype("datetime64[us]")
        packed[np.isnan(seconds)] = _TIME.itemsize - 4, b" " * _TIME["text"].itemsize, b" "
        if not doubtful:
            return packed.tobytes()
        return b"".join([doubtful.get(row) or item.tobytes() for row, item in enumerate(packed)])

    def pack_as_sent(self, value: object) -> bytes:
        return pack_text([str(value)])


def _packed(feature: Feature, values: Sequence[object]) -> list[bytes]:
    @lru_cache(maxsize=None, typed=True)
    def pack(value: object) -> bytes:
        blank = value is None or not str(value).strip()  # which is null
        return pack_text(["" if blank else _encodable(feature.as_text(value))])

    return [*map(pack, values)]


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _pack_numbers(values: Matrix) -> bytes:
    return values.astype("<f8", copy=False).tobytes()


def _positional(rows: Any) -> bool:
    if isinstance(rows, np.ndarray):
        return rows.dtype.kind in "fiu"
    return isinstance(rows, list | tuple) and isinstance(rows[0], list | tuple | int | float)
