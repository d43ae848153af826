"""The models folder: `NAME/VERSION/` bundles, and beside them a file that names the live one."""

import fcntl
import os
import re
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveInt, ValidationError

from mlpserve.base.atomic_write import replacing, writing_to
from mlpserve.base.frozen import Frozen
from mlpserve.bundles.bundle import MANIFEST, Bundle
from mlpserve.errors import InvalidBundle, InvalidInput, ModelNotFound, nearest, quote

LIVE = "live.json"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
VERSION = re.compile(r"[1-9][0-9]{0,17}")

_HISTORY = 20
_STAGING = ".staging-"
_ABANDONED_SECONDS = 3600


class Canary(Frozen):
    version: PositiveInt
    share: float = Field(gt=0, lt=1)


class Live(Frozen):
    version: PositiveInt | None  # None while no version has been fit to go live
    previous: tuple[PositiveInt, ...] = ()  # versions that were live before, the latest first
    canary: Canary | None = None

    @property
    def named(self) -> set[int]:
        canary = self.canary.version if self.canary else None
        return {*filter(None, (self.version, *self.previous, canary))}

    def as_file(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode() + b"\n"

    def promoted(self, version: int) -> "Live":
        earlier = [past for past in (self.version, *self.previous) if past and past != version]
        return Live(version=version, previous=tuple(earlier[:_HISTORY]))


class LiveUnknown(InvalidBundle):
    """A model has no live-version file, and its versions do not show which should be live."""

    @classmethod
    def at(cls, store: "Store", name: str) -> Self:
        remedy = f"copy it too, or run `mlpserve models promote {name} VERSION`"
        return cls(f"{store}/{name} has no {LIVE}: {remedy}")


def check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise InvalidInput(
            f"{quote(name)} cannot name a model: use up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    return name


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return str(self.root)

    def names(self) -> list[str]:
        """Models with at least one version. A folder that cannot be read counts as empty."""
        return sorted(name for name in _folders(self.root, NAME) if self.versions(name))

    def versions(self, name: str) -> list[int]:
        return sorted(map(int, _folders(self.root / check_name(name), VERSION)))

    def path(self, name: str, version: int) -> Path:
        return self.root / check_name(name) / str(version)

    def open(self, name: str, version: int) -> Bundle:
        versions = self._known_versions(name)
        if version not in versions:
            known = ", ".join(map(str, versions[-10:]))
            raise ModelNotFound(f"model {quote(name)} has no version {version}; it has {known}")
        return Bundle.open(self.path(name, version))

    def written_live(self, name: str) -> Live | None:
        """The live-version file, if there is one. Raises `InvalidBundle` if it is unreadable."""
        path = self.root / check_name(name) / LIVE
        try:
            return Live.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValidationError):
            raise InvalidBundle(
                f"{path} cannot be read; `mlpserve models promote {name} VERSION --force` "
                "writes it anew"
            ) from None

    def live(self, name: str) -> Live | None:
        """The live-version file or, without one, a lone good version. Raises `InvalidBundle`."""
        if written := self.written_live(name):
            return written
        if version := self.implied_live(name, self.versions(name)):
            with suppress(InvalidBundle):
                self.open(name, version)
                return Live(version=version)
        return None

    def implied_live(self, name: str, versions: Collection[int]) -> int | None:
        """The live version where no file names it. Of several, any may never have been promoted."""
        if len(versions) > 1:
            raise LiveUnknown.at(self, name)
        return next(iter(versions), None)

    def resolve(self, model: str) -> tuple[Bundle, str | None]:
        """Open `name`, `name:version` or a bundle's path.

        For a bare name, also a sentence for the user: which version it is, and if a newer waits.
        """
        name, colon, version = model.partition(":")
        if NAME.fullmatch(name) and VERSION.fullmatch(version):
            return self.open(name, int(version)), None
        if not (NAME.fullmatch(model) and self.versions(model)):
            if (Path(model) / MANIFEST).exists():
                return Bundle.open(Path(model)), None
            if colon or not NAME.fullmatch(model):
                forms = "NAME, NAME:VERSION or a bundle's path, such as models/NAME/1"
                raise ModelNotFound(f"{quote(model)} is not {forms}")
        newest, live = self._known_versions(name)[-1], self.live(name)
        if live and not live.version:
            raise ModelNotFound(
                f"no version of {quote(name)} is live; ask for {name}:{newest}, or run "
                f"`mlpserve models promote {name} {newest}`"
            )
        bundle = self.open(name, (live and live.version) or newest)
        note = f"Using {name}:{bundle.version}, the live version."
        if newest > int(bundle.version):
            note += f" Version {newest} is newer, but not live: ask for {name}:{newest}."
        return bundle, note

    def folder(self, name: str) -> Path:
        """The model's folder, made if need be."""
        folder = self.root / check_name(name)
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    @contextmanager
    def stage(self, name: str) -> Iterator[Path]:
        """A hidden folder to build a bundle in. It is removed unless `publish` has taken it."""
        folder = self.root / f"{_STAGING}{check_name(name)}-{uuid.uuid4().hex}"
        with writing_to(self.root):
            folder.mkdir(parents=True)
        self._remove_abandoned()
        try:
            with _opened(folder) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, staged: Path, name: str, may_go_live: bool = True) -> Bundle:
        """Make a sealed folder the next version. It goes live only if no other version is."""
        Bundle.open(staged)
        for path in (*staged.rglob("*"), staged):
            _flush(path)
        self.folder(name)
        with self.locked(name):
            versions, live, unknown = self.versions(name), None, False
            try:
                live = self.live(name)
            except InvalidBundle:
                unknown = True
            # A number that has been live is never used again, even if its folder was deleted.
            version = max([*versions, *(live.named if live else ())], default=0) + 1
            # Written first: with no such file, a lone version is live, and of two neither is.
            if not (versions and unknown):
                first = Live(version=version if may_go_live else None)
                self.write_live(name, live if live and live.version and versions else first)
            staged.rename(self.path(name, version))
            _flush(self.root / name)
        return self.open(name, version)

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Exclude other writers of this model. Readers need no lock: every change is a rename."""
        folder = self.root / check_name(name)
        with writing_to(folder), (folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def write_live(self, name: str, live: Live) -> None:
        """Call while `locked`."""
        with replacing(self.root / name / LIVE) as file:
            file.write(live.as_file())
        _flush(self.root / name)

    def _remove_abandoned(self) -> None:
        """What killed runs staged. The age covers a run whose lock this machine cannot see."""
        for folder in self.root.glob(f"{_STAGING}*/"):
            with suppress(OSError), _opened(folder) as descriptor:
                if time.time() - os.fstat(descriptor).st_mtime > _ABANDONED_SECONDS:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)

    def _known_versions(self, name: str) -> list[int]:
        if versions := self.versions(name):
            return versions
        hint = nearest(name, self.names())
        raise ModelNotFound(f"there is no model {quote(name)} in {self}{hint}")


def _folders(parent: Path, pattern: re.Pattern[str]) -> list[str]:
    try:
        with os.scandir(parent) as entries:
            return [e.name for e in entries if pattern.fullmatch(e.name) and e.is_dir()]
    except OSError:
        return []


def _flush(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    """A file's or a folder's descriptor."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
