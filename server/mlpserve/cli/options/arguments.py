"""Options that the subcommands share, and the means to make options from declared fields."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput

DEFAULT_MODELS = Store(Path("models"))


def _store(given: Store | str) -> Store:
    if isinstance(given, Store):
        return given
    if "://" not in given:  # as `open_store` would, but with nothing more to import
        return Store(Path(given))
    from mlpserve.buckets import open_store

    return open_store(given)


ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="NAME, NAME:VERSION or a bundle's path.")
]
ModelsOption = Annotated[
    Store,
    typer.Option(
        "--models",
        metavar="DIR",
        envvar="MLPSERVE_MODELS",
        parser=_store,
        help="The models folder, or a bucket's s3://, gs:// or az:// URL.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
PromoteOption = Annotated[bool, typer.Option("--promote", help="Make the new version live.")]

Command = Callable[..., None]


class StrictCommand(TyperCommand):
    """Refuses a single-valued option that is given twice, where Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter(self.make_parser(ctx).parse_args([*args])[2])
        for option, count in given.items():
            plain_flag = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or plain_flag):
                raise InvalidInput(f"{option.opts[0]} takes one value, but is given {count} times")
        return super().parse_args(ctx, args)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def keyword(name: str, kind: Any, option: Any, default: Any = None) -> inspect.Parameter:
    """The parameter that Typer reads as `option`."""
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )


def parameters_of(command: Command, but: str) -> list[inspect.Parameter]:
    return [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(command).parameters.values()
        if parameter.name != but
    ]


def signed(wrapper: Command, parameters: Sequence[inspect.Parameter]) -> Command:
    """Make a function of `**arguments` show Typer these parameters."""
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
