"""Dividing candidates into groups. A group is one graph, one task and one step of a resume.

The division depends on the search alone, so a laptop and a cluster train the same stacks.
"""

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Category
from mlpserve_training.data.split import MAX_HELD_ROWS
from mlpserve_training.search.plan import Search

Group = tuple[int, ...]  # places in the search's candidates

# Work is counted in weights times rows. These take a core about 2 and 20 seconds.
_COMPILING = 1.3e10
_MOST_WORK = 1.3e11
_UNIT = 16  # a unit's activation, in weights
_MOST_FLOATS = 2**25
_MOST_MEMBERS = 512


def divide(search: Search) -> list[Group]:
    """The groups, the longest first. A group is padded to its widest, so like goes with like."""
    dataset, fitting = search.job.dataset, search.job.recipe.fitting
    features = dataset.schema.graph_columns
    inputs = sum(len(f.levels) if isinstance(f, Category) else 1 for f, _ in features)
    held = len(dataset.train) * fitting.validation_fraction
    rows_seen = (len(dataset.train) - held) * fitting.epochs
    rows_at_once = max(min(held, MAX_HELD_ROWS), min(fitting.batch_size, len(dataset.train)))
    by_depth: dict[int, list[int]] = {}
    for index, candidate in sorted(enumerate(search.candidates), key=lambda c: c[1].widths[::-1]):
        by_depth.setdefault(len(candidate.widths), []).append(index)
    tables = [
        np.array([[inputs, *search.candidates[at].widths, 1] for at in members], np.float64)
        for members in by_depth.values()
    ]
    # A longer search has both more groups, to keep cores busy, and larger ones, to compile less.
    total = rows_seen * sum(_costs(sizes)[0].sum() for sizes in tables)
    most = min(1.5 * np.sqrt(total * _COMPILING), _MOST_WORK)
    found: list[tuple[float, Group]] = []
    for members, sizes in zip(by_depth.values(), tables, strict=True):
        for work, start, stop in _cheapest_runs(sizes, rows_seen, rows_at_once, most):
            found.append((work, tuple(members[start:stop])))
    return [group for _, group in sorted(found, reverse=True)]


def _costs(sizes: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """For each network of `[members, layers]`: its work on one row, its weights and its units."""
    weights, units = (sizes[:, :-1] * sizes[:, 1:]).sum(axis=1), sizes[:, 1:].sum(axis=1)
    return weights + _UNIT * units, weights, units


def _cheapest_runs(
    sizes: Matrix, rows_seen: float, rows_at_once: float, most: float
) -> list[tuple[float, int, int]]:
    """Cut `[members, layers]` into runs, trading padding against compiling. Each has its work."""
    total = np.zeros(len(sizes) + 1)  # the least work for the first so many members
    last = [(0.0, 0, 0)]  # and the last run of that division
    for stop in range(1, len(total)):
        padded = np.maximum.accumulate(sizes[max(stop - _MOST_MEMBERS, 0) : stop][::-1])
        count = np.arange(1, len(padded) + 1)
        each, weights, units = _costs(padded)
        work = count * each * rows_seen
        floats = count * (4 * weights + rows_at_once * units)
        allowed = (count == 1) | ((work <= most) & (floats <= _MOST_FLOATS))
        options = np.where(allowed, total[stop - count] + _COMPILING + work, np.inf)
        best = int(options.argmin())
        total[stop] = options[best]
        last.append((float(work[best]), stop - best - 1, stop))
    runs = [last[-1]]
    while runs[-1][1]:
        runs.append(last[runs[-1][1]])
    return runs
