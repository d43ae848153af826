"""The default model beside untuned CatBoost and LightGBM, on eleven public tables.

    python loadtests/benchmarks/accuracy.py FOLDER_OF_THE_TABLES --peers PYTHON [--only TABLE]...

`PYTHON` is an interpreter that has catboost, lightgbm, pandas and scikit-learn. Each split's result
is kept in `--out`, so a run can be resumed; the table covers all that is there. Our errors and
coverage come from the published ONNX graph.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

import numpy as np
from accuracy_tables import TABLES, job_for, save_split
from onnx import TensorProto, helper, numpy_helper

from mlpserve.base.formatting import figure
from mlpserve.bundles.bundle import GRAPH
from mlpserve.bundles.store import Store
from mlpserve.features.encoded import Matrix
from mlpserve.inference.engine import Engine
from mlpserve.prediction import OUTPUTS
from mlpserve_training.job import TrainingJob

TIMED_ROWS = 1024

Result = dict[str, Any]


def measure(job: TrainingJob, peers: Path) -> Result:
    from mlpserve_training.pipeline import run

    dataset = job.dataset
    with tempfile.TemporaryDirectory() as scratch:
        split = Path(scratch, "split.npz")
        save_split(dataset, split)
        command = [peers, Path(__file__).with_name("accuracy_peers.py"), split]
        result: Result = json.loads(subprocess.check_output(command))
        trained = run(job, Store(Path(scratch)))
        graph = (trained.path / GRAPH).read_bytes()
        provenance = json.loads((trained.path / "manifest.json").read_bytes())["provenance"]
    rows = dataset.schema.graph_input(dataset.test.features)
    rows = np.resize(np.nan_to_num(rows), (TIMED_ROWS, rows.shape[1]))
    ours = Engine(graph, OUTPUTS, rows)
    plain = Engine(plain_network(rows.shape[1]), OUTPUTS[:1], rows)
    bulk, plain_bulk = fastest([ours.run, plain.run], rows, 5)
    single, plain_single = fastest([ours.run, plain.run], rows[:1], 50)
    result["ours"] = {
        "rmse": trained.metrics["test"]["rmse"],
        "seconds": provenance["fitting_seconds"],
        "coverage": trained.metrics["intervals"]["coverage"],
        "rows_per_second": TIMED_ROWS / bulk,
        "row_seconds": single,
    }
    result["plain"] = {"rows_per_second": TIMED_ROWS / plain_bulk, "row_seconds": plain_single}
    return result


def plain_network(columns: int) -> bytes:
    """Three ReLU layers of 512 in float32, with no preprocessing. Its weights are random."""
    random, nodes, weights, last = np.random.default_rng(0), [], [], "features"
    for at, shape in enumerate(pairwise([columns, 512, 512, 512, 1])):
        for name, size in ((f"kernel{at}", shape), (f"bias{at}", shape[1:])):
            weights.append(numpy_helper.from_array(random.normal(0, 0.05, size).astype("f"), name))
        sums = "prediction" if shape[1] == 1 else f"sums{at}"
        nodes.append(helper.make_node("Gemm", [last, f"kernel{at}", f"bias{at}"], [sums]))
        if shape[1] > 1:
            nodes.append(helper.make_node("Relu", [sums], [last := f"hidden{at}"]))
    features, prediction = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])
        for name, width in (("features", columns), ("prediction", 1))
    )
    graph = helper.make_graph(nodes, "plain", [features], [prediction], weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def fastest(runs: list[Callable[[Matrix], Matrix]], rows: Matrix, calls: int) -> list[float]:
    """Each one's least seconds a call. They take turns, since a machine's speed drifts."""
    best = [float("inf")] * len(runs)
    for _ in range(2):
        for at, run in enumerate(runs):
            for _ in range(calls):
                began = time.perf_counter()
                run(rows)
                best[at] = min(best[at], time.perf_counter() - began)
    return best


def summary(results: dict[str, list[Result]]) -> str:
    """A table's figure is its mean over the splits."""

    def mean(who: str, what: str) -> list[float]:
        return [fmean(split[who][what] for split in splits) for splits in results.values()]

    ours, catboost, lightgbm = (mean(who, "rmse") for who in ("ours", "catboost", "lightgbm"))
    ratios, coverage = np.divide(ours, catboost).tolist(), mean("ours", "coverage")
    seconds = {who: mean(who, "seconds") for who in ("ours", "catboost", "lightgbm")}
    speeds = np.divide(mean("ours", "rows_per_second"), mean("plain", "rows_per_second")).tolist()
    lines = [
        "| Table | Splits | RMSE | CatBoost | LightGBM | Against CatBoost | Coverage | Fit, s "
        "| CatBoost, s | Rows/s against 3 x 512 |",
        "|---" * 10 + "|",
    ]
    for at, (table, splits) in enumerate(results.items()):
        cells = [table, str(len(splits)), *(figure(who[at]) for who in (ours, catboost, lightgbm))]
        cells += [f"{ratios[at]:.3f}", f"{coverage[at]:.1%}", f"{seconds['ours'][at]:.1f}"]
        cells += [f"{seconds['catboost'][at]:.2f}", f"{speeds[at]:.1f}x"]
        lines.append(f"| {' | '.join(cells)} |")
    totals = {who: sum(times) for who, times in seconds.items()}
    lines += [
        "",
        f"RMSE against CatBoost: geometric mean {geometric_mean(ratios):.3f}, median "
        f"{median(ratios):.3f}, worst {max(ratios):.3f}, {sum(r < 1 for r in ratios)} won",
        f"RMSE against LightGBM: geometric mean {geometric_mean(np.divide(ours, lightgbm)):.3f}, "
        f"{np.less(ours, lightgbm).sum()} won",
        f"Fit time: {totals['ours']:.1f} s, {totals['ours'] / totals['catboost']:.1f}x CatBoost's "
        f"{totals['catboost']:.1f} s; LightGBM {totals['lightgbm']:.1f} s",
        f"Coverage: mean {fmean(coverage):.1%}, from {min(coverage):.1%} to {max(coverage):.1%}",
        f"Rows/s against 3 x 512: geometric mean {geometric_mean(speeds):.1f}x",
    ]
    for who in ("ours", "plain"):
        rate, call = median(mean(who, "rows_per_second")), median(mean(who, "row_seconds"))
        lines.append(f"Median for {who}: {rate:,.0f} rows/s; one row in {call * 1e6:.0f} µs")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", type=Path, required=True, metavar="PYTHON")
    parser.add_argument("--only", choices=TABLES, action="append")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--out", type=Path, default=Path("accuracy-results"))
    arguments = parser.parse_args()
    out = arguments.out / arguments.preset
    out.mkdir(parents=True, exist_ok=True)
    for table in arguments.only or TABLES:
        for seed in range(arguments.splits):
            if not (path := out / f"{table}-{seed}.json").exists():
                job = job_for(arguments.folder, table, seed, arguments.preset)
                path.write_text(json.dumps(measure(job, arguments.peers)))
    found = {t: [json.loads(p.read_text()) for p in out.glob(f"{t}-*.json")] for t in TABLES}
    print(summary({table: splits for table, splits in found.items() if splits}))


if __name__ == "__main__":
    main()
