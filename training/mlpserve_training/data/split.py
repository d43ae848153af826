"""Splitting rows so that groups stay whole and time runs forward."""

import math

import numpy as np
from numpy.typing import NDArray

from mlpserve.errors import InvalidInput
from mlpserve_training.data.dataset import Part
from mlpserve_training.recipe.data_section import SplitKind

Indices = NDArray[np.int64]
Fold = tuple[Indices, Indices]  # the rows to fit on, and the rows held back

# More rows than this would slow each epoch without changing which one is best.
MAX_HELD_ROWS = 16_384
_STRETCHES = 6  # of time, for each fold


def holdout(part: Part, kind: SplitKind, share: float, seed: int, last: bool = False) -> Fold:
    """The rows to fit on and about `share` of rows to hold back, for `Part.take`.

    An ordered part gives its latest rows. `last` takes exactly the last rows, whatever their
    groups, as Keras's `validation_split` does. Neither side is empty unless `share` is 0.
    """
    rows = np.arange(len(part))
    if not share:
        return rows, rows[:0]
    if last:
        _require(len(part), 2)
        cut = min(max(math.floor(len(part) * (1 - share)), 1), len(part) - 1)
        return rows[:cut], rows[cut:]
    kept, held = divide(part.groups, kind, share, seed)
    return np.sort(kept), np.sort(held)


def folds(part: Part, kind: SplitKind, k: int, seed: int) -> list[Fold]:
    """`k` pairs of rows to fit on and rows to hold back.

    Each row is held back once. An ordered part is instead cut into `k + 1` stretches, and each
    fold fits on all that precedes its stretch.
    """
    stretches = k + 1 if kind == "ordered" else k
    order, starts = _arrange(part.groups, _shuffled(len(part), kind, seed))
    _require(len(starts), stretches)
    cuts, previous = [0], 0
    for index in range(1, stretches):
        wanted = int(np.searchsorted(starts, len(part) * index / stretches))
        previous = min(max(wanted, previous + 1), len(starts) - stretches + index)
        cuts.append(int(starts[previous]))
    pieces = [np.sort(piece) for piece in np.split(order, cuts[1:])]
    if kind == "ordered":
        return [(np.sort(order[: cuts[i]]), pieces[i]) for i in range(1, stretches)]
    return [(np.setdiff1d(order, piece, assume_unique=True), piece) for piece in pieces]


def cross_folds(
    groups: Indices, kind: SplitKind, count: int, seed: int, in_sequence: bool = True
) -> list[Fold]:
    """Up to `count` folds that hold each row back once, and fit on all of the others.

    In time order a fold holds back several stretches, so that every fit sees recent rows.
    Timed rows that were not `in_sequence` are a sample of their period, and are drawn at random.
    """
    rows = np.arange(len(groups))
    groups, kind = (groups, kind) if in_sequence else (rows, "random")
    part, distinct = (
        Part(np.empty((len(rows), 0)), np.zeros(len(rows)), groups),
        len(np.unique(groups)),
    )
    count = max(min(count, distinct), 2)
    if kind != "ordered":
        return folds(part, kind, count, seed)
    forward = folds(part, kind, max(min(count * _STRETCHES, distinct), 2) - 1, seed)
    stretches = [forward[0][0], *(held for _, held in forward)]
    helds = [np.concatenate(stretches[fold::count]) for fold in range(count)]
    return [(np.delete(rows, held), held) for held in helds]


def divide(
    groups: Indices, kind: SplitKind, share: float, seed: int, held_first: bool = True
) -> tuple[Indices, Indices]:
    """Kept and held rows, in shuffled order unless `kind` is ordered.

    Where no rows share a group, this is scikit-learn's `train_test_split` exactly or, without
    `held_first`, the split that Keras's data sets make.
    """
    count = len(groups)
    held_first = held_first and kind != "ordered"
    order, starts = _arrange(groups, _shuffled(count, kind, seed))
    _require(len(starts), 2)
    held = math.ceil(round(count * share, 6))
    wanted = held if held_first else count - held
    cut = starts[1:][np.abs(starts[1:] - wanted).argmin()]
    return (order[cut:], order[:cut]) if held_first else (order[:cut], order[cut:])


def _shuffled(count: int, kind: SplitKind, seed: int) -> Indices:
    if kind == "ordered":
        return np.arange(count)
    return np.random.RandomState(seed % 2**32).permutation(count)


def _arrange(groups: Indices, order: Indices) -> tuple[Indices, Indices]:
    """`order` with each group gathered at its first row, and the places where groups start.

    A group takes its turn from one of its rows, so that a large one is no likelier to come early.
    """
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    if len(first) == len(groups):
        return order, np.arange(len(order))
    turn = np.argsort(order)[first][inverse]
    arranged = np.argsort(turn, kind="stable")
    return arranged, np.flatnonzero(np.diff(turn[arranged], prepend=-1))


def _require(groups: int, needed: int) -> None:
    if groups < needed:
        raise InvalidInput(
            f"there are too few rows to split: {groups} that differ in values, group or time, "
            f"where at least {needed} are needed"
        )
