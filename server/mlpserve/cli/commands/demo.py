"""`mlpserve demo`: simulate a table, train on it, serve the model and show how to call it."""

import json
import shlex
import sys
from functools import partial
from typing import Annotated

import typer

from mlpserve.base import extras
from mlpserve.bundles.store import Store
from mlpserve.cli.commands.serve import following, takes_settings
from mlpserve.cli.display.terminal import say
from mlpserve.cli.options.arguments import DEFAULT_MODELS, ModelsOption
from mlpserve.features.examples import Example, example_rows
from mlpserve.runtime import ports
from mlpserve.serving.settings import Settings

NAME = "wind"


@takes_settings
def command(
    settings: Settings,
    *,
    store: ModelsOption = DEFAULT_MODELS,
    train_only: Annotated[
        bool, typer.Option("--train-only", help="Stop once the model is trained.")
    ] = False,
) -> None:
    """Train a model on a simulated wind farm, serve it, and print calls to paste."""
    from mlpserve.runtime.launch import preflight, serve

    keyed = not train_only and preflight(settings)[1].keys.required  # refuse before the wait
    if store.versions(NAME):
        say(f"{store}/{NAME} already holds a model, so none is trained.")
    else:
        _train(store, train_only)
    if not train_only:
        row = example_rows(store.resolve(NAME)[0].manifest.model_schema, 1)[0]
        with following(store, settings):
            serve(settings, partial(_print_calls, settings, keyed, row))


def _train(store: Store, last_step: bool) -> None:
    extras.require("train")
    from mlpserve.cli.display import training_screen as screen
    from mlpserve_training.demo import write_wind_table
    from mlpserve_training.job import plan

    table = store.folder(NAME) / "simulated.csv"
    write_wind_table(table)
    say(f"Wrote {table}: mlpserve's own simulation of three wind turbines.")
    job = plan(table, name=NAME, target="power")
    screen.print_plan(job)
    trained = screen.fit(job, store, promote=False)
    if last_step:
        screen.print_next_step(trained, store)


def _print_calls(
    settings: Settings, keyed: bool, row: Example, http_port: int, grpc_port: int
) -> None:
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    tls = "s" if settings.tls_cert else ""
    rest, grpc = ports.join(host, http_port), ports.join(host, grpc_port)
    curl = ["curl", f"http{tls}://{rest}/v1/models/{NAME}:predict"]
    curl += ["-d", json.dumps({"instances": [row]})]
    client = f'"grpc{tls}://{grpc}"'
    if keyed:
        curl += ["-H", "Authorization: Bearer YOUR_KEY"]
        client += ', api_key="YOUR_KEY"'
    rows = json.dumps([row], ensure_ascii=False)  # numbers and text alone, so also Python
    code = f'import mlpserve; print(mlpserve.Client({client}).predict("{NAME}", {rows}))'
    python = shlex.join([sys.executable, "-c", code])
    print(f"\nOver REST:\n  {shlex.join(curl)}\n\nOver gRPC:\n  {python}\n")
    print(f"In a browser: http{tls}://{rest}/console\nCtrl-C stops the server.\n", flush=True)
