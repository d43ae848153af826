"""Rewrite options.md from the command line and the table of metrics.

python docs/option_reference.py
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from mlpserve import cli
from mlpserve.serving.monitoring.metrics import FAMILIES

PAGE = Path(__file__).with_name("options.md")

_HEAD = """# Options and metrics

<!-- This page is written by docs/option_reference.py. -->

Results go to standard output, and progress to standard error. A mistake in the input exits 2, and
a failure of training or of a model exits 1. Where an option has a variable, the flag wins.
"""


def fresh() -> str:
    """The page as it should be."""
    root = typer.main.get_command(cli.build([*dict.fromkeys(["train", "serve", *cli.COMMANDS])]))
    return "\n".join([_HEAD, *_commands("mlpserve", root, {}), *_metrics()]) + "\n"


def _commands(path: str, command: Any, described: dict[str, str]) -> Iterator[str]:
    """`described` maps each row so far to the command under which it stands."""
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            yield from _commands(f"{path} {name}", inner, described)
        return
    rows, shared = [], defaultdict(list)
    for option in command.params:
        row = _option(option)
        if described.setdefault(row, path) == path or option.param_type_name == "argument":
            rows.append(row)
        else:
            shared[described[row]].append(_code(option.opts[0]))
    yield from (f"## {path}", "", " ".join(command.help.split()), "")
    if rows:
        yield from ("| Option | Default | Variable | Meaning |", "|---|---|---|---|", *rows, "")
    for owner, flags in shared.items():
        yield from (f"As in [{owner}](#{owner.replace(' ', '-')}): {', '.join(flags)}.", "")


def _option(option: Any) -> str:
    kind = option.type_descriptor.annotation
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    value = option.metavar or "|".join(choices)
    spelt = f"{', '.join([*option.opts, *option.secondary_opts])} {value}".strip()
    if option.param_type_name == "argument":
        spelt = value or option.name.upper()
    unset = option.default in (None, [], ()) or option.default is False
    default = "" if unset else option.default
    cells = [_code(spelt), "required" if option.required else _code(default)]
    return _row(*cells, _code(option.envvar or ""), option.help or "")


def _metrics() -> Iterator[str]:
    yield from ("## Metrics", "", "| Name | Type | Labels | Meaning |", "|---|---|---|---|")
    for name, family in FAMILIES.items():
        name = f"mlpserve_{name}{'_total' if family.kind == 'counter' else ''}"
        yield _row(_code(name), family.kind, ", ".join(family.labels), family.help)


def _code(value: object) -> str:
    return f"`{value}`" if value != "" else ""


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(fresh(), "utf-8")
