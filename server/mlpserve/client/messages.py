"""What passes between `request_steps` and a transport."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from mlpserve.errors import MlpserveError, Overloaded, Unavailable
from mlpserve.features.schema import Schema
from mlpserve.protocol.tensors import Tensor

Kind = Literal["infer", "server", "ready", "model_ready", "interface", "index", "actuals"]


class Request(NamedTuple):
    """One request. An `infer` is answered by a `Prediction`, and the others by plain data."""

    kind: Kind
    model: str = ""
    version: str = ""
    inputs: Sequence[Tensor] = ()
    ids: Sequence[str] = ()
    actuals: Sequence[float] = ()


class Transport(Protocol):
    """Sends requests to one server. In the asyncio transports, the methods are coroutines."""

    def send(self, request: Request, seconds: float) -> Any:
        """Return the decoded reply. Raises `Transient` or an `MlpserveError`."""

    def close(self) -> Any: ...


class Transient(Exception):
    """A failure that is worth retrying, after at least `pause` seconds."""

    def __init__(self, error: MlpserveError, pause: float = 0) -> None:
        self.error, self.pause = error, pause


@dataclass(frozen=True)
class ModelMetadata:
    """One version's features and outputs, and a made-up row that it accepts."""

    name: str
    version: str
    schema: Schema
    outputs: tuple[str, ...]
    example: dict[str, Any]


def failure(error: MlpserveError, pause: float = 0) -> Exception:
    """Return what a transport raises for a server's error: `Transient` if a retry may help."""
    return Transient(error, pause) if isinstance(error, Overloaded | Unavailable) else error
