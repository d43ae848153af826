"""Dividing candidates into groups. Each is trained as one graph, in one task, and saved whole.

The division depends only on the search, so a laptop and a cluster train the same groups.
"""

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.data.dataset import GraphColumns
from mlpserve_training.data.split import MAX_HELD_ROWS
from mlpserve_training.search.plan import Search

Group = tuple[int, ...]  # These are indices into `Search.candidates`.

# Work is measured in weights times rows. These amounts take one core about 2 and 20 seconds.
_COMPILE_WORK = 1.3e10
_MAX_WORK = 1.3e11
_ACTIVATION_WORK = 16  # One unit's activation costs as much as this many weights.
_MAX_FLOATS = 2**25
_MAX_MEMBERS = 512


def divide(search: Search) -> list[Group]:
    """Return the groups, slowest first. Similar widths share a group, to limit the padding."""
    dataset, fitting = search.job.dataset, search.job.recipe.fitting
    columns = GraphColumns(dataset)
    inputs = columns.count + sum(levels - 1 for levels in columns.levels.values())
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
    limit = min(1.5 * np.sqrt(total * _COMPILE_WORK), _MAX_WORK)
    found: list[tuple[float, Group]] = []
    for members, sizes in zip(by_depth.values(), tables, strict=True):
        for work, start, stop in _partition(sizes, rows_seen, rows_at_once, limit):
            found.append((work, tuple(members[start:stop])))
    return [group for _, group in sorted(found, reverse=True)]


def _costs(sizes: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """From widths `[members, layers]`, return each network's work per row, weights and units."""
    weights, units = (sizes[:, :-1] * sizes[:, 1:]).sum(axis=1), sizes[:, 1:].sum(axis=1)
    return weights + _ACTIVATION_WORK * units, weights, units


def _partition(
    sizes: Matrix, rows_seen: float, rows_at_once: float, limit: float
) -> list[tuple[float, int, int]]:
    """Cut widths `[members, layers]` into consecutive groups, as (work, start, stop).

    Dynamic programming minimises the total work: padding costs some, and so does each compilation.
    """
    total = np.zeros(len(sizes) + 1)  # Item n is the least work for the first n members.
    last = [(0.0, 0, 0)]  # Item n is the last group of that best division.
    for stop in range(1, len(total)):
        padded = np.maximum.accumulate(sizes[max(stop - _MAX_MEMBERS, 0) : stop][::-1])
        count = np.arange(1, len(padded) + 1)
        each, weights, units = _costs(padded)
        work = count * each * rows_seen
        floats = count * (4 * weights + rows_at_once * units)
        allowed = (count == 1) | ((work <= limit) & (floats <= _MAX_FLOATS))
        options = np.where(allowed, total[stop - count] + _COMPILE_WORK + work, np.inf)
        best = int(options.argmin())
        total[stop] = options[best]
        last.append((float(work[best]), stop - best - 1, stop))
    groups = [last[-1]]
    while groups[-1][1]:
        groups.append(last[groups[-1][1]])
    return groups
