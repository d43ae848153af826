"""REST over urllib3."""

from typing import Any

import urllib3
from urllib3 import exceptions

from mlpserve.client import rest
from mlpserve.client.endpoint import Endpoint
from mlpserve.client.messages import Ask, Transient

_KEPT_CONNECTIONS = 64


class Transport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        options: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS, "retries": False}
        if context := endpoint.tls_context():
            options["ssl_context"] = context
        self._pool = urllib3.connection_from_url(str(endpoint), **options)

    def send(self, ask: Ask, seconds: float) -> Any:
        endpoint = self._endpoint
        method, path, headers, body = rest.write(endpoint, ask, seconds)
        timeout = urllib3.Timeout(total=seconds)
        try:
            reply = self._pool.urlopen(method, path, body, headers, redirect=False, timeout=timeout)
        except exceptions.SSLError as error:
            raise endpoint.unreachable(error) from None
        except exceptions.HTTPError as error:
            refused = isinstance(error, exceptions.NewConnectionError)  # a kind of TimeoutError
            cause = error.__cause__ if refused else error.args[-1]
            if not refused and isinstance(error, exceptions.TimeoutError):
                raise endpoint.late() from None
            raise Transient(endpoint.unreachable(cause)) from None
        return rest.read(endpoint, ask, reply.status, reply.headers, reply.data)

    def close(self) -> None:
        self._pool.close()
