"""Read, understand, check, split and encode."""

import os
from typing import Any

import numpy as np
import polars as pl

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import FLOAT32_MAX, Matrix
from mlpserve.features.kinds import Category, Feature, Number, Time
from mlpserve.features.schema import Schema
from mlpserve.tables import Table, read_table
from mlpserve.tables.detect.totals import first_sum
from mlpserve_training.data.dataset import Dataset, Part
from mlpserve_training.data.filters import passing
from mlpserve_training.data.guessing import columns as roles
from mlpserve_training.data.guessing.columns import Column
from mlpserve_training.data.guessing.leaks import check_leaks
from mlpserve_training.data.guessing.markers import refuse_markers
from mlpserve_training.data.split import Indices, divide
from mlpserve_training.recipe.data_section import DataRecipe, SplitKind

MIN_ROWS = 5

# With fewer distinct rows than this, repeats are the data and cannot be kept to one side.
_LEAST_DISTINCT = 10
_MOST_EARLY = 0.1  # of an ordered split's test rows, from the first half of training's time


def prepare(source: object, recipe: DataRecipe, seed: int = 0, test: object = None) -> Dataset:
    """`source` and `test` are paths or frames; by default the recipe's. Raises `InvalidInput`."""
    source = recipe.table if source is None else source
    test = recipe.test_table if test is None else test
    if source is None:
        raise InvalidInput("there is no table: name one, or set `table` in the recipe's [data]")
    table = _read(source, recipe, recipe.columns)
    recipe = roles.respelt(recipe, table)
    table = table.in_units(recipe.units).silencing((*recipe.drop, *recipe.categories))
    columns, clock = roles.understand(table, recipe)
    notes = [*table.notes]
    if new := roles.new_columns(table, recipe):
        listed = ", ".join(map(quote, new[:5])) + ", ..." * (len(new) > 5)
        notes.append(f"Left out {counted(len(new), 'column')} that the recipe lacks: {listed}.")
    rows = _usable_rows(table, columns, clock, recipe, notes)
    if len(rows) < MIN_ROWS:
        cause = " ".join(notes)
        raise InvalidInput(
            f"{table.label} has {counted(len(rows), 'usable row')}; training needs at least "
            f"{MIN_ROWS}. {cause}".strip()
        )
    columns = [_if_varied(column, rows) for column in columns]
    target = next(column for column in columns if column.role == "target")
    cautions = _checks(table, columns, rows, recipe)

    kind: SplitKind = recipe.split or (
        "ordered" if clock else "grouped" if recipe.group else "random"
    )
    if clock:
        if undated := np.count_nonzero(np.isnan(clock.array[rows])):
            notes.append(f"{counted(int(undated), 'row')} with no time count as the earliest.")
        rows = rows[np.argsort(np.nan_to_num(clock.array[rows], nan=-np.inf), kind="stable")]
    groups = _groups(table, columns, clock, recipe, rows, notes)
    seed = seed if recipe.split_seed is None else recipe.split_seed
    train_rows, test_rows = _split(table, recipe, rows, groups, kind, seed, test is not None)
    if recipe.group:
        _check_groups(table, recipe.group, groups[train_rows], clock, train_rows, test_rows)

    resolved = _resolved(recipe, table, columns, clock, kind, seed, source, test)
    columns = [_if_varied(column, train_rows, " in the training rows") for column in columns]
    used = [column for column in columns if column.is_feature]
    if not used:
        found = "; ".join(f"{quote(c.name)}: {c.reason}" for c in columns[:6] if c is not target)
        raise InvalidInput(
            f"{table.label} has no column to learn from ({found or 'only the target'})"
        )
    held = [*used, target]
    test_groups = groups[test_rows]
    if test is not None:
        held, test_rows = _test_columns(test, recipe, table, held, notes)
        test_groups = len(table) + test_rows
    features = [
        _feature(table, column, train_rows, other, column.name in recipe.angles)
        for column, other in zip(used, held, strict=False)
    ]
    names = {column.name for column in (*used, target)}
    unused = tuple(name for name in table.names if name not in names)
    if table.names[0] in unused and roles.unnamed(table, table.names[0]):
        unused += ("", "Unnamed: 0")  # as Python's csv module and pandas name it
    return Dataset(
        schema=Schema(features=tuple(features), target=target.name, unused=unused),
        train=_part(features, [*used, target], train_rows, groups[train_rows]),
        test=_part(features, held, test_rows, test_groups),
        split=kind,
        angles={name: period for name, period in recipe.angles.items() if name in names},
        rows_read=len(table),
        decisions=tuple(column.decision for column in columns),
        notes=tuple(notes),
        cautions=tuple(cautions),
        recipe=resolved,
        separate_test=test is not None,
    )


def _read(source: object, recipe: DataRecipe, names: tuple[str, ...]) -> Table:
    table = read_table(source, recipe, [*filter(None, [recipe.target]), *names], recipe.target)
    if table.has_header or not names:
        return table
    if not len(table.names) == len(names) == len(set(names)):
        raise InvalidInput(
            f"{table.label} has no header and {counted(len(table.names), 'column')}, "
            f"but there are {len(set(names))} distinct names for them"
        )
    return table.named(names)


def _usable_rows(
    table: Table, columns: list[Column], clock: Column | None, recipe: DataRecipe, notes: list[str]
) -> Indices:
    """The rows that pass the filters and have a target. Stops at damaged cells."""
    read = {c.name: c.values for c in (*columns, clock) if c is not None and c.values is not None}
    table.refuse_damage(read, "; --category or --drop changes a column's role")
    for name, values in read.items():
        if len(values.damaged):
            first = f"{table.place_name} {table.places[values.damaged[0]]}"
            cells = counted(len(values.damaged), "damaged cell")
            notes.append(f"Took {cells} of {quote(name)} as missing, the first on {first}.")
        if len(huge := np.flatnonzero(np.abs(values.array) > FLOAT32_MAX)):
            place, cell = table.where(huge[0], name), table.cell(name, huge[0])
            raise InvalidInput(f"{place}: {cell} is beyond the range of float32")
    kept = passing(table, recipe.filters)
    if recipe.filters:
        notes.append(f"The filters dropped {counted(int((~kept).sum()), 'row')}.")
    target = next(column for column in columns if column.role == "target")
    _refuse_subtotals(table, target.name, np.where(kept, np.nan_to_num(target.array), 0))
    unknown = kept & np.isnan(target.array)
    if unknown.any():
        notes.append(f"Dropped {counted(int(unknown.sum()), 'row')} with no target.")
    return np.flatnonzero(kept & ~unknown)


def _refuse_subtotals(table: Table, name: str, target: Matrix) -> None:
    """Where sections have totals of their own, some could be missed. One such row may be chance."""
    for rows in (np.arange(len(target)), np.arange(len(target))[::-1]):
        first = first_sum(target[rows])
        if first is None:
            continue
        rest = target[rows][first + 1 :]
        if first_sum(rest) is not None:
            raise InvalidInput(
                f"{table.show(name, rows[first])} is the sum of its section, and the next one has "
                "a sum too; delete the subtotals, or drop them with a filter"
            )


def _if_varied(column: Column, rows: Indices, among: str = "") -> Column:
    """A feature that never changes is ignored: its weights could not be trained."""
    if not column.is_feature:
        return column
    values = column.array[rows]
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isnan(low):
        return column.ignored(f"empty{among}")
    if low == high and not (column.role == "category" and np.isnan(values).any()):
        return column.ignored(f"constant{among}")
    return column


def _checks(table: Table, columns: list[Column], rows: Indices, recipe: DataRecipe) -> list[str]:
    numbers = {c.name: c.array[rows] for c in columns if c.role in ("number", "target")}
    refuse_markers(table.label, numbers, recipe.not_missing)
    target = numbers.pop(recipe.target or "")
    if not np.ptp(target):
        raise InvalidInput(
            f"{table.label}: the target {quote(recipe.target)} is {quote(float(target[0]))} in "
            "every row, so there is nothing to learn"
        )
    features = sum(column.is_feature for column in columns)
    return check_leaks(table.label, numbers, target, features, recipe.allow_leak)


def _groups(
    table: Table,
    columns: list[Column],
    clock: Column | None,
    recipe: DataRecipe,
    rows: Indices,
    notes: list[str],
) -> Indices:
    """For each of the table's rows, a number that it shares with the rows it must stay with."""
    groups = np.arange(len(table))
    if recipe.group is not None:
        own = roles.read(table, recipe.group, "category").array[rows]
        keys = [np.where(np.isnan(own), -1.0 - rows, own)]
    elif recipe.duplicates == "free":
        return groups
    elif clock:
        keys = [clock.array[rows]]
    else:
        keys = [c.array[rows] for c in columns if c.is_feature or c.role == "target"]
    frame = pl.DataFrame({str(at): key for at, key in enumerate(keys)})
    hashed = pl.DataFrame({"key": frame.hash_rows(), "row": rows})
    first = hashed.select(pl.col("row").first().over("key")).to_series().to_numpy()
    repeats = int(np.count_nonzero(first != rows))
    if recipe.group is None and clock is None and repeats:
        if len(rows) - repeats < _LEAST_DISTINCT:
            notes.append(f"Only {len(rows) - repeats} rows differ, so repeats straddle the split.")
            return groups
        notes.append(f"Found {counted(repeats, 'duplicate row')}; none straddles a split.")
    groups[rows] = first
    return groups


def _split(
    table: Table,
    recipe: DataRecipe,
    rows: Indices,
    groups: Indices,
    kind: SplitKind,
    seed: int,
    separate: bool,
) -> tuple[Indices, Indices]:
    if recipe.test_rows:
        if max(recipe.test_rows) >= len(table):
            raise InvalidInput(
                f"test_rows has {max(recipe.test_rows)}, but the rows of {table.label} run from 0 "
                f"to {len(table) - 1}"
            )
        listed = np.isin(rows, recipe.test_rows)
        if listed.all():
            raise InvalidInput("test_rows leaves no rows to train on")
        return rows[~listed], rows[listed]
    if separate or not recipe.test_fraction:
        return rows, rows[:0]
    first = recipe.shuffle == "scikit-learn"
    kept, held = divide(groups[rows], kind, recipe.test_fraction, seed, held_first=first)
    return rows[kept], rows[held]


def _check_groups(
    table: Table, name: str, groups: Indices, clock: Column | None, train: Indices, test: Indices
) -> None:
    """`groups` are those of the training rows."""
    if not np.ptp(groups):
        raise InvalidInput(
            f"{table.label}: {quote(name)} has too few groups; training and validation need one "
            "each, besides those to test on"
        )
    if clock and len(test):
        earlier = clock.array[test] < np.nanmedian(clock.array[train])
        if earlier.mean() > _MOST_EARLY:
            raise InvalidInput(
                f"{table.label}: the groups of {quote(name)} span the same times, so the test rows "
                "cannot be both the latest and whole groups; pass --split grouped, or no group"
            )


def _test_columns(
    source: object, recipe: DataRecipe, training: Table, columns: list[Column], notes: list[str]
) -> tuple[list[Column], Indices]:
    """A separate test table's columns, read in the roles of `columns`, and its usable rows."""
    table = _read(source, recipe, tuple(training.names)).in_units(_units(columns))
    table = table.beside({c.name: c.array for c in columns if c.role in ("number", "target")})
    found = [
        roles.read(
            table, table.require(c.name), c.role, c.levels, c.values.other_units if c.values else ()
        )
        for c in columns
    ]
    own = [*table.notes]
    rows = _usable_rows(table, found, None, recipe, own)
    if not len(rows):
        raise InvalidInput(f"{table.label} has no usable rows to test on")
    numbers = {c.name: c.array[rows] for c in found if c.role in ("number", "target")}
    refuse_markers(table.label, numbers, recipe.not_missing)
    notes += [f"Test table: {note}" for note in own]
    return found, rows


def _feature(table: Table, column: Column, rows: Indices, tested: Column, angle: bool) -> Feature:
    values = column.values
    assert values is not None
    nullable = bool(np.isnan(column.array).any() or np.isnan(tested.array).any())
    common: dict[str, Any] = {"name": column.name, "nullable": nullable}
    seen = column.array[rows]
    seen = seen[~np.isnan(seen)]
    if column.role == "category":
        levels = tuple(column.levels[at] for at in np.flatnonzero(np.bincount(seen.astype(int))))
        return Category(**common, levels=levels, markers=column.markers)
    spelling: Any = values.spelling
    if column.role == "time":
        return Time(**common, parts=column.parts, utc=values.offsets is not None, written=spelling)
    words = [word for word in table.marker_words if not word.lstrip("-")[:1].isdigit()]
    return Number(
        **common,
        seen=None if angle else (float(seen.min()), float(seen.max())),
        markers=values.markers,
        flag=bool(np.isin(seen, (0, 1)).all()),
        decimal=spelling,
        unit=values.unit,
        other_units=values.other_units,
        marker_words=tuple(words) if spelling and nullable else (),
    )


def _part(features: list[Feature], columns: list[Column], rows: Indices, groups: Indices) -> Part:
    """`columns` are those of `features`, then the target."""
    encoded = np.empty((len(rows), len(features)))
    for at, (feature, column) in enumerate(zip(features, columns, strict=False)):
        encoded[:, at] = _encode(feature, column, rows)
    return Part(encoded, columns[-1].array[rows], groups)


def _encode(feature: Feature, column: Column, rows: Indices) -> Matrix:
    assert column.values is not None
    if column.role == "category":
        codes = np.array([*map(feature.encode, column.levels), np.nan])
        return codes.take(np.nan_to_num(column.array[rows], nan=-1).astype(np.int64))
    return (column.array if feature.may_assume else column.values.array)[rows]


def _resolved(
    recipe: DataRecipe,
    table: Table,
    columns: list[Column],
    clock: Column | None,
    kind: SplitKind,
    seed: int,
    source: object,
    test: object,
) -> DataRecipe:
    """A recipe that gives the same dataset and leaves nothing to be guessed."""

    def named(role: str) -> tuple[str, ...]:
        return tuple(column.name for column in columns if column.role == role)

    needed = (recipe.group, clock and clock.name)
    idle = [c for c in columns if c.role == "ignored" and c.name not in needed]
    return recipe.model_copy(
        update={
            "table": _path(source),
            "test_table": _path(test),
            "columns": tuple(table.names),
            "features": (),
            "drop": tuple(column.name for column in idle),
            "numbers": named("number"),
            "categories": named("category"),
            "calendar": {column.name: column.parts for column in columns if column.parts},
            "angles": {n: period for n, period in recipe.angles.items() if n in named("number")},
            "units": _units(columns),
            "time": clock.name if clock else None,
            "split": kind,
            "split_seed": seed % 2**32,
        }
    )


def _units(columns: list[Column]) -> dict[str, str]:
    return {c.name: c.values.unit for c in columns if c.values and c.values.unit}


def _path(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None
