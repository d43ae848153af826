"""Rows of totals that no label gives away, found by their target: it sums the rows above."""

import numpy as np

from mlpserve.errors import InvalidInput
from mlpserve.schema import Matrix
from mlpserve.tables import Table

_LEAST_TERMS = 5
_ROUNDING = 0.005  # cells may be saved with fewer digits than were summed
_FOOTER_ROWS = 6  # such as Total, Average, Max, Count and a source


def rows_above_totals(table: Table, name: str, target: Matrix) -> int:
    """How many rows precede the table's closing totals. `target` has NaN in rows that do not count.

    Raises `InvalidInput` where sections have totals of their own, of which some could be missed.
    """
    values = np.nan_to_num(target)
    first = _first_sum(values)
    if first is None:
        return len(values)
    if len(values) - first <= _FOOTER_ROWS:
        return first
    # One such row may be chance.
    if _first_sum(values[first + 1 :]) is None:
        return len(values)
    raise InvalidInput(
        f"{table.where(first, name)}: {table.cell(name, first)} is the sum of the rows above, and "
        "the next section ends in its sum too; delete the subtotals, or drop them with a filter"
    )


def _first_sum(values: Matrix) -> int | None:
    above, own = values[:-1], values[1:]
    sums = (
        (np.abs(np.cumsum(above) - own) <= _ROUNDING * np.abs(own))
        & (np.abs(own) > 3 * np.maximum.accumulate(np.abs(above)))
        & (np.cumsum(above != 0) >= _LEAST_TERMS)
    )
    return int(sums.argmax()) + 1 if sums.any() else None
