"""The options that `train` and `search` share: what the columns mean, and how rows are split."""

import functools
import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from mlpserve.cli.options.arguments import Command, keyword, parameters_of, signed
from mlpserve.cli.options.reading import reads_table
from mlpserve_training.recipe.data_section import DataRecipe
from mlpserve_training.recipe.sections import Recipe

TableArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[TABLE]", help="The table; by default the one that the recipe names."),
]
RecipeOption = Annotated[
    Path | None,
    typer.Option("--recipe", metavar="FILE", help="A TOML recipe. Other options override it."),
]

_COLUMNS, _SPLIT = "Columns", "Splitting the rows"
# A recipe's key to its flag, type, placeholder and panel. Its help is the recipe's.
_OPTIONS: dict[str, tuple[str, Any, str | None, str | None]] = {
    "target": ("--target", str, "COL", None),
    "name": ("--name", str, "NAME", None),
    "seed": ("--seed", int, "N", None),
    "drop": ("--drop", list[str], "COL", _COLUMNS),
    "numbers": ("--number", list[str], "COL", _COLUMNS),
    "categories": ("--category", list[str], "COL", _COLUMNS),
    "texts": ("--text", list[str], "COL", _COLUMNS),
    "clocks": ("--clock", list[str], "COL", _COLUMNS),
    "durations": ("--duration", list[str], "COL", _COLUMNS),
    "weight": ("--weight", str, "COL", _COLUMNS),
    "time": ("--time", str, "COL", _COLUMNS),
    "calendar": ("--calendar", list[str], "COL", _COLUMNS),
    "not_missing": ("--not-missing", list[float], "VALUE", _COLUMNS),
    "allow_leak": ("--allow-leak", bool, None, _COLUMNS),
    "split": ("--split", str, "random|ordered|grouped", _SPLIT),
    "group": ("--group", str, "COL", _SPLIT),
    "test_fraction": ("--test-fraction", float, "F", _SPLIT),
    "test_table": ("--test", str, "TABLE", _SPLIT),
}
# In a recipe this key maps a column to its parts; the flag names only the column.
_CALENDAR = "Columns to use as dates, by their calendar parts."


def prepares_table(command: Command) -> Command:
    """Give `command` these and the reading options. Its `options` gets those that the user set."""

    @functools.wraps(command)
    def with_options(reading: dict[str, Any], **arguments: Any) -> None:
        given = {key: arguments.pop(key) for key in _OPTIONS}
        options = {key: value for key, value in given.items() if value is not None and value != []}
        command(**arguments, options=options | reading)

    table, *own = parameters_of(command, but="options")
    return reads_table(signed(with_options, [table, *map(_parameter, _OPTIONS), *own]))


def help_for(key: str) -> str:
    field = (Recipe.model_fields | DataRecipe.model_fields)[key]
    sentences = [_CALENDAR if key == "calendar" else field.description or ""]
    if field.default in ((), {}):
        sentences.append("May be repeated.")
    elif type(field.default) in (int, float):
        sentences.append(f"By default {field.default}.")
    return " ".join(sentences)


def _parameter(key: str) -> inspect.Parameter:
    flag, kind, placeholder, panel = _OPTIONS[key]
    option = typer.Option(flag, metavar=placeholder, help=help_for(key), rich_help_panel=panel)
    return keyword(key, kind | None, option)
