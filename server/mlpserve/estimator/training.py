"""Training to a bundle in memory, and publishing that bundle later."""

import tempfile
import tomllib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import tomli_w

from mlpserve.bundles import inventory, rollout
from mlpserve.bundles.bundle import RECIPE, Bundle
from mlpserve.bundles.packed import PackedBundle
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidBundle, InvalidInput
from mlpserve.features.schema import Schema
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.job import plan
from mlpserve_training.recipe.overrides import RecipeSource
from mlpserve_training.result import Trained


@dataclass(frozen=True)
class Unpublished:
    bundle: PackedBundle
    result: Trained

    @classmethod
    def train(cls, frame: Any, recipe: RecipeSource, **options: Any) -> Self:
        job = plan(frame, recipe, **options)
        from mlpserve_training.pipeline import run  # TensorFlow, once the inputs are good

        with tempfile.TemporaryDirectory() as folder:
            result = run(replace(job, dataset=_taking_null(job.dataset)), Store(Path(folder)))
            return cls(PackedBundle.of(Bundle.open(result.path)), result)

    def publish(self, store: Store, name: str, promote: bool) -> Trained:
        recipe = tomllib.loads(self.bundle.read(RECIPE).decode()) | {"name": name}
        with store.stage(name) as folder:
            self.bundle.write(folder, {RECIPE: tomli_w.dumps(recipe).encode()})
            bundle = store.publish(folder, name, may_go_live=not self.result.useless)
        if promote:
            with suppress(InvalidInput, InvalidBundle):  # the reasons are gathered below
                rollout.promote(store, name, int(bundle.version))
        live = inventory.role_of(bundle) == "live"
        breaks = () if live else tuple(rollout.obstacles(store, name, bundle.manifest))
        return replace(
            self.result,
            name=name,
            version=bundle.version,
            path=bundle.path,
            live=live,
            breaks=breaks,
        )


def _taking_null(dataset: Dataset) -> Dataset:
    """In cross-validation, a column's only gaps may all fall among the rows that are held back."""
    fields = {key: getattr(dataset.schema, key) for key in Schema.model_fields}
    features = tuple(f.model_copy(update={"nullable": True}) for f in dataset.schema.features)
    whole = dataset.whole and _taking_null(dataset.whole)
    return replace(dataset, schema=Schema(**fields | {"features": features}), whole=whole)
