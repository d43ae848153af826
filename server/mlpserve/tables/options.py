"""How to read a table, where the file alone does not say. Imports no table library."""

from typing import Literal, get_args

from pydantic import Field, field_validator

from mlpserve.base.frozen import Frozen
from mlpserve.features.spelling.dates import DateOrder

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class ReadOptions(Frozen):
    """Each option is worked out from the file unless it is given."""

    sheet: str | None = Field(
        None, description="A workbook's sheet; by default the first visible one."
    )
    separator: str | None = Field(
        None, description="The character between cells, `tab`, or `space` for aligned text."
    )
    encoding: str | None = Field(
        None, description="The text encoding, if it is not UTF-8, UTF-16 or cp1252."
    )
    header: bool | None = Field(None, description="Whether the first row names the columns.")
    skip_lines: int | None = Field(None, ge=0, description="How many lines lie above the table.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark: . or ,")
    date_order: DateOrder | None = Field(
        None, description=f"How to read a date like 03/04/20: {', '.join(get_args(DateOrder))}."
    )
    missing: tuple[str, ...] = Field(
        (), description="A value that means missing, such as -200. May be repeated."
    )
    damaged: Literal["stop", "missing"] = Field(
        "stop",
        description="`missing` treats unreadable cells as missing, and leaves out broken rows.",
    )
    short_rows: Literal["stop", "pad"] = Field(
        "stop", description="`pad` takes a row with too few cells to lack its last ones."
    )

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        mark = given and _SEPARATOR_NAMES.get(given, given)
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise ValueError("must be one ASCII character, tab or space")
        return mark

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str | None) -> str | None:
        try:
            "a".encode(given or "utf-8")
        except LookupError:
            raise ValueError("must name a text encoding, such as cp1250") from None
        return given

    @field_validator("missing", mode="before")
    @classmethod
    def _markers_as_text(cls, given: object) -> object:
        markers = given if isinstance(given, list | tuple) else [given]
        return [str(m) if isinstance(m, int | float) else m for m in markers]
