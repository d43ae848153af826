"""Columns that only tell rows apart: ids, row numbers and free text."""

import re
from enum import Enum

import numpy as np
import polars as pl

from mlpserve.features.encoded import Matrix
from mlpserve_training.data.guessing.kinds import name_words

_ID = re.compile(
    r"(^| )(id|uid|uuid|guid|pid|identifier)$|^id( |$)|^unnamed \d+$"
    r"|^(customer|client|user|row|order|item|product|patient|passenger|employee|student|account"
    r"|invoice|record|case|ticket|serial|phone|transaction|sample|policy|store|house)"
    r" ?(id|no|nr|num|number|key)$"
)
_COUNTER = re.compile(r"#|index|idx|row|obs|serial|s(l|r)? ?no")
# These also name quantities, so in a shuffled column the target decides.
_COUNTER_OR_QUANTITY = re.compile(r"order|no|nr|num|number|key")
_AXIS = re.compile(r"\b(x\d*|t|n|time|step|age|year|month|week|day|hour|minute|second|period)s?\b")
_CLOCK = r"^\s*[0-9]{1,2}[:.][0-9]{2}([:.][0-9]{2})?\s*([AaPp][Mm])?\s*$"
_STRETCHES = 10


class Identifier(Enum):
    """Each value is how the list of columns words it."""

    ID = "an id"
    ROW_NUMBER = "a row number"
    UNIQUE_TEXT = "an id: nearly every value differs"
    PROSE = "free text"
    CLOCK = "times of day, without a date"


def of_numbers(name: str, unnamed: bool, values: Matrix, target: Matrix) -> Identifier | None:
    """`values` and `target` have NaN for missing."""
    present = values[~np.isnan(values)]
    if len(present) < 3 or (present[:100] % 1).any() or (present % 1).any():
        return None
    said, steps = name_words(name), np.diff(present)
    counts_rows = np.mean(steps == 1) > 0.9 and present[0] in (0, 1)
    either = _COUNTER_OR_QUANTITY.fullmatch(said)
    counter = unnamed or either or _COUNTER.fullmatch(said)
    if not (counts_rows or counter or _ID.search(said)):
        return None
    distinct = pl.Series(present).n_unique() / len(present)
    if _ID.search(said):
        return Identifier.ID if distinct > 0.5 else None
    if counter:
        rising, dense = (steps > 0).all(), np.ptp(present) < 2 * len(present) or unnamed
        quantity = either and not rising and _explained(values, target) > 30 / len(present)
        return (
            Identifier.ROW_NUMBER
            if distinct > 0.98 and (dense or rising) > bool(quantity)
            else None
        )
    # 1, 2, 3... under any other name may be a real quantity, as it is if the target follows it.
    if distinct < 1 or len(present) < 50 or _AXIS.search(said):
        return None
    return None if _explained(values, target) > 0.4 else Identifier.ROW_NUMBER


def is_code(name: str) -> bool:
    """Whether a column of repeated integers is named like `store_id`."""
    return bool(_ID.search(name_words(name)))


def of_text(levels: list[str], filled: int) -> Identifier | None:
    """For a column with these levels among `filled` cells."""
    sample = pl.Series(levels[:1000], dtype=pl.String)
    prose = np.mean(sample.str.count_matches(r"\S+").to_numpy()) >= 4
    if len(levels) > 48 and sample.str.contains(_CLOCK).all():
        return Identifier.CLOCK
    share = len(levels) / filled
    if (share > 0.9 and filled > 5) or (share > 0.5 and len(levels) > 20):
        return Identifier.PROSE if prose else Identifier.UNIQUE_TEXT
    return Identifier.PROSE if prose and len(levels) > 200 and share > 0.1 else None


def _explained(values: Matrix, target: Matrix) -> float:
    """The share of the target's variance that lies between the deciles of `values`."""
    known = ~np.isnan(target + values)
    ordered = target[known][np.argsort(values[known])]
    if len(ordered) < _STRETCHES or not np.ptp(ordered):
        return 1.0
    return float(
        np.var([part.mean() for part in np.array_split(ordered, _STRETCHES)]) / ordered.var()
    )
