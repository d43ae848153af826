"""Time mlpserve's Python clients beside tritonclient's, against one mlpserve server on loopback.

    python loadtests/benchmarks/clients.py [--seconds 0.6]

A call goes from a float64 array to an array of predictions, one call at a time. The clients take
turns in five rounds, and each figure is the median of all its calls.
"""

import argparse
import asyncio
import inspect
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc.aio
import tritonclient.http.aio
from peers.workload import FEATURES, LAYERS, MODEL, publish

import mlpserve
from mlpserve.features.encoded import Matrix

SIZES = (1, 1000, 100_000)
ROUNDS = 5

Predict = Callable[[Matrix], Any]


@contextmanager
def serving(models: Path) -> Iterator[tuple[str, str]]:
    """The REST and gRPC addresses."""
    command = [sys.executable, "-m", "mlpserve", "serve", "--models", str(models)]
    command += ["--http-port", "0", "--grpc-port", "0", "--drain", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            events = (json.loads(line) for line in server.stderr or () if line.startswith("{"))
            found = next(event for event in events if event["event"] == "serving")
            yield found["rest"].removeprefix("http://"), found["grpc"]
        finally:
            server.terminate()


def with_triton(library: Any, client: Any) -> Predict:
    def send(rows: Matrix) -> Any:
        tensor = library.InferInput("features", [*rows.shape], "FP64").set_data_from_numpy(rows)
        return client.infer(MODEL, [tensor])

    async def awaited(rows: Matrix) -> Any:
        return (await send(rows)).as_numpy("prediction")

    if inspect.iscoroutinefunction(client.infer):
        return awaited
    return lambda rows: send(rows).as_numpy("prediction")


async def open_clients(stack: AsyncExitStack, rest: str, grpc: str) -> dict[str, Predict]:
    clients = {}
    for name, url, library in [
        ("REST", f"http://{rest}", tritonclient.http),
        ("gRPC", f"grpc://{grpc}", tritonclient.grpc),
    ]:
        address = url.partition("://")[2]
        ours = stack.enter_context(mlpserve.Client(url))
        theirs = stack.enter_context(library.InferenceServerClient(address))
        ours_async = await stack.enter_async_context(mlpserve.AsyncClient(url))
        theirs_async = await stack.enter_async_context(library.aio.InferenceServerClient(address))
        clients |= {
            f"`Client`, {name}": partial(ours.predict, MODEL),
            f"tritonclient, {name}": with_triton(library, theirs),
            f"`AsyncClient`, {name}": partial(ours_async.predict, MODEL),
            f"tritonclient.aio, {name}": with_triton(library, theirs_async),
        }
    return clients


async def timed(predict: Predict, rows: Matrix, expected: Matrix, seconds: float) -> list[float]:
    """Every answer is checked, outside its timing."""
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        answer = predict(rows)
        answer = await answer if inspect.isawaitable(answer) else answer
        times.append(time.perf_counter() - start)
        if not abs(answer.ravel() - expected).max() < 1e-4:
            sys.exit("a client's answer differs from the local model's")
    return times


async def compare(models: Path, seconds: float) -> None:
    local = mlpserve.load(MODEL, models, "cpu")
    low, high = np.array([feature.seen for feature in local.schema.features]).T
    times: dict[str, dict[int, list[float]]] = {}
    async with AsyncExitStack() as stack:
        clients = await open_clients(stack, *stack.enter_context(serving(models)))
        for size in SIZES:
            rows = np.random.default_rng(size).uniform(low, high, (size, len(FEATURES)))
            expected = local.predict(rows)
            for _ in range(ROUNDS):
                for name, predict in clients.items():
                    found = await timed(predict, rows, expected, seconds / ROUNDS)
                    times.setdefault(name, {}).setdefault(size, []).extend(found)
    print("| Client | 1 row | 1,000 rows | 100,000 rows |\n|---|---|---|---|")
    for name, by_size in times.items():
        cells = [f"{statistics.median(found) * 1000:.3g} ms" for found in by_size.values()]
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each client and size")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        publish(Path(folder), LAYERS["small"])
        asyncio.run(compare(Path(folder), arguments.seconds))
