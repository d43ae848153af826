"""Whether a model is of any use, and how it compares with the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from mlpserve.base.formatting import figure
from mlpserve.features.encoded import Matrix
from mlpserve_training.evaluation.baselines import Baseline

# RMSEs that differ by less than this share count as level, since one split cannot tell them apart.
LEVEL = 0.02

_STANDARD_ERRORS = 2
_LARGE_GAIN = 0.25  # Saving this share of the squared error counts, however few the rows are.


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["wins", "level", "loses", "useless", "unknown"]
    sentence: str


def beats_the_mean(unseen: Sequence[tuple[Matrix, Matrix]], mean: float) -> bool:
    """Test whether the model beats predicting the mean, by a paired test of squared errors.

    `unseen` holds actual values and predictions for the validation rows, and then for any test
    rows. If the target is mostly zeros, a few rows make most of the error and the test rows alone
    say little. So unless they are conclusive, all rows are pooled, and rank correlation counts too.
    """
    share, z_score = _gain(*unseen[-1], mean)
    if share > _LARGE_GAIN or abs(z_score) > _STANDARD_ERRORS:
        return share > 0
    actual, predicted = np.hstack(unseen)
    share, z_score = _gain(actual, predicted, mean)
    if share > _LARGE_GAIN or z_score > _STANDARD_ERRORS:
        return True
    ranks = pl.select(pl.corr(pl.Series(actual), pl.Series(predicted), method="spearman")).item()
    return share > 0 and bool(ranks * len(actual) ** 0.5 > 2 * _STANDARD_ERRORS)


def _gain(actual: Matrix, predicted: Matrix, mean: float) -> tuple[float, float]:
    """Return the squared error saved, as a share of the mean's and in standard errors."""
    theirs = np.square(actual - mean)
    gain = theirs - np.square(actual - predicted)
    noise = gain.std() / len(gain) ** 0.5 if len(gain) > 2 else np.inf
    return float(gain.mean() / (theirs.mean() or np.inf)), float(gain.mean() / (noise or 1e-300))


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
    if useful is None:
        useful = rmse < mean.rmse * (1 - LEVEL) or not rmse
    if not useful:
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
