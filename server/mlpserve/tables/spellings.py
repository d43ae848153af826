"""What is settled once for each column of a file, so that all of its pieces are read alike."""

from typing import Literal

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.spelling.numbers import unit_key

# An "assumed mark" is a decimal mark that was used although none of the column's cells showed it.
Aspect = Literal["mark", "assumed mark", "unit", "order"]
Spellings = dict[tuple[str, Aspect], str]

_CONFLICTS = {
    "mark": "the decimal mark {} and others with {}; say which is right with --decimal",
    "unit": "the unit {} and others with {}; write the column in one unit",
    "order": "the date order {} and others with {}; say which is right with --date-order",
}


def shown(spellings: Spellings) -> Spellings:
    """Only what cells have shown."""
    return {key: value for key, value in spellings.items() if key[1] != "assumed mark"}


def merged(label: str, *pieces: Spellings) -> Spellings:
    """The spellings of the file `label`. Raises `InvalidInput` if its pieces were read unalike."""
    first: dict[tuple[str, str], str] = {}
    for (name, aspect), value in (item for piece in pieces for item in piece.items()):
        topic = aspect.removeprefix("assumed ")
        known = first.setdefault((name, topic), value)
        if known != value and (topic != "unit" or unit_key(known) != unit_key(value)):
            conflict = _CONFLICTS[topic].format(quote(known), quote(value))
            raise InvalidInput(f"{label}, column {quote(name)}: some rows read with {conflict}")
    return {key: value for piece in reversed(pieces) for key, value in piece.items()}
