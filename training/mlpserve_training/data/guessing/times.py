"""Finds the time that orders a table's rows, and chooses each date's calendar features."""

import calendar
import re
from dataclasses import dataclass, replace

import numpy as np

from mlpserve.features.calendar import CalendarPart
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Time
from mlpserve.features.schema import TimeColumns
from mlpserve.features.spelling.dates import DAY
from mlpserve.tables import Table
from mlpserve.tables.table import Values
from mlpserve.tables.values.ambiguity import Ambiguous
from mlpserve_training.data.column import Column, flag, read
from mlpserve_training.data.guessing import kinds
from mlpserve_training.recipe.data_section import DataRecipe

_MIN_TIMES = 5
_SAME_TIME = 0.99999  # the correlation above which a number is the time itself, rounded
_NOT_AN_EVENT = re.compile(r"birth|\bdob\b|\bborn\b")
# For each part of a time, this gives a pattern for its column's name, and its valid range.
_PART_COLUMNS = {
    "year": (r"\b(year|yr|yyyy|jahr|annee|année|año|anno)$", 1800, 2200),
    "month": (r"\b(month|mnth|mon?|mm|monat|mois|mes)$", 1, 12),
    "day": (r"\b(day|dd|dom|day of month|tag|jour|dia|día)$", 1, 31),
    "hour": (r"\b(hour|hr|hh|stunde|heure|hora)$", 0, 24),
}
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}


@dataclass(frozen=True)
class Order:
    """What puts the rows in time order."""

    column: Column  # as seconds, or as a plain number such as a year
    # set if several columns make up the time; `column` is then virtual
    composite: TimeColumns | None = None

    @property
    def in_sequence(self) -> bool:
        """Tell whether the file is sorted by time, as a log of events is and a sample is not."""
        return _is_sorted(self.column.array, 0.9)


def arrange(
    table: Table, columns: list[Column], recipe: DataRecipe, automatic: bool
) -> tuple[list[Column], Order | None]:
    """Read the time columns and choose their parts. Return all columns, and the rows' order."""
    order = _order(table, columns, recipe, automatic)
    alone = not any(column.is_feature for column in columns)
    # A stored recipe names every time that is a feature.
    by_default = alone or (automatic and not recipe.features and not _is_stored(recipe))
    found = []
    for column in columns:
        if column.role == "time":
            named = column.name in recipe.calendar or column.name in recipe.features
            if named or by_default:
                column = _as_feature(table, column.name, recipe, automatic, named, order)
        found.append(_mark_time_part(column, order) if order and automatic else column)
    return [
        _with_reason(_unless_repeats_time(column, found, order), order) for column in found
    ], order


def _is_stored(recipe: DataRecipe) -> bool:
    return bool(recipe.columns and recipe.split)


def _as_feature(
    table: Table, name: str, recipe: DataRecipe, automatic: bool, named: bool, order: Order | None
) -> Column:
    orders = order is not None and order.column.name == name and order.column.role == "time"
    try:
        column = order.column if order and orders else read(table, name, "time")
    except Ambiguous:
        if named or order is None:
            raise
        return Column(name, "ignored", "dates whose day and month are unclear", "--date-order")
    if np.isnan(column.array).all():
        return column.ignored("empty")
    parts = recipe.calendar.get(name) or _useful_parts(column.array, automatic)
    return replace(column, parts=parts, guessed=not recipe.calendar.get(name))


def _useful_parts(times: Matrix, automatic: bool) -> tuple[CalendarPart, ...]:
    """Return the calendar parts that vary, and whose whole cycle the table covers."""
    seconds = times[~np.isnan(times)]
    days = float(np.ptp(seconds)) / DAY
    dates = np.unique(seconds // DAY)
    monthly = len(dates) > 1 and np.diff(dates).min() >= 28
    useful: dict[CalendarPart, bool] = {
        "hour": bool(np.ptp(seconds % DAY)),
        "weekday": days >= 14 and bool(np.ptp(dates % 7)) and not monthly,
        "day_of_year": days >= 360,
        "holiday": automatic and days >= 500 and len(dates) > days / 10,
        "trend": automatic,
    }
    return tuple(part for part in useful if useful[part]) or ("weekday",)


def _order(
    table: Table, columns: list[Column], recipe: DataRecipe, automatic: bool
) -> Order | None:
    if recipe.split in ("random", "grouped") or (
        recipe.group and not (recipe.split or recipe.time)
    ):
        return None
    if recipe.time is not None:
        # A year or a week's number orders rows as well as a date does.
        dated = recipe.time in recipe.calendar or kinds.holds(table, recipe.time).role != "number"
        column = read(table, recipe.time, "time" if dated else "number")
        composite = _composite_time(columns, recipe.time) if automatic and not dated else None
        return composite or Order(column)
    usable, ambiguity = [], None
    for column in columns:
        if column.role != "time" or _NOT_AN_EVENT.search(kinds.name_words(column.name)):
            continue
        try:
            found = read(table, column.name, "time")
        except Ambiguous as error:
            ambiguity = ambiguity or error
            continue
        present = found.array[~np.isnan(found.array)]
        assert found.values is not None
        if len(found.values.damaged) > 0.2 * len(table):
            remedy = f"; {flag('drop', column.name)} leaves it out, and the split is then random"
            table.refuse_damage({column.name: found.values}, remedy)
        if len(present) > 0.8 * len(table) and len(np.unique(present)) >= _MIN_TIMES:
            usable.append(found)
    if ambiguity and not usable:
        raise ambiguity
    if usable:  # Prefer the one by which the file is sorted, and then the first.
        return Order(max(usable, key=lambda column: _is_sorted(column.array)))
    return _composite_time(columns, None) if automatic else None


def _composite_time(columns: list[Column], year: str | None) -> Order | None:
    """Combine columns such as year, month and day. Unless `year` is named, they must be sorted."""
    parts: dict[str, Column] = {}
    months: tuple[int, ...] = ()
    for part, (pattern, low, high) in _PART_COLUMNS.items():
        for column in columns:
            if part in parts or not re.search(pattern, kinds.name_words(column.name)):
                continue
            numbers = tuple(_MONTHS.get(level[:3].lower(), 0) for level in column.levels)
            if part == "month" and column.role == "category" and all(numbers):
                parts[part], months = column, numbers
            elif column.role == "number" and (part != "year" or year in (None, column.name)):
                values = column.array
                whole = not (values % 1).any() and low <= values.min() and values.max() <= high
                # Days up to 7 are more likely those of the week.
                if whole and (part != "day" or values.max() > 7):
                    parts[part] = column
        if part not in parts:
            break
    while parts:
        names = {part: column.name for part, column in parts.items()}
        label = Time(name=", ".join(names.values()), parts=("trend",))
        composite = TimeColumns(
            time=label, columns=names, months=months if "month" in parts else ()
        )
        seconds = composite.seconds({column.name: column.array for column in parts.values()})
        if (year or _is_sorted(seconds)) and len(np.unique(seconds)) >= _MIN_TIMES:
            if len(parts) == 1:
                return Order(parts["year"])
            # The hour and month columns are already features.
            wanted = ("weekday", "day_of_year", "holiday") * ("day" in parts) + ("trend",)
            useful = tuple(part for part in _useful_parts(seconds, True) if part in wanted)
            read_as = Values(seconds, np.zeros(0, np.int64), "a date")
            column = Column(label.name, "time", "", values=read_as, parts=useful, guessed=True)
            return Order(column, composite)
        parts.popitem()
    return None


def _is_sorted(times: Matrix, share: float = 0.99) -> bool:
    steps = np.diff(times[~np.isnan(times)])
    steps = steps[steps != 0]
    rising = float(np.mean(steps > 0)) if len(steps) else 0.5
    return max(rising, 1 - rising) > share


def _unless_repeats_time(column: Column, columns: list[Column], order: Order | None) -> Column:
    """Ignore a date's year, or the date in other units, such as a count of days.

    Such a column would extrapolate a trend that was never validated.
    """
    dated = order and any(c.name == order.column.name and "trend" in c.parts for c in columns)
    if not (order and dated and column.role == "number" and column.guessed):
        return column
    known = ~np.isnan(order.column.array)
    values, seconds = column.array[known], order.column.array[known]
    if not np.ptp(values) > 0 or not np.ptp(seconds):  # constant, or with missing values
        return column
    override = flag("number", column.name)
    years = seconds.astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64)
    if not np.ptp(values - years):
        return column.ignored(f"the year of {order.column.name}", override)
    if abs(np.corrcoef(values, seconds)[0, 1]) > _SAME_TIME:
        return column.ignored(f"{order.column.name} as a number", override)
    return column


def _mark_time_part(column: Column, order: Order) -> Column:
    """Mark a number that the default model takes as the time, or as a part of it."""
    parts = order.composite.columns if order.composite else {"year": order.column.name}
    if column.role != "number" or column.name not in parts.values():
        return column
    return replace(column, of_time="trend" if column.name == parts["year"] else "cycle")


def _with_reason(column: Column, order: Order | None) -> Column:
    composite = order.composite.columns.values() if order and order.composite else ()
    orders = order is not None and column.name in (order.column.name, *composite)
    if column.role != "time":
        if orders and column.is_feature:
            return replace(column, reason="orders the split", override="--split random")
        return column
    uses = ["orders the split"] * orders + [", ".join(column.parts) or "not a feature"]
    overrides = ["--split random" if orders else flag("time", column.name)]
    overrides.append(flag("drop" if column.parts else "calendar", column.name))
    return replace(column, reason="; ".join(uses), override=" or ".join(overrides))
