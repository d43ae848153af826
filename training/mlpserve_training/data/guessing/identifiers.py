"""Columns that only tell rows apart: ids, row numbers and free text."""

import re
from collections.abc import Sequence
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
_CODE = re.compile(r"\b(zip|zipcode|postcode|(zip|post|postal) code|plz|sku|fips)$")
_COUNTER = re.compile(r"#|index|idx|row|obs|serial|s(l|r)? ?no")
# These also name quantities, so in a shuffled column the target decides.
_COUNTER_OR_QUANTITY = re.compile(r"order|no|nr|num|number|key")
_AXIS = re.compile(r"\b(x\d*|t|n|time|step|age|year|month|week|day|hour|minute|second|period)s?\b")
_STRETCHES = 10


class Identifier(Enum):
    """Each value is how the list of columns words it."""

    ID = "an id"
    ROW_NUMBER = "a row number"
    UNIQUE_TEXT = "nearly every value differs"
    PROSE = "free text"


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
    """Whether a column of repeated integers is named like `store_id` or `zip`."""
    return bool(_ID.search(name_words(name)) or _CODE.search(name_words(name)))


def is_axis(name: str) -> bool:
    """Whether it is named like a quantity that is often counted in whole steps."""
    return bool(_AXIS.search(name_words(name)))


def is_wordy(levels: Sequence[str]) -> bool:
    """Whether the values are made of words, as names and titles are and codes are not."""
    sample = pl.Series(levels[:: len(levels) // 1000 + 1], dtype=pl.String)
    words = sample.str.count_matches(r"[\u3040-\u9fff]|[^\s,;|/\u3040-\u9fff]+").to_numpy()
    return bool(np.mean(words > 1) > 0.3)


def _explained(values: Matrix, target: Matrix) -> float:
    """The share of the target's variance that lies between the deciles of `values`."""
    known = ~np.isnan(target + values)
    ordered = target[known][np.argsort(values[known])]
    if len(ordered) < _STRETCHES or not np.ptp(ordered):
        return 1.0
    return float(
        np.var([part.mean() for part in np.array_split(ordered, _STRETCHES)]) / ordered.var()
    )
