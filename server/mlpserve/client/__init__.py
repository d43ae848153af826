"""The Python client.

`request_steps` decides what to send and does no I/O. `Client` and `AsyncClient` carry its steps
out over `rest` or `rpc`, whose libraries are imported only when a URL asks for them.
"""

from mlpserve.client.asynchronous import AsyncClient
from mlpserve.client.blocking import Client
from mlpserve.client.messages import ModelMetadata

__all__ = ["AsyncClient", "Client", "ModelMetadata"]
