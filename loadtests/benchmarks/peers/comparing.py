"""From runs to ratios, and whether each meets its goal."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

from .cells import CELLS, EMPTY, LAUNCH, PEERS, TRAINED, Cell

Runs = dict[str, list[dict[str, float]]]

GENERATOR_LIMIT = 0.9  # of its core
DISTURBED = 0.15  # of the server's core, taken by other programs
MEMORY_MB = 150


@dataclass(frozen=True)
class Comparison:
    """Above 1, `ratio` favours mlpserve. It is the median over repeats; `low` to `high` is all."""

    cell: str
    title: str
    measure: str  # rate, p50_ms, launch_seconds or memory_mb
    server: str
    rival: str
    ours: dict[str, float]  # medians
    theirs: dict[str, float]
    ratio: float
    low: float
    high: float
    goal: str
    met: bool | None
    headline: bool  # against the best peer in the cell


def medians(runs: list[dict[str, float]]) -> dict[str, float]:
    return {key: median(run[key] for run in runs) for key in runs[0]}


def comparisons(results: dict[str, Any]) -> list[Comparison]:
    found = []
    for cell in CELLS:
        runs = results["cells"].get(cell.name, {}).get("runs", {})
        for server, rival, measure, least, headline in _wanted(cell, runs):
            if server in runs and rival in runs:
                found.append(_compare(cell, runs, server, rival, measure, least, headline))
    return found


def _wanted(cell: Cell, runs: Runs) -> Iterator[tuple[str, str, str, float | None, bool]]:
    if cell.name == LAUNCH:
        yield "mlpserve", "triton", "launch_seconds", 1, False
        yield "mlpserve", "triton", "memory_mb", None, False
        return
    peers = [name for name in runs if name in PEERS]
    best = max(peers, key=lambda name: medians(runs[name])["rate"], default="")
    if cell.name == "grpc-unary":
        yield "mlpserve", best, "rate", None, True
        yield "mlpserve", "mlserver", "rate", 2.5, False
        yield "mlpserve", EMPTY, "rate", None, False
        return
    least = None if cell.network == TRAINED else 1.5 if cell.rest and cell.rows == 1 else 1
    yield "mlpserve", best, "rate", least, True
    yield "mlpserve", "mlpserve-unbatched", "rate", None, False
    if cell.name == "named-small-64":
        yield "mlpserve", "fastapi", "rate", 6, False
    if cell.name == "named-small-1":
        yield "mlpserve", "fastapi", "p50_ms", 1, False


def _compare(
    cell: Cell,
    runs: Runs,
    server: str,
    rival: str,
    measure: str,
    least: float | None,
    headline: bool,
) -> Comparison:
    ratios = [
        (one[measure] / other[measure]) ** (1 if measure == "rate" else -1)
        for one, other in zip(runs[server], runs[rival], strict=True)
    ]
    ours, theirs, ratio = medians(runs[server]), medians(runs[rival]), median(ratios)
    goal, met = ("", None) if least is None else (f"{least:g}x", ratio >= least)
    if least == 1.5:
        goal, met = f"{goal}, p99 no worse", met and ours["p99_ms"] <= theirs["p99_ms"]
    if measure == "memory_mb":
        goal, met = f"{MEMORY_MB} MB", ours[measure] <= MEMORY_MB
    title = {
        "launch_seconds": "Launch to first prediction",
        "memory_mb": "Memory after load",
        "p50_ms": f"{cell.title}, median latency",
    }.get(measure, cell.title)
    spread = ratio, min(ratios), max(ratios)
    return Comparison(
        cell.name, title, measure, server, rival, ours, theirs, *spread, goal, met, headline
    )
