"""Naming an imported model's features, from its inputs, the options and a table."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Category, Feature, Number
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from mlpserve.tables import Table
from mlpserve_training.importing.graphs.categories import Levels
from mlpserve_training.importing.graphs.inputs import INTEGERS, Input, is_one_matrix, spans
from mlpserve_training.importing.source import listed

MAX_FEATURES = 10_000

_EXACT = 2**53 - 1  # Rows are held as float64, in which a larger integer may have been rounded.


@dataclass(frozen=True)
class Columns:
    schema: Schema
    rows: Matrix | None = None  # The table's features, encoded, with NaN for missing.
    actual: Matrix | None = None


def feature_names(
    inputs: Sequence[Input], given: Sequence[str] | None, table: Table | None, target: str | None
) -> list[str]:
    """In the order of the model's inputs. A matrix alone has no names: its columns are the table's,
    or c1, c2..., as in a headerless table.
    """
    width = sum(one.width for one in inputs)
    _check_count(width)
    subject, remedy = "--features names", ""
    if given is not None:
        names = [*given]
    elif not are_unnamed(inputs):
        names = [name for one in inputs for name in _column_names(one)]
        names = names if table is None else [_as_in(table, name) for name in names]
        subject = "the model's inputs name"
    elif table is not None:
        predicted = target and table.require(target)
        names = [name for name in table.names if name != predicted]
        subject, remedy = f"{table.label} has", "; --features names them in the model's order"
        remedy += "" if target else ", and --target the target"
    elif width:
        names = [f"c{number}" for number in range(1, width + 1)]
    else:
        raise InvalidInput(
            "the model does not say how many features it takes; name them with --features"
        )
    if table is None:
        _check(names, target, width, subject, remedy)
    else:
        own = [table.require(name) for name in names]
        _check(own, target and table.require(target), width, subject, remedy)
    return names


def are_unnamed(inputs: Sequence[Input]) -> bool:
    """Whether the features are the columns of one matrix, which only their order tells apart."""
    return is_one_matrix(inputs) or (len(inputs) == 1 and inputs[0].width > 1)


def from_model(
    names: Sequence[str],
    inputs: Sequence[Input],
    levels: Mapping[int, Levels],
    imputed: Collection[int],
) -> list[Feature]:
    """The features as far as the graph shows them. `imputed` are the places that may hold NaN."""
    features: list[Feature] = []
    for one, places in spans(inputs):
        for at in places:
            if found := levels.get(at):
                features.append(
                    Category(name=names[at], levels=found.names, nullable=found.nullable)
                )
            elif one.kind == TensorProto.BOOL:
                features.append(Number(name=names[at], flag=True, whole=True, minimum=0, maximum=1))
            elif one.kind in INTEGERS:
                held = np.iinfo(one.dtype)
                least, most = max(held.min, -_EXACT), min(held.max, _EXACT)
                features.append(Number(name=names[at], whole=True, minimum=least, maximum=most))
            else:
                features.append(Number(name=names[at], nullable=at in imputed))
    return features


def from_table(table: Table, features: Sequence[Feature], target: str | None) -> Columns:
    """Read the features' columns. Each number gains the range that the table shows."""
    target = target and table.require(target)
    names = [table.require(feature.name) for feature in features]
    cells = [feature.read(table, name) for feature, name in zip(features, names, strict=True)]
    numbers = {name: read for name, (_, read) in zip(names, cells, strict=True) if read}
    numbers |= {target: table.read_numbers(target)} if target else {}
    table.refuse_damage(numbers, ". The model takes this column as a number")
    for name, values in numbers.items():
        if np.isnan(values.array).all():
            raise InvalidInput(f"{table.label}, column {quote(name)}: it holds no numbers")
    found, columns = [], []
    for feature, name in zip(features, names, strict=True):
        if read := numbers.get(name):
            column = read.array
            _refuse_invalid(table, name, feature, column)
            nullable = feature.nullable and bool(np.isnan(column).any())
            seen = {"seen": (np.nanmin(column), np.nanmax(column)), "nullable": nullable}
            markers = {"markers": read.markers if nullable else ()}
            feature = Number(**feature.model_dump() | seen | markers)
        else:
            column = _encoded(table, name, feature)
        found.append(feature)
        columns.append(column)
    unused = tuple(name for name in table.names if name not in (*names, target))
    schema = Schema(features=tuple(found), target=target, unused=unused)
    return Columns(schema, np.column_stack(columns), numbers[target].array if target else None)


def _refuse_invalid(table: Table, name: str, feature: Feature, column: Matrix) -> None:
    """A number that the served model would refuse must not shape its ranges or its scores."""
    alone = Schema(features=(feature.model_copy(update={"nullable": True}),))
    if fault := next(Validator(alone).sift({feature.name: column})[1], None):
        raise InvalidInput(f"{table.where(fault.row or 0, name)}: {fault.message}")


def _encoded(table: Table, name: str, category: Feature) -> Matrix:
    cells = table.read_levels(name, keep=getattr(category, "levels", ()))
    distinct = [np.nan if cell is None else category.encode(cell) for cell in cells.values]
    column: Matrix = np.array(distinct)[cells.codes]
    return column


def _column_names(one: Input) -> list[str]:
    name = one.name.removesuffix(":0")  # as tf2onnx leaves it
    return [name] if one.width == 1 else [f"{name}_{at + 1}" for at in range(one.width)]


def _as_in(table: Table, name: str) -> str:
    """The table's spelling. Converters turn `Model Year` into `Model_Year` or `model_year`."""
    if table.find([name]):
        return name
    alike = [own for own in table.names if _letters(own) == _letters(name)]
    if len(alike) != 1:
        raise InvalidInput(f"{table.lacks(name)}; --features gives the model's inputs other names")
    return alike[0]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _check(
    names: Sequence[str], target: str | None, width: int, subject: str, remedy: str = ""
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
        raise InvalidInput(f"{subject} {quote(name)} {count} times")


def _check_count(count: int) -> None:
    if count > MAX_FEATURES:
        raise InvalidInput(f"the model takes {count:,} features; the limit is {MAX_FEATURES:,}")
