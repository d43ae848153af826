"""Keeping a local models folder equal to a bucket. A version enters it whole, in one rename."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from mlpserve.base.atomic_write import replacing, writing_to
from mlpserve.buckets.bucket import Bucket, Revision
from mlpserve.buckets.entry import Entry
from mlpserve.bundles.bundle import MANIFEST, Bundle
from mlpserve.bundles.store import LIVE, NAME, VERSION, Store
from mlpserve.errors import InvalidBundle, MlpserveError, Unavailable

CACHE_VARIABLE = "MLPSERVE_CACHE"

_INCOMING = ".incoming"

Files = dict[str, Entry]  # one version's objects, by their paths within it


def cache_folder(bucket: Bucket) -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "mlpserve")
    root = Path(os.environ.get(CACHE_VARIABLE) or caches).expanduser()
    return root / "buckets" / hashlib.sha256(bucket.identity.encode()).hexdigest()[:16]


class Mirror:
    """Several processes may share the folder: they change it in turn, and read it freely."""

    def __init__(self, bucket: Bucket, root: Path) -> None:
        self.bucket, self.root = bucket, root
        self.faults: dict[str, str] = {}  # why each uploaded NAME:VERSION is not in the folder
        self._local = Store(root)
        self._judged: dict[tuple[str, int], Files] = {}
        self._live: dict[str, Revision | None] = {}
        with writing_to(f"the cache {root}, which {CACHE_VARIABLE} can move"):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def sync(self) -> dict[str, Entry]:
        """Returns the bucket's entries. If it cannot be listed, nothing changes."""
        with writing_to(self.root), self._locked():
            entries = self.bucket.entries()
            uploaded = _uploaded(entries)
            shutil.rmtree(self.root / _INCOMING, ignore_errors=True)  # left by a killed process
            present = {f"{name}:{version}" for name in uploaded for version in uploaded[name]}
            self.faults = {key: why for key, why in self.faults.items() if key in present}
            failures: list[MlpserveError] = []
            for name in sorted({*uploaded, *self._local.names()}):
                try:
                    self._sync_model(name, uploaded.get(name, {}), entries.get(f"{name}/{LIVE}"))
                except Unavailable as error:  # one unreadable model must not hold up the others
                    failures.append(error)
            if failures:
                raise failures[0]
            return entries

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.root / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _sync_model(self, name: str, versions: dict[int, Files], live_entry: Entry | None) -> None:
        """All is downloaded first, then renamed in an order in which every state is safe."""
        folder, live = self.root / name, self._read_live(name, live_entry)
        cached = self._local.versions(name)
        changed = {
            version: files
            for version, files in versions.items()
            if self._judged.get((name, version)) != files
            or not (version in cached or f"{name}:{version}" in self.faults)
        }
        fetched = {v: self._fetch(name, v, files) for v, files in changed.items()}
        folder.mkdir(exist_ok=True)
        # With no such file a lone version would be live, though it was never promoted.
        if live is not None and not (folder / LIVE).exists():
            _set(folder / LIVE, live)
        for version, staged in fetched.items():
            if staged:
                self._remove(folder / str(version))
                staged.rename(folder / str(version))
            self._judged[name, version] = changed[version]
        if live is not None:
            _set(folder / LIVE, live)
        for version in {*cached} - {*versions}:
            self._remove(folder / str(version))
        if live is None:
            (folder / LIVE).unlink(missing_ok=True)

    def _read_live(self, name: str, entry: Entry | None) -> bytes | None:
        if entry is None:
            return None
        known = self._live.get(name)
        if known is None or known.entry != entry:
            known = self._live[name] = self.bucket.revision(f"{name}/{LIVE}")
        return None if known is None else known.content

    def _fetch(self, name: str, version: int, files: Files) -> Path | None:
        """A verified copy, unless the cache has the same one or the bucket's is unusable."""
        prefix, cached = f"{name}/{version}", self._local.path(name, version)
        manifest = self.bucket.read(f"{prefix}/{MANIFEST}") or b""
        self.faults.pop(f"{name}:{version}", None)
        if manifest == _content(cached / MANIFEST):
            with suppress(InvalidBundle):
                Bundle.open(cached)
                return None
        staged = self._scratch()
        (staged / MANIFEST).write_bytes(manifest)
        for file in _named_in(manifest) & files.keys() - {MANIFEST}:
            (staged / file).parent.mkdir(parents=True, exist_ok=True)
            self.bucket.download(f"{prefix}/{file}", files[file], staged / file)
        try:
            Bundle.open(staged)
        except InvalidBundle as error:
            shutil.rmtree(staged)
            place = f"{self.bucket}/{prefix}"
            self.faults[f"{name}:{version}"] = str(error).replace(str(staged), place)
            return None
        return staged

    def _remove(self, folder: Path) -> None:
        if folder.exists():
            shutil.rmtree(folder.rename(self._scratch()))

    def _scratch(self) -> Path:
        (self.root / _INCOMING).mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self.root / _INCOMING))


def _uploaded(entries: dict[str, Entry]) -> dict[str, dict[int, Files]]:
    """The versions that have a manifest, which a push writes last."""
    models: dict[str, dict[int, Files]] = defaultdict(dict)
    for key, entry in entries.items():
        name, version, file = [*key.split("/", 2), "", ""][:3]
        numbered = NAME.fullmatch(name) and VERSION.fullmatch(version)
        if numbered and f"{name}/{version}/{MANIFEST}" in entries and ".." not in file.split("/"):
            models[name].setdefault(int(version), {})[file] = entry
    return models


def _named_in(manifest: bytes) -> set[str]:
    try:
        return {*orjson.loads(manifest)["checksums"]}
    except (ValueError, LookupError, TypeError):
        return set()  # opening the bundle then says what is wrong with it


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _set(path: Path, content: bytes) -> None:
    if content != _content(path):
        with replacing(path) as file:
            file.write(content)
