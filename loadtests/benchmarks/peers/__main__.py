"""Measure mlpserve against its peers: each server on one core, and the load on another."""

import argparse
import json
import os
import platform
import re
import sys
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import mlpserve

from . import recipes, report, tuning, workload
from .cells import CELLS, EMPTY, OURS, PEERS, TRAINED, Cell, spoken
from .comparing import comparisons
from .fleet import Failed, Fleet
from .measuring import measure


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m loadtests.benchmarks.peers",
        description=__doc__,
        epilog=f"Cells: {', '.join(cell.name for cell in CELLS)}.",
    )
    add = parser.add_argument
    add("action", nargs="?", default="run", choices=("run", "install", "tune", "report"))
    add("--cache", type=Path, default=recipes.CACHE, metavar="DIR")
    add("--out", type=Path, default=Path("dist/peers"), metavar="DIR", help="results merge here")
    add("--cells", nargs="+", default=["*"], metavar="PATTERN", help="such as 'named-*-64'")
    add("--servers", nargs="+", choices=(*OURS, *PEERS, EMPTY), help="instead of each cell's own")
    add("--seconds", type=float, default=0.8, help="the length of one timed run")
    add("--repeats", type=int, default=3)
    add("--resume", action="store_true", help="skip the cells that --out already has")
    options = parser.parse_args()
    for pattern in options.cells:
        if not any(fnmatch(cell.name, pattern) for cell in CELLS):
            parser.error(f"no cell matches {pattern}; --help lists them")
    if options.seconds < 0.2 or options.repeats < 1:
        parser.error("a run needs at least 0.2 seconds and one repeat")
    options.cache = options.cache.resolve()
    return options


def main() -> None:
    options = parse()
    file = options.out / "results.json"
    results = json.loads(file.read_text()) if file.exists() else {"cells": {}}
    plan = {
        cell: [name for name in options.servers or cell.servers if spoken(name, cell)]
        for cell in CELLS
        if any(fnmatch(cell.name, pattern) for pattern in options.cells)
        and not (options.resume and cell.name in results["cells"])
    }
    if options.action != "report":
        for peer in PEERS:
            if any(peer in servers for servers in plan.values()):
                recipes.install(peer, options.cache)
        if any(cell.network == TRAINED for cell in plan):
            workload.train(options.cache / TRAINED)
    if options.action in ("run", "tune"):
        _execute(options, {cell: servers for cell, servers in plan.items() if servers}, results)
    if options.action in ("run", "report"):
        print(_save(results, options.out), end="")


def _execute(
    options: argparse.Namespace, plan: dict[Cell, list[str]], results: dict[str, Any]
) -> None:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    results["machine"] = {
        "cpu": cpu[0] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "versions": [f"mlpserve=={mlpserve.__version__}", *map(recipes.version, PEERS)],
    }
    tuned = set()
    with Fleet(options.cache) as fleet:
        for cell, servers in plan.items():
            if options.action == "run":
                settings = {name: tuning.settings_for(name, cell) for name in servers}
                measured = measure(fleet, cell, settings, options.seconds, options.repeats)
                results["cells"][cell.name] = measured
                print(report.details(cell.name, measured), file=sys.stderr)
                _save(results, options.out)
            elif cell.load not in tuned:
                tuned.add(cell.load)
                for name in servers:
                    tuning.tune(fleet, name, cell, options.seconds)


def _save(results: dict[str, Any], out: Path) -> str:
    rows = comparisons(results)
    table = report.table(rows, results)
    out.mkdir(parents=True, exist_ok=True)
    whole = results | {"comparisons": [*map(asdict, rows)]}
    (out / "results.part").write_text(json.dumps(whole, indent=1) + "\n")
    (out / "results.part").replace(out / "results.json")
    (out / "table.md").write_text(table, "utf-8")
    (out / "chart.svg").write_text(report.chart(rows), "utf-8")
    return table


if __name__ == "__main__":
    try:
        main()
    except Failed as error:
        sys.exit(f"error: {error}")
