"""Validates doubtful columns on held-out rows: text, many levels, integer ids and holidays."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve.tables import Table
from mlpserve_training.data import features, ridge
from mlpserve_training.data.column import MANY_LEVELS, Column, flag
from mlpserve_training.data.guessing import identifiers, roles
from mlpserve_training.data.split import Indices
from mlpserve_training.data.target_encoding import AdditiveModel

_STANDARD_ERRORS = 1.5
_MIN_CODES = 16  # With fewer values, the embedding can already give each its own effect.


def validate_columns(
    table: Table, columns: list[Column], rows: Indices, additive: Callable[[], AdditiveModel]
) -> list[Column]:
    """Keep, retype or ignore each doubtful column. `additive` builds the model on `rows`."""
    found, model = [], cache(additive)
    for column in columns:
        if column.role == "number" and column.guessed and _may_be_codes(column, rows):
            column = _number_or_codes(table, column, rows, model())
        if encoding := features.encoding_terms(column, rows) if column.is_feature else None:
            column = _if_it_helps(column, encoding, model())
        found.append(column)
    return found


def _may_be_codes(column: Column, rows: Indices) -> bool:
    assert column.values is not None
    values: Matrix = np.nan_to_num(column.array[rows])
    if column.values.unit or (values[:100] % 1).any() or (values % 1).any():
        return False
    if identifiers.is_axis(column.name) or values.min() < 0:
        return False
    return _MIN_CODES <= len(np.unique(values)) <= len(rows) / features.MIN_LEVEL_ROWS


def _number_or_codes(table: Table, column: Column, rows: Indices, model: AdditiveModel) -> Column:
    """Make an integer column a category if per-value effects explain more than a smooth curve."""
    distinct, codes = np.unique(np.nan_to_num(column.array[rows], nan=-1), return_inverse=True)
    trial = model.trial(ridge.indicators(codes[:, None], len(distinct)))
    if trial.standard_errors < 3 * _STANDARD_ERRORS or trial.gain < model.explained[column.name]:
        return column
    retyped = roles.as_codes(table, column.name)
    return replace(retyped, guessed=True, pooled=len(retyped.levels) > MANY_LEVELS)


def _if_it_helps(column: Column, encoding: features.EncodingTerms, model: AdditiveModel) -> Column:
    if column.role != "time" and not encoding.names:
        what = "word" if column.role == "text" else "value"
        return column.ignored(f"no {what} is in {features.MIN_LEVEL_ROWS} training rows")
    trial = model.trial(encoding.terms)
    if trial.standard_errors > _STANDARD_ERRORS or not column.guessed:
        return replace(column, penalty=trial.penalty)
    if column.role == "time":
        parts = tuple(part for part in column.parts if part != "holiday")
        return replace(column, parts=parts, reason=column.reason.replace("holiday, ", ""))
    return column.ignored("no help on validation rows", flag(column.role, column.name))
