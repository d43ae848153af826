"""Whether a model is of any use, and how it compares with the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from mlpserve.base.formatting import figure
from mlpserve.features.encoded import Matrix
from mlpserve_training.evaluation.baselines import Baseline

# Errors closer than this share are called level: one split cannot tell them apart.
LEVEL = 0.02

_STANDARD_ERRORS = 2
_LARGE_GAIN = 0.25  # of the squared error, which counts however few the rows are


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["wins", "level", "loses", "useless", "unknown"]
    sentence: str


def beats_the_mean(unseen: Sequence[tuple[Matrix, Matrix]], mean: float) -> bool:
    """From actual values and predictions for the validation rows, and then for any test rows.

    If the target is mostly zeros, a few rows make most of the error and the test rows alone say
    little. So unless those are clear either way, all rows count, and so does their ranking.
    """
    share, errors = _gain(*unseen[-1], mean)
    if share > _LARGE_GAIN or abs(errors) > _STANDARD_ERRORS:
        return share > 0
    actual, predicted = np.hstack(unseen)
    share, errors = _gain(actual, predicted, mean)
    if share > _LARGE_GAIN or errors > _STANDARD_ERRORS:
        return True
    ranks = pl.select(pl.corr(pl.Series(actual), pl.Series(predicted), method="spearman")).item()
    return share > 0 and bool(ranks * len(actual) ** 0.5 > 2 * _STANDARD_ERRORS)


def _gain(actual: Matrix, predicted: Matrix, mean: float) -> tuple[float, float]:
    """How much squared error the model saves: as a share of the mean's, and in standard errors."""
    theirs = np.square(actual - mean)
    saved = theirs - np.square(actual - predicted)
    noise = saved.std() / len(saved) ** 0.5 if len(saved) > 2 else np.inf
    return float(saved.mean() / (theirs.mean() or np.inf)), float(saved.mean() / (noise or 1e-300))


def verdict(
    rmse: float | None,
    baselines: Sequence[Baseline],
    part: str = "test",
    useful: bool | None = None,
) -> Verdict:
    """Compare the model's RMSE on `part` with that of the best baseline on the same rows.

    `useful` is what `beats_the_mean` found. By default the two RMSEs alone decide that.
    """
    if rmse is None or not baselines:
        return Verdict("unknown", "No rows were held out, so the error on new rows is unknown.")
    best = min(baselines, key=lambda baseline: baseline.rmse)
    mean = next(baseline for baseline in baselines if baseline.name == "mean")
    theirs = best.rmse
    against = f"{part} RMSE {figure(rmse)} against {figure(theirs)}"
    if not (rmse < mean.rmse * (1 - LEVEL) or not rmse if useful is None else useful):
        sentence = (
            f"The model is no better than always answering the mean: "
            f"{part} RMSE {figure(rmse)} against {figure(mean.rmse)}."
        )
        return Verdict("useless", sentence)
    if abs(rmse - theirs) <= LEVEL * theirs:
        sentence = f"The model is level with the best baseline, {best.name}: {against}."
        return Verdict("level", sentence)
    if rmse > theirs:
        return Verdict("loses", f"The model loses to the {best.name} baseline: {against}.")
    gain = f"{min(1 - rmse / theirs, 0.99):.0%} lower"
    sentence = f"The model beats every baseline: {against} for the best, {best.name} ({gain})."
    return Verdict("wins", sentence)
