"""Opening a bundle: one version of one model, in a folder that never changes."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import orjson
from pydantic import ValidationError

from mlpserve.bundles.manifest import FORMAT, Manifest, migrated
from mlpserve.errors import InvalidBundle, quote

MANIFEST = "manifest.json"
GRAPH = "model.onnx"
KERAS = "model.keras"
RECIPE = "recipe.toml"
REPORT = "report.html"


@dataclass(frozen=True)
class Bundle:
    path: Path
    name: str
    version: str
    manifest: Manifest
    checksum: str  # of the manifest's file, which holds those of all the others

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        """Read the manifest and check every file against it. Raises `InvalidBundle`."""
        whole, text = path.absolute(), _read(path, MANIFEST)
        bundle = cls(path, whole.parent.name, whole.name, _manifest(path, text), checksum(text))
        for file in bundle.manifest.checksums:
            bundle.read(file)
        return bundle

    def graph(self) -> bytes:
        return self.read(GRAPH)

    def read(self, file: str) -> bytes:
        """A file's bytes, checked as they are read, so that what runs is what was verified."""
        if file not in self.manifest.checksums or file.startswith("/") or ".." in file.split("/"):
            raise InvalidBundle(f"{self.path}: {quote(file)} is not a part of the bundle")
        content = _read(self.path, file)
        if checksum(content) != self.manifest.checksums[file]:
            raise InvalidBundle(f"{self.path}: {file} is damaged: its checksum does not match")
        return content


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(path: Path, file: str) -> bytes:
    try:
        return (path / file).read_bytes()
    except OSError as error:
        raise InvalidBundle(f"{path}: cannot read {file}: {error.strerror}") from error


def _manifest(path: Path, text: bytes) -> Manifest:
    try:
        fields = orjson.loads(text)
        found = fields.get("format") if isinstance(fields, dict) else None
        if isinstance(found, int) and found > FORMAT:
            raise InvalidBundle(
                f"{path}: the bundle has format {found}, but this release reads up to {FORMAT}; "
                "upgrade mlpserve"
            )
        return Manifest.model_validate(migrated(fields) if found else fields)
    except orjson.JSONDecodeError as error:
        raise InvalidBundle(f"{path}: {MANIFEST} is damaged: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InvalidBundle(f"{path}: {MANIFEST} is damaged at {place}: {first['msg']}") from None
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidBundle(f"{path}: {MANIFEST} is damaged: {error!r}") from None
