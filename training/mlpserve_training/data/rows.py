"""Which of a table's rows are used, which stay together, and which are kept for testing."""

import numpy as np
import polars as pl

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import FLOAT32_MAX, Matrix
from mlpserve.tables import Table
from mlpserve.tables.detect.totals import first_sum
from mlpserve_training.data.column import Column, read
from mlpserve_training.data.filters import passing
from mlpserve_training.data.split import Indices, divide
from mlpserve_training.recipe.data_section import DataRecipe, SplitKind

# With fewer distinct rows than this, duplicates are allowed on both sides of a split.
_MIN_DISTINCT = 10
# At most this share of an ordered split's test rows may precede the median training time.
_MAX_EARLY_SHARE = 0.1


def usable_rows(
    table: Table, columns: list[Column], time: Column | None, recipe: DataRecipe, notes: list[str]
) -> Indices:
    """Return the rows that pass the filters and have a target. Raises on damaged cells."""
    cells_of = {
        c.name: c.values for c in (*columns, time) if c is not None and c.values is not None
    }
    table.refuse_damage(cells_of, "; --category or --drop changes a column's role")
    for name, values in cells_of.items():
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
    kept &= ~unknown
    for weight in (column for column in columns if column.role == "weight"):
        if len(bad := np.flatnonzero(kept & ~(weight.array >= 0))):
            raise InvalidInput(f"{table.show(weight.name, bad[0])} is not a weight of 0 or more")
        if (weightless := kept & (weight.array == 0)).any():
            notes.append(f"Dropped {counted(int(weightless.sum()), 'row')} with a weight of 0.")
            kept &= ~weightless
    return np.flatnonzero(kept)


def _refuse_subtotals(table: Table, name: str, target: Matrix) -> None:
    """Raise if two sections in a row have subtotals. A single such row may be a coincidence.

    Runs of one value add up by chance, as five cells of 0.1 do to 0.5, so they need a third.
    """
    for rows in (np.arange(len(target)), np.arange(len(target))[::-1]):
        values, sums, start = target[rows], list[int](), 0
        while len(sums) < 3 and (found := first_sum(values[start:])) is not None:
            sums.append(start + found)
            start += found + 1
        if len(sums) < 2:
            continue
        varied = np.ptp(np.delete(values[:start], sums)) > 0
        if varied or len(sums) == 3 or start == len(values):
            raise InvalidInput(
                f"{table.show(name, rows[sums[0]])} is the sum of its section, and the next one "
                "has a sum too; delete the subtotals, or drop them with a filter"
            )


def groups_of(
    table: Table,
    columns: list[Column],
    time: Column | None,
    recipe: DataRecipe,
    rows: Indices,
    notes: list[str],
) -> Indices:
    """Return each table row's group number. Rows of one group stay on one side of any split."""
    groups = np.arange(len(table))
    if recipe.group is not None:
        own = read(table, recipe.group, "category").array[rows]
        keys = [np.where(np.isnan(own), -1.0 - rows, own)]
    elif recipe.duplicates == "free":
        return groups
    elif time:
        keys = [time.array[rows]]
    else:
        keys = [c.array[rows] for c in columns if c.is_feature or c.role == "target"]
    frame = pl.DataFrame({str(at): key for at, key in enumerate(keys)})
    hashed = pl.DataFrame({"key": frame.hash_rows(), "row": rows})
    first = hashed.select(pl.col("row").first().over("key")).to_series().to_numpy()
    repeats = int(np.count_nonzero(first != rows))
    if recipe.group is None and time is None and repeats:
        if len(rows) - repeats < _MIN_DISTINCT:
            notes.append(f"Only {len(rows) - repeats} rows differ, so repeats straddle the split.")
            return groups
        notes.append(f"Found {counted(repeats, 'duplicate row')}; none straddles a split.")
    groups[rows] = first
    return groups


def train_and_test(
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


def check_groups(
    table: Table, name: str, groups: Indices, time: Column | None, train: Indices, test: Indices
) -> None:
    """Raise if the groups of the column `name` rule out this split."""
    if not np.ptp(groups[train]):
        raise InvalidInput(
            f"{table.label}: {quote(name)} has too few groups; training and validation need one "
            "each, besides those to test on"
        )
    if time and len(test):
        earlier = time.array[test] < np.nanmedian(time.array[train])
        if earlier.mean() > _MAX_EARLY_SHARE:
            raise InvalidInput(
                f"{table.label}: the groups of {quote(name)} span the same times, so the test rows "
                "cannot be both the latest and whole groups; pass --split grouped, or no group"
            )
