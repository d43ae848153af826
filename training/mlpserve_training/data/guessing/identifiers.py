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
_BINS = 10


class Identifier(Enum):
    """The kinds of identifier. Each value is the wording that the user sees."""

    ID = "an id"
    ROW_NUMBER = "a row number"
    UNIQUE_TEXT = "nearly every value differs"
    PROSE = "free text"


def of_numbers(name: str, unnamed: bool, values: Matrix, target: Matrix) -> Identifier | None:
    """Return the kind of identifier that a numeric column is, if any. NaN means missing."""
    present = values[~np.isnan(values)]
    if len(present) < 3 or (present[:100] % 1).any() or (present % 1).any():
        return None
    words, steps = name_words(name), np.diff(present)
    counts_rows = np.mean(steps == 1) > 0.9 and present[0] in (0, 1)
    either = _COUNTER_OR_QUANTITY.fullmatch(words)
    counter = unnamed or either or _COUNTER.fullmatch(words)
    if not (counts_rows or counter or _ID.search(words)):
        return None
    distinct = pl.Series(present).n_unique() / len(present)
    if _ID.search(words):
        return Identifier.ID if distinct > 0.5 else None
    if counter:
        rising, dense = (steps > 0).all(), np.ptp(present) < 2 * len(present) or unnamed
        chance = 30 / len(present)
        quantity = either and not rising and _variance_explained(values, target) > chance
        numbers_rows = distinct > 0.98 and (dense or rising) and not quantity
        return Identifier.ROW_NUMBER if numbers_rows else None
    # Under any other name, 1, 2, 3... counts as a real quantity if the target depends on it.
    if distinct < 1 or len(present) < 50 or _AXIS.search(words):
        return None
    return None if _variance_explained(values, target) > 0.4 else Identifier.ROW_NUMBER


def is_code(name: str) -> bool:
    """Tell whether a column is named like a code, such as `store_id` or `zip`."""
    return bool(_ID.search(name_words(name)) or _CODE.search(name_words(name)))


def is_axis(name: str) -> bool:
    """Tell whether a column is named like a quantity in whole steps, such as `age` or `year`."""
    return bool(_AXIS.search(name_words(name)))


def is_wordy(levels: Sequence[str]) -> bool:
    """Tell whether many values have several words, as names and titles do and codes do not."""
    sample = pl.Series(levels[:: len(levels) // 1000 + 1], dtype=pl.String)
    words = sample.str.count_matches(r"[\u3040-\u9fff]|[^\s,;|/\u3040-\u9fff]+").to_numpy()
    return bool(np.mean(words > 1) > 0.3)


def _variance_explained(values: Matrix, target: Matrix) -> float:
    """Return the share of the target's variance that the deciles of `values` explain."""
    known = ~np.isnan(target + values)
    ordered = target[known][np.argsort(values[known])]
    if len(ordered) < _BINS or not np.ptp(ordered):
        return 1.0
    return float(np.var([part.mean() for part in np.array_split(ordered, _BINS)]) / ordered.var())
