"""The report's section on where the error lies, and on what to try next."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlpserve.base.formatting import counted, figure
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Category, Feature
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.evaluation.measures import Answers

_LISTED = 5
_SEGMENT_ROWS = 20
_SEGMENTED_LEVELS = 100
_PERIODS = 5
_WORSE = 1.3  # times the overall RMSE
_FEW_ROWS = 1000

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class WorstRow:
    place: str
    actual: float
    predicted: float
    share: float  # of the squared error


@dataclass(frozen=True)
class Segment:
    label: str
    rows: int
    rmse: float
    bias: float  # the mean of prediction less actual


@dataclass(frozen=True)
class ErrorSummary:
    rows: list[WorstRow]
    segments: list[Segment]  # the worst first
    cause: str | None  # if a few rows make most of the error
    advice: list[str]


def summarise(dataset: Dataset, answers: Answers, in_order: bool) -> ErrorSummary | None:
    """None with no test rows, or no error."""
    gaps, places = answers.predicted - answers.actual, answers.rows.places
    squares = gaps**2 * (1 if answers.rows.weights is None else answers.rows.weights)
    if answers.part != "test" or places is None or not 0 < squares.sum() < np.inf:
        return None
    shares = squares / squares.sum()
    rows = [
        WorstRow(
            f"{dataset.place_name} {places[at]:,}",
            answers.actual[at],
            answers.predicted[at],
            shares[at],
        )
        for at in np.argsort(-shares, kind="stable")[:_LISTED]
    ]

    high_rmse = _WORSE * squares.mean() ** 0.5

    def worst(masks: Iterator[tuple[str, Mask]]) -> list[Segment]:
        found = [
            Segment(label, int(mask.sum()), squares[mask].mean() ** 0.5, gaps[mask].mean())
            for label, mask in masks
            if mask.sum() >= _SEGMENT_ROWS
        ]
        return sorted(found, key=lambda segment: -segment.rmse)[:1]

    columns = zip(dataset.schema.features, answers.rows.features.T, strict=True)
    segments = [one for pair in columns for one in worst(_segments(*pair)) if one.rmse > high_rmse]
    segments = sorted(segments, key=lambda segment: -segment.rmse)[:_LISTED]
    periods = worst(_periods(len(gaps))) if in_order else []
    cause = _cause(rows, len(gaps))
    advice = {
        "Check the worst rows for a mistyped value, a missing marker or a special case. A "
        "recipe's filters leave such rows out.": cause,
        "The error differs from one period to another, so retrain often.": any(
            period.rmse > high_rmse for period in periods
        ),
        "Some segments are much worse than the rest. Look for a column that tells their rows "
        "apart.": segments and not cause,
        "The table is small, so more rows are likely to help.": len(dataset.train) < _FEW_ROWS,
    }
    return ErrorSummary(rows, periods + segments, cause, [text for text in advice if advice[text]])


def _cause(rows: list[WorstRow], count: int) -> str | None:
    shares = np.cumsum([row.share for row in rows])
    few = int(np.searchsorted(shares, 0.5)) + 1
    if few > min(len(rows), count / 50):
        return None
    return (
        f"{shares[few - 1]:.0%} of the squared error comes from {counted(few, 'test row')}: "
        f"{'; '.join(row.place for row in rows[:few])}."
    )


def _segments(feature: Feature, values: Matrix) -> Iterator[tuple[str, Mask]]:
    yield f"{feature.name} is missing", np.isnan(values)
    if isinstance(feature, Category):
        for code, level in enumerate(feature.levels[:_SEGMENTED_LEVELS]):
            yield f"{feature.name} is {level}", values == code
    elif feature.numeric and not np.isnan(values).all():
        low, high = np.nanquantile(values, [0.1, 0.9], method="nearest")
        yield f"{feature.name} is at most {figure(low)}", values <= low
        yield f"{feature.name} is at least {figure(high)}", values >= high


def _periods(count: int) -> Iterator[tuple[str, Mask]]:
    period = np.arange(count) * _PERIODS // count
    for number in range(_PERIODS):
        yield f"Period {number + 1} of {_PERIODS}", period == number
