"""Turning pydantic's errors about rows into messages that name the row and the feature."""

import math
from collections.abc import Sequence, Set
from functools import lru_cache, partial
from typing import Any

from pydantic_core import ValidationError, core_schema

from mlpserve.errors import InvalidInput, Remark, nearest, quote
from mlpserve.features.schema import Schema

MAX_DETAILS = 20


class Faults:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        # The search is slow among many features, and a mistaken client repeats its keys.
        self._nearest = lru_cache(256)(partial(nearest, known=schema.names))

    def check_names(self, names: Set[Any], row: int | None = None) -> None:
        schema = self._schema
        unknown = sorted(map(str, names - {*schema.names} - schema.ignored))
        absent = [f.name for f in schema.features if f.name not in names and not f.optional]
        if unknown or absent:
            faults = [self._unknown(row, key) for key in unknown[:MAX_DETAILS]]
            faults += [Remark(row, name, "is required") for name in absent]
            raise InvalidInput.of(faults[:MAX_DETAILS], len(unknown) + len(absent))

    def of_rows(self, error: ValidationError, rows: Sequence[Any], first: int) -> InvalidInput:
        """`rows` is the piece that pydantic refused, which starts at the row `first`."""
        names = self._schema.names
        # A misspelt key is also a missing feature; the misspelling says more, so it goes first.
        errors = sorted(
            error.errors(include_url=False),
            key=lambda found: (found["loc"][0], found["type"] != "extra_forbidden"),
        )
        faults: dict[Remark, None] = {}
        for found in errors[:MAX_DETAILS]:
            index, *inner = found["loc"]
            row, key = int(index), inner[0] if inner else None
            if found["type"] == "too_long" or (found["type"] == "missing" and type(key) is int):
                size = len(rows[row])
                fault = Remark(first + row, None, f"has {size} values for {len(names)} features")
            elif key is None:
                form = "an object" if isinstance(rows[0], dict) else "a list"
                wanted = f"{form} like the first row" if row else "an object or a list"
                fault = Remark(first + row, None, f"must be {wanted}, not {quote(rows[row])}")
            elif found["type"] in ("extra_forbidden", "invalid_key"):
                fault = self._unknown(first + row, str(key))
            else:
                column = key if isinstance(key, int) else names.index(key)
                feature = self._schema.features[column]
                cause = "is required" if found["type"] == "missing" else feature.fault(found)
                fault = Remark(first + row, names[column], cause)
            faults[fault] = None
        return InvalidInput.of([*faults], len(faults) + len(errors[MAX_DETAILS:]))

    def _unknown(self, row: int | None, key: str) -> Remark:
        return Remark(row, key[:200], f"no such feature{self._nearest(key[:200])}")


def named_schema(schema: Schema, cells: list[core_schema.CoreSchema]) -> core_schema.CoreSchema:
    fields = {
        feature.name: core_schema.typed_dict_field(
            core_schema.with_default_schema(cell, default=math.nan) if feature.optional else cell,
            required=not feature.optional,
        )
        for feature, cell in zip(schema.features, cells, strict=True)
    }
    ignored = core_schema.typed_dict_field(core_schema.any_schema(), required=False)
    return core_schema.typed_dict_schema(
        fields | dict.fromkeys(schema.ignored, ignored), extra_behavior="forbid"
    )
