"""The service's calls that need `--records`: storing actual values, and reporting accuracy."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mlpserve.errors import Unsupported
from mlpserve.features.encoded import Matrix
from mlpserve.serving.service import Service
from mlpserve.serving.versions.repository import Served

if TYPE_CHECKING:
    from mlpserve.serving.recording.recording import Recording


async def store_actuals(
    service: Service, name: str, decode: Callable[[], tuple[list[str], Matrix]], size: int
) -> int:
    """Returns how many were stored, once they are on the disk. `size` is the request's bytes."""
    service.repository.entry(name)
    recording = _recording(service)
    with service.body_limits.holding(size):
        ids, values = await service.decoded(decode, size)
        if ids:
            await recording.store_actuals(name, ids, values)
    return len(ids)


async def accuracy(service: Service, served: Served) -> dict[str, Any]:
    return await _recording(service).accuracy(served, service.repository.entry(served.name))


def _recording(service: Service) -> "Recording":
    if service.recording is None:
        raise Unsupported("recording is off; to turn it on, start the server with --records DIR")
    return service.recording
