"""Quick readers for JSON that holds only plain values. They never word an error.

Each returns None for anything else, and the caller then takes the general route through the same
validator. So a request gets the same answer, or the same message, whichever route it takes.
"""

import re
import secrets
import struct
import threading
from itertools import starmap
from operator import itemgetter
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import simdjson
from msgspec.structs import astuple

from mlpserve.errors import InvalidInput
from mlpserve.features.encoded import Column, Matrix
from mlpserve.features.ids import MAX_ID_CHARACTERS
from mlpserve.features.validator import Rows, Validator

Signature = Literal["", "serving_default"]

_FEW_VALUES = 200  # below this, NumPy's fixed costs outweigh its speed
# Any JSON value that orjson reads in the same way, which it does not for a longer integer.
_Integer = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Scalar = str | bool | _Integer | float | None
_Id = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_CHARACTERS)] | _Integer


class NamedRows:
    """Reads `{"instances": [{...}]}` into a struct type made for one model, with no dicts."""

    def __init__(self, validator: Validator) -> None:
        self._validator, self._features = validator, validator.schema.features
        self._pack = struct.Struct(f"{validator.width}d").pack
        self._few_rows = max(_FEW_VALUES // validator.width, 1)
        self._short_bytes = 3 * validator.max_rows  # too few for too many rows, even of `{},`
        fields: list[tuple[str, Any, Any]] = []
        for at, feature in enumerate(self._features):
            kind = (float | None if feature.takes_null else float) if feature.numeric else _Scalar
            default = None if feature.optional else msgspec.NODEFAULT
            fields.append((f"f{at}", kind, msgspec.field(name=feature.name, default=default)))
        for at, name in enumerate(validator.schema.ignored):
            fields.append((f"ignored{at}", _Scalar, msgspec.field(name=name, default=None)))
        self._drop_ignored = (
            itemgetter(slice(validator.width)) if validator.schema.ignored else None
        )
        strict: dict[str, Any] = {"forbid_unknown_fields": True, "gc": False, "kw_only": True}
        try:
            row: Any = msgspec.defstruct("Row", fields, **strict)
        except ValueError:  # a name holds a character that JSON escapes
            row = None
        body: Any = [
            ("instances", list[row]),
            ("signature_name", Signature, ""),
            ("ids", list[_Id] | None, None),
        ]
        self._decode: Any = msgspec.json.Decoder(msgspec.defstruct("Body", body, **strict)).decode

    def read(self, body: bytes) -> Rows | None:
        validator = self._validator
        if len(body) > self._short_bytes and body.count(b"{") > validator.max_rows:
            return None
        try:
            request = self._decode(body)
            if len(instances := request.instances) == 1:
                valid = validator.rows((astuple(instances[0])[: validator.width],))
            else:
                valid = self._validate(instances)
        except (ValueError, TypeError, InvalidInput):
            return None
        if (ids := request.ids) is not None:
            if len(ids) != valid.count:
                return None
            valid.ids = ids if len(ids) == 1 and type(ids[0]) is str else [*map(str, ids)]
        return valid

    def _validate(self, instances: list[Any]) -> Rows:
        values = map(astuple, instances)
        rows = [*(map(self._drop_ignored, values) if self._drop_ignored else values)]
        if len(rows) <= self._few_rows:
            return self._validator.rows(rows)
        if self._validator.numeric:
            try:
                packed = b"".join(starmap(self._pack, rows))
                return self._validator.matrix(np.frombuffer(packed).reshape(len(rows), -1))
            except struct.error:  # a null
                pass
        columns: dict[str, Column] = {
            feature.name: np.fromiter(values, np.float64, len(rows)) if feature.numeric else values
            for feature, values in zip(self._features, zip(*rows, strict=True), strict=True)
        }
        return self._validator.columns(columns)


_DATA = re.compile(rb'"data"\s*:\s*\[')
LONG_BYTES = 2048  # a shorter list is as quickly read by orjson
_REUSED_BYTES = 1 << 19  # a parser keeps buffers of many times the longest text that it has read
MARK = 2**56 + secrets.randbits(56)  # so that no number in a request is taken for a cut list
_parsers = threading.local()


def cut_numbers(body: bytes) -> tuple[bytes, list[Matrix]]:
    """Take each long, flat list of numbers out of a request's JSON tensors.

    Returns the JSON with the number `MARK + N` in place of list N, and the lists as arrays.
    """
    kept, arrays, start, at = [], list[Matrix](), 0, 0
    while (key := _DATA.search(body, at)) and (at := body.find(b"]", key.end()) + 1):
        opening = key.end() - 1
        # simdjson would flatten a nested list, and so hide a ragged one.
        if at - opening < LONG_BYTES or body.find(b"[", key.end(), at) >= 0:
            continue
        if (array := _numbers(memoryview(body)[opening:at])) is not None:
            kept += [body[start:opening], b"%d" % (MARK + len(arrays))]
            arrays.append(array)
            start = at
    return b"".join([*kept, body[start:]]), arrays


def _numbers(text: memoryview) -> Matrix | None:
    parser: Any
    if len(text) > _REUSED_BYTES:
        parser = simdjson.Parser()
    elif (parser := getattr(_parsers, "parser", None)) is None:
        parser = _parsers.parser = simdjson.Parser()
    try:
        return np.frombuffer(parser.parse(text).as_buffer(of_type="d"))
    except (ValueError, TypeError, RuntimeError):  # a null, text, or a number out of range
        return None
