"""Checking a server's answers against onnxruntime's, with as many in flight as the load has."""

import asyncio
from collections.abc import Awaitable, Callable

import aiohttp
import grpc
import numpy as np

from mlpserve.protocol.codec import MALFORMED
from mlpserve.protocol.http import Request
from mlpserve_loadtests.traffic import dialects
from mlpserve_proto import SERVICE

from . import recipes
from .cells import EMPTY, Cell
from .fleet import Server
from .workload import Workload

_SECONDS = 60


def check(server: Server, cell: Cell, work: Workload) -> int:
    """Raises `Failed` unless every reply is right. Returns the size of the shortest."""
    fetch = _rest if cell.rest else _grpc
    try:
        replies = asyncio.run(fetch(server, cell, work))
        if server.name != EMPTY:
            answers = np.array(
                [dialects.READERS[work.dialect](one).outputs[0].numbers() for one in replies], float
            )
            if answers.shape != work.expected.shape:
                raise ValueError(f"the answers have the shape {answers.shape}")
            np.testing.assert_allclose(answers, work.expected, rtol=1e-4, atol=1e-4)
    except (AssertionError, aiohttp.ClientError, grpc.RpcError, *MALFORMED) as error:
        raise server.failure(f"answered wrongly in {cell.name}: {error}") from None
    return min(map(len, replies))


async def _rest(server: Server, cell: Cell, work: Workload) -> list[bytes]:
    url = f"http://127.0.0.1:{server.site.http_port}{recipes.path(server.name, work.dialect)}"
    timeout = aiohttp.ClientTimeout(_SECONDS)
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:

        async def post(request: Request) -> bytes:
            async with session.post(url, data=request.body, headers=request.headers) as reply:
                reply.raise_for_status()
                return await reply.read()

        return await _all(post, cell, work)


async def _grpc(server: Server, cell: Cell, work: Workload) -> list[bytes]:
    address = f"127.0.0.1:{server.site.grpc_port}"
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        if cell.dialect == "stream":
            stream = channel.stream_stream(f"/{SERVICE}/ModelStreamInfer")
            call = stream((request.body for request in work.requests), timeout=_SECONDS)
            return [reply async for reply in call]
        infer = channel.unary_unary(f"/{SERVICE}/ModelInfer")
        return await _all(lambda request: infer(request.body, timeout=_SECONDS), cell, work)


async def _all(
    send: Callable[[Request], Awaitable[bytes]], cell: Cell, work: Workload
) -> list[bytes]:
    slots = asyncio.Semaphore(cell.in_flight)

    async def one(request: Request) -> bytes:
        async with slots:
            return await send(request)

    return await asyncio.gather(*map(one, work.requests))
