"""`mlpserve models push`."""

from typing import Annotated

import typer

from mlpserve.cli.display.terminal import print_json, say
from mlpserve.cli.options.arguments import (
    DEFAULT_MODELS,
    JsonOption,
    ModelArgument,
    ModelsOption,
    PromoteOption,
)


def push(
    model: ModelArgument,
    url: Annotated[
        str,
        typer.Argument(metavar="URL", help="An s3://, gs:// or az:// URL, or a models folder."),
    ],
    store: ModelsOption = DEFAULT_MODELS,
    promote: PromoteOption = False,
    json: JsonOption = False,
) -> None:
    """Copy a version to a bucket, where it takes the next free number."""
    from mlpserve.buckets import open_store
    from mlpserve.bundles import rollout
    from mlpserve.bundles.bundle import MANIFEST
    from mlpserve.cli.display import bundle_text
    from mlpserve.inference.predictor import Predictor

    target = open_store(url)
    bundle, note = store.resolve(model)
    Predictor(bundle)  # raises, with the reason, if a server would refuse it
    if note:
        say(note, stderr=True)
    with target.stage(bundle.name) as staged:
        for file in bundle.manifest.checksums:
            content = bundle.read(file)
            (staged / file).parent.mkdir(parents=True, exist_ok=True)
            (staged / file).write_bytes(content)
        (staged / MANIFEST).write_bytes((bundle.path / MANIFEST).read_bytes())
        pushed = target.publish(staged, bundle.name)
    live, obstacles = rollout.go_live(target, pushed, promote)
    name, version = pushed.name, pushed.version
    if json:
        found = {"name": name, "version": version, "source_version": bundle.version}
        print_json(found | {"url": str(target), "live": live, "obstacles": obstacles})
    else:
        say(f"Pushed {name}:{bundle.version} to {target} as {name}:{version}.")
        waiting = bundle_text.promotion(target, name, version, obstacles)
        say(*([f"{name}:{version} is live."] if live else waiting))
    if promote and not live:
        raise typer.Exit(2)
