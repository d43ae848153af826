"""A folder and a bucket, as the same few operations on files. Both can be pickled."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mlpserve.base import extras
from mlpserve.base.atomic_write import replacing, writing_to
from mlpserve.buckets import is_url
from mlpserve.buckets.entry import Entry
from mlpserve.errors import InvalidInput, Unavailable

if TYPE_CHECKING:
    from mlpserve.buckets.bucket import Bucket

Fetch = Callable[[range], None]  # makes a span of a file's bytes readable at its local path


class Folder:
    def __init__(self, name: str) -> None:
        self._name, self.root = name, Path(name).expanduser().resolve()
        self.address = str(self.root)

    def __str__(self) -> str:
        return str(Path(self._name))

    def entries(self) -> dict[str, Entry]:
        files = (file for file in self.root.rglob("*") if not file.is_dir())
        keys = (file.relative_to(self.root).as_posix() for file in files)
        # A file that cannot be examined stays in the list, so that reading it is an error.
        return {key: self.entry(key) or Entry(0, "") for key in keys}

    def entry(self, key: str) -> Entry | None:
        try:
            stat = (self.root / key).stat()
        except OSError:
            return None
        return Entry(stat.st_size, str(stat.st_mtime_ns))

    def read(self, key: str) -> bytes | None:
        with suppress(OSError):
            return (self.root / key).read_bytes()
        return None

    def write(self, key: str, content: bytes) -> None:
        with writing_to(str(self)):
            (self.root / key).parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.root / key) as file:
                file.write(content)

    def delete(self, keys: Sequence[str]) -> None:
        with writing_to(str(self)):
            for key in keys:
                (self.root / key).unlink(missing_ok=True)

    @contextmanager
    def reading(self, key: str, entry: Entry) -> Iterator[tuple[Path, Fetch]]:
        if not (self.root / key).is_file():
            raise InvalidInput(
                f"cannot read {self}/{key} on {os.uname().nodename}: there is no such file; with "
                "--ray, every node needs the folder at the same path"
            )
        yield self.root / key, lambda span: None
        if self.entry(key) != entry:
            raise Unavailable(f"{self}/{key} changed while it was being read")

    @contextmanager
    def creating(self, key: str) -> Iterator[Path]:
        yield self.root / key


class BucketFolder:
    """Files pass through the task's temporary folder, so that one reader and writer serve both."""

    def __init__(self, bucket: "Bucket") -> None:
        self._bucket, self.address = bucket, bucket.url

    def __str__(self) -> str:
        return self.address

    def entries(self) -> dict[str, Entry]:
        return self._bucket.entries()

    def entry(self, key: str) -> Entry | None:
        return self._bucket.entry(key)

    def read(self, key: str) -> bytes | None:
        return self._bucket.read(key)

    def write(self, key: str, content: bytes) -> None:
        self._bucket.write(key, content)

    def delete(self, keys: Sequence[str]) -> None:
        self._bucket.delete(keys)

    @contextmanager
    def reading(self, key: str, entry: Entry) -> Iterator[tuple[Path, Fetch]]:
        """The copy is a sparse file, which holds only the spans that have been fetched."""
        with _scratch(key) as path:
            with path.open("wb") as file:
                file.truncate(entry.size)
            yield path, lambda span: self._bucket.download(key, entry, path, span)

    @contextmanager
    def creating(self, key: str) -> Iterator[Path]:
        with _scratch(key) as path:
            yield path
            self._bucket.write(key, path)


Place = Folder | BucketFolder


def place_at(location: str) -> Place:
    if not is_url(location):
        return Folder(location)
    extras.require("buckets")
    from mlpserve.buckets.bucket import Bucket

    return BucketFolder(Bucket(location))


@contextmanager
def _scratch(key: str) -> Iterator[Path]:
    """A temporary path whose name ends as the key does, since that can tell a file's format."""
    with writing_to(tempfile.gettempdir()), tempfile.TemporaryDirectory(prefix="mlpserve") as name:
        yield Path(name, key.rpartition("/")[2][-100:])
