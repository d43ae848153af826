"""The accuracy benchmark's eleven public tables, and their splits."""

from pathlib import Path

import numpy as np

from mlpserve.features.kinds import Category
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.job import TrainingJob, plan

# Name to file and target.
TABLES = {
    "boston": ("reference/BostonHousing.csv", "medv"),
    "abalone": ("reference/abalone.data", "c9"),
    "wine": ("reference/winequalityN.csv", "quality"),
    "yacht": ("accuracy/yacht.csv", "target"),
    "energy": ("accuracy/energy.csv", "target"),
    "concrete": ("accuracy/concrete.csv", "target"),
    "kin8nm": ("accuracy/kin8nm.csv", "target"),
    "power": ("accuracy/power.csv", "target"),
    "insurance": ("accuracy/insurance.csv", "charges"),
    "airfoil": ("accuracy/airfoil.csv", "target"),
    "california": ("accuracy/california_housing.csv", "median_house_value"),
}


def job_for(data: Path, table: str, seed: int, preset: str = "default") -> TrainingJob:
    """What `mlpserve train TABLE --target COL --seed SEED --no-refit` would train on."""
    file, target = TABLES[table]
    return plan(data / file, target=target, seed=seed, preset=preset, name=table, refit=False)


def save_split(dataset: Dataset, path: Path) -> None:
    """The same rows and columns, for `accuracy_peers.py`."""
    features = dataset.schema.features
    np.savez(
        path,
        train=dataset.train.features,
        train_target=dataset.train.target,
        test=dataset.test.features,
        test_target=dataset.test.target,
        categories=[at for at, feature in enumerate(features) if isinstance(feature, Category)],
    )
