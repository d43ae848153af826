"""The options that both clients take."""

from abc import ABC, abstractmethod

from mlpserve.client.endpoint import Endpoint, File
from mlpserve.client.messages import Transport
from mlpserve.client.request_steps import RequestSteps


class BaseClient(ABC):
    def __init__(
        self,
        url: str = "http://localhost:8000",
        *,
        api_key: str | None = None,
        timeout: float | None = 60,
        retries: int = 4,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
    ) -> None:
        self._endpoint = endpoint = Endpoint.of(url, api_key, tls_ca, tls_cert, tls_key)
        self._steps, self._closed = RequestSteps(endpoint, timeout, retries), False
        self._transport = self._open(endpoint)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._endpoint}>"

    @abstractmethod
    def _open(self, endpoint: Endpoint) -> Transport:
        """Return the endpoint's transport, importing only the library that it needs."""
