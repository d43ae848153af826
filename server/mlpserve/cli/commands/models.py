"""`mlpserve models`: describe, compare and recalibrate versions, and choose which is live."""

from typing import TYPE_CHECKING, Annotated

import typer

from mlpserve.cli.commands.models_compare import compare
from mlpserve.cli.commands.models_push import push
from mlpserve.cli.commands.models_recalibrate import recalibrate
from mlpserve.cli.display.terminal import print_json, say
from mlpserve.cli.options.arguments import (
    DEFAULT_MODELS,
    JsonOption,
    ModelArgument,
    ModelsOption,
    StrictCommand,
)
from mlpserve.cli.options.records import NameArgument
from mlpserve.errors import InvalidInput, ModelNotFound

if TYPE_CHECKING:
    from mlpserve.bundles.store import Live

command = typer.Typer(
    help="Describe, compare and recalibrate versions, and choose which is live.",
    no_args_is_help=True,
)

VersionArgument = Annotated[
    int | None,
    typer.Argument(metavar="VERSION", help="A version's number, unless NAME is NAME:VERSION."),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Go ahead even if today's requests could then fail.")
]


@command.command("list", cls=StrictCommand)
def list_models(store: ModelsOption = DEFAULT_MODELS, json: JsonOption = False) -> None:
    """List every version, with its state and scores."""
    from mlpserve.bundles.inventory import listing
    from mlpserve.cli.display import bundle_json, bundle_text

    if not store.root.is_dir():
        raise ModelNotFound(f"there is no folder {store.root}; --models names the models folder")
    listings = [listing(store, name) for name in store.names()]
    if json:
        print_json({"models": [bundle_json.of_listing(found) for found in listings]})
    else:
        bundle_text.print_listings(store, listings)


@command.command(cls=StrictCommand)
def show(
    model: ModelArgument, store: ModelsOption = DEFAULT_MODELS, json: JsonOption = False
) -> None:
    """Describe one version: its state, features, scores and origin."""
    from mlpserve.cli.display import bundle_json, bundle_text
    from mlpserve.inference.predictor import Predictor

    bundle, note = store.resolve(model)
    Predictor(bundle)  # raises, with the reason, if a server would refuse it
    if note:
        say(note, stderr=True)
    if json:
        print_json(bundle_json.of_bundle(bundle))
    else:
        bundle_text.print_bundle(bundle)


@command.command(cls=StrictCommand)
def promote(
    name: NameArgument,
    version: VersionArgument = None,
    store: ModelsOption = DEFAULT_MODELS,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Make a version live, and end any canary."""
    from mlpserve.bundles import rollout

    name, version = _chosen(name, version)
    _tell(name, rollout.promote(store, name, version, force=force), json)


@command.command(cls=StrictCommand)
def rollback(
    name: NameArgument,
    store: ModelsOption = DEFAULT_MODELS,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """End the canary or, if there is none, return to the version that was live before."""
    from mlpserve.bundles import rollout

    _tell(name, rollout.rollback(store, name, force=force), json)


@command.command(cls=StrictCommand)
def canary(
    name: NameArgument,
    version: VersionArgument = None,
    share: Annotated[
        float, typer.Option(help="Its share of the requests: above 0 and below 1, such as 0.1.")
    ] = 0.1,
    store: ModelsOption = DEFAULT_MODELS,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Send a share of the requests that name no version to this one."""
    from mlpserve.bundles import rollout

    name, version = _chosen(name, version)
    _tell(name, rollout.canary(store, name, version, share, force=force), json)


command.command(cls=StrictCommand)(compare)
command.command(cls=StrictCommand)(recalibrate)
command.command(cls=StrictCommand)(push)


def _chosen(name: str, version: int | None) -> tuple[str, int]:
    """Every listing spells a version `wind:2`, so that is taken as well as `wind 2`."""
    from mlpserve.bundles.store import VERSION

    if version is not None:
        return name, version
    name, _, number = name.partition(":")
    if not VERSION.fullmatch(number):
        raise InvalidInput(f"name the version, as in {name}:2; `mlpserve models list` shows them")
    return name, int(number)


def _tell(name: str, live: "Live", json: bool) -> None:
    from mlpserve.cli.display import bundle_json

    if json:
        print_json(bundle_json.of_live(name, live))
    elif live.canary:
        share = f"{live.canary.share * 100:g}%"
        say(
            f"{name}:{live.canary.version} is the canary, with {share} of the requests; "
            f"{name}:{live.version} is live."
        )
    else:
        say(f"{name}:{live.version} is live, with all the requests.")
