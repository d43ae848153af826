"""Time the table reader, `mlpserve predict` and `mlpserve.load(...).predict` against plain scripts.

    python loadtests/benchmarks/file_scoring.py FOLDER [MEASURE]... [--model default|small]

The first run makes the tables and trains the default model in FOLDER. Commands are timed whole,
start-up included, each in its own process.
"""

import argparse
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import mlpserve
from mlpserve.base.cores import usable_cores
from mlpserve.inference.devices import cpu_session
from mlpserve.tables import read_table

FEATURES = [f"x{index}" for index in range(13)]
MILLION = 1_000_000
TRAINING_ROWS = 2000
MODELS: dict[str, dict[str, object]] = {
    "default": {},
    "small": {"network": {"layers": [{"units": 64}] * 2}, "fitting": {"epochs": 5}},
}
# What a Keras user would write, with a batch size that is kinder to it than the default 32.
KERAS_SCRIPT = """
import sys, keras, pandas
model = keras.saving.load_model(sys.argv[1])
table = pandas.read_csv(sys.argv[2])
outputs = model.predict(table.filter(like="x").to_numpy(), batch_size=1024, verbose=0)
table = table.assign(**{name: values[:, 0] for name, values in outputs.items()})
table.to_csv(sys.argv[3], index=False)
"""


def rows(count: int, seed: int = 0) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    x = random.uniform(0, 100, (count, len(FEATURES))).round(3)
    y = 10 * np.sin(x[:, 0] / 15) + x[:, 1] * x[:, 2] / 500 + random.normal(size=count)
    return pl.DataFrame(x, FEATURES).with_columns(y=y.round(3))


class Bench:
    def __init__(self, folder: Path, model: str) -> None:
        self.folder, self.bundle = folder, folder / model / "1"
        if not self.bundle.exists():
            recipe = MODELS[model] | {"data": {"target": "y"}}
            mlpserve.train(rows(TRAINING_ROWS), recipe=recipe, name=model, models=folder)

    def table(self, millions: int, suffix: str) -> Path:
        path = self.folder / f"{millions}M.{suffix}"
        if not path.exists():
            frame = pl.concat(rows(MILLION, seed + 1) for seed in range(millions))
            draft = path.with_name("draft")
            if suffix == "csv":
                frame.write_csv(draft)
            else:
                frame.write_parquet(draft, use_pyarrow=True, compression="snappy")  # as pandas does
            draft.rename(path)
        return path

    def predict(self, millions: int, suffix: str) -> tuple[float, float]:
        table, output = self.table(millions, suffix), self.folder / f"out.{suffix}"
        return measured("-m", "mlpserve", "predict", self.bundle, table, "-o", output)

    def reading(self) -> None:
        path = self.table(2, "csv")

        def ours() -> None:
            table = read_table(path)
            for name in table.names:
                table.numbers(name)

        own, bare = best(ours), best(partial(pl.read_csv, path))
        print(f"reading 2M rows: {own:.2f} s, polars {bare:.2f} s: {own / bare:.1f}x")

    def parquet(self, millions: int = 3) -> None:
        """Against onnxruntime on every core, on rows in memory, at its best batch size."""
        session = cpu_session((self.bundle / "model.onnx").read_bytes())
        matrix = rows(1 << 17).select(FEATURES).to_numpy(order="c")

        def run(share: np.ndarray, size: int) -> None:
            for at in range(0, len(share), size):
                session.run(None, {"features": share[at : at + size]})

        def on_all_cores(size: int) -> None:
            with ThreadPoolExecutor(cores := usable_cores()) as pool:
                list(pool.map(partial(run, size=size), np.array_split(matrix, cores)))

        seconds, size = min((best(partial(on_all_cores, n), 2), n) for n in (128, 256, 1024, 4096))
        bare, own = len(matrix) / seconds, millions * MILLION / self.predict(millions, "parquet")[0]
        print(
            f"Parquet, {millions}M rows: {own:,.0f} rows/s, onnxruntime {bare:,.0f} in batches of "
            f"{size}: {own / bare:.0%}"
        )

    def csv(self) -> None:
        files = (self.bundle / "model.keras", self.table(1, "csv"), self.folder / "out.csv")
        own, keras = self.predict(1, "csv")[0], measured("-c", KERAS_SCRIPT, *files)[0]
        print(f"CSV, 1M rows: {own:.1f} s, pandas and Keras {keras:.1f} s: {keras / own:.1f}x")

    def memory(self, suffix: str) -> None:
        (brief, few), (long, many) = (self.predict(n, suffix) for n in (1, 10))
        print(
            f"{suffix}: 1M rows {few:.0f} MB in {brief:.1f} s, 10M rows {many:.0f} MB in "
            f"{long:.1f} s: {many / few - 1:+.0%} memory"
        )

    def library(self) -> None:
        predict = mlpserve.load(self.bundle).predict
        for count, repeats in ((1, 500), (MILLION, 1)):
            frame = rows(count, seed=1).select(FEATURES)
            forms = {"array": frame.to_numpy(), "polars": frame, "pandas": frame.to_pandas()}
            for name, given in (
                forms | ({"dict": frame.to_dicts()[0]} if count == 1 else {})
            ).items():
                seconds = best(partial(predict, given), repeats)
                print(f"predict, {count:,} rows, {name}: {seconds * 1000:,.3f} ms")


MEASURES: dict[str, Callable[[Bench], None]] = {
    "reading": Bench.reading,
    "parquet": Bench.parquet,
    "csv": Bench.csv,
    "parquet-memory": partial(Bench.memory, suffix="parquet"),
    "csv-memory": partial(Bench.memory, suffix="csv"),
    "library": Bench.library,
}


def best(work: Callable[[], object], repeats: int = 3) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeats))


def measured(*arguments: object) -> tuple[float, float]:
    """A Python command's seconds and peak resident megabytes."""
    # A child's peak starts from its parent's size, so a small parent comes between.
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", parent, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, int(done.stdout.split()[-1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("measures", nargs="*", default=[*MEASURES], help=", ".join(MEASURES))
    parser.add_argument("--model", choices=MODELS, default="default")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"there is no measure {unknown.pop()}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.folder, arguments.model)
    for measure in arguments.measures:
        MEASURES[measure](bench)


if __name__ == "__main__":
    main()
