"""A models folder in a bucket. It is read through a mirror, and written by conditional puts."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from mlpserve.buckets.bucket import Bucket, Revision
from mlpserve.buckets.mirror import Mirror, cache_folder
from mlpserve.bundles.bundle import MANIFEST, Bundle
from mlpserve.bundles.store import LIVE, VERSION, Live, LiveUnknown, Store, check_name
from mlpserve.errors import InvalidBundle, Unavailable

_CLAIMS = ".claims"


class _Overtaken(Unavailable):
    """Another writer changed the live version first."""


class BucketStore(Store):
    """`root` is the mirror, which is brought up to date before the first read and each write."""

    def __init__(self, url: str) -> None:
        self.bucket = Bucket(url)
        super().__init__(cache_folder(self.bucket))
        self.mirror = Mirror(self.bucket, self.root)
        self._synced = False
        self._live_before: Revision | None = None

    def __str__(self) -> str:
        return str(self.bucket)

    def names(self) -> list[str]:
        self._sync_once()
        return super().names()

    def versions(self, name: str) -> list[int]:
        self._sync_once()
        return super().versions(name)

    def open(self, name: str, version: int) -> Bundle:
        if version not in self.versions(name) and f"{name}:{version}" in self.mirror.faults:
            raise InvalidBundle(self.mirror.faults[f"{name}:{version}"])
        return super().open(name, version)

    def written_live(self, name: str) -> Live | None:
        self._sync_once()
        return super().written_live(name)

    def publish(self, staged: Path, name: str, may_go_live: bool = True) -> Bundle:
        """Upload a bundle as the next version. It goes live only if no other version is."""
        bundle = Bundle.open(staged)
        version = self._claim(check_name(name))
        for file in bundle.manifest.checksums:
            self.bucket.write(f"{name}/{version}/{file}", bundle.read(file))
        # Written first: with no such file, a lone version is live, and of two neither is.
        with suppress(_Overtaken, LiveUnknown), self.locked(name):
            if self._live_before is None:
                self.write_live(name, self.live(name) or Live(version=None))
        self.bucket.write(f"{name}/{version}/{MANIFEST}", staged / MANIFEST)
        with suppress(_Overtaken, InvalidBundle), self.locked(name):
            live = self.live(name)
            if may_go_live and not (live and live.version):
                self.write_live(name, Live(version=version))
        return self.open(name, version)

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """A bucket has no locks. Instead, `write_live` fails if another writer has come between."""
        self._live_before = self.bucket.revision(f"{check_name(name)}/{LIVE}")
        self._sync()
        yield

    def write_live(self, name: str, live: Live) -> None:
        written = self.bucket.replace(f"{name}/{LIVE}", live.as_file(), self._live_before)
        self._synced = False
        if not written:
            raise _Overtaken(
                f"someone else has just changed which version of {name} is live in {self}, so "
                "this change was not made; see `mlpserve models list`, and try again"
            )
        with suppress(Unavailable):  # the change is made, whether or not the mirror learns of it
            self._sync()

    def _claim(self, name: str) -> int:
        """Take a number that nobody has had. Of several writers, only one can create its object."""
        keys = [key.split("/") for key in self.mirror.sync()]
        parts = (part for key in keys if key[0] == name for part in key[1:3])
        taken = {int(part) for part in parts if VERSION.fullmatch(part)}
        with suppress(InvalidBundle):
            taken |= live.named if (live := super().written_live(name)) else set()
        token = uuid.uuid4().hex.encode()
        return next(
            version
            for version in count(max(taken, default=0) + 1)
            if self.bucket.replace(f"{name}/{_CLAIMS}/{version}", token, None)
        )

    def _sync_once(self) -> None:
        if not self._synced:
            self._sync()

    def _sync(self) -> None:
        self.mirror.sync()
        self._synced = True
