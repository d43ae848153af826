"""`mlpserve serve`, whose flags and variables are made from `Settings`."""

from typing import Any

import typer
from pydantic import ValidationError

from mlpserve.cli.options.arguments import Command, flag, keyword, parameters_of, signed
from mlpserve.errors import InvalidInput
from mlpserve.serving.settings import Settings


def variable(name: str) -> str:
    return f"MLPSERVE_{name.upper()}"


def takes_settings(run: Command) -> Command:
    """Turn a function of `settings`, and of any options of its own, into a command."""
    own = parameters_of(run, but="settings")

    def wrapper(**given: Any) -> None:
        others = {option.name: given.pop(option.name) for option in own}
        try:
            settings = Settings(**given)
        except ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise InvalidInput(str(first["ctx"]["error"])) from None
            name = str(first["loc"][0])
            mismatch = first["type"] == "string_pattern_mismatch"
            cause = Settings.model_fields[name].description if mismatch else first["msg"]
            raise InvalidInput(f"{flag(name)} cannot be {first['input']}. {cause}") from None
        run(settings, **others)

    options = [
        keyword(
            name,
            field.annotation,
            typer.Option(flag(name), envvar=variable(name), help=field.description),
            field.default,
        )
        for name, field in Settings.model_fields.items()
    ]
    wrapper.__doc__ = run.__doc__
    return signed(wrapper, own + options)


@takes_settings
def command(settings: Settings) -> None:
    """Serve every model in the models folder over REST and gRPC."""
    from mlpserve.runtime.launch import serve

    serve(settings)
