"""The client for asyncio."""

import asyncio
from collections.abc import Sized
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlpserve.client.base import BaseClient
from mlpserve.client.endpoint import Endpoint
from mlpserve.client.messages import ModelMetadata, Transient, Transport
from mlpserve.client.request_steps import Steps, Version, advance
from mlpserve.errors import MlpserveError
from mlpserve.prediction import Prediction

T = TypeVar("T")

_INLINE_ROWS = 2000


class AsyncClient(BaseClient):
    """`Client`, for the tasks of one event loop. Large inputs are encoded on a thread."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._closed = True
        await self._transport.close()

    async def predict(
        self,
        model: str,
        rows: Any,
        version: Version = None,
        *,
        ids: Any = None,
        timeout: float | None = None,
    ) -> NDArray[np.float64]:
        return (await self.predict_detailed(model, rows, version, ids=ids, timeout=timeout)).plain()

    async def predict_detailed(
        self,
        model: str,
        rows: Any,
        version: Version = None,
        *,
        ids: Any = None,
        timeout: float | None = None,
    ) -> Prediction:
        return await self._run(
            self._steps.predict(model, rows, version, timeout, ids), _large(rows)
        )

    async def send_actuals(
        self, model: str, ids: Any, actuals: Any, *, timeout: float | None = None
    ) -> int:
        return await self._run(self._steps.send_actuals(model, ids, actuals, timeout), _large(ids))

    async def ready(
        self, model: str | None = None, version: Version = None, *, timeout: float | None = None
    ) -> bool:
        return await self._run(self._steps.ready(model, version, timeout))

    async def metadata(
        self, model: str, version: Version = None, *, timeout: float | None = None
    ) -> ModelMetadata:
        return await self._run(self._steps.metadata(model, version, timeout))

    async def models(self, *, timeout: float | None = None) -> dict[str, list[str]]:
        return await self._run(self._steps.models(timeout))

    async def server_metadata(self, *, timeout: float | None = None) -> dict[str, Any]:
        return await self._run(self._steps.server(timeout))

    def _open(self, endpoint: Endpoint) -> Transport:
        if endpoint.grpc:
            from mlpserve.client import rpc

            return rpc.AsyncTransport(endpoint)
        from mlpserve.client import rest_async

        return rest_async.Transport(endpoint)

    async def _run(self, steps: Steps[T], threaded: bool = False) -> T:
        answer, error = None, None
        while not self._closed:
            if threaded:
                step, result = await asyncio.to_thread(advance, steps, answer, error)
            else:
                step, result = advance(steps, answer, error)
            if step is None:
                return result
            answer, error = None, None
            try:
                if isinstance(step, tuple):
                    answer = await self._transport.send(*step)
                else:
                    await asyncio.sleep(step)
            except (MlpserveError, Transient) as failed:
                error = failed
        raise MlpserveError("the client is closed")


def _large(rows: Any) -> bool:
    first = next(iter(rows.values()), None) if isinstance(rows, dict) else rows
    return isinstance(first, Sized) and getattr(first, "ndim", 1) > 0 and len(first) > _INLINE_ROWS
