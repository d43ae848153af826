"""Permutation importance, and the coverage of intervals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlpserve.base.formatting import figure
from mlpserve.features.encoded import Matrix
from mlpserve_training.data.dataset import Dataset, Part
from mlpserve_training.evaluation.baselines import sample

Predict = Callable[[Matrix], Matrix]  # an encoded matrix to `[outputs, rows]`

ANSWERED_ROWS = 50_000

# Permutation importance divides this many rows among the features, within these limits for each.
_SHUFFLED_ROWS = 50_000
_SHUFFLED_EACH = (200, 4000)
_BANDS = 5
_BAND_ROWS = 20


@dataclass(frozen=True)
class Answers:
    """The model's answers for test rows or, if there are none, for training rows."""

    part: str
    rows: Part
    outputs: Matrix  # [1 or 3, rows]

    @classmethod
    def of(cls, dataset: Dataset, predict: Predict) -> "Answers":
        part, rows = ("test", dataset.test) if len(dataset.test) else ("training", dataset.train)
        rows = sample(rows, ANSWERED_ROWS)
        return cls(part, rows, predict(rows.features))

    @property
    def actual(self) -> Matrix:
        return self.rows.target

    @property
    def predicted(self) -> Matrix:
        return self.outputs[0, :]


@dataclass(frozen=True)
class Coverage:
    label: str
    rows: int
    share: float  # the share of rows whose actual value lay in their interval
    width: float  # the intervals' mean width


def importance(answers: Answers, dataset: Dataset, predict: Predict) -> Matrix:
    """Return each feature's rise in RMSE when its values are replaced by other rows' values.

    The replacements come from training rows, since a year or a season may hardly vary among the
    latest rows alone.
    """
    others = dataset.train.features
    random = np.random.default_rng(0)
    count, width = answers.rows.features.shape
    size = int(np.clip(_SHUFFLED_ROWS // width, *_SHUFFLED_EACH))
    # A small table's rows are each used several times, which averages over several shuffles.
    chosen = np.resize(random.permutation(count), size if size < count else size // count * count)
    donors = random.integers(len(others), size=len(chosen))
    rows, actual = answers.rows.features[chosen], answers.actual[chosen]

    def rmse(predicted: Matrix) -> float:
        return float(np.sqrt(np.mean(np.square(predicted - actual))))

    errors = np.empty(width)
    for column in range(width):
        kept = rows[:, column].copy()
        rows[:, column] = others[donors, column]
        errors[column] = rmse(predict(rows)[0])
        rows[:, column] = kept
    return errors - rmse(answers.predicted[chosen])


def overall(answers: Answers) -> Coverage:
    return _coverage(answers, "all", np.arange(len(answers.actual)))


def by_prediction(answers: Answers) -> list[Coverage]:
    """Return the coverage in quantile bands of the prediction. Equal predictions share a band."""
    predicted = answers.predicted
    edges = np.quantile(predicted, np.linspace(0, 1, _bands(answers) + 1)[1:-1])
    bands = np.searchsorted(edges, predicted)
    found = []
    for rows in (np.flatnonzero(bands == band) for band in np.unique(bands)):
        low, high = predicted[rows].min(), predicted[rows].max()
        # Use enough digits to tell the bands apart, however far from 0 they lie.
        extra = np.log10(max(np.abs(predicted).max() / (np.ptp(predicted) or np.inf), 1))
        ends = dict.fromkeys(figure(end, 3 + int(extra)) for end in (low, high))
        found.append(_coverage(answers, " to ".join(ends), rows))
    return found if len(found) > 1 else []


def by_period(answers: Answers) -> list[Coverage]:
    periods = np.array_split(np.arange(len(answers.actual)), _bands(answers))
    if len(periods) < 2:
        return []
    ends = {1: " (earliest)", len(periods): " (latest)"}
    return [
        _coverage(answers, f"{number}{ends.get(number, '')}", rows)
        for number, rows in enumerate(periods, 1)
    ]


def _bands(answers: Answers) -> int:
    return max(min(_BANDS, len(answers.actual) // _BAND_ROWS), 1)


def _coverage(answers: Answers, label: str, rows: NDArray[np.intp]) -> Coverage:
    actual, (_, lower, upper) = answers.actual[rows], answers.outputs[:, rows]
    share = np.mean((lower <= actual) & (actual <= upper))
    return Coverage(label, len(rows), float(share), float(np.mean(upper - lower)))
