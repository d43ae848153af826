"""`mlpserve serve`, whose flags and variables are made from `Settings`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, cast

import typer
from pydantic import ValidationError

from mlpserve.bundles.store import Store
from mlpserve.cli.options.arguments import (
    DEFAULT_MODELS,
    Command,
    ModelsOption,
    flag,
    keyword,
    parameters_of,
    signed,
)
from mlpserve.errors import InvalidInput
from mlpserve.serving.settings import Settings

if TYPE_CHECKING:
    from mlpserve.buckets.store import BucketStore


def variable(name: str) -> str:
    return f"MLPSERVE_{name.upper()}"


def takes_settings(run: Command) -> Command:
    """Turn a function of `settings`, `store` and any options of its own into a command."""
    own = parameters_of(run, but="settings")

    def wrapper(**given: Any) -> None:
        others = {option.name: given.pop(option.name) for option in own}
        try:
            settings = Settings(models=others["store"].root, **given)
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
        if name != "models"  # the store's folder, which for a bucket is its mirror
    ]
    wrapper.__doc__ = run.__doc__
    return signed(wrapper, own + options)


def following(store: Store, settings: Settings) -> AbstractContextManager[Callable[[], bool]]:
    """Keeps a bucket's mirror fresh. A folder needs no help, and nothing is imported for it."""
    if type(store) is Store:
        return nullcontext(lambda: False)
    from mlpserve.runtime import bucket_follower

    return bucket_follower.following(cast("BucketStore", store).mirror, settings)


@takes_settings
def command(settings: Settings, store: ModelsOption = DEFAULT_MODELS) -> None:
    """Serve every model in the models folder over REST and gRPC."""
    from mlpserve.runtime.launch import serve

    with following(store, settings) as bucket_unavailable:
        serve(settings, bucket_unavailable=bucket_unavailable)
