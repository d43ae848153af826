"""Heat maps of a leaderboard: the lowest error for each pair of two hyperparameters' values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpserve_training.search.ranking import Leaderboard, RankedCandidate
from mlpserve_training.search.space import Candidate

_MAX_MAPS = 4
_MAX_BINS = 12
# Colour runs from the lowest error to this quantile, so that a few failures do not flatten it.
_PALEST_QUANTILE = 0.75


@dataclass(frozen=True)
class Hyperparameter:
    """A setting that the search varies, with its values gathered into labelled bins."""

    title: str
    labels: list[str]
    bins: list[int]  # This holds the bin of each leaderboard entry.


@dataclass(frozen=True)
class Cell:
    entry: RankedCandidate  # This is the best candidate with this pair of values.
    strength: float  # The colour's strength runs from 1, for the map's lowest error, to 0.


@dataclass(frozen=True)
class HeatMap:
    down: Hyperparameter
    across: Hyperparameter
    cells: dict[tuple[int, int], Cell]


def heat_maps(board: Leaderboard) -> list[HeatMap]:
    varied = _varied([entry.candidate for entry in board.entries])
    if len(varied) == 1:
        varied.insert(0, Hyperparameter("", [""], [0] * len(board.entries)))
    pairs = [(varied[at], varied[at + 1]) for at in range(0, len(varied) - 1, 2)]
    if len(varied) % 2:
        pairs.append((varied[-1], varied[-2]))
    return [_map(board, *pair) for pair in pairs[:_MAX_MAPS]]


def _map(board: Leaderboard, down: Hyperparameter, across: Hyperparameter) -> HeatMap:
    best: dict[tuple[int, int], RankedCandidate] = {}
    for entry, row, column in zip(board.entries, down.bins, across.bins, strict=True):
        best.setdefault((row, column), entry)
    errors = [entry.scores[board.score] for entry in best.values() if entry.scores]
    low, high = min(errors), float(np.quantile(errors, _PALEST_QUANTILE))

    def strength(entry: RankedCandidate) -> float:
        error = entry.scores.get(board.score, np.inf)
        return 0 if error > high else 1 - (error - low) / (high - low or 1)

    return HeatMap(down, across, {at: Cell(entry, strength(entry)) for at, entry in best.items()})


def _varied(candidates: Sequence[Candidate]) -> list[Hyperparameter]:
    def by_layer(noun: str, get: Callable[[Candidate], Sequence[Any]]) -> list[Hyperparameter]:
        lists = [*map(get, candidates)]
        shared = all(len(set(values)) <= 1 for values in lists)
        found = []
        for at in range(1 if shared else max(map(len, lists))):
            values = [each[at] if at < len(each) else None for each in lists]
            if len({*values} - {None}) > 1:
                found.append(_binned(noun if shared else f"{noun} of layer {at + 1}", values))
        return found

    varied = [
        *by_layer("width", lambda candidate: candidate.widths),
        _binned("depth", [len(candidate.widths) for candidate in candidates]),
        *by_layer("activation", lambda candidate: candidate.activations),
        _binned("rate", [candidate.rate for candidate in candidates]),
    ]
    return [each for each in varied if len(each.labels) > 1]


def _binned(title: str, values: Sequence[Any]) -> Hyperparameter:
    """Bin the values. None stands for a layer that a candidate does not have."""
    distinct = sorted({*values} - {None})
    size = -(-len(distinct) // _MAX_BINS)
    runs = [distinct[at : at + size] for at in range(0, len(distinct), size)]
    labels = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    bin_of = {value: index for index, run in enumerate(runs) for value in run}
    labels += ["none"] * (None in values)
    return Hyperparameter(title, labels, [bin_of.get(value, len(runs)) for value in values])
