"""Heat maps of a leaderboard: the lowest error for each pair of values of two choices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpserve_training.search.ranking import Leaderboard, RankedCandidate
from mlpserve_training.search.space import Candidate

_MOST_MAPS = 4
_MOST_BANDS = 12
# Colour runs from the lowest error to this quantile, so that a few failures do not flatten it.
_PALEST = 0.75


@dataclass(frozen=True)
class Choice:
    """One thing that a search varies, with its values gathered into labelled bands."""

    title: str
    labels: list[str]
    bands: list[int]  # for each entry


@dataclass(frozen=True)
class Cell:
    entry: RankedCandidate  # the best with this pair of values
    strength: float  # 1 for the lowest error in the map, down to 0


@dataclass(frozen=True)
class HeatMap:
    down: Choice
    across: Choice
    cells: dict[tuple[int, int], Cell]


def heat_maps(board: Leaderboard) -> list[HeatMap]:
    choices = _varied([entry.candidate for entry in board.entries])
    if len(choices) == 1:
        choices.insert(0, Choice("", [""], [0] * len(board.entries)))
    pairs = [(choices[at], choices[at + 1]) for at in range(0, len(choices) - 1, 2)]
    if len(choices) % 2:
        pairs.append((choices[-1], choices[-2]))
    return [_map(board, *pair) for pair in pairs[:_MOST_MAPS]]


def _map(board: Leaderboard, down: Choice, across: Choice) -> HeatMap:
    best: dict[tuple[int, int], RankedCandidate] = {}
    for entry, row, column in zip(board.entries, down.bands, across.bands, strict=True):
        best.setdefault((row, column), entry)
    errors = [entry.scores[board.score] for entry in best.values() if entry.scores]
    low, high = min(errors), float(np.quantile(errors, _PALEST))

    def strength(entry: RankedCandidate) -> float:
        error = entry.scores.get(board.score, np.inf)
        return 0 if error > high else 1 - (error - low) / (high - low or 1)

    return HeatMap(down, across, {at: Cell(entry, strength(entry)) for at, entry in best.items()})


def _varied(candidates: Sequence[Candidate]) -> list[Choice]:
    def by_layer(noun: str, get: Callable[[Candidate], Sequence[Any]]) -> list[Choice]:
        lists = [*map(get, candidates)]
        shared = all(len(set(values)) <= 1 for values in lists)
        found = []
        for at in range(1 if shared else max(map(len, lists))):
            values = [each[at] if at < len(each) else None for each in lists]
            if len({*values} - {None}) > 1:
                found.append(_choice(noun if shared else f"{noun} of layer {at + 1}", values))
        return found

    choices = [
        *by_layer("width", lambda candidate: candidate.widths),
        _choice("depth", [len(candidate.widths) for candidate in candidates]),
        *by_layer("activation", lambda candidate: candidate.activations),
        _choice("rate", [candidate.rate for candidate in candidates]),
    ]
    return [choice for choice in choices if len(choice.labels) > 1]


def _choice(title: str, values: Sequence[Any]) -> Choice:
    """None stands for a layer that a candidate does not have."""
    distinct = sorted({*values} - {None})
    size = -(-len(distinct) // _MOST_BANDS)
    runs = [distinct[at : at + size] for at in range(0, len(distinct), size)]
    labels = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    band = {value: index for index, run in enumerate(runs) for value in run}
    labels += ["none"] * (None in values)
    return Choice(title, labels, [band.get(value, len(runs)) for value in values])
