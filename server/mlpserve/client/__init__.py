"""The Python client.

`request_steps` decides what to send, and does no I/O. `Client` and `AsyncClient` perform its steps
over `rest` or `rpc`. Each transport's library is imported only when a URL needs it.
"""

from mlpserve.client.asynchronous import AsyncClient
from mlpserve.client.blocking import Client
from mlpserve.client.messages import ModelMetadata

__all__ = ["AsyncClient", "Client", "ModelMetadata"]
