"""`mlpserve serve`, whose flags and variables are made from `Settings`."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from mlpserve.errors import InvalidInput
from mlpserve.serving.settings import Settings


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return f"MLPSERVE_{name.upper()}"


def takes_settings(run: Callable[..., None]) -> Callable[..., None]:
    """Turn a function of `Settings`, and of any options of its own, into a command."""
    _, *own = inspect.signature(run).parameters.values()

    def wrapper(**given: Any) -> None:
        others = {option.name: given.pop(option.name) for option in own}
        try:
            settings = Settings(**given)
        except ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise InvalidInput(first["msg"].removeprefix("Value error, ")) from None
            name = str(first["loc"][0])
            mismatch = first["type"] == "string_pattern_mismatch"
            cause = Settings.model_fields[name].description if mismatch else first["msg"]
            raise InvalidInput(f"{flag(name)} cannot be {first['input']}. {cause}") from None
        run(settings, **others)

    options = own + [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[
                field.annotation,
                typer.Option(flag(name), envvar=variable(name), help=field.description),
            ],
        )
        for name, field in Settings.model_fields.items()
    ]
    wrapper.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {option.name: option.annotation for option in options}
    wrapper.__doc__ = run.__doc__
    return wrapper


@takes_settings
def command(settings: Settings) -> None:
    """Serve every model in the models folder over REST and gRPC."""
    from mlpserve.runtime.launch import serve

    serve(settings)
