"""The options of every command that reads a table, made from `ReadOptions`."""

import functools
import inspect
from pathlib import Path
from typing import Any

import typer
from pydantic import ValidationError

from mlpserve.cli.options.arguments import Command, flag, keyword, parameters_of, signed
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


def reads_table(command: Command) -> Command:
    """Give `command` the options. Its parameter `reading` gets those that the user set, checked."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in ReadOptions.model_fields}
        try:
            options = ReadOptions(**{k: v for k, v in given.items() if v is not None and v != []})
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
            raise InvalidInput(f"{flag(str(first['loc'][0]))} {cause}") from None
        command(**arguments, reading=options.model_dump(exclude_unset=True))

    own = parameters_of(command, but="reading")
    return signed(with_options, [*own, *map(_parameter, ReadOptions.model_fields)])


def require_table(reading: dict[str, Any], table: Path | None) -> None:
    """For a command whose table is optional."""
    if reading and table is None:
        raise InvalidInput(f"{flag(next(iter(reading)))} needs --table")


def _parameter(name: str) -> inspect.Parameter:
    option = typer.Option(
        "--header/--no-header" if name == "header" else flag(name),
        metavar=_METAVARS.get(name),
        help=ReadOptions.model_fields[name].description,
        rich_help_panel="Reading the table",
        show_default=False,
    )
    return keyword(name, _TYPES.get(name, str) | None, option)
