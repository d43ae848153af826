"""Naming an imported model's features, from options and from a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from mlpserve.tables import Table
from mlpserve_training.importing.graph import listed

MAX_FEATURES = 10_000


@dataclass(frozen=True)
class Columns:
    names: tuple[str, ...]  # These are in the order of the model's input.
    target: str | None = None
    unused: tuple[str, ...] = ()
    rows: Matrix | None = None  # The table's features are `[rows, width]`, with NaN for missing.
    actual: Matrix | None = None
    markers: tuple[tuple[float, ...], ...] = ()  # Each feature has its own missing-value markers.

    def schema(self, *, imputes: bool) -> Schema:
        features = []
        for index, name in enumerate(self.names):
            if self.rows is None:
                features.append(Number(name=name, nullable=imputes))
            else:
                column = self.rows[:, index]
                seen = (np.nanmin(column), np.nanmax(column))
                nullable = imputes and bool(np.isnan(column).any())
                markers = self.markers[index] if nullable else ()
                features.append(Number(name=name, seen=seen, nullable=nullable, markers=markers))
        return Schema(features=tuple(features), target=self.target, unused=self.unused)


def from_options(width: int | None, features: Sequence[str] | None, target: str | None) -> Columns:
    """Name the features without a table. The default is c1, c2..., as in a headerless table."""
    if features is None:
        if width is None:
            raise InvalidInput(
                "the model does not say how many features it takes; name them with --features"
            )
        _check_count(width)
        features = [f"c{number}" for number in range(1, width + 1)]
    _check(features, target, width, "--features names")
    return Columns(tuple(features), target)


def from_table(
    table: Table, width: int | None, features: Sequence[str] | None, target: str | None
) -> Columns:
    """Read the features from a table. By default they are every column but the target."""
    target = None if target is None else table.require(target)
    if features is None:
        names = [name for name in table.names if name != target]
        remedy = "; --features names them in the model's order" + (
            "" if target else ", and --target the target"
        )
        _check(names, target, width, f"{table.label} has", remedy)
    else:
        names = [table.require(name) for name in features]
        _check(names, target, width, "--features names")
    read = {name: table.read_numbers(name) for name in [*names, *([target] if target else [])]}
    table.refuse_damage(read, ". An imported model takes only numbers, so encode any categories")
    for name, values in read.items():
        if np.isnan(values.array).all():
            raise InvalidInput(f"{table.label}, column {quote(name)}: it holds no numbers")
    return Columns(
        tuple(features or names),
        target,
        tuple(name for name in table.names if name not in read),
        np.column_stack([read[name].array for name in names]),
        read[target].array if target else None,
        tuple(read[name].markers for name in names),
    )


def _check(
    names: Sequence[str], target: str | None, width: int | None, subject: str, remedy: str = ""
) -> None:
    if not names or len(names) != (width or len(names)):
        raise InvalidInput(
            f"the model's input has a width of {width or 'at least 1'}, but {subject} "
            f"{len(names)} ({listed(names)}){remedy}"
        )
    _check_count(len(names))
    if "" in names:
        raise InvalidInput("--features holds an empty name")
    if target in names:
        raise InvalidInput(f"{quote(target)} is both a feature and the target")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InvalidInput(f"--features names {quote(name)} {count} times")


def _check_count(count: int) -> None:
    if count > MAX_FEATURES:
        raise InvalidInput(f"the model takes {count:,} features; the limit is {MAX_FEATURES:,}")
