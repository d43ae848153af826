"""Options and output that the subcommands share."""

import sys
from pathlib import Path
from typing import Annotated

import orjson
import typer
from rich.console import Console

DEFAULT_MODELS = Path("models")

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="NAME, NAME:VERSION or a bundle's path.")
]
ModelsOption = Annotated[
    Path,
    typer.Option("--models", metavar="DIR", envvar="MLPSERVE_MODELS", help="The models folder."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def console(*, stderr: bool = False) -> Console:
    """Results go to standard output and progress to standard error. Text is never markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_json(result: object) -> None:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    sys.stdout.write(orjson.dumps(result, default=str, option=options).decode())
