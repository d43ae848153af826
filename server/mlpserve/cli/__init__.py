"""The `mlpserve` command. Each subcommand is a module with a `command` function or Typer group."""

import gc
import importlib
import io
import os
import signal
import sys
from typing import Annotated

import typer

from mlpserve import __version__, errors
from mlpserve.cli.options.arguments import StrictCommand

COMMANDS = {
    "demo": "demo",
    "train": "train",
    "search": "search",
    "import": "import_",
    "evaluate": "evaluate",
    "predict": "predict",
    "serve": "serve",
    "models": "models",
    "records": "records",
    "bench": "bench",
}
# Every other error is the user's to mend, and exits 2.
_FAILURES = (errors.TrainingFailed, errors.ModelFault, errors.Unavailable)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mlpserve {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def build(names: list[str]) -> typer.Typer:
    app = typer.Typer(
        help="Train an MLP regressor on a table, and serve it over REST and gRPC.",
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
    )
    for name in names:
        command = importlib.import_module(f"mlpserve.cli.commands.{COMMANDS[name]}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=StrictCommand)(command)
    return app


def main() -> None:
    # Imports and requests make many objects and few cycles, so frequent collections are wasted.
    gc.set_threshold(50_000)
    # Looking for plug-ins reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Unwind on SIGTERM as on Ctrl-C, so that staged and half-written files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, as JSON and CSV must be
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    asked = [name for name in sys.argv[1:2] if name in COMMANDS]
    try:
        build(asked or [*COMMANDS])(prog_name="mlpserve")
    except errors.MlpserveError as error:
        from mlpserve.cli.display.terminal import say

        say(*f"error: {error}".split("\n"), stderr=True)
        sys.exit(1 if isinstance(error, _FAILURES) else 2)
