"""Turning a user's table, recipe and options into a validated search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpserve.errors import InvalidInput
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.job import TrainingJob, plan_recipe
from mlpserve_training.recipe.overrides import RecipeSource, gather_keys, paths_of
from mlpserve_training.recipe.sections import Fitting, Network, Recipe
from mlpserve_training.recipe.toml_file import validate
from mlpserve_training.search.space import Candidate, Score, Space, candidates

_STEPS_IN_EPOCH = 24
_ROWS_SEEN = 1_000_000


class SearchRecipe(Recipe):
    """A recipe as `mlpserve search` reads it."""

    network: Network = Network(layers=())
    search: Space = Space()


@dataclass(frozen=True)
class Search:
    job: TrainingJob  # Each candidate overrides the network and rate of this job's recipe.
    candidates: tuple[Candidate, ...]
    score: Score

    def network(self, candidate: Candidate) -> Network:
        return candidate.network(self.job.recipe.network or Network(layers=()))

    def members(self, group: Sequence[int]) -> tuple[list[Network], list[float]]:
        """Return the networks and learning rates of the candidates at these indices."""
        chosen = [self.candidates[index] for index in group]
        return [*map(self.network, chosen)], [candidate.rate for candidate in chosen]

    def job_for(self, candidate: Candidate) -> TrainingJob:
        """Return the job that trains this candidate alone."""
        recipe = self.job.recipe
        fitting = recipe.fitting.model_copy(update={"rate": candidate.rate})
        changes = {"network": self.network(candidate), "fitting": fitting}
        return replace(self.job, recipe=recipe.model_copy(update=changes))

    @property
    def training_data(self) -> tuple[Dataset, Recipe]:
        """The dataset, without its test rows, and the recipe that the candidates train with."""
        dataset = self.job.dataset
        no_rows = dataset.test.take(np.zeros(0, dtype=np.int64))
        return replace(dataset, test=no_rows), self.job.recipe


def plan_search(
    table: Any, recipe: RecipeSource = None, samples: int | None = None, **options: Any
) -> Search:
    """Read and check everything. `table` is a path or a frame. Raises `InvalidInput`."""
    keys, origin = gather_keys(recipe, options | paths_of(table, None))
    for key in ("preset", "time_limit"):
        if key in keys:
            raise InvalidInput(
                f"{origin}: {key} does not apply to a search; take it out, and use --samples "
                "to set the search's size"
            )
    if samples is not None and isinstance(space := keys.get("search", {}), Mapping):
        keys["search"] = {**space, "samples": samples}
    stated = validate(SearchRecipe, keys, origin)
    fitting, has_network = stated.fitting, "network" in stated.model_fields_set
    if not fitting.validation_fraction:
        raise InvalidInput(
            f"{origin}: a search ranks on validation rows, so it needs a "
            "fitting.validation_fraction above 0"
        )
    # An empty [search] varies everything. Otherwise, what it omits keeps the recipe's value.
    has_choices = bool(stated.search.model_fields_set - {"samples", "rank_by"})
    base = stated.network if has_choices and has_network else None
    keeps_rate = has_choices and (has_network or "rate" in fitting.model_fields_set)
    tried = candidates(stated.search, base, fitting.rate if keeps_rate else None, stated.seed)

    plain = Recipe(**{key: getattr(stated, key) for key in Recipe.model_fields})
    job = plan_recipe(plain, table)
    if not has_network:
        fitting = _with_defaults(fitting, len(job.dataset.train))
        job = replace(job, recipe=job.recipe.model_copy(update={"fitting": fitting}))
    score: Score = stated.search.rank_by or ("mae" if fitting.loss == "mae" else "rmse")
    return Search(job, tuple(tried), score)


def _with_defaults(fitting: Fitting, rows: int) -> Fitting:
    """Choose a batch size and epoch count from the table's size, unless the recipe sets them."""
    sizes = {
        "batch_size": min(max(2 ** round(math.log2(rows / _STEPS_IN_EPOCH)), 16), 512),
        "epochs": min(max(_ROWS_SEEN // rows, 5), 100),
    }
    unset = {key: size for key, size in sizes.items() if key not in fitting.model_fields_set}
    return fitting.model_copy(update=unset)
