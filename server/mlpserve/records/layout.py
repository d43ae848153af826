"""The records folder, whose Parquet files never change once they have their names.

    NAME/predictions/VERSION/FIRST-LAST-WRITER.parquet
    NAME/actuals/FIRST-LAST-WRITER.parquet

`WRITER` is random, so writers need no lock. `FIRST` and `LAST` are microseconds since 1970, and
rise with each of a writer's files. A merged file spans the files that it replaces, so its name
alone tells a reader to skip any of them that still exist.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlpserve.bundles.store import NAME, VERSION, check_name

ID, TIME, MODEL_VERSION, ACTUAL = "_id", "_time", "_version", "actual"
TARGET_KEY = b"mlpserve.target"  # in a file's metadata: the name of the model's target

_STEM = r"([0-9]{16})-([0-9]{16})-([0-9a-f]{16})\.parquet"
_SEGMENT = re.compile(_STEM)
DRAFT = re.compile(rf"\.{_STEM}\.partial")
_RESERVED = re.compile(r"(_id|_time|_version|prediction|lower|upper)_*")


class Segment(NamedTuple):
    """One file of records."""

    first: int
    last: int
    writer: str
    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / f"{self.first:016}-{self.last:016}-{self.writer}.parquet"


@dataclass(frozen=True)
class ModelRecords:
    """Where one model's records are."""

    root: Path
    name: str

    @property
    def actuals(self) -> Path:
        return self.root / check_name(self.name) / "actuals"

    def predictions(self, version: str) -> Path:
        return self.root / check_name(self.name) / "predictions" / version

    def versions(self) -> list[str]:
        return sorted(filter(VERSION.fullmatch, names_in(self.predictions(""))), key=int)

    def folders(self) -> list[Path]:
        return [self.actuals, *map(self.predictions, self.versions())]


def recorded_models(root: Path) -> list[ModelRecords]:
    return [ModelRecords(root, name) for name in sorted(names_in(root)) if NAME.fullmatch(name)]


def segments(folder: Path) -> list[Segment]:
    """The files that hold each of the folder's rows once, the oldest first."""
    return partition(folder)[0]


def partition(folder: Path) -> tuple[list[Segment], list[Segment]]:
    """The folder's current files, and those that a merged file has replaced."""
    matches = filter(None, map(_SEGMENT.fullmatch, names_in(folder)))
    found = [Segment(int(match[1]), int(match[2]), match[3], folder) for match in matches]
    current, replaced, reached = list[Segment](), list[Segment](), dict[str, int]()
    for segment in sorted(found, key=lambda one: (one.first, -one.last, one.writer)):
        if segment.last <= reached.get(segment.writer, -1):
            replaced.append(segment)
        else:
            current.append(segment)
            reached[segment.writer] = segment.last
    return current, replaced


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def column_of(feature: str) -> str:
    """A feature's column. One that is named like a column of ours gets a trailing underscore."""
    return f"{feature}_" if _RESERVED.fullmatch(feature) else feature


def feature_of(column: str) -> str | None:
    """The inverse of `column_of`. It is None for a column that holds no feature."""
    if not _RESERVED.fullmatch(column):
        return column
    return column[:-1] if column.endswith("_") else None
