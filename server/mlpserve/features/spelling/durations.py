"""Lengths of time as people and libraries write them."""

import re

_NUMBER = r"([0-9]{1,12}(?:[.,][0-9]+)?)"
_UNITS = {
    "w|wks?|weeks?": 604_800,
    "d|days?": 86_400,
    "h|hrs?|hours?|std": 3600,
    "m|mins?|minutes?": 60,
    "s|secs?|seconds?": 1,
    "ms": 0.001,
}
_SPELT = re.compile(
    "".join(rf"(?:{_NUMBER} ?(?:{names})(?![a-z])\.?,? ?(?:and )?)?" for names in _UNITS)
    + r"(?:([0-9]{1,6}):([0-5][0-9](?:\.[0-9]+)?)(?::([0-5][0-9](?:\.[0-9]+)?))?)?"
)
# Years and months have no fixed length, so they are not taken.
_ISO = re.compile(
    rf"p(?:{_NUMBER}w)?(?:{_NUMBER}d)?(?:t(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?)?"
)
_LONGEST = 100


def seconds(text: str, minutes_first: bool = False) -> float | None:
    """Read `2h 50m`, `PT2H50M`, `2:50:00` or `1 day, 2:50:00`. None if it is no duration.

    `2:50` is hours and minutes or, with `minutes_first`, minutes and seconds.
    """
    text = re.sub(r"^([0-9]+ ?h) ?([0-5][0-9])$", r"\1 \2m", " ".join(text.lower().split()))
    body = text.removeprefix("-")
    found = len(text) <= _LONGEST and (_ISO.fullmatch(body) or _SPELT.fullmatch(body))
    if not found or not any(parts := found.groups()):
        return None
    colons = (60, 1, 0) if minutes_first and parts[-1] is None else (3600, 60, 1)
    sizes = zip(parts, (*_UNITS.values(), *colons), strict=False)
    total = sum(float(part.replace(",", ".")) * size for part, size in sizes if part)
    return total if body == text else -total
