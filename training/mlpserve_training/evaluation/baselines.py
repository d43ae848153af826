"""Simple models that the network has to beat."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb, inf

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.preprocessing import PolynomialFeatures
from threadpoolctl import threadpool_limits

from mlpserve.features.encoded import Matrix
from mlpserve.scoring.scores import scores
from mlpserve_training.data.dataset import Dataset, GraphColumns, Part
from mlpserve_training.data.split import thin

# Beyond either limit the baselines are fitted on a random sample, and say so.
MAX_ROWS = 250_000
MAX_CELLS = 5_000_000

_POLYNOMIAL_COLUMNS = 4
_POLYNOMIAL_DEGREE = 9
_POLYNOMIAL_TERMS = 70
_ONE_HOT_COLUMNS = 1000  # for all categories together; the rarest levels get no column
_TREE_LEVELS = 255  # the most that scikit-learn's trees take
_PIECE_ROWS = 5000

Function = Callable[[Matrix], Matrix]


@dataclass(frozen=True)
class Baseline:
    name: str  # "mean", "linear", "polynomial" or "gradient boosting"
    method: str  # how it was fitted, in a few words
    scores: dict[str, float | None]

    @property
    def rmse(self) -> float:
        rmse = self.scores["rmse"]
        return inf if rmse is None else rmse


def fit_baselines(dataset: Dataset, train: Part, held: Part, seed: int = 0) -> tuple[Baseline, ...]:
    """Fit each baseline on `train` and score it on `held`. Without held-out rows, return none.

    The work stays on the calling thread, so it can run beside training.
    """
    if not len(held):
        return ()
    limit = min(MAX_ROWS, MAX_CELLS // len(dataset.schema.graph_columns))
    suffix = f", on {limit:,} of the {len(train):,} rows" if len(train) > limit else ""
    train = sample(train, limit, seed)
    inputs, asked = (part.inputs(dataset.schema) for part in (train, held))
    centre, weights = np.average(train.target, weights=train.weights), train.weights
    target = train.target - centre

    def scored(name: str, method: str, predict: Function) -> Baseline:
        pieces = [predict(asked[at : at + _PIECE_ROWS]) for at in range(0, len(held), _PIECE_ROWS)]
        predicted = np.concatenate(pieces) + centre
        return Baseline(name, method + suffix, scores(held.target, predicted, held.weights))

    found = [scored("mean", "the training target's average", lambda rows: np.zeros(len(rows)))]
    design = _Design(dataset, inputs)
    predict = _least_squares(design.linear, inputs, target, weights)
    found.append(scored("linear", "least squares", predict))
    if degree := _best_degree(design, inputs, target, dataset.split == "ordered", seed):
        predict = _least_squares(design.polynomial(degree), inputs, target, weights)
        found.append(scored("polynomial", f"least squares, degree {degree}", predict))
    # OpenMP's threads spin, and are many times slower than one thread on a busy machine.
    with threadpool_limits(1, user_api="openmp"):
        trees = HistGradientBoostingRegressor(
            categorical_features=design.is_category, random_state=seed
        ).fit(design.for_trees(inputs), target, weights)
        method = "scikit-learn's, with default settings"
        found.append(
            scored("gradient boosting", method, lambda rows: trees.predict(design.for_trees(rows)))
        )
    return tuple(found)


def sample(part: Part, rows: int, seed: int = 0) -> Part:
    """Return at most `rows` random rows, in their original order."""
    if len(part) <= rows:
        return part
    return part.take(np.sort(np.random.default_rng(seed).choice(len(part), rows, replace=False)))


class _Design:
    """Builds each baseline's design matrix from the graph's input, with training statistics."""

    def __init__(self, dataset: Dataset, inputs: Matrix) -> None:
        columns = GraphColumns(dataset)
        self.numbers, self._periods = columns.numbers, columns.periods
        self.is_category = [index in columns.categories for index in range(columns.count)]
        # For each category, a level's rank by frequency; the last entry is for unseen and missing.
        self._ranks = {
            index: _ranks(inputs[:, index], levels) for index, levels in columns.levels.items()
        }
        missing = np.isnan(inputs)
        self._incomplete = np.flatnonzero(missing.any(axis=0))
        self._blank = missing.all(axis=0)
        numbers = np.where(self._blank, 0, inputs)[:, self.numbers]
        self._centre = np.nanmean(numbers, axis=0)
        spread = np.nanstd(numbers, axis=0)
        self._spread = np.where(spread > 0, spread, 1)

    def linear(self, inputs: Matrix) -> Matrix:
        return np.column_stack([self._scaled(inputs), *self._others(inputs)])

    def polynomial(self, degree: int) -> Function:
        powers = PolynomialFeatures(degree, include_bias=False).fit(self._centre[None])
        return lambda inputs: np.column_stack(
            [powers.transform(self._scaled(inputs)), *self._others(inputs)]
        )

    def for_trees(self, inputs: Matrix) -> Matrix:
        columns = inputs.copy()
        for index in self._ranks:
            rank = self._rank(inputs, index)
            columns[:, index] = np.where(rank < _TREE_LEVELS, rank, np.nan)
        columns[:, self._blank] = 0
        return columns

    def _scaled(self, inputs: Matrix) -> Matrix:
        scaled: Matrix = np.nan_to_num((inputs[:, self.numbers] - self._centre) / self._spread)
        return scaled

    def _others(self, inputs: Matrix) -> list[Matrix]:
        columns = [np.isnan(inputs[:, self._incomplete]).astype(np.float64)]
        for index, period in self._periods.items():
            radians = inputs[:, index] * (2 * np.pi / period)
            columns += [np.nan_to_num(np.sin(radians)), np.nan_to_num(np.cos(radians))]
        for index, ranks in self._ranks.items():
            width = min(len(ranks) - 1, max(_ONE_HOT_COLUMNS // len(self._ranks), 1))
            columns.append(self._rank(inputs, index)[:, None] == np.arange(width))
        return columns

    def _rank(self, inputs: Matrix, index: int) -> Matrix:
        return self._ranks[index][np.nan_to_num(inputs[:, index], nan=-1).astype(np.int64)]


def _ranks(column: Matrix, levels: int) -> Matrix:
    counts = np.bincount(column[column >= 0].astype(np.int64), minlength=levels)
    return np.append(np.argsort(np.argsort(-counts, kind="stable")), np.inf)


def _least_squares(
    expand: Function, inputs: Matrix, target: Matrix, counts: Matrix | None = None
) -> Function:
    """Solve the normal equations, summed in pieces so that the design matrix is never whole."""

    def terms(rows: Matrix) -> Matrix:
        return np.column_stack([expand(rows), np.ones(len(rows))])

    width = terms(inputs[:1]).shape[1]
    gram, moments = np.zeros((width, width)), np.zeros(width)
    for at in range(0, len(inputs), _PIECE_ROWS):
        piece = terms(inputs[at : at + _PIECE_ROWS])
        weighted = piece.T if counts is None else piece.T * counts[at : at + _PIECE_ROWS]
        gram += weighted @ piece
        moments += weighted @ target[at : at + _PIECE_ROWS]
    # A tiny ridge penalty makes collinear columns, such as one-hot ones, solvable.
    gram[np.diag_indices(width)] += 1e-10 * np.maximum(np.diag(gram), 1)
    weights = np.linalg.solve(gram, moments)
    return lambda rows: terms(rows) @ weights


def _best_degree(
    design: _Design, inputs: Matrix, target: Matrix, ordered: bool, seed: int
) -> int | None:
    """Return the degree that best predicts a fifth of the training rows from the rest."""
    count = len(design.numbers)
    if not 0 < count <= _POLYNOMIAL_COLUMNS:
        return None
    shuffled = np.random.default_rng(seed).permutation(len(inputs))
    order = thin(np.arange(len(inputs)) if ordered else shuffled, 4 * _PIECE_ROWS)
    fit, check = np.split(order, [len(order) * 4 // 5])
    errors = {}
    for degree in range(2, _POLYNOMIAL_DEGREE + 1):
        if comb(count + degree, degree) <= min(_POLYNOMIAL_TERMS, len(fit) // 2):
            predict = _least_squares(design.polynomial(degree), inputs[fit], target[fit])
            errors[degree] = float(np.square(predict(inputs[check]) - target[check]).sum())
    return min(errors, key=errors.__getitem__, default=None)
