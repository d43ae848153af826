"""Reading and writing recipes, with errors that name the key."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import tomli_w
from pydantic import BaseModel, ValidationError

from mlpserve.errors import InvalidInput, nearest, quote
from mlpserve_training.recipe.sections import Recipe

_MAX_BYTES = 16 * 2**20
_Model = TypeVar("_Model", bound=BaseModel)


def read_keys(path: Path) -> dict[str, Any]:
    """Read a recipe file's keys, resolving its tables' paths against the file's folder."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InvalidInput(f"{path} is not a recipe: it is larger than 16 MiB")
        keys = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InvalidInput(f"cannot read the recipe {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}") from None
    data = keys.get("data")
    for key in ("table", "test_table"):
        if isinstance(data, dict) and isinstance(data.get(key), str):
            data[key] = str(path.parent / Path(data[key]).expanduser())
    return keys


def validate(model: type[_Model], keys: Mapping[str, Any], origin: str) -> _Model:
    """Raises `InvalidInput` for the first key that is unknown or, failing that, wrong."""
    try:
        return model.model_validate(keys)
    except ValidationError as error:
        faults = error.errors()
        unknown = [fault for fault in faults if fault["type"] == "extra_forbidden"]
        # Among a union's errors, prefer a validator's own, since that branch matched furthest.
        fault = (unknown or [f for f in faults if f["type"] == "value_error"] or faults)[0]
    steps = [step for step in fault["loc"] if not _names_a_type(step)]
    if unknown:
        key = str(steps.pop())
        message = f"unknown key {quote(key)}{_hint(model, steps, key)}"
    elif fault["type"] == "value_error":
        message = fault["msg"].removeprefix("Value error, ")
    elif fault["type"] == "missing":
        message = "it is required"
    else:
        wanted = fault["msg"].replace("Input should", "it should").replace("valid tuple", "list")
        message = f"{quote(fault['input'])} will not do: {wanted[0].lower()}{wanted[1:]}"
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    raise InvalidInput(f"{origin}{', ' if place else ''}{place.lstrip('.')}: {message}")


def to_toml(recipe: Recipe) -> str:
    """Write out every choice, so that a later change to a default cannot alter the model."""
    keys = recipe.model_dump(mode="json", exclude_none=True)
    keys["data"] = recipe.data.model_dump(mode="json", exclude_defaults=True)
    if recipe.network is None:
        del keys["fitting"]
        keys["preprocessing"] = {"log_target": recipe.preprocessing.log_target}
    return tomli_w.dumps(keys)


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the pydantic models that a field's type mentions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def _names_a_type(step: int | str) -> bool:
    """Tell whether a step in an error's location is a union branch, which pydantic adds."""
    return isinstance(step, str) and ("[" in step or step in ("bool", "float", "str", "int"))


def _hint(root: type[BaseModel], steps: list[int | str], key: str) -> str:
    model = root
    for step in steps:
        if isinstance(step, str) and step in model.model_fields:
            model = next(models_in(model.model_fields[step].annotation), model)
    for name, field in root.model_fields.items():
        if name == key:
            return "; it belongs at the top, before any section"
        if any(key in section.model_fields for section in models_in(field.annotation)):
            return f"; it belongs in [{name}]"
    return nearest(key, model.model_fields)
