"""Reproduce the five reference models, and set the default model beside each.

    python loadtests/benchmarks/reference_models.py FOLDER_OF_THE_TABLES

Each score is the median over seeds, from the published ONNX graph. The split is the recipe's and
does not move with the seed. Exits 1 if a recipe is over 10% worse than its published figure.
"""

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mlpserve.base.formatting import figure
from mlpserve.bundles.bundle import Bundle
from mlpserve.bundles.store import Store
from mlpserve.inference.predictor import Predictor
from mlpserve.scoring.scores import scores
from mlpserve_training.data.dataset import Part
from mlpserve_training.data.split import holdout
from mlpserve_training.job import plan
from mlpserve_training.pipeline import run
from mlpserve_training.recipe.toml_file import read_keys

RECIPES = Path(__file__).parents[2] / "models"
MARGIN = 1.1


@dataclass(frozen=True)
class Published:
    score: str
    value: float
    part: str = "test"
    log: bool = False


PUBLISHED = {
    "wind": Published("rmse", 4.127),
    "boston": Published("mae", 2.96),
    "abalone": Published("mae", 1.57),
    "wine": Published("mse", 0.0194, "validation", log=True),
    "line": Published("mae", 3.87),
}


def measure(name: str, folder: Path, seed: int, *, default: bool = False) -> dict[str, float]:
    """The published kind of score on each part. `default` keeps only `[data]` and `[serving]`."""
    keys: dict[str, Any] = read_keys(RECIPES / name / "recipe.toml")
    table = Path(keys["data"]["table"])
    if default:
        keys = {key: keys[key] for key in ("data", "serving") if key in keys}
    # The published graph is scored, so it must not be refitted on the test rows.
    job = plan(table if table.exists() else folder / table.name, keys, seed=seed, refit=False)
    with tempfile.TemporaryDirectory() as models:
        predictor = Predictor(Bundle.open(run(job, Store(Path(models))).path))
    published, dataset = PUBLISHED[name], job.dataset

    def score(part: Part) -> float:
        pair = np.stack([part.target, predictor.run(part.features)[0]])
        return scores(*(np.log(pair) if published.log else pair))[published.score] or 0.0

    found = {"test": score(dataset.test)}
    if published.part == "validation" and not default:
        share = job.recipe.fitting.validation_fraction
        _, held = holdout(dataset.train, dataset.split, share, seed)
        found["validation"] = score(dataset.train.take(held))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=PUBLISHED, action="append")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-default", action="store_true", help="train the recipes alone")
    arguments = parser.parse_args()
    seeds, missed = range(arguments.seeds), False
    print("| Model | Score | Published | Recipe | Ratio | Recipe, test | Default model, test |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.only or PUBLISHED:
        published = PUBLISHED[name]
        runs = [measure(name, arguments.folder, seed) for seed in seeds]
        ours, test = (statistics.median(r[part] for r in runs) for part in (published.part, "test"))
        default = None
        if not arguments.no_default:
            others = [measure(name, arguments.folder, seed, default=True) for seed in seeds]
            default = statistics.median(other["test"] for other in others)
        label = f"{published.part} {published.score.upper()}{' of logs' if published.log else ''}"
        cells = [name, label, published.value, figure(ours), f"{ours / published.value:.2f}"]
        print("|", " | ".join(map(str, [*cells, figure(test), figure(default)])), "|", flush=True)
        missed |= ours > MARGIN * published.value
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
