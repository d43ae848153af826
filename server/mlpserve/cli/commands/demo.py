"""`mlpserve demo`: simulate two tables, train on them, serve the models and show calls to them."""

import json
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from mlpserve.base import extras
from mlpserve.bundles.store import Store
from mlpserve.cli.commands.serve import following, takes_settings
from mlpserve.cli.display.terminal import say
from mlpserve.cli.options.arguments import DEFAULT_MODELS, ModelsOption
from mlpserve.errors import InvalidInput, ModelNotFound
from mlpserve.features.examples import Example, example_rows
from mlpserve.runtime import ports
from mlpserve.serving.settings import Settings

WIND, ROOMS = "wind", "rooms"


@takes_settings
def command(
    settings: Settings,
    *,
    store: ModelsOption = DEFAULT_MODELS,
    train_only: Annotated[
        bool, typer.Option("--train-only", help="Train only the wind model, and stop.")
    ] = False,
) -> None:
    """Train on simulated wind turbines and rooms to let, serve both, and print calls to paste."""
    from mlpserve.runtime.launch import preflight, serve
    from mlpserve_training import demo

    keyed = not train_only and preflight(settings)[1].keys.required  # refuse before the wait
    _train(store, WIND, "three wind turbines", demo.write_wind_table, train_only, target="power")
    if train_only:
        return
    say("")
    options = {"target": "price", "texts": ["listing"], "preset": "fast"}
    _train(store, ROOMS, "rooms to let", demo.write_rooms_table, False, **options)
    row = example_rows(store.resolve(WIND)[0].manifest.model_schema, 1)[0]
    with _records_folder(settings.records) as records:
        room = _record_history(store, records)
        settings = settings.model_copy(update={"records": records})
        with following(store, settings) as bucket_unavailable:
            serve(settings, partial(_print_calls, settings, keyed, row, room), bucket_unavailable)


def _train(
    store: Store,
    name: str,
    subject: str,
    write_table: Callable[[Path], None],
    last_step: bool,
    **options: Any,
) -> None:
    if store.versions(name):
        say(f"{store}/{name} already holds a model, so none is trained.")
        return
    extras.require("train")
    from mlpserve.cli.display import training_screen as screen
    from mlpserve_training.job import plan

    table = store.folder(name) / "simulated.csv"
    write_table(table)
    say(f"Wrote {table}: mlpserve's own simulation of {subject}.")
    job = plan(table, name=name, **options)
    screen.print_plan(job)
    trained = screen.fit(job, store, promote=False)
    if last_step:
        screen.print_next_step(trained, store)


@contextmanager
def _records_folder(asked: Path | None) -> Iterator[Path]:
    """The server also answers for the user's own models, whose rows are kept only if asked."""
    if asked:
        say("", f"Recording in {asked}.")
        yield asked
    else:
        with tempfile.TemporaryDirectory(prefix="mlpserve-demo-") as folder:
            say("", f"Recording in {folder}, which is removed when the demo stops.")
            yield Path(folder)


def _record_history(store: Store, records: Path) -> Example | None:
    """Returns a room to ask about, or None if the model of that name is the user's own."""
    from mlpserve_training import demo

    try:
        count = demo.record_history(store.resolve(ROOMS)[0], records)
    except (InvalidInput, ModelNotFound):
        say(f"{store}/{ROOMS} is not the demo's model, so no bookings are made up for it.")
        return None
    say(
        f"Recorded {count:,} made-up bookings over {demo.HISTORY_DAYS} days, with their actual "
        f"prices. Prices rose by {demo.RISE:.0%} for the last {demo.RISEN_DAYS} days."
    )
    return demo.EXAMPLE_ROOM


def _print_calls(
    settings: Settings,
    keyed: bool,
    row: Example,
    room: Example | None,
    http_port: int,
    grpc_port: int,
) -> None:
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    tls = "s" if settings.tls_cert else ""
    rest = f"http{tls}://{ports.join(host, http_port)}"

    def curl(path: str, instance: Example | None = None) -> str:
        body = ["-d", json.dumps({"instances": [instance]})] if instance else []
        key = ["-H", "Authorization: Bearer YOUR_KEY"] if keyed else []
        return shlex.join(["curl", f"{rest}/v1/models/{path}", *body, *key])

    client = f'"grpc{tls}://{ports.join(host, grpc_port)}"' + ', api_key="YOUR_KEY"' * keyed
    rows = json.dumps([row], ensure_ascii=False)  # numbers and text alone, so also Python
    code = f'import mlpserve; print(mlpserve.Client({client}).predict("{WIND}", {rows}))'
    calls = {
        "Over REST": curl(f"{WIND}:predict", row),
        "Over gRPC": shlex.join([sys.executable, "-c", code]),
    }
    if room:
        calls |= {
            "From a date and text": curl(f"{ROOMS}:predict", room),
            "Why that price": curl(f"{ROOMS}:explain", room),
            "Live accuracy, which has noticed the rise": curl(f"{ROOMS}/accuracy"),
        }
    text = "".join(f"\n{title}:\n  {call}\n" for title, call in calls.items())
    text += f"\nIn a browser: {rest}/console#{ROOMS if room else WIND}\nCtrl-C stops the server.\n"
    # One write, since the log's thread could otherwise put a line at the end of a command.
    print(f"{text}\n", end="", flush=True)
