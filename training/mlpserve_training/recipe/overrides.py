"""Merges a command's options into a recipe. An option overrides whatever it contradicts."""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from mlpserve.features.column_names import fold
from mlpserve_training.recipe.data_section import ROLE_LISTS, DataRecipe
from mlpserve_training.recipe.toml_file import read_keys

RecipeSource = str | PathLike[str] | Mapping[str, Any] | None

_TOP_OPTIONS = ("name", "seed", "preset", "time_limit", "refit")
_TEST_CHOICES = {"test_fraction", "test_table", "test_rows"}
_ROLES = {*ROLE_LISTS.values(), "calendar"}
_USES = {*_ROLES, "angles", "units"}
# A column or value that an option names is removed from these lists of the recipe.
_CONFLICTS = {
    **{key: {"drop", *_USES} - {key} for key in _ROLES},
    **dict.fromkeys(("target", "weight"), {"drop", *_USES} - {"units"}),
    "drop": _USES,
    "group": {"numbers", "categories", "texts"},
    "features": {"drop"},
    "numbers": {"drop", *_ROLES} - {"numbers"},
    "missing": {"not_missing"},
    "not_missing": {"missing"},
}


def gather_keys(recipe: RecipeSource, options: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the recipe's keys merged with `options`, and a name for their origin in errors.

    An option is a top-level key or a key of `[data]`. None means that it was not given.
    """
    if recipe is None or isinstance(recipe, Mapping):
        keys, origin = dict(recipe or {}), "the recipe" if recipe else "the options"
    else:
        keys, origin = read_keys(Path(recipe)), str(recipe)
    given = {key: value for key, value in options.items() if value is not None}
    if not isinstance(calendar := given.get("calendar", {}), Mapping):
        given["calendar"] = dict.fromkeys(_listed(calendar), ())
    given |= {key: fspath(path) for key, path in given.items() if isinstance(path, PathLike)}
    keys |= {key: given.pop(key) for key in _TOP_OPTIONS if key in given}
    data = keys.get("data", {})
    if isinstance(data, Mapping):
        data = _without_conflicts(data, given)
        for key, value in given.items():
            field = DataRecipe.model_fields.get(key)
            if field and field.default == () and key != "columns":  # Lists are concatenated.
                value = [*_listed(data.get(key, ())), *_listed(value)]
            elif isinstance(value, Mapping) and isinstance(data.get(key), Mapping):
                value = {**data[key], **value}
            data[key] = value
        keys["data"] = data
    return keys, origin


def paths_of(table: Any, test: Any) -> dict[str, str]:
    sources = {"table": table, "test_table": test}
    return {key: str(path) for key, path in sources.items() if isinstance(path, str | PathLike)}


def _without_conflicts(data: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe's `[data]` without the keys and entries that `given` contradicts."""
    removed = set(_TEST_CHOICES) if given.keys() & _TEST_CHOICES else set()
    if given.get("split") == "random":
        removed.add("group")
    if given.keys() & {"group", "time"} and data.get("split") != "ordered":
        removed.add("split")  # The group or time implies the split, unless that is given too.
    if _normalised(data.get("time", ())) & _normalised(given.get("drop", ())):
        removed |= {"time", "split"}
    kept = {key: value for key, value in data.items() if key not in removed}
    for option, conflicts in _CONFLICTS.items():
        moved = _normalised(given.get(option, ()))
        for key in conflicts & kept.keys():
            kept[key] = _without(kept[key], moved)
    if "features" in given:
        chosen = _normalised([*_listed(given["features"]), *_listed(kept.get("features", ()))])
        for key in (_USES - {"units"}) & kept.keys():
            kept[key] = _without(kept[key], _normalised(kept[key]) - chosen)
    return kept


def _without(names: Any, gone: set[str]) -> Any:
    if isinstance(names, Mapping):
        return {name: value for name, value in names.items() if not _normalised(name) & gone}
    return [name for name in _listed(names) if not _normalised(name) & gone]


def _normalised(names: Any) -> set[str]:
    """Normalise column names and markers for comparison. For example, -200.0 becomes "-200"."""
    listed = [*names] if isinstance(names, Mapping) else _listed(names)
    return {fold(str(name)).removesuffix(".0") for name in listed}


def _listed(value: Any) -> list[Any]:
    many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return [*value] if many else [value]
