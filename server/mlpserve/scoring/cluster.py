"""Running on a Ray cluster that the user has started. This only ever connects."""

import logging
import os
import pickle
import re
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache, partial
from itertools import islice
from typing import Any

# Ray reports usage to its makers unless these are set, some of them before it is imported.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_DATA_USAGE_DISABLED"] = "1"
os.environ["RAY_DATA_USAGE_CLUSTER_METRICS_DISABLED"] = "1"

import ray

from mlpserve.errors import DeviceUnavailable, InvalidInput, Unavailable, quote
from mlpserve.scoring.pipeline import Item, Outcomes, Result, attempt

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")
_CONNECT_SECONDS = 5
_CANCEL_SECONDS = 20
# The pieces in flight at once, which bounds this process's memory.
_PIECES_PER_CPU = 8
_LEAST_PIECES = 32


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join the cluster whose head is at HOST:PORT. Ray's other forms could start a cluster.

    Ray prints its own news, such as a lost worker, so `sys.stdout` is standard error meanwhile.
    """
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[3]) > 65_535:
        raise InvalidInput(
            f"--ray takes the HOST:PORT of a running cluster's head, not {quote(address)}"
        )
    try:
        # Ray itself would keep trying for minutes.
        socket.create_connection((match[1] or match[2], int(match[3])), _CONNECT_SECONDS).close()
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError) as error:
        raise InvalidInput(f"cannot join a Ray cluster at {address}: {error}") from None
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (ray.exceptions.RayError, ray.exceptions.RaySystemError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise Unavailable(f"the Ray cluster at {address} failed: {cause}") from None
    finally:
        ray.shutdown()


def on_ray(
    function: Callable[[Item], Result], pieces: Iterable[Item], gpu: bool = False
) -> Outcomes[Item, Result]:
    """A `Runner` on Ray Data, for use while `connected`. Ray reruns the pieces of a lost worker.

    Pieces and the model travel through the object store, so the nodes need no shared folder.
    """
    import ray.data

    _require(gpu)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    task = partial(score_pieces, function=ray.put(function))
    remaining = iter(pieces)
    while window := [*islice(remaining, _window())]:
        items = [{"piece": pickle.dumps(piece)} for piece in window]
        outcomes = ray.data.from_items(items, override_num_blocks=len(items)).map(
            task, num_gpus=1 if gpu else None
        )
        del items
        for piece, row in zip(window, outcomes.iter_rows(), strict=True):
            yield piece, pickle.loads(row["outcome"])


def as_tasks(
    function: Callable[[Item], Result], items: Iterable[Item], gpu: bool = False
) -> Outcomes[Item, Result]:
    """A `Runner` for work that does its own reading and writing, for use while `connected`.

    All items are queued at once, so that no node waits for a slow one and a cluster can grow.
    """
    _require(gpu)
    task = ray.remote(score_part).options(num_gpus=int(gpu))
    shared = [ray.put(function)]  # in a list, or Ray would unpack it anew for each task
    waiting = deque((item, task.remote(shared, item)) for item in items)
    try:
        while waiting:
            yield waiting[0][0], ray.get(waiting[0][1])
            waiting.popleft()
    finally:
        unfinished = [reference for _, reference in waiting]
        for reference in unfinished:
            ray.cancel(reference)
        if unfinished:  # so that none of them writes after the run is over
            ray.wait(unfinished, num_returns=len(unfinished), timeout=_CANCEL_SECONDS)


def score_part(shared: list[Any], item: Any) -> Any:
    return attempt(_fetched(shared[0]), item)


def score_pieces(row: dict[str, bytes], function: Any) -> dict[str, bytes]:
    return {"outcome": pickle.dumps(attempt(_fetched(function), pickle.loads(row["piece"])))}


@lru_cache(maxsize=1)
def _fetched(function: Any) -> Any:
    """A worker keeps the function between pieces, and with it the loaded model."""
    return ray.get(function)


def _require(gpu: bool) -> None:
    if gpu and not ray.cluster_resources().get("GPU"):
        raise DeviceUnavailable("the Ray cluster has no GPU")


def _window() -> int:
    return max(int(ray.cluster_resources().get("CPU", 0)) * _PIECES_PER_CPU, _LEAST_PIECES)
