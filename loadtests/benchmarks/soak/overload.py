"""Five times the requests that the model can answer."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
import grpc
import numpy as np
import orjson
import psutil
import uvloop

from mlpserve_proto.inference_pb2 import ModelInferResponse
from tests.support.bundles import linear, publish
from tests.support.dialects import SERVICE, answer_of, infer_request
from tests.support.servers import Server

from .claims import Claims, heavy_graph

_ROWS, _QUEUE_ROWS, _SECONDS = 50, 4096, 6
_MOST_REQUESTS = 30_000

Send = Callable[[int], Awaitable[str]]


def five_times(models: Path, one_core: bool = False) -> Claims:
    publish(models, "wind", graph=heavy_graph(0, 1536))
    with Server(models, max_queue_rows=_QUEUE_ROWS) as server:
        first, *_ = cores = psutil.Process().cpu_affinity()
        if one_core:  # so every refusal takes its time from the model
            for thread in psutil.Process(server.process.pid).threads():
                psutil.Process(thread.id).cpu_affinity([first])
            psutil.Process().cpu_affinity(cores[1:] or cores)
        try:
            peak, outcomes, latencies, goodput, health = uvloop.run(_drive(server))
        finally:
            psutil.Process().cpu_affinity(cores)
    offered = outcomes.total() / _SECONDS
    yield offered > 4.8 * peak, f"peak {peak:.0f} requests/s; offered {offered:.0f}"
    yield outcomes.keys() == {"right", "refused"}, f"replies {dict(outcomes)}"
    yield goodput >= 0.8 * peak, f"goodput {goodput:.0f} requests/s, {goodput / peak:.0%} of peak"
    bound = 2 * _QUEUE_ROWS / _ROWS / peak
    worst = max(latencies)
    yield worst < bound, f"slowest accepted {worst:.2f} s; a full queue twice over is {bound:.2f} s"
    yield max(health) < 0.25, f"slowest of {len(health)} health checks {max(health) * 1000:.0f} ms"


async def _drive(server: Server) -> tuple[float, Counter[str], list[float], float, list[float]]:
    unlimited = aiohttp.TCPConnector(limit=0)
    async with (
        aiohttp.ClientSession(server.rest, connector=unlimited) as http,
        grpc.aio.insecure_channel(server.grpc) as channel,
    ):
        send = _sender(http, channel)
        peak = await _closed_loop(send)
        start, outcomes = time.monotonic(), Counter[str]()
        answered: list[tuple[float, float]] = []

        async def one(index: int, due: float) -> None:
            outcomes[outcome := await send(index)] += 1
            if outcome == "right":
                answered.append((time.monotonic() - start, time.monotonic() - due))

        async def check_health() -> list[float]:
            seconds = []
            while (sent := time.monotonic()) < start + _SECONDS:
                async with http.get("/health/ready", raise_for_status=True):
                    seconds.append(time.monotonic() - sent)
                await asyncio.sleep(0.1)
            return seconds

        async with asyncio.TaskGroup() as tasks:
            health = tasks.create_task(check_health())
            for index in range(min(int(5 * peak * _SECONDS), _MOST_REQUESTS)):
                due = start + index / (5 * peak)
                await asyncio.sleep(due - time.monotonic())
                tasks.create_task(one(index, due))
    goodput = sum(at < _SECONDS for at, _ in answered) / _SECONDS
    return peak, outcomes, [latency for _, latency in answered], goodput, health.result()


async def _closed_loop(send: Send) -> float:
    start = time.monotonic()

    async def caller(index: int) -> int:
        count = 0
        while time.monotonic() < start + _SECONDS / 2:
            count += await send(index + count) == "right"
        return count

    return sum(await asyncio.gather(*map(caller, range(40)))) / (time.monotonic() - start)


def _sender(http: aiohttp.ClientSession, channel: grpc.aio.Channel) -> Send:
    """Even requests go over REST, and odd ones over gRPC."""
    inputs = np.random.default_rng(0).uniform(1, 2, (101, _ROWS, 3)).round(3)
    named = [
        [dict(zip(("speed", "density", "angle"), row, strict=True)) for row in rows]
        for rows in inputs.tolist()
    ]
    bodies = [orjson.dumps({"instances": rows}) for rows in named]
    messages = [infer_request("wind", rows).SerializeToString() for rows in named]
    infer = channel.unary_unary(f"{SERVICE}ModelInfer", None, ModelInferResponse.FromString)

    async def send(index: int) -> str:
        which = index % len(inputs)
        if index % 2:
            try:
                values = answer_of(await infer(messages[which], timeout=30)).outputs["prediction"]
            except grpc.aio.AioRpcError as error:
                return error.code().name.replace("RESOURCE_EXHAUSTED", "refused")
        else:
            async with http.post("/v1/models/wind:predict", data=bodies[which]) as reply:
                body = await reply.read()
            if reply.status != 200:
                return "refused" if reply.status == 429 else str(reply.status)
            values = orjson.loads(body)["predictions"]
        return "right" if np.allclose(values, linear(inputs[which]), rtol=1e-9) else "wrong"

    return send
