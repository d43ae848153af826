"""What a row's cells may hold, as pydantic schemas, and the wording of each fault."""

import math
from collections.abc import Sequence, Set
from functools import lru_cache, partial
from typing import Any

import numpy as np
from pydantic_core import ErrorDetails, ValidationError, core_schema

from mlpserve.errors import InvalidInput, Remark, nearest, quote
from mlpserve.features.encoded import FLOAT32_MAX
from mlpserve.features.kinds import Feature, Number
from mlpserve.features.kinds.number import in_any_width
from mlpserve.features.schema import Schema

MAX_DETAILS = 20
_NO_NULL = "null is not allowed, since training never saw this feature missing"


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
                cause = cause_of(self._schema.features[column], found)
                fault = Remark(first + row, names[column], cause)
            faults[fault] = None
        return InvalidInput.of([*faults], len(faults) + len(errors[MAX_DETAILS:]))

    def _unknown(self, row: int | None, key: str) -> Remark:
        return Remark(row, key[:200], f"no such feature{self._nearest(key[:200])}")


def limits_of(feature: Feature) -> tuple[float, float]:
    return feature.limits if isinstance(feature, Number) else (-FLOAT32_MAX, FLOAT32_MAX)


def cell_schema(feature: Feature) -> core_schema.CoreSchema:
    if isinstance(feature, Number):
        low, high = limits_of(feature)
        number = core_schema.float_schema(strict=True, allow_inf_nan=False, ge=low, le=high)
        cell = core_schema.nullable_schema(number) if feature.takes_null else number
        if not feature.markers:
            return cell
        unmark = partial(_unmarked, in_any_width(feature.markers))
        return core_schema.no_info_before_validator_function(unmark, cell)

    def encode(value: object) -> float:
        # Blank text is null, as an empty cell is: a BYTES tensor has no other way to say it.
        if value is not None and not (isinstance(value, str) and not value.strip()):
            return feature.encode(value)
        if feature.takes_null:
            return math.nan
        raise ValueError(_NO_NULL)

    return core_schema.no_info_plain_validator_function(encode)


def _unmarked(markers: tuple[float, ...], value: object) -> object:
    number = isinstance(value, float | int | np.number) and not isinstance(value, bool)
    return None if number and value in markers else value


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


def cause_of(feature: Feature, found: ErrorDetails) -> str:
    value, (low, high) = found["input"], limits_of(feature)
    match found["type"]:
        case "missing":
            return "is required"
        case "value_error":
            return str(found["ctx"]["error"])
        case "finite_number":
            return f"{quote(value)} is not a finite number"
        case "greater_than_equal" if low > -FLOAT32_MAX:
            return f"{quote(value)} is below the limit {quote(low)}"
        case "less_than_equal" if high < FLOAT32_MAX:
            return f"{quote(value)} is above the limit {quote(high)}"
        case "greater_than_equal" | "less_than_equal":
            return f"{quote(value)} is beyond the range of float32"
        case _:
            return _NO_NULL if value is None else f"{quote(value)} is not a number"
