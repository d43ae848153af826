"""Training to a bundle in memory, and publishing that bundle later."""

import tempfile
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import tomli_w

from mlpserve.bundles import rollout
from mlpserve.bundles.bundle import RECIPE, Bundle
from mlpserve.bundles.packed import PackedBundle
from mlpserve.bundles.store import Store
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
        from mlpserve_training.pipeline import run  # Load TensorFlow only for valid input.

        # In cross-validation, a column's only missing values may all fall in the held-out rows.
        dataset = job.dataset.with_features(lambda _: {"nullable": True})
        with tempfile.TemporaryDirectory() as folder:
            result = run(replace(job, dataset=dataset), Store(Path(folder)))
            return cls(PackedBundle.of(Bundle.open(result.path)), result)

    def publish(self, store: Store, name: str, promote: bool) -> Trained:
        recipe = tomllib.loads(self.bundle.read(RECIPE).decode()) | {"name": name}
        with store.stage(name) as folder:
            self.bundle.write(folder, {RECIPE: tomli_w.dumps(recipe).encode()})
            bundle = store.publish(folder, name, may_go_live=not self.result.useless)
        live, breaks = rollout.go_live(store, bundle, promote)
        return replace(
            self.result,
            name=name,
            version=bundle.version,
            path=bundle.path,
            live=live,
            breaks=breaks,
        )
