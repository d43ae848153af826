"""The tables in a folder, and the columns that `key=value` folders stand for."""

from collections.abc import Iterable
from pathlib import Path, PurePath
from urllib.parse import unquote

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput

_TEXT = (".csv", ".tsv", ".jsonl", ".ndjson")
_SUFFIXES = (*_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), ".parquet", ".pq", ".xlsx", ".xls")
_NULL = "__HIVE_DEFAULT_PARTITION__"  # as Hive, Spark, pyarrow and polars write a missing key

Partition = dict[str, str | None]


def table_files(path: Path) -> tuple[dict[Path, Partition], list[str]]:
    """The file itself, or the tables in and below a folder in order; and a note of any others."""
    if not path.is_dir():
        return {path: {}}, []
    inside = (file.relative_to(path) for file in path.rglob("*") if not file.is_dir())
    tables, notes = tables_among(str(path), path.name, inside)
    return {path / file: partition for file, partition in tables.items()}, notes


def tables_among(
    label: str, name: str, inside: Iterable[PurePath]
) -> tuple[dict[PurePath, Partition], list[str]]:
    """The same for any listing, such as a bucket's. `name` is the last part of `label`."""
    visible = sorted(file for file in inside if not any(map(_is_hidden, file.parts)))
    files = [file for file in visible if file.name.lower().endswith(_SUFFIXES)]
    if not files:
        raise InvalidInput(f"{label} holds no table: no file ends in {', '.join(_SUFFIXES)}")
    others = sorted({*visible} - {*files})
    count = counted(len(others), "file")
    notes = [f"Skipped {count} not named as a table, such as {label}/{f}." for f in others[:1]]
    return {file: _partition(name / file) for file in files}, notes


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _partition(file: PurePath) -> Partition:
    pairs = (folder.partition("=") for folder in file.parent.parts)
    return {
        unquote(key): None if value == _NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }
