"""Time each way to a prediction, for a trained model with categories, a time and nulls.

    python loadtests/benchmarks/mixed_rows.py [--seconds 0.2]

Calls are made one at a time. Each figure is a median, and every way must give the same answers.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import pandas as pd
from clients import serving
from peers.recipes import CACHE

import mlpserve
from mlpserve.client import rest_blocking, rpc
from mlpserve.client.endpoint import Endpoint
from mlpserve.protocol import named
from mlpserve_loadtests import Dialect
from mlpserve_loadtests.traffic import dialects
from mlpserve_proto import SERVICE

MODEL = "sales"
SIZES = (1, 30, 3000)

# A way's name, one call of it, and how to read that call's predictions.
Way = tuple[str, Callable[[], Any], Callable[[Any], Any]]


def table(count: int, seed: int) -> pd.DataFrame:
    """Eight numbers, three categories and an hourly time. A tenth of the other cells are null."""
    random = np.random.default_rng(seed)
    numbers = random.uniform(-2, 2, (count, 8)).round(4)
    codes, hours = random.integers(12, size=(count, 3)), random.integers(8760, size=count)
    frame = pd.DataFrame(numbers, columns=[f"x{at}" for at in range(8)])
    frame[["shop", "brand", "colour"]] = np.char.add("kind ", codes.astype(str))
    frame = frame.mask(random.random(frame.shape) < 0.1)
    frame["at"] = np.datetime_as_string(np.datetime64("2025-01-01T00:00:00") + hours * 3600)
    signal = np.sin(numbers).sum(1) + np.cos(codes).sum(1) + 2 * np.sin(hours * np.pi / 12)
    return frame.assign(y=(signal + random.normal(0, 0.1, count)).round(4))


def trained(home: Path) -> Path:
    if not (home / "models" / MODEL).exists():
        home.mkdir(parents=True, exist_ok=True)
        table(3000, seed=1).to_csv(home / "table.csv", index=False)
        command = [sys.executable, "-m", "mlpserve", "train", home / "table.csv", "--target", "y"]
        command += ["--calendar", "at", "--name", MODEL, "--models", home / "models"]
        subprocess.run([*map(str, command)], stdout=sys.stderr, check=True)
    return home / "models"


def ways(stack: ExitStack, frame: pd.DataFrame, models: Path, urls: list[str]) -> Iterator[Way]:
    dicts = frame.astype(object).where(frame.notna(), None).to_dict("records")
    inputs = [
        (name, "FP64", column.to_numpy())
        if column.dtype.kind == "f"
        else (name, "BYTES", np.array([row[name] for row in dicts], object))
        for name, column in frame.items()
    ]
    over_rest, over_grpc = (Endpoint.of(url, None, None, None, None) for url in urls)
    http = stack.enter_context(closing(rest_blocking.Transport(over_rest)))
    infer = stack.enter_context(rpc.channel(grpc, over_grpc)).unary_unary(f"/{SERVICE}/ModelInfer")

    def post(path: str, body: bytes, headers: Any) -> bytes:
        return http.exchange("POST", path, headers, body, 60).body

    def first_output(dialect: Dialect, reply: bytes) -> Any:
        return dialects.READERS[dialect](reply).outputs[0].numbers()

    titles: dict[Dialect, str] = {"named": "Named REST", "json": "Inference REST"}
    for dialect, title in (titles | {"binary": "Binary REST", "grpc": "Unary gRPC"}).items():
        if dialect == "named":
            request = named.write_request(dicts)
        else:
            request = dialects.tensor_request(dialect, inputs, MODEL)
        send = partial(post, dialects.infer_path(dialect, MODEL), *request)
        call = partial(infer, request.body) if dialect == "grpc" else send
        yield f"{title}, a ready-made request", call, partial(first_output, dialect)
    callers = {
        f"`Client`, {name}": partial(stack.enter_context(mlpserve.Client(url)).predict, MODEL)
        for name, url in zip(("REST", "gRPC"), urls, strict=True)
    }
    callers["`load().predict`"] = mlpserve.load(MODEL, models, "cpu").predict
    for title, predict in callers.items():
        yield f"{title}, dicts", partial(predict, dicts), np.asarray
        yield f"{title}, a pandas frame", partial(predict, frame), np.asarray
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    frame.to_csv(folder / "rows.csv", index=False)
    command = [sys.executable, "-m", "mlpserve", "predict", MODEL, "rows.csv"]
    command += ["--models", str(models), "-o", "scored.csv"]
    score = partial(subprocess.run, command, cwd=folder, capture_output=True, check=True)
    yield "`mlpserve predict`", score, lambda _: pd.read_csv(folder / "scored.csv")["prediction"]


def median_ms(call: Callable[[], Any], seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each way and size")
    parser.add_argument("--cache", type=Path, default=CACHE, help="where the model is kept")
    options = parser.parse_args()
    models = trained(options.cache.resolve() / "mixed")
    cells: dict[str, list[str]] = {}
    with serving(models) as (http_address, grpc_address):
        urls = [f"http://{http_address}", f"grpc://{grpc_address}"]
        for size in SIZES:
            frame = table(SIZES[-1], seed=2).drop(columns="y")[:size]
            expected = mlpserve.load(MODEL, models, "cpu").predict(frame)
            with ExitStack() as stack:
                for title, call, read in ways(stack, frame, models, urls):
                    np.testing.assert_allclose(read(call()), expected, 1e-5, 1e-5, err_msg=title)
                    cells.setdefault(title, []).append(f"{median_ms(call, options.seconds):.3g}")
    print("| Milliseconds a call | 1 row | 30 rows | 3,000 rows |\n|---|---|---|---|")
    for title, figures in cells.items():
        print("|", " | ".join([title, *figures]), "|")


if __name__ == "__main__":
    main()
