"""Explanations in a server: bounded for each request, and in short turns between predictions."""

import asyncio
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from mlpserve.errors import DeadlineExceeded, Overloaded, TooLarge
from mlpserve.explanations.explainer import Explainer, Explanation
from mlpserve.features.validator import Rows

if TYPE_CHECKING:
    from mlpserve.serving.versions.repository import Served

MAX_ROWS = 100

_MOST_WAITING = 32
_STEP_SECONDS = 0.002


class Explaining:
    """One explanation runs at a time. Each step is one job on its engine's thread.

    A batch that needs that thread therefore waits for one step at most.
    """

    def __init__(self) -> None:
        self._turn, self._waiting = asyncio.Lock(), 0
        self._explainers: WeakKeyDictionary[Served, Explainer] = WeakKeyDictionary()

    async def explain(self, served: "Served", rows: Rows, seconds: float) -> Explanation:
        if rows.count > MAX_ROWS:
            raise TooLarge(
                f"{rows.count:,} rows are more than the {MAX_ROWS} that one request may explain; "
                "`mlpserve predict --explain` takes any number"
            )
        if self._waiting >= _MOST_WAITING:
            raise Overloaded(f"{_MOST_WAITING} explanations are waiting; try again shortly")
        self._waiting += 1
        try:
            async with asyncio.timeout(seconds), self._turn:
                return await self._in_steps(served, rows)
        except TimeoutError:
            raise DeadlineExceeded("the deadline passed before the rows were explained") from None
        finally:
            self._waiting -= 1

    async def _in_steps(self, served: "Served", rows: Rows) -> Explanation:
        predictor, loop = served.predictor, asyncio.get_running_loop()
        engine = predictor.engine
        answer = await loop.run_in_executor(engine.thread, predictor.predict, rows)
        if served not in self._explainers:
            self._explainers[served] = await loop.run_in_executor(
                engine.thread, Explainer, predictor
            )
        explainer, values = self._explainers[served], np.empty(rows.matrix.shape)
        most = max(int(1000 * _STEP_SECONDS / engine.seconds(1000)), 16)
        steps = explainer.steps(rows.matrix, answer.predictions, values, most)
        while await loop.run_in_executor(engine.thread, next, steps, True) is None:
            pass
        return explainer.explanation(answer, values)
