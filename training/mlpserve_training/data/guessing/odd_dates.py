"""Detects dates that read well but are not what was meant, and would be learnt or split on."""

import re
from collections.abc import Collection

import numpy as np

from mlpserve.errors import InvalidInput
from mlpserve.features.encoded import Matrix
from mlpserve.features.spelling import dates
from mlpserve.tables import Table
from mlpserve_training.data.column import flag

# What databases and spreadsheets write for "no date" or "no end".
_PLACEHOLDER = re.compile(r"(0001|1753|1800|1900|1970)-01-01|1899-12-3[01]|(2.99|[3-9]...)-.*")
_FAR_DAYS = 20 * 365
_YEAR_2000, _YEAR_2050 = 10_957, 29_220  # as days since 1970


def refuse_odd_dates(table: Table, name: str, seconds: Matrix, real: Collection[float]) -> None:
    """Stop at a placeholder that is not listed in `real`, or at a year in the wrong century."""
    days = np.floor(seconds / dates.DAY)
    distinct = np.unique(days[~np.isnan(days)])
    if len(distinct) < 3:
        return
    # Historic dates may all be decades apart, as 1800, 1850 and 1900 are.
    far_days = max(_FAR_DAYS, 3 * np.diff(distinct).min())
    for day, neighbour in (distinct[[0, 1]], distinct[[-1, -2]]):
        written, rows = dates.iso_day(day), np.flatnonzero(days == day)
        digits = written.replace("-", "")
        far = abs(day - neighbour) > far_days
        if far and _PLACEHOLDER.fullmatch(written) and float(digits) not in real:
            raise InvalidInput(
                f"{table.show(name, rows[0])} looks like a marker for missing: it fills "
                f"{len(rows):,} of the cells, far from every other date. Pass --missing {written}, "
                f"or --not-missing {digits} if it is real"
            )
    latest = int(np.nanargmax(days))
    wraps = distinct[0] < _YEAR_2000 and distinct[-1] >= _YEAR_2050
    if wraps and not re.search("[0-9]{4}", str(table.frame[name][latest])):
        raise InvalidInput(
            f"{table.show(name, latest)} would be read as {dates.iso_day(distinct[-1])}, but may "
            f"be a century earlier; write the years with four digits, or pass {flag('drop', name)}"
        )
