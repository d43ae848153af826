"""Makes a dataset from a table: reads it, gives each column a role, splits the rows and encodes."""

import os
from dataclasses import dataclass, replace

import numpy as np

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix
from mlpserve.features.schema import Schema
from mlpserve.tables import Table, read_table
from mlpserve_training.data import features
from mlpserve_training.data import rows as table_rows
from mlpserve_training.data.column import Column, read, unnamed
from mlpserve_training.data.dataset import Dataset, Part
from mlpserve_training.data.guessing import roles, times, trials
from mlpserve_training.data.guessing.leaks import check_leaks
from mlpserve_training.data.guessing.markers import refuse_markers
from mlpserve_training.data.guessing.odd_dates import refuse_odd_dates
from mlpserve_training.data.guessing.times import Order
from mlpserve_training.data.split import Indices, cross_folds
from mlpserve_training.data.target_encoding import FOLDS, AdditiveModel
from mlpserve_training.recipe.data_section import ROLE_LISTS, DataRecipe, SplitKind

MIN_ROWS = 5


def prepare(
    source: object,
    recipe: DataRecipe,
    seed: int = 0,
    test: object = None,
    automatic: bool = True,
    refit: bool = False,
) -> Dataset:
    """Prepare `source`, and any separate `test` table. Raises `InvalidInput`.

    Each is a path or a frame, and defaults to the recipe's. `automatic` is true for the default
    model; see `guessing.roles`. With `refit`, the result's `whole` trains on every row.
    """
    source = recipe.table if source is None else source
    test = recipe.test_table if test is None else test
    if source is None:
        raise InvalidInput("there is no table: name one, or set `table` in the recipe's [data]")

    # Read the table, give each column a role, and find the usable rows.
    table = _read(source, recipe, recipe.columns)
    recipe = roles.resolve_names(recipe, table)
    not_numeric = (*recipe.drop, *recipe.categories, *recipe.texts)
    table = table.in_units(recipe.units).silencing(not_numeric)
    columns, order = times.arrange(table, roles.assign(table, recipe, automatic), recipe, automatic)
    time, notes = order.column if order else None, [*table.notes]
    if new := roles.new_columns(table, recipe):
        listed = ", ".join(map(quote, new[:5])) + ", ..." * (len(new) > 5)
        notes.append(f"Left out {counted(len(new), 'column')} that the recipe lacks: {listed}.")
    rows = table_rows.usable_rows(table, columns, time, recipe, notes)
    if len(rows) < MIN_ROWS:
        found = f"{table.label} has {counted(len(rows), 'usable row')}"
        raise InvalidInput(" ".join([f"{found}; training needs at least {MIN_ROWS}.", *notes]))
    needed = {*order.composite.columns.values()} if order and order.composite else ()
    columns = [c if c.name in needed else _unless_constant(c, rows) for c in columns]
    for column in (*columns, order.column) if order else columns:
        if column.role == "time" and column.values and column.name in table.names:
            refuse_odd_dates(table, column.name, column.values.array, recipe.not_missing)
    cautions = _check_values(table, columns, rows, recipe)

    # Split the rows.
    usual: SplitKind = "ordered" if time else "grouped" if recipe.group else "random"
    kind = recipe.split or usual
    if time:
        if undated := np.count_nonzero(np.isnan(time.array[rows])):
            notes.append(f"{counted(int(undated), 'row')} with no time count as the earliest.")
        rows = rows[np.argsort(np.nan_to_num(time.array[rows], nan=-np.inf), kind="stable")]
    groups = table_rows.groups_of(table, columns, time, recipe, rows, notes)
    seed = seed if recipe.split_seed is None else recipe.split_seed
    separate = test is not None
    train_rows, test_rows = table_rows.train_and_test(
        table, recipe, rows, groups, kind, seed, separate
    )
    if recipe.group:
        table_rows.check_groups(table, recipe.group, groups, time, train_rows, test_rows)

    # Validate the doubtful columns, on the training rows alone.
    in_sequence = order is None or order.in_sequence or recipe.group is not None
    builder = _SchemaBuilder(table, recipe, groups, kind, in_sequence, seed)
    columns += [order.column] if order and order.composite else []
    columns = trials.validate_columns(
        table, columns, train_rows, lambda: builder.additive(columns, train_rows)
    )
    if order and order.composite:
        order = replace(order, column=columns.pop())
    resolved = _resolved(recipe, table, columns, order, kind, seed, source, test)
    among = " in the training rows"
    columns = [c if c.name in needed else _unless_constant(c, train_rows, among) for c in columns]
    if not any(column.is_feature for column in columns):
        found = "; ".join(f"{quote(c.name)}: {c.reason}" for c in columns[:6] if c.role != "target")
        raise InvalidInput(
            f"{table.label} has no column to learn from ({found or 'only the target'})"
        )

    # Build the schema, and encode both sides of the split.
    used = [c for c in columns if c.is_feature or c.role in ("target", "weight")]
    held, test_table, test_groups = used, table, groups[test_rows]
    if separate:
        held, test_table, test_rows = _test_columns(test, recipe, table, used, notes)
        test_groups = len(table) + test_rows
    schema, train = builder.fit(used, held, order, train_rows)
    tested = _part(schema, held, test_rows, test_groups)
    dataset = Dataset(
        schema=schema,
        train=train,
        test=replace(tested, places=test_table.places[test_rows]),
        split=kind,
        angles={name: period for name, period in recipe.angles.items() if name in schema.names},
        rows_read=len(table),
        decisions=tuple(column.decision for column in columns),
        notes=tuple(notes),
        cautions=tuple(cautions),
        recipe=resolved,
        separate_test=separate,
        time=time.name if time else None,
        in_sequence=in_sequence,
        place_name=test_table.place_name,
    )
    if not refit or separate or not len(test_rows):
        return dataset
    schema, train = builder.fit(used, used, order, rows)
    whole = replace(dataset, schema=schema, train=train, test=train.take(rows[:0]))
    return replace(dataset, whole=whole)


@dataclass(frozen=True)
class _SchemaBuilder:
    """Makes the schema and the training part, for any choice of training rows."""

    table: Table
    recipe: DataRecipe
    groups: Indices
    split: SplitKind
    in_sequence: bool
    seed: int

    def additive(self, columns: list[Column], rows: Indices) -> AdditiveModel:
        found = {c.name: features.ordinary_terms(c, rows) for c in columns if c.is_feature}
        ordinary = {name: terms for name, terms in found.items() if terms is not None}
        fold = np.zeros(len(rows), dtype=np.int64)
        for number, (_, held) in enumerate(
            cross_folds(self.groups[rows], self.split, FOLDS, self.seed, self.in_sequence)
        ):
            fold[held] = number
        weights = _weights(columns, rows)
        weights = np.ones(len(rows)) if weights is None else weights
        return AdditiveModel(ordinary, _in_role(columns, "target")[rows], weights, fold)

    def fit(
        self, columns: list[Column], tested: list[Column], order: Order | None, rows: Indices
    ) -> tuple[Schema, Part]:
        """Fit on `rows`. `tested` are the same columns in the table that holds the test rows."""
        composite = [order.column] if order and order.composite else []
        inputs = [column for column in (*columns, *composite) if column.is_feature]
        encodings = {c.name: terms for c in inputs if (terms := features.encoding_terms(c, rows))}
        blocks = {
            c.name: (encodings[c.name].terms, c.penalty) for c in inputs if c.name in encodings
        }
        effects = self.additive(columns + composite, rows).effects(blocks) if blocks else {}
        incomplete = {c.name for c in (*columns, *tested) if np.isnan(c.array).any()}
        made = []
        for column in inputs:
            name = column.name
            own = (encodings[name], effects[name][0]) if name in encodings else None
            feature = features.feature_of(
                column, rows, name in incomplete, own, self.table.marker_words
            )
            if name in self.recipe.angles:  # An angle wraps around, so no value is out of range.
                feature = feature.model_copy(update={"seen": None})
            made.append(feature)
        timed = None
        if order and order.composite:
            timed = order.composite.model_copy(update={"time": made.pop()})
        table, names = self.table, {c.name for c in columns if c.role != "weight"}
        unused = tuple(name for name in table.names if name not in names)
        if table.names[0] in unused and unnamed(table, table.names[0]):
            unused += ("", "Unnamed: 0")  # as Python's csv module and pandas name it
        schema = Schema(
            features=tuple(made), target=self.recipe.target, unused=unused, time_columns=timed
        )
        out_of_fold = {
            at: effects[feature.name][1]
            for at, (feature, part) in enumerate(schema.graph_columns)
            if feature.name in effects and (part in ("effect", "holiday") or feature.kind == "text")
        }
        train = _part(schema, columns, rows, self.groups[rows])
        return schema, replace(train, out_of_fold=out_of_fold)


def _part(schema: Schema, columns: list[Column], rows: Indices, groups: Indices) -> Part:
    encoded = np.empty((len(rows), len(schema.features)))
    inputs = (column for column in columns if column.is_feature)
    for at, (feature, column) in enumerate(zip(schema.features, inputs, strict=True)):
        encoded[:, at] = features.encode(feature, column, rows)
    return Part(encoded, _in_role(columns, "target")[rows], groups, _weights(columns, rows))


def _in_role(columns: list[Column], role: str) -> Matrix:
    return next(column.array for column in columns if column.role == role)


def _weights(columns: list[Column], rows: Indices) -> Matrix | None:
    if not len(rows) or not any(column.role == "weight" for column in columns):
        return None
    weights = _in_role(columns, "weight")[rows]
    return np.asarray(weights / weights.mean())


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


def _unless_constant(column: Column, rows: Indices, among: str = "") -> Column:
    """Ignore a feature that never changes, since its weights could not be trained."""
    if not column.is_feature:
        return column
    values = column.array[rows]
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isnan(low):
        return column.ignored(f"empty{among}")
    if low == high and not (column.levels and np.isnan(values).any()):
        return column.ignored(f"constant{among}")
    return column


def _check_values(
    table: Table, columns: list[Column], rows: Indices, recipe: DataRecipe
) -> list[str]:
    """Refuse missing-value markers, a constant target and clear leaks. Return any cautions."""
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


def _test_columns(
    source: object, recipe: DataRecipe, training: Table, columns: list[Column], notes: list[str]
) -> tuple[list[Column], Table, Indices]:
    """Read a separate test table in the roles of `columns`, and find its usable rows."""
    table = _read(source, recipe, tuple(training.names)).in_units(_units(columns))
    table = table.beside({c.name: c.array for c in columns if c.role in ("number", "target")})
    found = [
        replace(read(table, table.require(c.name), c.role, like=c), name=c.name, parts=c.parts)
        for c in columns
    ]
    own = [*table.notes]
    rows = table_rows.usable_rows(table, found, None, recipe, own)
    if not len(rows):
        raise InvalidInput(f"{table.label} has no usable rows to test on")
    numbers = {c.name: c.array[rows] for c in found if c.role in ("number", "target")}
    refuse_markers(table.label, numbers, recipe.not_missing)
    notes += [f"Test table: {note}" for note in own]
    return found, table, rows


def _resolved(
    recipe: DataRecipe,
    table: Table,
    columns: list[Column],
    order: Order | None,
    kind: SplitKind,
    seed: int,
    source: object,
    test: object,
) -> DataRecipe:
    """Return a recipe that gives the same dataset and leaves nothing to be guessed."""

    def named(role: str) -> tuple[str, ...]:
        return tuple(column.name for column in columns if column.role == role)

    time = order and (order.composite.columns["year"] if order.composite else order.column.name)
    needed = (recipe.group, time if time not in recipe.drop else None)
    idle = [c for c in columns if c.role == "ignored" and c.name not in needed]
    return recipe.model_copy(
        update={
            "table": _path(source),
            "test_table": _path(test),
            "columns": tuple(table.names),
            "features": (),
            "drop": tuple(column.name for column in idle),
            **{key: named(role) for role, key in ROLE_LISTS.items()},
            "calendar": {column.name: column.parts for column in columns if column.parts},
            "angles": {n: period for n, period in recipe.angles.items() if n in named("number")},
            "units": _units(columns),
            "time": time,
            "split": kind,
            "split_seed": seed % 2**32,
        }
    )


def _units(columns: list[Column]) -> dict[str, str]:
    return {c.name: c.values.unit for c in columns if c.values and c.values.unit}


def _path(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None
