"""Matching the columns of a file or frame to the names that a model or a recipe uses."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from mlpserve.errors import InvalidInput, quote

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u200b\ufeff]")


def tidy(heading: str) -> str:
    """A heading without padding, line breaks or control characters."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub(" ", heading).split()))


def fold(heading: str) -> str:
    return unicodedata.normalize("NFKC", tidy(heading)).casefold()


def match(wanted: Iterable[str], headings: Sequence[str]) -> dict[str, int]:
    """The place of each wanted name that is there: as spelt, or else in another letter case.

    Raises `InvalidInput` where two headings fit a name equally well.
    """
    names = [*wanted]
    places: dict[str, int] = {}
    for spelling in (str, tidy, fold):
        free: dict[str, list[int]] = {}
        taken = set(places.values())
        for place, heading in enumerate(headings):
            if place not in taken:
                free.setdefault(spelling(heading), []).append(place)
        for name in names:
            found = [] if name in places else free.pop(spelling(name), [])
            if len(found) > 1:
                raise InvalidInput(
                    f"columns {found[0] + 1} and {found[1] + 1} are both named {quote(name)}"
                )
            places.update((name, place) for place in found)
        if len(places) == len(names):
            break
    return places
