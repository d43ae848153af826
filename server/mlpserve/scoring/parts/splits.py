"""The input files, and the share of one that a task reads."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from mlpserve.buckets import is_url
from mlpserve.buckets.entry import Entry
from mlpserve.errors import InvalidInput
from mlpserve.scoring.parts.places import Fetch, Place, place_at
from mlpserve.scoring.scorer import Inputs
from mlpserve.tables import Source
from mlpserve.tables.folders import Partition, tables_among
from mlpserve.tables.formats import parquet

_TAIL_BYTES = 8  # a Parquet file ends in its footer's length, and then in its magic number


@dataclass(frozen=True)
class Split:
    """A whole file, or some row groups of a Parquet file. It becomes one part of the output."""

    place: Place
    key: str
    entry: Entry
    partition: Partition
    row_groups: range | None = None

    @property
    def label(self) -> str:
        return self.key if str(self.place) == "." else f"{self.place}/{self.key}"

    @property
    def is_parquet(self) -> bool:
        return self.key.lower().endswith((".parquet", ".pq"))

    @contextmanager
    def opened(self, inputs: Inputs) -> Iterator[Source]:
        with self.place.reading(self.key, self.entry) as (path, fetch):
            if self.row_groups is None:
                fetch(range(self.entry.size))
            else:
                for span in self._spans(path, fetch)[self.row_groups.start : self.row_groups.stop]:
                    fetch(span)
            yield Source(
                path, inputs.options, inputs.expected, self.partition, self.label, self.row_groups
            )

    def divided(self, most_bytes: int) -> list["Split"]:
        """Runs of row groups, each within `most_bytes` unless one group alone is larger."""
        with self.place.reading(self.key, self.entry) as (path, fetch):
            spans = self._spans(path, fetch)
        starts, size = [0], 0
        for group, span in enumerate(spans):
            if size and size + len(span) > most_bytes:
                starts.append(group)
                size = 0
            size += len(span)
        if len(starts) == 1:
            return [self]
        runs = zip(starts, [*starts[1:], len(spans)], strict=True)
        return [replace(self, row_groups=range(*run)) for run in runs]

    def _spans(self, path: Path, fetch: Fetch) -> list[range]:
        """Where each row group lies. If the footer is unreadable, scoring the file says why."""
        size = self.entry.size
        with suppress(InvalidInput, OSError), path.open("rb") as file:
            fetch(range(min(size, len(parquet.MAGIC))))
            fetch(range(tail := max(size - _TAIL_BYTES, 0), size))
            file.seek(tail)
            length, magic = int.from_bytes(file.read(4), "little"), file.read(4)
            if magic == parquet.MAGIC:
                fetch(range(max(tail - length, 0), tail))
                return parquet.row_group_spans(path)
        return []


def input_files(location: str) -> tuple[list[Split], list[str]]:
    """The tables at a path or URL, in order, and a note of any other files. Nothing is read."""
    place, name = place_at(location), PurePath(location).name
    if entries := place.entries():
        tables, notes = tables_among(str(place), name, map(PurePath, entries))
        return [Split(place, str(f), entries[str(f)], keys) for f, keys in tables.items()], notes
    parent = str(place).rpartition("/")[0] if is_url(location) else str(PurePath(location).parent)
    if not parent.endswith(":/") and not Path(location).expanduser().is_dir():
        place = place_at(parent)
        if entry := place.entry(name):
            return [Split(place, name, entry, {})], []
    raise InvalidInput(f"there is no table at {location}")
