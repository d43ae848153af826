"""What training a group gives, and the folder that keeps it so that a search can resume."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

import mlpserve
from mlpserve.errors import InvalidInput
from mlpserve_training.search.groups import Group
from mlpserve_training.search.plan import Search


@dataclass(frozen=True)
class Outcome:
    rows: NDArray[np.int64]  # [held rows], of the dataset's training part
    errors: NDArray[np.float32]  # [members, held rows] in the target's units; NaN if it diverged
    parameters: NDArray[np.int64]  # [members]
    epochs: NDArray[np.int64]  # [members], the one whose weights were kept


class Journal:
    """A search's folder. Its name is a digest of all that decides the outcomes."""

    def __init__(self, parent: Path, search: Search) -> None:
        dataset, recipe = search.blind
        decisive = (
            recipe.model_dump_json(exclude={"name", "data"}),
            dataset.schema.model_dump_json(),
        )
        facts = mlpserve.__version__, decisive, dataset.split, dataset.angles, search.candidates
        digest = hashlib.sha256(repr(facts).encode())
        for array in vars(dataset.train).values():
            digest.update(np.ascontiguousarray(array).data)
        self.folder = parent / f"search-{digest.hexdigest()[:12]}"

    def create(self) -> None:
        with self._writing():
            (self.folder / "groups").mkdir(parents=True, exist_ok=True)

    def read(self, group: Group) -> Outcome | None:
        """None if the group is unfinished, or its file is damaged."""
        try:
            with self._path(group).open("rb") as file, np.load(file) as arrays:
                return Outcome(**arrays)
        except (OSError, ValueError, TypeError, EOFError, BadZipFile):
            return None

    def write(self, group: Group, outcome: Outcome) -> None:
        with self.replacing(self._path(group)) as draft, draft.open("wb") as file:
            np.savez(file, **vars(outcome))

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """A draft that takes the place of `path` once it is whole."""
        draft = path.with_name(f".{uuid.uuid4().hex}")
        with self._writing():
            try:
                yield draft
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, group: Group) -> Path:
        return (
            self.folder / "groups" / f"{hashlib.sha256(repr(group).encode()).hexdigest()[:16]}.npz"
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InvalidInput(f"cannot write to {self.folder}: {error.strerror}") from None
