"""Rows of totals that no label gives away, found by their target: it sums the rows beside it."""

import numpy as np

from mlpserve.errors import InvalidInput
from mlpserve.features.encoded import Matrix
from mlpserve.tables import Table
from mlpserve_training.data.split import Indices

_LEAST_TERMS = 5
_ROUNDING = 0.005  # cells may be saved with fewer digits than were summed
_OUTER_ROWS = 6  # such as Total, Average, Max, Count and a source


def totals(table: Table, name: str, target: Matrix) -> Indices:
    """The row of totals at the table's foot or head, and then the few rows beyond it, if any.

    `target` has NaN in rows that do not count. Raises `InvalidInput` where sections have totals of
    their own, since some of those could be missed.
    """
    downwards = np.arange(len(target))
    for rows in (downwards, downwards[::-1]):
        values = np.nan_to_num(target[rows])
        first = _first_sum(values)
        if first is not None and len(rows) - first <= _OUTER_ROWS:
            return rows[first:]
        # One such row may be chance.
        if first is not None and _first_sum(values[first + 1 :]) is not None:
            row = int(rows[first])
            raise InvalidInput(
                f"{table.where(row, name)}: {table.cell(name, row)} is the sum of its section, and "
                "the next one has a sum too; delete the subtotals, or drop them with a filter"
            )
    return downwards[:0]


def _first_sum(values: Matrix) -> int | None:
    above, own = values[:-1], values[1:]
    sums = (
        (np.abs(np.cumsum(above) - own) <= _ROUNDING * np.abs(own))
        & (np.abs(own) > 3 * np.maximum.accumulate(np.abs(above)))
        & (np.cumsum(above != 0) >= _LEAST_TERMS)
    )
    return int(sums.argmax()) + 1 if sums.any() else None
