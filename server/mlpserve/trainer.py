"""`mlpserve.train`: the front door to training. TensorFlow loads only once the inputs are good."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlpserve.base import extras

if TYPE_CHECKING:
    from mlpserve_training.recipe.sections import Preset
    from mlpserve_training.result import Trained


def train(
    table: Any = None,
    target: str | None = None,
    *,
    name: str | None = None,
    models: str | PathLike[str] = "models",
    recipe: str | PathLike[str] | Mapping[str, Any] | None = None,
    seed: int | None = None,
    promote: bool = False,
    preset: "Preset | None" = None,
    time_limit: float | None = None,
    test: Any = None,
    progress: Callable[[float], None] | None = None,
    **data: Any,
) -> "Trained":
    """Train a model on `table`, a path or a pandas or polars frame, and publish it in `models`.

    `recipe` is a TOML file or a mapping of the same shape; the other arguments override it.
    `test` is a separate table of test rows. `progress` is called with the share of fitting done.
    Any other keyword is a key of the recipe's `[data]`, such as `drop=["id"]`.

    Raises `InvalidInput` for a table or recipe that cannot be used, and `TrainingFailed` if the
    loss diverges or the exports disagree. In either case nothing is published.
    """
    extras.require("train")
    from mlpserve.bundles.store import Store
    from mlpserve_training.job import plan

    options = {"name": name, "seed": seed, "preset": preset, "time_limit": time_limit}
    job = plan(table, recipe, test, target=target, **options, **data)
    from mlpserve_training.pipeline import run

    return run(job, Store(Path(models)), promote, progress)
