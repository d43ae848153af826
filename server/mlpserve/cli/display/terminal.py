"""All that the commands print. Results go to standard output, and progress to standard error."""

import re
import sys
from collections.abc import Iterable, Sequence

import orjson
from rich.console import Console
from rich.progress import Progress, ProgressColumn
from rich.table import Column, Table

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LEAST_WIDTH = 120  # for a table of figures, none of which may be cut short


def say(*lines: str, stderr: bool = False, style: str | None = None) -> None:
    screen = _console(stderr)
    for line in lines:
        screen.print(_inert(line), style=style)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], figures: Iterable[str] = ()
) -> None:
    """The columns headed by one of `figures` are set to the right."""
    right = set(figures)
    columns = (
        Column(heading, justify="right" if heading in right else "left", overflow="fold")
        for heading in headings
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_inert, row))
    screen = _console()
    if not screen.is_terminal:
        screen.width = 1000  # a row stays on one line, for grep
    elif right >= {*headings[1:]}:
        screen.width = max(screen.width, _LEAST_WIDTH)
    screen.print(table)


def print_json(result: object) -> None:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    sys.stdout.write(orjson.dumps(result, default=str, option=options).decode())


def progress_bar(*columns: ProgressColumn) -> Progress:
    """It shows only on a terminal, and vanishes when it ends."""
    screen = _console(stderr=True)
    return Progress(
        *columns,
        console=screen,
        transient=True,
        refresh_per_second=4,
        disable=not screen.is_terminal,
        redirect_stdout=False,
    )


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _inert(text: str) -> str:
    """A name from a user's file cannot move the cursor or retitle the terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
