"""What passes between the plan and a transport."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import orjson

from mlpserve.errors import MlpserveError, Overloaded, Remark, Unavailable
from mlpserve.features.schema import Schema
from mlpserve.prediction import Prediction

Kind = Literal["infer", "server", "ready", "model_ready", "interface", "index"]
# What reading a reply raises when something other than mlpserve wrote it.
UNREADABLE = (ValueError, KeyError, TypeError, AttributeError)


class Input(NamedTuple):
    name: str
    datatype: str
    shape: tuple[int, ...]
    raw: bytes


class Ask(NamedTuple):
    """One request. An `infer` is answered by a `Prediction`, and the others by plain data."""

    kind: Kind
    model: str = ""
    version: str = ""
    inputs: Sequence[Input] = ()


class Carrier(Protocol):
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


def remarks(found: Iterable[dict[str, Any]]) -> list[Remark]:
    return [Remark(one["row"], one["feature"], one["message"]) for one in found]


def prediction(version: str, outputs: int, raw: bytes | memoryview, warnings: str) -> Prediction:
    """`raw` is the outputs' FP64 values, one output after another."""
    values = np.frombuffer(raw, "<f8").reshape(outputs, -1)
    return Prediction(version, values, remarks(orjson.loads(warnings)) if warnings else ())
