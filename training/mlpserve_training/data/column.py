"""One column of the training table, read in the role that it was given."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlpserve.base.formatting import counted
from mlpserve.features.calendar import CalendarPart
from mlpserve.features.encoded import Coded, Matrix
from mlpserve.features.kinds import Category, Clock, Duration
from mlpserve.tables import Table
from mlpserve.tables.table import Values
from mlpserve.tables.values import numbers
from mlpserve_training.data.dataset import Decision, Role
from mlpserve_training.data.guessing.identifiers import Identifier
from mlpserve_training.data.guessing.levels import match_levels, merge_spellings

# A category with more levels than this is target-encoded, and its rare levels are pooled.
MANY_LEVELS = 100
MINUTES_FIRST = "m:s"
_NO_FEATURES = ("target", "weight", "ignored")


@dataclass(frozen=True)
class Column:
    """`values` holds numbers, seconds or indices into `levels`; NaN is missing."""

    name: str
    role: Role
    reason: str
    override: str = ""
    values: Values | None = None
    levels: tuple[str, ...] = ()  # of a category or a text
    markers: tuple[str, ...] = ()  # the text that stands for missing among the levels
    parts: tuple[CalendarPart, ...] = ()
    identifier: Identifier | None = None  # set if it is ignored for being an identifier
    of_time: Literal["trend", "cycle"] | None = None  # of a number that is part of the time
    guessed: bool = False  # The user did not choose its role, so validation may change it.
    pooled: bool = False  # It is a category with many levels.
    penalty: float = 1.0  # the ridge penalty of its target encoding

    @property
    def array(self) -> Matrix:
        assert self.values is not None
        return self.values.utc

    @property
    def is_feature(self) -> bool:
        return bool(self.parts) if self.role == "time" else self.role not in _NO_FEATURES

    @property
    def decision(self) -> Decision:
        return Decision(self.name, self.role, self.reason, self.override)

    def ignored(self, reason: str, override: str = "") -> "Column":
        return Column(self.name, "ignored", reason, override)

    def taken_for(self, identifier: Identifier, override: str) -> "Column":
        return replace(self.ignored(identifier.value, override), identifier=identifier)


def flag(option: str, name: str) -> str:
    return f"--{option} {shlex.quote(name)}"


def unnamed(table: Table, name: str) -> bool:
    blank = table.has_header and not table.written[table.names.index(name)].strip()
    return blank or name.startswith("__index_level_")  # as pandas names its index in Parquet


def read(table: Table, name: str, role: Role, like: Column | None = None) -> Column:
    """Read a column in `role`. A test table's column follows `like`, its twin in training."""
    drop = flag("drop", name)
    if role == "time":
        monthly = like.values.spelling == "monthly" if like and like.values else None
        return Column(name, role, "dates", values=table.read_times(name, monthly))
    if role == "clock":
        return Column(name, role, "times of day", drop, Clock(name=name).read(table, name)[1])
    if role == "duration":
        # Beside 1:02:10, a cell like 59:30 is minutes and seconds.
        spelling = like.values.spelling if like and like.values else None
        if like is None and table.text(name).str.contains(r":.*:").any():
            spelling = MINUTES_FIRST
        _, values = Duration(name=name, minutes_first=bool(spelling)).read(table, name)
        return Column(name, role, "lengths of time", drop, replace(values, spelling=spelling))
    if role in ("category", "text"):
        return _read_levels(table, name, role, like.levels if like else ())
    values = table.read_numbers(name, like.values.other_units if like and like.values else ())
    unit = f" in {values.unit}" if values.unit else ""
    return Column(name, role, f"numbers{unit}", flag("category", name), values)


def read_feature_number(table: Table, name: str) -> Column:
    """Read a numeric feature. A few cells in another unit become missing, so units never mix."""
    column = read(table, name, "number")
    assert column.values is not None
    unit, damaged = column.values.unit, column.values.damaged
    if not unit or not 0 < len(damaged) < np.count_nonzero(~np.isnan(column.array)):
        return column
    others = numbers.count_units(table.text(name).gather(damaged))
    with suppress(KeyError):
        del others[unit]
    if not others:
        return column
    cells = f"{counted(others.total(), 'cell')} in {', '.join([*others][:3])}"
    reason = f"{column.reason}; {cells} taken as missing"
    return replace(column, reason=reason, values=table.read_numbers(name, (*others,)))


def _read_levels(table: Table, name: str, role: Role, known: tuple[str, ...]) -> Column:
    """Read a category or a text. Any new levels come after the `known` ones."""
    coded = table.read_levels(name, keep={*known, "NA"})
    if "NA" in coded.values and not ("NA" in known or _na_is_a_level(coded)):
        coded = Coded([None if level == "NA" else level for level in coded.values], coded.codes)
    remark = ""
    if role == "category" and known:
        coded = match_levels(coded, Category(name=name, levels=known))
    elif role == "category":
        coded, remark = merge_spellings(coded)
    found = {level for level in coded.values if isinstance(level, str)}
    levels = (*known, *sorted(found - set(known)))
    index: dict[object, int] = {level: at for at, level in enumerate(levels)}
    array = np.array([index.get(level, np.nan) for level in coded.values], dtype=np.float64)
    values = Values(array[coded.codes], np.zeros(0, dtype=np.int64), "a number")
    gone = table.text(name).filter(np.isnan(values.array)).drop_nulls().str.strip_chars()
    markers = tuple(filter(None, gone.unique().sort()))
    # The remark quotes levels, and among many levels some are too rare to disclose.
    reason = counted(len(levels), "level") + remark * (len(levels) <= MANY_LEVELS)
    reason = "learnt from its words" if role == "text" else reason
    return Column(name, role, reason, flag("drop", name), values, levels, markers)


def _na_is_a_level(coded: Coded) -> bool:
    """Tell whether NA stands among codes such as EU and APAC, and so is a region."""
    others = [level for level in coded.values if isinstance(level, str) and level != "NA"]
    return (
        bool(others)
        and all(re.fullmatch("[A-Z]{2,5}", level) for level in others)
        and not ({"YES", "NO", "TRUE", "FALSE", "LOW", "HIGH", "MALE"} >= set(others))
    )
