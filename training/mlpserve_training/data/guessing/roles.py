"""Gives each column the role that the recipe states, or else the one that its cells suggest.

`automatic` is true for the default model. Times, text, clock times and durations are then features
unless the recipe says otherwise. A recipe's own network uses them only if the recipe names them.
"""

from dataclasses import replace
from itertools import chain

import numpy as np

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix
from mlpserve.tables import Table
from mlpserve_training.data.column import (
    MANY_LEVELS,
    Column,
    flag,
    read,
    read_feature_number,
    unnamed,
)
from mlpserve_training.data.dataset import Role
from mlpserve_training.data.guessing import identifiers, kinds
from mlpserve_training.data.guessing.identifiers import Identifier
from mlpserve_training.data.guessing.kinds import Holds
from mlpserve_training.recipe.data_section import ROLE_LISTS, DataRecipe

# A recipe's own network one-hot encodes a category of up to this many levels.
_ONE_HOT_LEVELS = 1000


def resolve_names(recipe: DataRecipe, table: Table) -> DataRecipe:
    """Spell the recipe's columns as the table does, and refuse a column that has two roles."""
    if not recipe.target:
        raise InvalidInput("name the column to predict with --target")
    find = table.require
    # A stored recipe lists its table's columns. One that it dropped need not be in the next table.
    gone = {*recipe.columns} - table.find(recipe.drop).keys()
    recipe = recipe.model_copy(update={"drop": [n for n in recipe.drop if n not in gone]})
    singles, mappings = ("target", "time", "group", "weight"), ("calendar", "angles", "units")
    recipe = recipe.model_copy(
        update={key: find(name) for key in singles if (name := getattr(recipe, key))}
        | {
            key: tuple(dict.fromkeys(map(find, getattr(recipe, key))))
            for key in ("features", "drop", *ROLE_LISTS.values())
        }
        | {key: {find(n): v for n, v in getattr(recipe, key).items()} for key in mappings}
    )
    roles = {
        "the target": [recipe.target],
        "the weight": filter(None, [recipe.weight]),
        "dropped": recipe.drop,
        **{f"a {role}": getattr(recipe, key) for role, key in ROLE_LISTS.items()},
        "a number": {*recipe.numbers, *recipe.angles},
        "a time": [*recipe.calendar],
    }
    seen: dict[str | None, str] = {}
    for role, names in roles.items():
        for name in names:
            if seen.setdefault(name, role) != role:
                raise InvalidInput(f"column {quote(name)} cannot be both {seen[name]} and {role}")
    return recipe


def assign(table: Table, recipe: DataRecipe, automatic: bool) -> list[Column]:
    """Return each column with its role and values. `times.arrange` reads the times later."""
    assert recipe.target is not None
    target, new = _target(table, recipe.target), new_columns(table, recipe)
    columns, max_levels = [], MANY_LEVELS if automatic else _ONE_HOT_LEVELS
    for name in table.names:
        column: Column | None
        if name in new:
            column = Column(name, "ignored", "not in the recipe", _option_to_use(table, name))
        else:
            column = target if name == target.name else _declared(table, name, recipe)
        column = column or _guessed(table, name, recipe, target.array, automatic)
        if column.role == "category" and len(column.levels) > max_levels:
            column = replace(column, pooled=True, reason=f"{column.reason}; rare ones are pooled")
        columns.append(column)
    if not any(column.is_feature or column.role == "time" for column in columns):
        columns = [_restore_row_number(table, column) for column in columns]
    return columns


def new_columns(table: Table, recipe: DataRecipe) -> list[str]:
    """If the recipe lists its table's columns, as a stored one does, return any it never names."""
    if not recipe.columns:
        return []
    lists = (getattr(recipe, key) for key in ("features", "drop", "calendar", *ROLE_LISTS.values()))
    named = {recipe.target, recipe.time, recipe.group, recipe.weight, *recipe.angles}
    named |= {*chain(*lists), *table.find(recipe.columns).values()}
    return [name for name in table.names if name not in named]


def _option_to_use(table: Table, name: str) -> str:
    role = kinds.holds(table, name).role
    return "" if role == "ignored" else flag("calendar" if role == "time" else role, name)


def _target(table: Table, name: str) -> Column:
    guess = kinds.holds(table, name)
    column = read(table, name, "target") if guess is not Holds.DATES else None
    if guess is Holds.NOTHING:
        raise InvalidInput(f"{table.label}: the target {quote(name)} is empty")
    if column is None or (guess.role != "number" and np.isnan(column.array).mean() > 0.5):
        example = table.cell(name, table.frame[name].is_not_null().arg_max() or 0)
        raise InvalidInput(
            f"{table.label}: the target {quote(name)} holds {guess.value} such as {example}, "
            "but a regressor predicts numbers"
        )
    return replace(column, override="")


def _declared(table: Table, name: str, recipe: DataRecipe) -> Column | None:
    if name in recipe.drop:
        return Column(name, "ignored", "dropped")
    if name == recipe.weight:
        return replace(read(table, name, "weight"), override="")
    if name in recipe.numbers or name in recipe.angles:
        column, period = read_feature_number(table, name), recipe.angles.get(name)
        return replace(column, reason=f"an angle, with period {period:g}") if period else column
    for role, key in ROLE_LISTS.items():
        if name in getattr(recipe, key):
            return read(table, name, role)
    return Column(name, "time", "dates") if name in recipe.calendar else None


def _guessed(
    table: Table, name: str, recipe: DataRecipe, target: Matrix, automatic: bool
) -> Column:
    guess, wanted = kinds.holds(table, name), name in recipe.features
    if name == recipe.time:
        # A year or a week number is a feature of the default model. Otherwise it only orders rows.
        if guess.role == "number" and automatic and (wanted or not recipe.features):
            return read(table, name, "number")
        return Column(name, "time", "dates")
    if name == recipe.group and not wanted:
        return Column(name, "ignored", "the split's groups", flag("category", name))
    if guess.role == "time":
        return Column(name, "time", guess.value)
    if recipe.features and not wanted:
        return Column(name, "ignored", "not among the recipe's features")
    if guess.role == "ignored":
        return Column(name, "ignored", guess.value)
    if guess.role == "number":
        column = read_feature_number(table, name)
        column = column if wanted else _unless_identifier(table, column, target)
    elif guess.role != "category" and (automatic or wanted):
        column = read(table, name, guess.role)
    else:
        column = _category_or_text(table, name, guess, wanted, automatic)
    return replace(column, guessed=automatic and not wanted)


def _unless_identifier(table: Table, column: Column, target: Matrix) -> Column:
    name = column.name
    if found := identifiers.of_numbers(name, unnamed(table, name), column.array, target):
        return column.taken_for(found, flag("number", name))
    if identifiers.is_code(name) and not (np.nan_to_num(column.array) % 1).any():
        return as_codes(table, name)
    return column


def as_codes(table: Table, name: str) -> Column:
    """Read a column of repeated integers as a category."""
    codes = read(table, name, "category")
    return replace(codes, reason=f"an id, {codes.reason}", override=flag("number", name))


def _category_or_text(
    table: Table, name: str, guess: Holds, wanted: bool, automatic: bool
) -> Column:
    column = read(table, name, "category")
    if not column.levels:
        return column.ignored("empty")
    count, filled = len(column.levels), np.count_nonzero(~np.isnan(column.array))
    mostly_unique = (count > 0.9 * filled and filled > 5) or (count > max(0.5 * filled, 20))
    if identifiers.is_wordy(column.levels) and (mostly_unique or count > MANY_LEVELS):
        if automatic or (wanted and mostly_unique):
            return read(table, name, "text")
        if mostly_unique or count > _ONE_HOT_LEVELS:
            return column.taken_for(Identifier.PROSE, flag("text", name))
    if mostly_unique and not wanted:
        role: Role = guess.role
        return column.taken_for(Identifier.UNIQUE_TEXT, flag(role, name))
    if guess is Holds.CODES:
        reason = f"{guess.value}, {column.reason}"
        return replace(column, reason=reason, override=flag("number", name))
    return column


def _restore_row_number(table: Table, column: Column) -> Column:
    """Use a named row number after all, since the table has no other feature."""
    if column.identifier is Identifier.ROW_NUMBER and not unnamed(table, column.name):
        return read(table, column.name, "number")
    return column
