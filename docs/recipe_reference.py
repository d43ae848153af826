"""Rewrite the reference at the end of recipes.md from the recipe's pydantic models.

python docs/recipe_reference.py
"""

import json
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mlpserve_training.recipe.sections import Recipe
from mlpserve_training.recipe.toml_file import models_in
from mlpserve_training.search.space import Space

PAGE = Path(__file__).with_name("recipes.md")
MARK = "<!-- The rest of this page is written by docs/recipe_reference.py. -->\n"

_SCALARS = {bool: "boolean", int: "integer", float: "number", str: "text"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def fresh() -> str:
    """The page as it should be."""
    sections = {key: next(models_in(f.annotation), None) for key, f in Recipe.model_fields.items()}
    titled = {model: f"`[{key}]`" for key, model in sections.items() if model}
    titled = {Recipe: "Top level"} | titled | {Space: "`[search]`"}
    parts = {model: model.__name__ for root in titled for model in _parts(root)}
    titles = titled | {model: name for model, name in parts.items() if model not in titled}
    tables = [_section(model, title, {*titled}) for model, title in titles.items()]
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "".join(tables)


def _parts(model: type[BaseModel]) -> Iterator[type[BaseModel]]:
    for field in model.model_fields.values():
        for part in models_in(field.annotation):
            yield part
            yield from _parts(part)


def _section(model: type[BaseModel], title: str, sections: set[type[BaseModel]]) -> str:
    summary = " ".join((model.__doc__ or "").split())
    lines = [
        "",
        f"### {title}",
        "",
        summary,
        "",
        "| Key | Type | Default | Meaning |",
        "|---" * 4 + "|",
    ]
    for key, field in model.model_fields.items():
        if not sections & {*models_in(field.annotation)}:
            kind = _type(field.annotation) + _bounds(field.metadata)
            lines.append(f"| `{key}` | {kind} | {_default(field)} | {field.description or ''} |")
    return "\n".join(lines) + "\n"


def _type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        rules = [rule for extra in arguments[1:] for rule in getattr(extra, "metadata", [extra])]
        return _type(arguments[0]) + _bounds(rules)
    if origin is Literal:
        return ", ".join(f"`{json.dumps(value)}`" for value in arguments)
    if origin in (Union, UnionType):
        return " or ".join(_type(each) for each in arguments if each is not NoneType)
    if origin is tuple:
        members = arguments[:1] if arguments[-1] is Ellipsis else arguments
        return f"\\[{', '.join(map(_type, members))}{', ...' * (members != arguments)}\\]"
    if origin is dict:
        return f"{{ COLUMN = {_type(arguments[1])} }}"
    return _SCALARS.get(annotation) or f"[{annotation.__name__}](#{annotation.__name__.lower()})"


def _bounds(rules: list[Any]) -> str:
    found = [
        f"{sign} {getattr(r, key):,}"
        for r in rules
        for key, sign in _BOUNDS.items()
        if hasattr(r, key)
    ]
    found += [f"at most {rule.max_length}" for rule in rules if hasattr(rule, "max_length")]
    return f" ({', '.join(found)})" if found else ""


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, (), {}) or isinstance(field.default, BaseModel):
        return ""
    return f"`{json.dumps(field.default)}`"


if __name__ == "__main__":
    PAGE.write_text(fresh(), "utf-8")
