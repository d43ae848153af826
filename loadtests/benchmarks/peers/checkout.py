"""Measure this checkout of mlpserve against an older one, in interleaved runs on one core."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from statistics import median

from . import generators, recipes, replies
from .cells import LAUNCH, Cell
from .fleet import Failed, Fleet
from .measuring import Trial
from .recipes import Settings

SERVER = "mlpserve"
_MIXED = ("named-64", "named-256", "named-bulk")  # also run beside saturating unary gRPC
_SETTLE_SECONDS = 1  # for this long after a small request, the server holds large ones back

_GRPC = Cell("grpc-64", "grpc", "small", 64, ())
CELLS = (
    Cell("grpc-1", "grpc", "small", 1, ()),
    _GRPC,
    Cell("grpc-bulk", "grpc", "small", 4, (), rows=1000),
    Cell("stream", "stream", "small", 8, ()),
    *(Cell(f"{d}-bulk", d, "small", 4, (), rows=1000) for d in ("named", "json", "binary")),
    Cell("named-traced", "named", "small", 64, (), traced=True),
    *(Cell(f"named-{count}", "named", "small", count, ()) for count in (1, 16, 64, 256)),
    Cell(LAUNCH, "named", "small", 64, ()),
)
_PUBLISH = """
import pathlib, sys
from peers.workload import publish
print(publish(pathlib.Path(sys.argv[1]), [*map(int, sys.argv[2:])]))
"""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m loadtests.benchmarks.peers.checkout",
        description=__doc__,
        epilog=f"Cells: {', '.join(cell.name for cell in CELLS)}, mixed-*.",
    )
    add = parser.add_argument
    add("older", type=Path, help="the other checkout, which must run in this environment")
    add("--older-flags", default="", metavar="FLAGS", help="for its `mlpserve serve`")
    add("--cells", nargs="+", default=["*"], metavar="PATTERN")
    add("--seconds", type=float, default=0.8, help="the length of one timed run")
    add("--repeats", type=int, default=5)
    return parser.parse_args()


def publish_with(checkout: Path, models: Path, layers: Sequence[int]) -> Path:
    """The older checkout writes the bundle, since only its format is known to both."""
    folders = [path.parents[1] for path in checkout.glob("loadtests/**/peers/workload.py")]
    if not folders:
        raise Failed(f"{checkout} is not a checkout of mlpserve")
    command = [sys.executable, "-c", _PUBLISH, str(models), *map(str, layers)]
    env = os.environ | {"PYTHONPATH": recipes.python_path(checkout)}
    return Path(subprocess.check_output(command, cwd=folders[0], env=env, text=True).strip())


def compare(fleet: Fleet, cell: Cell, both: list[Settings], seconds: float, repeats: int) -> str:
    trials = [Trial(fleet, SERVER, cell, settings) for settings in both]
    key, form = ("launch_seconds", "{:.3f} s") if cell.name == LAUNCH else ("rate", "{:,.0f}/s")
    time.sleep(_SETTLE_SECONDS)
    figures: list[list[float]] = [[], []]
    for repeat in range(repeats):
        for side in (1, 0) if repeat % 2 else (0, 1):
            figures[side].append(trials[side].run(seconds)[key])
    ratios = [ours / older for ours, older in zip(*figures, strict=True)]
    title = "Launch to first prediction" if cell.name == LAUNCH else cell.title
    ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return _row(title, *(form.format(median(side)) for side in figures), ratio)


def shares(fleet: Fleet, rest_cell: Cell, settings: Settings, seconds: float) -> list[float]:
    """The fraction of its solo rate that REST and gRPC each keep while the other saturates."""
    with fleet.awake(SERVER, rest_cell, settings) as server, ThreadPoolExecutor(1) as pool:

        def loader(cell: Cell) -> partial[generators.Run]:
            work = fleet.workload(SERVER, cell)
            size = replies.check(server, cell, work)
            return partial(generators.load, server, cell, work, reply_bytes=size)

        def rate_beside(timed: partial[generators.Run], other: partial[generators.Run]) -> float:
            """h2load sends a count of calls, at its last pace, so it may need a longer cover."""
            for attempt in range(4):
                background = pool.submit(other, (2 * seconds + 0.4) * 3**attempt)
                time.sleep(0.1)
                rate, covered = timed(seconds)["rate"], not background.done()
                background.result()
                if covered:
                    return rate
            raise Failed("one load ended before the other each time")

        rest, grpc = loader(rest_cell), loader(_GRPC)
        time.sleep(_SETTLE_SECONDS)
        rest_alone = rest(seconds)["rate"]
        grpc(0)  # sets the pace
        grpc_alone = grpc(seconds)["rate"]
        server.pace[_GRPC.name] /= 20
        rate_beside(grpc, rest)
        grpc_shared = rate_beside(grpc, rest)
        return [rate_beside(rest, grpc) / rest_alone, grpc_shared / grpc_alone]


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    options = parse()
    older = options.older.resolve()
    both: list[Settings] = [
        {"checkout": str(Path(__file__).resolve().parents[3])},
        {"checkout": str(older), "flags": options.older_flags.split()},
    ]

    def wanted(name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in options.cells)

    print(
        _row("Load", "This checkout", "The older one", "Ratio (range)"),
        _row(*["---"] * 4),
        sep="\n",
    )
    with Fleet(recipes.CACHE, partial(publish_with, older)) as fleet:
        for cell in CELLS:
            if wanted(cell.name):
                print(compare(fleet, cell, both, options.seconds, options.repeats), flush=True)
        for cell in CELLS:
            if cell.name in _MIXED and wanted(f"mixed-{cell.name}"):
                turns = [
                    [shares(fleet, cell, settings, options.seconds) for settings in both]
                    for _ in range(options.repeats)
                ]
                for at, name in enumerate(("REST", "gRPC")):
                    kept = [median(turn[side][at] for turn in turns) for side in (0, 1)]
                    title = f"{cell.title}, beside gRPC: {name}'s share of its solo rate"
                    print(_row(title, *map("{:.0%}".format, kept), ""), flush=True)


if __name__ == "__main__":
    try:
        main()
    except Failed as error:
        sys.exit(f"error: {error}")
