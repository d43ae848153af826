"""What passes between `request_steps` and a transport."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from mlpserve.errors import MlpserveError, Overloaded, Unavailable
from mlpserve.features.schema import Schema
from mlpserve.protocol.tensors import Tensor

Kind = Literal["infer", "server", "ready", "model_ready", "interface", "index", "actuals"]


class Ask(NamedTuple):
    """One request. An `infer` is answered by a `Prediction`, and the others by plain data."""

    kind: Kind
    model: str = ""
    version: str = ""
    inputs: Sequence[Tensor] = ()
    ids: Sequence[str] = ()
    actuals: Sequence[float] = ()


class Transport(Protocol):
    """A transport. Its methods are coroutines in the asyncio ones."""

    def send(self, ask: Ask, seconds: float) -> Any:
        """The answer. Raises `Transient` or an `MlpserveError`."""

    def close(self) -> Any: ...


class Transient(Exception):
    """A failure that sending the request again may cure, after at least `pause` seconds."""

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
    """What a transport raises for an error of the server's."""
    return Transient(error, pause) if isinstance(error, Overloaded | Unavailable) else error
