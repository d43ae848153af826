"""The regression scores, computed in one way for training, baselines and `evaluate`."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mlpserve.base.formatting import figure

LABELS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "mse": "MSE", "huber": "Huber"}
HUBER_DELTA = 1.0  # in the target's units, as Keras has it


def in_brief(found: Mapping[str, float | None]) -> str:
    return ", ".join(f"{LABELS[key]} {figure(found[key])}" for key in ("rmse", "mae", "r2"))


def scores(
    actual: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> dict[str, float | None]:
    """MSE, RMSE, MAE, Huber and R². A score is None where it is undefined or not finite."""
    truth = np.asarray(actual, dtype=np.float64).ravel()
    guess = np.asarray(predicted, dtype=np.float64).ravel()
    if len(truth) != len(guess):
        raise ValueError(f"{len(guess):,} predictions for {len(truth):,} rows")
    if not len(truth):
        return dict.fromkeys(("mse", "rmse", "mae", "huber", "r2"))
    mean = partial(np.average, weights=weights)
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.abs(guess - truth)
        mse = float(mean(error**2))
        inner = np.minimum(error, HUBER_DELTA)
        # A constant's variance can come out as rounding noise rather than as 0.
        variance = float(mean((truth - mean(truth)) ** 2)) if np.ptp(truth) else 0.0
        found = {
            "mse": mse,
            "rmse": math.sqrt(mse),
            "mae": float(mean(error)),
            "huber": float(mean(inner * (error - inner / 2))),
            "r2": 1 - mse / variance if variance else math.nan,
        }
    return {name: value if math.isfinite(value) else None for name, value in found.items()}
