"""Splitting rows so that each group stays on one side, and held-out rows come later in time."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlpserve.errors import InvalidInput
from mlpserve_training.data.dataset import Part
from mlpserve_training.recipe.data_section import SplitKind

Indices = NDArray[np.int64]
_Array = TypeVar("_Array", bound=NDArray[Any])
Fold = tuple[Indices, Indices]  # the rows to fit on, and the held-out rows

# More rows than this would slow each epoch without changing which one is best.
MAX_HELD_ROWS = 16_384
_BLOCKS_PER_FOLD = 6  # Each fold of an ordered table holds out this many blocks of time.


def thin(rows: _Array, limit: int) -> _Array:
    """Return a view of at most `limit` evenly spaced rows."""
    return rows[:: math.ceil(len(rows) / limit) or 1]  # type: ignore[return-value]


def pieces(rows: NDArray[Any], limit: int) -> list[NDArray[Any]]:
    """Cut rows into nearly equal pieces of at most `limit`."""
    return np.array_split(rows, math.ceil(len(rows) / limit))


def holdout(part: Part, kind: SplitKind, share: float, seed: int, last: bool = False) -> Fold:
    """Hold out about `share` of the rows. Neither side is empty unless `share` is 0.

    An ordered part holds out its latest rows. `last` holds out exactly the last rows, whatever
    their groups, as Keras's `validation_split` does.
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


def folds(groups: Indices, kind: SplitKind, k: int, seed: int) -> list[Fold]:
    """Return grouped k-fold splits, which hold out each row once.

    Ordered rows are instead cut into `k + 1` blocks, and each fold fits on all before its block.
    """
    count = k + 1 if kind == "ordered" else k
    order, starts = _gather_groups(groups, _shuffled(len(groups), kind, seed))
    _require(len(starts), count)
    cuts, previous = [0], 0
    for index in range(1, count):
        wanted = int(np.searchsorted(starts, len(groups) * index / count))
        previous = min(max(wanted, previous + 1), len(starts) - count + index)
        cuts.append(int(starts[previous]))
    blocks = [np.sort(block) for block in np.split(order, cuts[1:])]
    if kind == "ordered":
        return [(np.sort(order[: cuts[i]]), blocks[i]) for i in range(1, count)]
    return [(np.setdiff1d(order, block, assume_unique=True), block) for block in blocks]


def cross_folds(
    groups: Indices, kind: SplitKind, count: int, seed: int, in_sequence: bool = True
) -> list[Fold]:
    """Return up to `count` folds, which hold out each row once and fit on all of the others.

    In time order a fold holds out several blocks, so that every fit sees recent rows. Timed rows
    that were not `in_sequence` are a sample of their period, and are split at random.
    """
    rows = np.arange(len(groups))
    groups, kind = (groups, kind) if in_sequence else (rows, "random")
    distinct = len(np.unique(groups))
    count = max(min(count, distinct), 2)
    if kind != "ordered":
        return folds(groups, kind, count, seed)
    forward = folds(groups, kind, max(min(count * _BLOCKS_PER_FOLD, distinct), 2) - 1, seed)
    blocks = [forward[0][0], *(held for _, held in forward)]
    helds = [np.concatenate(blocks[fold::count]) for fold in range(count)]
    return [(np.delete(rows, held), held) for held in helds]


def divide(
    groups: Indices, kind: SplitKind, share: float, seed: int, held_first: bool = True
) -> tuple[Indices, Indices]:
    """Return the kept and the held-out rows, which are shuffled unless `kind` is ordered.

    If no rows share a group, this is exactly scikit-learn's `train_test_split`. Without
    `held_first`, it is the split that Keras's data sets make.
    """
    count = len(groups)
    held_first = held_first and kind != "ordered"
    order, starts = _gather_groups(groups, _shuffled(count, kind, seed))
    _require(len(starts), 2)
    held = math.ceil(round(count * share, 6))
    wanted = held if held_first else count - held
    cut = starts[1:][np.abs(starts[1:] - wanted).argmin()]
    return (order[cut:], order[:cut]) if held_first else (order[:cut], order[cut:])


def _shuffled(count: int, kind: SplitKind, seed: int) -> Indices:
    if kind == "ordered":
        return np.arange(count)
    return np.random.RandomState(seed % 2**32).permutation(count)


def _gather_groups(groups: Indices, order: Indices) -> tuple[Indices, Indices]:
    """Reorder `order` so that each group is contiguous, and return where the groups start.

    A group's position is that of its first row alone, so a large group is no likelier to come
    early.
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
