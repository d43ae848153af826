"""`mlpserve train` with no options beside CatBoost and skrub, on twelve business tables.

    python loadtests/benchmarks/business.py FOLDER --peers PYTHON [--older CHECKOUT] [--only TABLE]

`FOLDER` holds `NAME.train.csv.gz` and `NAME.test.csv.gz`. `PYTHON` is an interpreter that has
catboost and skrub. `CHECKOUT` is another commit of this project, whose whole `train` process is
timed in turn with ours. Each table's result is kept in `--out`, so a run can be resumed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from mlpserve.base.formatting import figure

# Name to target, and what the peers are told: the column that is a date, and its format.
TABLES = {
    "bigmart": ("Item_Outlet_Sales",),
    "cars": ("selling_price",),
    "laptops": ("Price_euros",),
    "fares": ("Price", "Date_of_Journey", "%d/%m/%Y"),
    "mercedes": ("y",),
    "loans": ("interest_rate",),
    "traffic": ("traffic_volume", "date_time", "ISO8601"),
    "avocado": ("AveragePrice", "Date", "ISO8601"),
    "walmart": ("Weekly_Sales", "Date", "%d-%m-%Y"),
    "chicago": ("ridership", "date", "ISO8601"),
    "txhousing": ("median",),
    "beijing": ("pm2.5",),
}

Result = dict[str, Any]


def train_and_score(checkout: Path, train: Path, test: Path, target: str, preset: str) -> Result:
    """The seconds of the whole `train` process, and the test scores. Empty if either refuses."""
    roots = (str(checkout / root) for root in ("server", "proto", "training", "loadtests"))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(roots)}
    with tempfile.TemporaryDirectory() as models:

        def run(*arguments: object) -> subprocess.CompletedProcess[bytes]:
            command = [sys.executable, "-m", "mlpserve", *map(str, arguments), "--models", models]
            return subprocess.run(command, env=environment, capture_output=True, check=False)

        began = time.perf_counter()
        options = ("--target", target, "--test-fraction", 0, "--name", "m", "--preset", preset)
        trained = run("train", train, *options)
        seconds = time.perf_counter() - began
        scored = trained if trained.returncode else run("evaluate", "m:1", test, "--json")
    if scored.returncode:
        return {}
    found = json.loads(scored.stdout)
    return {"seconds": seconds, "rmse": found["metrics"]["rmse"], "coverage": found["coverage"]}


def measure(table: str, arguments: argparse.Namespace) -> Result:
    train, test = (arguments.folder / f"{table}.{part}.csv.gz" for part in ("train", "test"))
    script = Path(__file__).with_name("business_peers.py")
    command = [arguments.peers, script, train, test, *TABLES[table]]
    result: Result = json.loads(subprocess.check_output(command))
    for who, checkout in (("ours", Path(__file__).parents[2]), ("older", arguments.older)):
        job = (train, test, TABLES[table][0], arguments.preset)
        result[who] = train_and_score(checkout, *job) if checkout else {}
    return result


def summary(results: dict[str, Result]) -> str:
    lines = [
        "| Table | RMSE | CatBoost | skrub | Against the better | Coverage | Train, s "
        "| Older: against the better | Older: train, s |",
        "|---" * 9 + "|",
    ]
    ratios, times = [], []
    for table, result in results.items():
        ours, older, peers = result["ours"], result["older"], (result["catboost"], result["skrub"])
        if not ours:
            lines.append(f"| {table} | refused |")
            continue
        ratios.append(ours["rmse"] / min(peers))
        cells = [table, *map(figure, (ours["rmse"], *peers)), f"{ratios[-1]:.3f}"]
        cells += [f"{ours['coverage']:.1%}", f"{ours['seconds']:.1f}"]
        if older:
            cells += [f"{older['rmse'] / min(peers):.3f}", f"{older['seconds']:.1f}"]
            times.append((ours["seconds"], older["seconds"]))
        lines.append(f"| {' | '.join(cells + ['none'] * (9 - len(cells)))} |")
    lines += ["", f"RMSE: geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}"]
    if times:
        now, before = map(sum, zip(*times, strict=True))
        lines.append(f"Train on {len(times)}: {now:.0f} s, {now / before:.2f}x {before:.0f} s")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", type=Path, required=True, metavar="PYTHON")
    parser.add_argument("--older", type=Path, metavar="CHECKOUT")
    parser.add_argument("--only", choices=TABLES, action="append")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--out", type=Path, default=Path("accuracy-results"))
    arguments = parser.parse_args()
    out = arguments.out / f"business-{arguments.preset}"
    out.mkdir(parents=True, exist_ok=True)
    for table in arguments.only or TABLES:
        if not (path := out / f"{table}.json").exists():
            path.write_text(json.dumps(measure(table, arguments)))
    paths = {table: out / f"{table}.json" for table in TABLES}
    print(summary({t: json.loads(path.read_text()) for t, path in paths.items() if path.exists()}))


if __name__ == "__main__":
    main()
