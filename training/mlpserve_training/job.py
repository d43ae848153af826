"""Checks a user's table, recipe and options, and prepares the dataset. Imports no TensorFlow."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlpserve.bundles.store import check_name
from mlpserve.errors import InvalidInput, nearest, quote
from mlpserve.features.encoded import UNSEEN
from mlpserve.features.kinds import Category, Feature
from mlpserve.features.schema import Schema
from mlpserve_training.data import prepare
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.recipe.data_section import ORDERINGS, Condition, DataRecipe
from mlpserve_training.recipe.overrides import RecipeSource, gather_keys, paths_of
from mlpserve_training.recipe.sections import Recipe, Serving
from mlpserve_training.recipe.toml_file import validate


@dataclass(frozen=True)
class TrainingJob:
    name: str
    recipe: Recipe  # with every default and guess written in
    dataset: Dataset


def plan(table: Any, recipe: RecipeSource = None, test: Any = None, **options: Any) -> TrainingJob:
    """Read and check everything. `table` and `test` are paths or frames. Raises `InvalidInput`."""
    keys, origin = gather_keys(recipe, options | paths_of(table, test))
    if "search" in keys:
        raise InvalidInput(f"{origin} has a [search] section; run it with `mlpserve search`")
    return plan_recipe(validate(Recipe, keys, origin), table, test)


def plan_recipe(recipe: Recipe, table: Any = None, test: Any = None) -> TrainingJob:
    if table is None and recipe.data.table is None:
        raise InvalidInput("name the table to train on, or give a recipe whose [data] has one")
    name = check_name(_default_name(recipe.data) if recipe.name is None else recipe.name)
    if recipe.refit and recipe.data.test_table:
        raise InvalidInput("refit cannot take in a separate test table; join the tables instead")
    refit = recipe.refits and test is None
    dataset = prepare(table, recipe.data, recipe.seed, test, recipe.network is None, refit)
    dataset = _with_serving(dataset, recipe.serving)
    for rule in recipe.serving.rules:
        for condition in rule.when:
            _check_condition(dataset.schema, condition)
    lowest = (dataset.whole or dataset).train.target.min()
    if recipe.preprocessing.log_target and lowest < 0:
        raise InvalidInput(
            f"log_target needs a target that is not negative, but {quote(dataset.schema.target)} "
            f"goes down to {quote(float(lowest))}"
        )
    # The paths must be absolute, since the stored recipe is read from the bundle's folder.
    paths = {key: getattr(dataset.recipe, key) for key in ("table", "test_table")}
    absolute = {key: str(Path(path).resolve()) for key, path in paths.items() if path}
    resolved: dict[str, Any] = {"name": name, "data": dataset.recipe.model_copy(update=absolute)}
    if recipe.network is None:
        resolved["preset"] = recipe.preset or "default"
    return TrainingJob(name, recipe.model_copy(update=resolved), dataset)


def _default_name(data: DataRecipe) -> str:
    stem = Path(data.table.removesuffix(".gz")).stem if data.table else data.target or ""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", stem).strip("._-")[:128] or "model"


def _feature(schema: Schema, name: str, key: str) -> Feature:
    if name not in schema.names:
        hint = nearest(name, schema.names)
        raise InvalidInput(f"serving.{key}: {quote(name)} is not one of the features{hint}")
    return schema.features[schema.names.index(name)]


def _with_serving(dataset: Dataset, serving: Serving) -> Dataset:
    """Write the recipe's optional features and limits into the schema."""
    schema = dataset.schema
    changes: dict[str, dict[str, Any]] = {name: {} for name in schema.names}
    for name in serving.optional:
        changes[_feature(schema, name, "optional").name]["optional"] = True
    for name, limits in serving.limits.items():
        feature = _feature(schema, name, "limits")
        if not feature.numeric:
            raise InvalidInput(f"serving.limits: {quote(name)} is a {feature.kind}, not a number")
        changes[name] |= limits.model_dump()
    return dataset.with_features(lambda feature: changes[feature.name])


def _check_condition(schema: Schema, condition: Condition) -> None:
    feature = _feature(schema, condition.column, "rules")
    place = f"serving.rules: {quote(feature.name)}"
    if feature.kind not in ("number", "category") or len(feature.graph_parts) > 1:
        what = "has too many levels" if feature.kind == "category" else f"is a {feature.kind}"
        raise InvalidInput(f"{place} {what}; a rule can test numbers and plain categories")
    tests = condition.model_dump(exclude_none=True, exclude={"column", "missing"})
    for test, given in tests.items():
        for value in given if isinstance(given, tuple) else [given]:
            if isinstance(feature, Category):
                if test in ORDERINGS:
                    raise InvalidInput(f"{place} is a category, so {test} cannot apply to it")
                if not _is_level(feature, value):
                    hint = nearest(str(value), feature.levels)
                    raise InvalidInput(f"{place} has no category {quote(value)}{hint}")
            elif isinstance(value, str):
                raise InvalidInput(f"{place} is a number, but {test} is the text {quote(value)}")


def _is_level(feature: Category, value: object) -> bool:
    try:
        return feature.encode(value) > UNSEEN
    except ValueError:
        return False
