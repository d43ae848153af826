"""The options that `train` and `search` share: what the columns mean, and how rows are split."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from mlpserve.cli.reading import reads_table

TableArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[TABLE]", help="The table; by default the one that the recipe names."),
]
RecipeOption = Annotated[
    Path | None,
    typer.Option("--recipe", metavar="FILE", help="A TOML recipe. Other options override it."),
]
PromoteOption = Annotated[bool, typer.Option("--promote", help="Make the new version live.")]

_COLUMNS, _SPLIT = "Columns", "Splitting the rows"
# A recipe's key to its flag, type, placeholder, help and panel.
_OPTIONS: dict[str, tuple[str, Any, str | None, str, str | None]] = {
    "target": ("--target", str, "COL", "The column to predict.", None),
    "name": ("--name", str, "NAME", "The model's name; by default the table's.", None),
    "seed": ("--seed", int, "N", "Seeds the split, weights and batches; by default 0.", None),
    "drop": ("--drop", list[str], "COL", "Leave a column out. May be repeated.", _COLUMNS),
    "numbers": ("--number", list[str], "COL", "Use a column as a number.", _COLUMNS),
    "categories": ("--category", list[str], "COL", "Use a column as a category.", _COLUMNS),
    "time": ("--time", str, "COL", "The column that puts the rows in time order.", _COLUMNS),
    "calendar": ("--calendar", list[str], "COL", "Use a time's hour, weekday and so on.", _COLUMNS),
    "not_missing": (
        "--not-missing",
        list[float],
        "VALUE",
        "A value that looks like a missing marker, but is real.",
        _COLUMNS,
    ),
    "allow_leak": ("--allow-leak", bool, None, "Train even if columns give the target.", _COLUMNS),
    "split": ("--split", str, "random|ordered|grouped", "How test rows are chosen.", _SPLIT),
    "group": ("--group", str, "COL", "Rows that share this column stay together.", _SPLIT),
    "test_fraction": (
        "--test-fraction",
        float,
        "F",
        "The share of rows to test on; by default 0.2. 0 trains on every row.",
        _SPLIT,
    ),
    "test_table": ("--test", str, "TABLE", "A separate table of test rows.", _SPLIT),
}


def prepares_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` these and the reading options. Its `options` gets those that the user set."""

    @functools.wraps(command)
    def with_options(reading: dict[str, Any], **arguments: Any) -> None:
        given = {key: arguments.pop(key) for key in _OPTIONS}
        given["calendar"] = dict.fromkeys(given["calendar"] or (), ()) or None
        options = {key: value for key, value in given.items() if value is not None and value != []}
        command(**arguments, options=options | reading)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    shared = [*map(_parameter, _OPTIONS)]
    own[1:] = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in own[1:]]
    parameters = [own[0], *shared, *own[1:]]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return reads_table(with_options)


def _parameter(key: str) -> inspect.Parameter:
    flag, kind, placeholder, text, panel = _OPTIONS[key]
    option = typer.Option(flag, metavar=placeholder, help=text, rich_help_panel=panel)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
