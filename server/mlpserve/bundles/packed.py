"""A bundle in memory. It outlives its folder, and can be pickled for another machine."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

from mlpserve.bundles.bundle import MANIFEST, Bundle, checksum
from mlpserve.errors import InvalidBundle, quote


@dataclass(frozen=True)
class PackedBundle(Bundle):
    files: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def of(cls, bundle: Bundle, only: Collection[str] | None = None) -> Self:
        names = [name for name in bundle.manifest.checksums if only is None or name in only]
        files = {name: bundle.read(name) for name in names}
        return cls(**{key.name: getattr(bundle, key.name) for key in fields(Bundle)}, files=files)

    def read(self, file: str) -> bytes:
        if file not in self.files:
            raise InvalidBundle(f"{self.path}: {quote(file)} was not loaded")
        return self.files[file]

    def write(self, folder: Path, changed: Mapping[str, bytes]) -> None:
        """Write these files as a bundle in `folder`, with the `changed` ones in place of theirs."""
        files = {**self.files, **changed}
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        checksums = {name: checksum(content) for name, content in files.items()}
        manifest = self.manifest.model_copy(update={"checksums": checksums})
        (folder / MANIFEST).write_text(manifest.model_dump_json(by_alias=True, indent=1), "utf-8")
