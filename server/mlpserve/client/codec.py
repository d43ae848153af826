"""Validates a caller's rows, and packs them as binary tensors.

The rows pass through the model's own validator. They are therefore read exactly as a local model
reads them, errors are found before anything is sent, and unused columns never leave the process.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpserve.errors import InvalidInput
from mlpserve.features.encoded import UNSEEN, Matrix
from mlpserve.features.ids import read_ids
from mlpserve.features.kinds import Category, Feature, Time
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Rows, Validator
from mlpserve.protocol.tensors import IDS, MATRIX, Tensor, pack_text
from mlpserve.scoring.frames import to_rows

_TIME = np.dtype([("length", "<u4"), ("text", "S26"), ("zone", "S1")])
_MAX_ENVELOPE_BYTES = 512  # in a request, besides its inputs
_MAX_TENSOR_HEAD_BYTES = 112  # in an input, besides its name and values
_UNSEEN_CHARACTERS = 200  # more than a warning shows
_NULL = pack_text([""])

_IGNORED_FIELDS = {"nullable", "optional", "seen", "minimum", "maximum", "parts", "weights"}
_IGNORED_FIELDS |= {"effects", "day_effects", "latest", "whole", "of_time"}


class Codec:
    """One schema's validator and packers. It never changes, so any thread may use it."""

    def __init__(self, schema: Schema) -> None:
        # Two schemas with equal parsing rules make the same tensors of any rows that both accept.
        self.parsing_rules = [
            feature.model_dump(exclude=_IGNORED_FIELDS) for feature in schema.features
        ]
        texts = {at: one for at, one in enumerate(schema.features) if not one.numeric}
        self.packers = {at: _PACKERS[one.packing](one) for at, one in texts.items()}
        kept = {one.name for one in texts.values() if one.packing != "instant"}
        self.schema, self.validator = schema, Validator(schema, keep_sent=kept)
        # JSON may spell a character in 6 bytes.
        names = sum(_MAX_TENSOR_HEAD_BYTES + 6 * len(name) for name in (*schema.names, IDS))
        self.head_bytes = _MAX_ENVELOPE_BYTES + names


class Encoded:
    """Validated rows, any slice of which can be sent. Raises `InvalidInput`."""

    def __init__(self, rows: Any, codec: Codec, ids: Any = None) -> None:
        valid, schema = to_rows(rows, codec.validator), codec.schema
        self.count, self._matrix, self._codec = valid.count, valid.matrix, codec
        self._overrides = {at: packer.overrides(valid, at) for at, packer in codec.packers.items()}
        self._row_bytes = 8 * (len(schema.features) - len(codec.packers))
        for at, packer in codec.packers.items():
            self._row_bytes += max(
                packer.widest, max(map(len, self._overrides[at].values()), default=0)
            )
        self._ids = None if ids is None else read_ids(ids, self.count)
        if self._ids:
            if IDS in schema.names:
                raise InvalidInput(f'the feature "{IDS}" takes the name that ids travel under')
            self._row_bytes += 4 + max(map(len, map(str.encode, self._ids)))
        # Named rows are sent by name, so a change of order on the server cannot mix up features.
        self._as_matrix = schema.numeric and MATRIX not in schema.names and _positional(rows)

    def rows_within(self, size: int) -> int:
        return max((size - self._codec.head_bytes) // self._row_bytes, 1)

    def inputs(self, start: int, stop: int) -> list[Tensor]:
        piece, shape = self._matrix[start:stop], (stop - start, 1)
        if self._as_matrix:
            inputs = [Tensor(MATRIX, "FP64", (len(piece), piece.shape[1]), _pack_numbers(piece))]
        else:
            inputs = [
                Tensor(name, "BYTES", shape, self._pack_text(at, column, start))
                if at in self._overrides
                else Tensor(name, "FP64", shape, _pack_numbers(column))
                for at, (name, column) in enumerate(
                    zip(self._codec.schema.names, piece.T, strict=True)
                )
            ]
        if self._ids:
            inputs.append(Tensor(IDS, "BYTES", shape, pack_text(self._ids[start:stop])))
        return inputs

    def _pack_text(self, at: int, column: Matrix, start: int) -> bytes:
        packer, overrides = self._codec.packers[at], self._overrides[at]
        if not overrides and isinstance(packer, _TimePacker):
            return packer.records(column).tobytes()
        items = packer.items(column)
        return b"".join(
            map(overrides.get, range(start, start + len(items)), items) if overrides else items
        )


class _TextPacker:
    """Packs values as written, since their encoding is lossy. Repeated values are packed once."""

    widest = len(_NULL)

    def __init__(self, feature: Feature) -> None:
        self._feature = feature

    def items(self, encoded: Matrix) -> list[bytes]:
        return [_NULL] * len(encoded)

    def overrides(self, valid: Rows, at: int) -> dict[int, bytes]:
        return dict(enumerate(map(lru_cache(None, typed=True)(self._pack), (valid.sent or {})[at])))

    def _pack(self, value: object) -> bytes:
        blank = value is None or not str(value).strip()  # which is null
        return _NULL if blank else pack_text([_encodable(self._feature.as_text(value))])


class _LevelPacker:
    """Packs each of a category's levels once. Unseen values are sent as written."""

    def __init__(self, feature: Category) -> None:
        self._feature, self._suffix = feature, "?" * (max(map(len, feature.levels)) + 1)
        self._packed = np.array([*(pack_text([one]) for one in feature.levels), _NULL], object)
        self.widest = max(map(len, self._packed))

    def items(self, encoded: Matrix) -> list[bytes]:
        places = np.where(np.isnan(encoded), UNSEEN, encoded).astype(np.intp)  # -1 picks the null
        found: list[bytes] = self._packed[places].tolist()
        return found

    def overrides(self, valid: Rows, at: int) -> dict[int, bytes]:
        sent, unseen = (valid.sent or {})[at], np.flatnonzero(valid.matrix[:, at] == UNSEEN)
        return {row: self._pack(sent[row]) for row in unseen.tolist()}

    def _pack(self, value: object) -> bytes:
        text = _encodable(self._feature.as_text(value))
        if len(text) > _UNSEEN_CHARACTERS:  # Once truncated, it must still match no level.
            text = text[:_UNSEEN_CHARACTERS] + self._suffix
        return pack_text([text])


class _TimePacker:
    """Packs times as ISO 8601, after the validator has applied the feature's time-zone rule."""

    widest = _TIME.itemsize

    def __init__(self, feature: Time) -> None:
        self._zone = b"Z" if feature.utc else b" "

    def records(self, seconds: Matrix) -> NDArray[np.void]:
        packed = np.empty(len(seconds), _TIME)
        packed["length"], packed["zone"] = _TIME.itemsize - 4, self._zone
        packed["text"] = np.rint(seconds * 1e6).astype("datetime64[us]")
        packed[np.isnan(seconds)] = _TIME.itemsize - 4, b" " * _TIME["text"].itemsize, b" "
        return packed

    def items(self, encoded: Matrix) -> list[bytes]:
        found: list[bytes] = self.records(encoded).view(f"V{_TIME.itemsize}").tolist()
        return found

    def overrides(self, valid: Rows, at: int) -> dict[int, bytes]:
        """Pack as written the times that draw a warning, since the warning quotes them."""
        doubtful = (valid.doubtful or {}).items()
        return {row: pack_text([str(value)]) for (row, column), value in doubtful if column == at}


# `items` packs a column from its encoded values. `overrides` packs, by row, those that it cannot.
_PACKERS: dict[str, Callable[[Any], _TextPacker | _LevelPacker | _TimePacker]] = {
    "text": _TextPacker,
    "level": _LevelPacker,
    "instant": _TimePacker,
}


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def as_list(values: Any) -> Any:
    """Convert an array, a series, a tuple or a range to a list of plain Python values."""
    if isinstance(values, list | tuple | range):
        return [one.item() if isinstance(one, np.generic) else one for one in values]
    if hasattr(values, "to_list"):
        return as_list(values.to_list())
    return values.tolist() if isinstance(values, np.ndarray) else values


def _pack_numbers(values: Matrix) -> bytes:
    return values.astype("<f8", copy=False).tobytes()


def _positional(rows: Any) -> bool:
    if isinstance(rows, np.ndarray):
        return rows.dtype.kind in "fiu"
    return isinstance(rows, list | tuple) and isinstance(rows[0], list | tuple | int | float)
