"""What a listing says about one file or object."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    size: int
    tag: str  # changes whenever the content does
