"""`mlpserve bench`."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.progress import BarColumn, TextColumn

from mlpserve.base.atomic_write import writing_to
from mlpserve.cli.display.terminal import print_json, print_table, progress_bar, say
from mlpserve.cli.options.arguments import JsonOption
from mlpserve.cli.options.reading import reads_table, require_table
from mlpserve.errors import InvalidInput
from mlpserve.tables.options import ReadOptions
from mlpserve_loadtests import Dialect

if TYPE_CHECKING:
    from mlpserve_loadtests.results.records import Result, Step
    from mlpserve_loadtests.target import Target
    from mlpserve_loadtests.traffic.loops import Load
    from mlpserve_loadtests.traffic.script import Cells

API_KEY_VARIABLE = "MLPSERVE_API_KEY"

_DAY = 86_400


def _option(metavar: str, help: str, *flags: str, min: float = 0, max: float = math.inf) -> Any:
    """Typer's own ranges let NaN through, and crowd the help."""

    def check(given: Any) -> Any:
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, int | float) and not min <= value <= max:
                wanted = f"from {min:,} to {max:,}" if max < math.inf else f"at least {min}"
                raise typer.BadParameter(f"{value} is not {wanted}")
        return given

    return typer.Option(*flags, metavar=metavar, help=help, callback=check)


@reads_table
def command(
    url: Annotated[
        str, typer.Argument(metavar="[URL]", help="http, https, grpc or grpcs://HOST:PORT.")
    ] = "http://127.0.0.1:8000",
    *,
    model: Annotated[str, _option("NAME", "NAME or NAME:VERSION.", "--model")],
    protocol: Annotated[
        Dialect | None,
        _option("NAME", "named, json, binary, grpc or stream; by default the first that fits."),
    ] = None,
    table: Annotated[Path | None, _option("FILE", "Replay these rows, and make none up.")] = None,
    rows: Annotated[int, _option("N", "Rows in each request.", min=1)] = 1,
    seed: Annotated[int, _option("N", "The seed of the made-up rows.")] = 0,
    concurrency: Annotated[
        list[int] | None,
        _option(
            "N", "Requests in flight, at most: 64 by default. May be repeated.",
            "--concurrency", "-c", min=1, max=10_000,
        ),
    ] = None,
    rate: Annotated[
        list[float] | None,
        _option("N", "Requests a second: an open loop. May be repeated.", min=0.01, max=10**7),
    ] = None,
    sweep: Annotated[
        float | None,
        _option("MS", "Find the highest rate whose p99 is within this.", min=0.001, max=10**6),
    ] = None,
    duration: Annotated[
        float, _option("SECONDS", "How long each load is measured.", min=0.1, max=_DAY)
    ] = 5,
    warm_up: Annotated[
        float, _option("SECONDS", "Uncounted time before each load.", min=0, max=_DAY)
    ] = 1,
    timeout: Annotated[
        float, _option("SECONDS", "When a request is given up.", min=0.001, max=3600)
    ] = 10,
    processes: Annotated[int, _option("N", "Processes that share the load.", min=1, max=256)] = 1,
    channels: Annotated[int, _option("N", "gRPC connections of each process.", min=1)] = 4,
    against: Annotated[
        str | None, _option("URL", "Put the same loads on this server too, and compare.")
    ] = None,
    compare_values: Annotated[
        bool, typer.Option(help="Require the same answer each time that a row is sent.")
    ] = True,
    fail_if: Annotated[
        list[str] | None,
        _option("TEST", "Exit 1 on 'p99>20ms', 'rate<1000', 'errors>1%'... May be repeated."),
    ] = None,
    html: Annotated[Path | None, _option("FILE", "Write a page with a chart.")] = None,
    json: JsonOption = False,
    tls_ca: Annotated[Path | None, _option("FILE", "The authority to trust, as PEM.")] = None,
    tls_cert: Annotated[Path | None, _option("FILE", "A client certificate, as PEM.")] = None,
    tls_key: Annotated[Path | None, _option("FILE", "The certificate's private key.")] = None,
    reading: dict[str, Any],
) -> None:  # fmt: skip
    """Put load on a model, and report throughput and latency.

    The server may be mlpserve, or any other that speaks the Open Inference Protocol.
    MLPSERVE_API_KEY holds the API key, if it needs one.
    """
    from mlpserve.client.endpoint import Endpoint
    from mlpserve_loadtests import session
    from mlpserve_loadtests.results import page
    from mlpserve_loadtests.results.thresholds import Threshold
    from mlpserve_loadtests.traffic import script
    from mlpserve_loadtests.traffic.loops import Load

    concurrency = concurrency or [64]
    if sweep and (rate or concurrency[1:]):
        raise InvalidInput("--sweep chooses the rates: give it no --rate, and one --concurrency")
    if rate and concurrency[1:]:
        raise InvalidInput("repeat --rate or --concurrency, not both")
    require_table(reading, table)
    if html:
        _check_writable(html, table)

    def cells(target: "Target") -> "Cells":
        if table is None:
            return script.made_up(target, rows, seed)
        from mlpserve_loadtests.traffic import replay

        found, notes = replay.read(table, target, ReadOptions(**reading))
        say(*notes, stderr=True)
        return found

    access = os.environ.get(API_KEY_VARIABLE), tls_ca, tls_cert, tls_key
    rates: list[float | None] = [*rate] if rate else [None]
    plan = session.BenchRun(
        endpoints=[Endpoint.of(one, *access) for one in (url, against) if one is not None],
        model=model,
        dialect=protocol,
        cells=cells,
        rows=rows,
        loads=[
            Load(c, r, warm_up, duration, timeout, channels) for c in concurrency for r in rates
        ],
        p99_budget_ms=sweep,
        processes=processes,
        compare_values=compare_values,
        thresholds=[*map(Threshold.parse, fail_if or ())],
    )
    screen = _Screen()
    with screen.bar:
        result = session.run(plan, screen)
    (print_json if json else _print)(result)
    if html:
        with writing_to(html):
            html.write_text(page.render(result), "utf-8")
    if result.failures:
        raise typer.Exit(1)


def _check_writable(html: Path, table: Path | None) -> None:
    if html.is_dir() or not os.access(html.parent, os.W_OK):
        raise InvalidInput(f"cannot write to {html}: it needs to be a file in a writable folder")
    if table and table.exists() and html.exists() and html.samefile(table):
        raise InvalidInput(f"{html} is also the table; write the page to another file")


class _Screen:
    """A live bar on a terminal, and a line for each load that ends."""

    def __init__(self) -> None:
        label = TextColumn("{task.description}", markup=False)
        self.bar = progress_bar(label, BarColumn(20), TextColumn("{task.fields[state]}"))
        self._task = self.bar.add_task("Preparing", total=None, state="")

    def started(self, load: "Load") -> None:
        self.bar.reset(self._task, total=load.duration, description=load.label, state="connecting")

    def progress(self, seconds: float, replies: int, errors: int) -> None:
        state = "warming up"
        if seconds > 0 and (replies or errors):
            state = f"{replies:,} replies, {errors:,} errors"
        self.bar.update(self._task, completed=max(seconds, 0), state=state)

    def finished(self, step: "Step") -> None:
        self.bar.console.print(step.brief)


def _print(result: "Result") -> None:
    from mlpserve_loadtests.results import summary

    for series in result.series:
        say("", summary.heading(result, series), style="bold")
        print_table(summary.HEADINGS, map(summary.cells, series.steps), summary.HEADINGS[1:])
        say(*summary.remarks(result, series))
    say("", summary.LEGEND, style="dim")
    say(*summary.verdicts(result))
