"""The options of every command that reads a table, made from `ReadOptions`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from mlpserve.errors import InvalidInput
from mlpserve.tables.options import ReadOptions

_TYPES: dict[str, Any] = {"header": bool, "skip_lines": int, "missing": list[str]}
_METAVARS = {
    "sheet": "NAME",
    "separator": "CHAR",
    "encoding": "NAME",
    "skip_lines": "N",
    "decimal": "MARK",
    "date_order": "ORDER",
    "missing": "VALUE",
    "damaged": "stop|missing",
    "short_rows": "stop|pad",
}


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the options. Its parameter `reading` gets those that the user set, checked."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in ReadOptions.model_fields}
        try:
            options = ReadOptions(**{k: v for k, v in given.items() if v is not None and v != []})
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
            raise InvalidInput(f"{_flag(str(first['loc'][0]))} {cause}") from None
        command(**arguments, reading=options.model_dump(exclude_unset=True))

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    parameters = [*own, *map(_parameter, ReadOptions.model_fields)]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parameter(name: str) -> inspect.Parameter:
    option = typer.Option(
        "--header/--no-header" if name == "header" else _flag(name),
        metavar=_METAVARS.get(name),
        help=ReadOptions.model_fields[name].description,
        rich_help_panel="Reading the table",
        show_default=False,
    )
    annotation = Annotated[_TYPES.get(name, str) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
