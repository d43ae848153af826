"""The client for ordinary code."""

import time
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


class Client(BaseClient):
    """A server at `http(s)://host:port` over REST, or at `grpc(s)://host:port` over gRPC.

    Keep one and share it between threads: it holds its connections open. `timeout` is in seconds,
    for a whole call with all its pieces and retries; each method can override it. `retries` is how
    often a request is sent again when the server is overloaded or cannot be reached. The TLS
    options are PEM files: the authority to trust, and a client certificate with its key.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._transport.close()

    def predict(
        self,
        model: str,
        rows: Any,
        version: Version = None,
        *,
        ids: Any = None,
        timeout: float | None = None,
    ) -> NDArray[np.float64]:
        """One prediction for each row. Unusual values draw one `InputWarning`.

        `rows` is a pandas or polars frame, one dict, a dict of columns, a list of dicts or of
        lists, or an array in schema order, of any length. One version answers them all: `version`,
        or else the server's choice. Raises `InvalidInput`, naming the row and the feature.
        `ids` are text or integers, one for each row, by which `send_actuals` can refer to them.
        """
        return self.predict_detailed(model, rows, version, ids=ids, timeout=timeout).plain()

    def predict_detailed(
        self,
        model: str,
        rows: Any,
        version: Version = None,
        *,
        ids: Any = None,
        timeout: float | None = None,
    ) -> Prediction:
        """As `predict`, with the version, the intervals, and the warnings as a list."""
        return self._run(self._steps.predict(model, rows, version, timeout, ids))

    def send_actuals(
        self, model: str, ids: Any, actuals: Any, *, timeout: float | None = None
    ) -> int:
        """Store the actual value of each row that had one of `ids`, and return their count.

        Both are lists, arrays or series. The server must be recording.
        """
        return self._run(self._steps.send_actuals(model, ids, actuals, timeout))

    def ready(
        self, model: str | None = None, version: Version = None, *, timeout: float | None = None
    ) -> bool:
        """Whether the server, or a model, can answer now. False if the server is down."""
        return self._run(self._steps.ready(model, version, timeout))

    def metadata(
        self, model: str, version: Version = None, *, timeout: float | None = None
    ) -> ModelMetadata:
        """The features and outputs of a version, or of the live one."""
        return self._run(self._steps.metadata(model, version, timeout))

    def models(self, *, timeout: float | None = None) -> dict[str, list[str]]:
        """Each model's versions that can be called."""
        return self._run(self._steps.models(timeout))

    def server_metadata(self, *, timeout: float | None = None) -> dict[str, Any]:
        """The server's `name`, `version`, `extensions` and `limits`."""
        return self._run(self._steps.server(timeout))

    def _open(self, endpoint: Endpoint) -> Transport:
        if endpoint.grpc:
            from mlpserve.client import rpc

            return rpc.Transport(endpoint)
        from mlpserve.client import rest_blocking

        return rest_blocking.Transport(endpoint)

    def _run(self, steps: Steps[T]) -> T:
        answer, error = None, None
        while not self._closed:
            step, result = advance(steps, answer, error)
            if step is None:
                return result
            answer, error = None, None
            try:
                if isinstance(step, tuple):
                    answer = self._transport.send(*step)
                else:
                    time.sleep(step)
            except (MlpserveError, Transient) as failed:
                error = failed
        raise MlpserveError("the client is closed")
