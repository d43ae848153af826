"""Giving each column its role: as the recipe says, or else as its cells suggest."""

import re
import shlex
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.features.calendar import CalendarPart
from mlpserve.features.encoded import Coded, Matrix
from mlpserve.features.kinds import Category
from mlpserve.tables import Table
from mlpserve.tables.table import Values
from mlpserve.tables.values import numbers
from mlpserve.tables.values.ambiguity import Ambiguous
from mlpserve_training.data.dataset import Decision, Role
from mlpserve_training.data.guessing import identifiers, kinds
from mlpserve_training.data.guessing.identifiers import Identifier
from mlpserve_training.data.guessing.kinds import Holds
from mlpserve_training.data.guessing.levels import matched, unified
from mlpserve_training.recipe.data_section import DataRecipe

MAX_LEVELS = 1000

_LEAST_TIMES = 5
_NOT_AN_EVENT = re.compile(r"birth|\bdob\b|\bborn\b")
_DAY = 86_400


@dataclass(frozen=True)
class Column:
    """`values` holds numbers, seconds since 1970 or indices into `levels`; NaN is missing."""

    name: str
    role: Role
    reason: str
    override: str = ""
    values: Values | None = None
    levels: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()  # the text that stands for missing among the levels
    parts: tuple[CalendarPart, ...] = ()
    identifier: Identifier | None = None  # what it was taken for, if that is why it is ignored

    @property
    def array(self) -> Matrix:
        assert self.values is not None
        return self.values.utc

    @property
    def is_feature(self) -> bool:
        return self.role in ("number", "category") or bool(self.parts)

    @property
    def decision(self) -> Decision:
        return Decision(self.name, self.role, self.reason, self.override)

    def ignored(self, reason: str, override: str = "") -> "Column":
        return Column(self.name, "ignored", reason, override)

    def taken_for(self, identifier: Identifier, override: str) -> "Column":
        return replace(self.ignored(identifier.value, override), identifier=identifier)


def flag(option: str, name: str) -> str:
    return f"--{option} {shlex.quote(name)}"


def respelt(recipe: DataRecipe, table: Table) -> DataRecipe:
    """The recipe with its columns named as the table names them, and no two roles for one."""
    if not recipe.target:
        raise InvalidInput("name the column to predict with --target")
    find = table.require
    # A stored recipe lists its table's columns. One that it dropped need not be in the next table.
    gone = {*recipe.columns} - table.find(recipe.drop).keys()
    recipe = recipe.model_copy(update={"drop": [n for n in recipe.drop if n not in gone]})
    lists = ("features", "drop", "numbers", "categories")
    mappings = ("calendar", "angles", "units")
    recipe = recipe.model_copy(
        update={key: find(n) for key in ("target", "time", "group") if (n := getattr(recipe, key))}
        | {key: tuple(dict.fromkeys(map(find, getattr(recipe, key)))) for key in lists}
        | {key: {find(n): v for n, v in getattr(recipe, key).items()} for key in mappings}
    )
    roles = {
        "the target": [recipe.target],
        "dropped": recipe.drop,
        "a number": {*recipe.numbers, *recipe.angles},
        "a category": recipe.categories,
        "a time": [*recipe.calendar],
    }
    seen: dict[str | None, str] = {}
    for role, names in roles.items():
        for name in names:
            if seen.setdefault(name, role) != role:
                raise InvalidInput(f"column {quote(name)} cannot be both {seen[name]} and {role}")
    return recipe


def understand(table: Table, recipe: DataRecipe) -> tuple[list[Column], Column | None]:
    """Each column's role and values, and the column that orders the rows in time, if any."""
    assert recipe.target is not None
    target = _target(table, recipe.target)
    new = new_columns(table, recipe)
    columns = [
        target
        if name == target.name
        else Column(name, "ignored", "not in the recipe", _to_use(table, name))
        if name in new
        else _column(table, name, recipe, target.array)
        for name in table.names
    ]
    if not any(column.is_feature for column in columns):
        columns = [_last_resort(table, column) for column in columns]
    clock = _clock(table, columns, recipe)
    return [_worded(column, clock) for column in columns], clock


def new_columns(table: Table, recipe: DataRecipe) -> list[str]:
    """Those that a recipe which lists its table's columns, as a stored one does, never names."""
    if not recipe.columns:
        return []
    roles = recipe.features, recipe.drop, recipe.numbers, recipe.categories, recipe.calendar
    named = {recipe.target, recipe.time, recipe.group, *recipe.angles, *chain(*roles)}
    named |= {*table.find(recipe.columns).values()}
    return [name for name in table.names if name not in named]


def _to_use(table: Table, name: str) -> str:
    role = kinds.holds(table, name).role
    return "" if role == "ignored" else flag("calendar" if role == "time" else role, name)


def read(
    table: Table, name: str, kind: Role, levels: tuple[str, ...] = (), units: tuple[str, ...] = ()
) -> Column:
    """A column read as `kind`. New levels come after `levels`; cells in `units` are missing."""
    if kind == "time":
        return Column(name, kind, "dates", values=table.read_times(name))
    if kind != "category":
        values = table.read_numbers(name, units)
        unit = f" in {values.unit}" if values.unit else ""
        return Column(name, kind, f"numbers{unit}", flag("category", name), values)
    coded = table.read_levels(name, keep={*levels, "NA"})
    if "NA" in coded.values and not ("NA" in levels or _abbreviations(coded)):
        coded = Coded([None if level == "NA" else level for level in coded.values], coded.codes)
    if levels:
        coded, remark = matched(coded, Category(name=name, levels=levels)), ""
    else:
        coded, remark = unified(coded)
    found = {level for level in coded.values if isinstance(level, str)}
    levels = (*levels, *sorted(found - set(levels)))
    index: dict[object, int] = {level: at for at, level in enumerate(levels)}
    array = np.array([index.get(level, np.nan) for level in coded.values], dtype=np.float64)
    values = Values(array[coded.codes], np.zeros(0, dtype=np.int64), "a number")
    gone = table.text(name).filter(np.isnan(values.array)).drop_nulls().str.strip_chars()
    markers = tuple(filter(None, gone.unique().sort()))
    reason = counted(len(levels), "level") + remark
    return Column(name, kind, reason, flag("drop", name), values, levels, markers)


def _number(table: Table, name: str) -> Column:
    """A feature's few cells in another unit are missing, since they must not be mixed in."""
    column = read(table, name, "number")
    assert column.values is not None
    unit, damaged = column.values.unit, column.values.damaged
    if not unit or not 0 < len(damaged) < np.count_nonzero(~np.isnan(column.array)):
        return column
    if not (others := numbers.count_units(table.text(name).gather(damaged))).keys() - {unit}:
        return column
    del others[unit]
    column = read(table, name, "number", units=(*others,))
    cells = f"{counted(others.total(), 'cell')} in {', '.join([*others][:3])}"
    return replace(column, reason=f"{column.reason}; {cells} taken as missing")


def _abbreviations(coded: Coded) -> bool:
    """Whether NA stands among the likes of EU and APAC, and so is a place."""
    others = [level for level in coded.values if isinstance(level, str) and level != "NA"]
    return (
        bool(others)
        and all(re.fullmatch("[A-Z]{2,5}", level) for level in others)
        and not ({"YES", "NO", "TRUE", "FALSE", "LOW", "HIGH", "MALE"} >= set(others))
    )


def _target(table: Table, name: str) -> Column:
    guess = kinds.holds(table, name)
    column = read(table, name, "target") if guess is not Holds.DATES else None
    if guess is Holds.NOTHING:
        raise InvalidInput(f"{table.label}: the target {quote(name)} is empty")
    if column is None or (guess.role == "category" and np.isnan(column.array).mean() > 0.5):
        example = table.cell(name, table.frame[name].is_not_null().arg_max() or 0)
        raise InvalidInput(
            f"{table.label}: the target {quote(name)} holds {guess.value} such as {example}, "
            "but a regressor predicts numbers"
        )
    return replace(column, override="")


def _column(table: Table, name: str, recipe: DataRecipe, target: Matrix) -> Column:
    if name in recipe.drop:
        return Column(name, "ignored", "dropped")
    if name in recipe.calendar:
        return _with_calendar(read(table, name, "time"), recipe.calendar[name])
    if name in recipe.categories:
        return _limited(table, read(table, name, "category"))
    if name in recipe.numbers or name in recipe.angles:
        column = _number(table, name)
        period = recipe.angles.get(name)
        return replace(column, reason=f"an angle, with period {period:g}") if period else column
    if name == recipe.time:
        return Column(name, "time", "dates")
    guess = kinds.holds(table, name)
    wanted = name in recipe.features
    if name == recipe.group and not wanted:
        return Column(name, "ignored", "the split's groups", flag("category", name))
    if guess.role == "time":
        return (
            _with_calendar(read(table, name, "time"), ())
            if wanted
            else Column(name, "time", guess.value)
        )
    if recipe.features and not wanted:
        return Column(name, "ignored", "not among the recipe's features")
    if guess.role == "ignored":
        return Column(name, "ignored", guess.value)
    if guess.role == "number":
        return _screened_number(table, _number(table, name), target, wanted)
    column = read(table, name, "category")
    if not column.levels:
        return column.ignored("empty")
    filled = int(np.count_nonzero(~np.isnan(column.array)))
    if not wanted and (found := identifiers.of_text([*column.levels], filled)):
        return column.taken_for(
            found, flag("category", name) if len(column.levels) <= MAX_LEVELS else ""
        )
    if guess is Holds.CODES:
        column = replace(
            column, reason=f"{guess.value}, {column.reason}", override=flag("number", name)
        )
    return _limited(table, column)


def _screened_number(table: Table, column: Column, target: Matrix, wanted: bool) -> Column:
    name = column.name
    if wanted:
        return column
    if found := identifiers.of_numbers(name, unnamed(table, name), column.array, target):
        return column.taken_for(found, flag("number", name))
    if identifiers.is_code(name) and not (np.nan_to_num(column.array) % 1).any():
        codes = read(table, name, "category")
        if len(codes.levels) > MAX_LEVELS:
            return column.ignored("an id", flag("number", name))
        return replace(codes, reason=f"an id, {codes.reason}", override=flag("number", name))
    return column


def _last_resort(table: Table, column: Column) -> Column:
    """With no other feature, a date's calendar or a count of the rows is what the user meant."""
    if column.role == "time":
        return _with_calendar(read(table, column.name, "time"), ())
    if column.identifier is Identifier.ROW_NUMBER and not unnamed(table, column.name):
        return read(table, column.name, "number")
    return column


def unnamed(table: Table, name: str) -> bool:
    blank = table.has_header and not table.written[table.names.index(name)].strip()
    return blank or name.startswith("__index_level_")  # as pandas names its index in Parquet


def _limited(table: Table, column: Column) -> Column:
    if len(column.levels) > MAX_LEVELS:
        raise InvalidInput(
            f"{table.label}, column {quote(column.name)}: it has {len(column.levels):,} "
            f"categories, and the limit is {MAX_LEVELS:,}; merge the rare ones, or leave it out "
            f"with {flag('drop', column.name)}"
        )
    return column


def _with_calendar(column: Column, parts: tuple[CalendarPart, ...]) -> Column:
    """Unless they are given, the parts that vary and whose whole cycle the table covers."""
    seconds = column.array[~np.isnan(column.array)]
    if not len(seconds):
        return column.ignored("empty")
    days = float(np.ptp(seconds)) / _DAY
    useful: dict[CalendarPart, bool] = {
        "hour": bool(np.ptp(seconds % _DAY)),
        "weekday": days >= 14 and bool(np.ptp(seconds // _DAY % 7)),
        "day_of_year": days >= 360,
    }
    return replace(column, parts=parts or tuple(p for p in useful if useful[p]) or ("weekday",))


def _clock(table: Table, columns: list[Column], recipe: DataRecipe) -> Column | None:
    if recipe.split in ("random", "grouped") or (
        recipe.group and not (recipe.split or recipe.time)
    ):
        return None
    if recipe.time is not None:
        # A year or a week's number orders rows as well as a date does.
        dated = recipe.time in recipe.calendar or kinds.holds(table, recipe.time).role != "number"
        return read(table, recipe.time, "time" if dated else "number")
    usable, doubt = [], None
    for column in columns:
        if column.role != "time" or _NOT_AN_EVENT.search(kinds.name_words(column.name)):
            continue
        try:
            found = read(table, column.name, "time")
        except Ambiguous as error:
            doubt = doubt or error
            continue
        present = found.array[~np.isnan(found.array)]
        assert found.values is not None
        if len(found.values.damaged) > 0.2 * len(table):
            remedy = f"; {flag('drop', column.name)} leaves it out, and the split is then random"
            table.refuse_damage({column.name: found.values}, remedy)
        if len(present) > 0.8 * len(table) and len(np.unique(present)) >= _LEAST_TIMES:
            rising = float(np.mean(np.diff(present) >= 0))
            usable.append((max(rising, 1 - rising) > 0.99, found))
    if doubt and not usable:
        raise doubt
    # The one by which the file is sorted, or else the first.
    return max(usable, key=lambda pair: pair[0])[1] if usable else None


def _worded(column: Column, clock: Column | None) -> Column:
    if column.role != "time":
        return column
    orders = clock is not None and clock.name == column.name
    uses = ["orders the split"] * orders + [", ".join(column.parts)] * bool(column.parts)
    overrides = ["--split random" if orders else flag("time", column.name)]
    overrides.append(flag("drop" if column.parts else "calendar", column.name))
    reason = "; ".join(uses if column.parts else [*uses, "not a feature"])
    return replace(column, reason=reason, override=" or ".join(overrides))
