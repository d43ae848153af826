"""The result of training a group, and the folder that saves it so that a search can resume."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

import mlpserve
from mlpserve.base.atomic_write import replacing, writing_to
from mlpserve_training.search.groups import Group
from mlpserve_training.search.plan import Search


@dataclass(frozen=True)
class Outcome:
    rows: NDArray[np.int64]  # [validation rows]: indices into the dataset's training part
    errors: NDArray[np.float32]  # [members, validation rows], in target units; NaN if diverged
    parameters: NDArray[np.int64]  # [members]
    epochs: NDArray[np.int64]  # [members]: the epoch whose weights were kept


class Journal:
    """A search's folder, named by a hash of everything that affects the outcomes."""

    def __init__(self, parent: Path, search: Search) -> None:
        dataset, recipe = search.training_data
        settings = (
            recipe.model_dump_json(exclude={"name", "data"}),
            dataset.schema.model_dump_json(),
        )
        facts = mlpserve.__version__, settings, dataset.split, dataset.angles, search.candidates
        digest = hashlib.sha256(repr(facts).encode())
        train = dataset.train
        weights = [] if train.weights is None else [train.weights]
        for array in (train.features, train.target, train.groups, *weights):
            digest.update(np.ascontiguousarray(array).data)
        self.folder = parent / f"search-{digest.hexdigest()[:12]}"

    def create(self) -> None:
        with writing_to(self.folder):
            (self.folder / "groups").mkdir(parents=True, exist_ok=True)

    def read(self, group: Group) -> Outcome | None:
        """Return None if the group is unfinished, or its file is damaged."""
        try:
            with self._path(group).open("rb") as file, np.load(file) as arrays:
                return Outcome(**arrays)
        except (OSError, ValueError, TypeError, EOFError, BadZipFile):
            return None

    def write(self, group: Group, outcome: Outcome) -> None:
        with writing_to(self.folder), replacing(self._path(group)) as file:
            np.savez(file, **vars(outcome))

    def save(self, name: str, text: str) -> Path:
        with writing_to(self.folder), replacing(self.folder / name) as file:
            file.write(text.encode())
        return self.folder / name

    def _path(self, group: Group) -> Path:
        digest = hashlib.sha256(repr(group).encode()).hexdigest()
        return self.folder / "groups" / f"{digest[:16]}.npz"
