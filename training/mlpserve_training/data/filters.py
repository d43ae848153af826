"""Applies a recipe's row filters. They are declarative, so a recipe never runs code."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.column_names import fold
from mlpserve.features.kinds import Time
from mlpserve.tables import Table
from mlpserve_training.data.column import Column, read
from mlpserve_training.data.guessing import kinds
from mlpserve_training.recipe.data_section import ORDERINGS, Condition, Filter, Value

Mask = NDArray[np.bool_]


def passing(table: Table, filters: Sequence[Filter]) -> Mask:
    kept = np.ones(len(table), dtype=bool)
    for rule in filters:
        met = np.logical_and.reduce([_meets(table, test) for test in rule.keep or rule.drop])
        kept &= met if rule.keep else ~met
    return kept


def _meets(table: Table, test: Condition) -> Mask:
    name = table.require(test.column)
    kind = kinds.holds(table, name).role
    column = read(table, name, kind if kind in ("number", "time") else "category")
    assert column.values is not None
    table.refuse_damage({name: column.values})
    cells = column.array
    present = ~np.isnan(cells)

    def encoded(*values: Value) -> list[float]:
        try:
            return [number for value in values for number in _encode(column, value)]
        except ValueError as error:
            raise InvalidInput(f"the filter on {quote(name)}: {error}") from None

    met: Mask = present != bool(test.missing)
    if test.equals is not None:
        met &= np.isin(cells, encoded(test.equals))
    if test.differs is not None:
        met &= ~np.isin(cells, encoded(test.differs))
    if test.among is not None:
        met &= np.isin(cells, encoded(*test.among))
    for key, compare in ORDERINGS.items():
        if (limit := getattr(test, key)) is not None:
            if column.role == "category":
                raise InvalidInput(f"the filter on {quote(name)}: {key} needs numbers or dates")
            met &= compare(cells, encoded(limit)[0])
    return met


def _encode(column: Column, value: Value) -> list[float]:
    """Return the numbers that stand for `value` in the column's array."""
    if column.role == "time":
        assert column.values is not None
        time = Time(name=column.name, parts=("hour",), utc=column.values.offsets is not None)
        return [time.encode(value)]
    if column.role == "number":
        if isinstance(value, str):
            raise ValueError(f"{quote(value)} is text, but the column holds numbers")
        return [float(value)]
    text = value if isinstance(value, str) else quote(value)
    return [float(at) for at, level in enumerate(column.levels) if fold(level) == fold(text)]
