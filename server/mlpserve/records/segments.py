"""Appending to a folder of records. A file is whole and on the disk before it gets its name."""

import os
import secrets
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mlpserve.base.atomic_write import writing_to
from mlpserve.records.layout import ID, Segment

TIMESTAMP = pa.timestamp("us", "UTC")

_MERGED_FILES = 60
_FINAL_BYTES = 1 << 19  # a file this large is not worth merging again
_MERGED_BYTES = 1 << 22
_HOUR = 3600 * 10**6  # in microseconds; no file spans two hours, so that expiry is that exact


def microseconds() -> int:
    return time.time_ns() // 1000


class SegmentWriter:
    """Writes one folder from one thread, and merges only the files that it wrote itself."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._name, self._stamp = folder, secrets.token_hex(8), 0
        self._small: list[tuple[Segment, int]] = []  # its latest files, with their sizes
        self._merged = 0  # how many of those have been merged before

    def append(self, table: pa.Table) -> int:
        """Returns the file's size. Raises `OSError`, and then leaves nothing behind."""
        self._stamp = max(microseconds(), self._stamp + 1)
        segment = Segment(self._stamp, self._stamp, self._name, self._folder)
        size = _write(table, segment)
        self._small.append((segment, size))
        return size

    def compact(self) -> None:
        """Merge small files when that is due. A failure only leaves them as they are."""
        small = self._small
        if not small:
            return
        newest, size = small[-1]
        if size >= _FINAL_BYTES or small[0][0].first // _HOUR != newest.first // _HOUR:
            self._merge(small[:-1])
            self._small, self._merged = small[-1:] if size < _FINAL_BYTES else [], 0
        elif self._merged >= _MERGED_FILES or sum(size for _, size in small) >= _MERGED_BYTES:
            self._merge(small)
            self._small, self._merged = [], 0
        elif len(small) - self._merged >= _MERGED_FILES:
            merged = self._merge(small[self._merged :])
            self._small = [*small[: self._merged], merged] if merged else []
            self._merged = len(self._small)

    def _merge(self, parts: list[tuple[Segment, int]]) -> tuple[Segment, int] | None:
        if len(parts) < 2:
            return None
        whole = parts[0][0]._replace(last=parts[-1][0].last)
        try:
            tables = [pq.ParquetFile(part.path).read(use_threads=False) for part, _ in parts]
            size = _write(pa.concat_tables(tables), whole)
            for part, _ in parts:
                part.path.unlink(missing_ok=True)
        except (OSError, pa.ArrowException):
            return None
        return whole, size


def require_writable(root: Path) -> None:
    """Make the records folder if need be. Raises `InvalidInput` if it cannot take a file."""
    with writing_to(root):
        make_private(root)
        tempfile.TemporaryFile(dir=root, prefix=".").close()


def make_private(folder: Path) -> None:
    """Make a folder and any missing parents, for their owner only."""
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync(folder.parent)


def _write(table: pa.Table, segment: Segment) -> int:
    # Encoding in memory first keeps the number of system calls, and so of waits for the GIL, low.
    buffer, path = pa.BufferOutputStream(), segment.path
    # Trying a dictionary on numbers and ids, which seldom repeat, would take most of the time.
    repeating = [f.name for f in table.schema if not pa.types.is_floating(f.type) and f.name != ID]
    pq.write_table(table, buffer, use_dictionary=repeating, write_statistics=repeating)
    content, draft = buffer.getvalue(), path.with_name(f".{path.name}.partial")
    make_private(segment.folder)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
    _sync(segment.folder)
    return len(content)


def _sync(folder: Path) -> None:
    with suppress(OSError):  # Some file systems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
