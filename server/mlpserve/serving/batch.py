"""What the batcher queues and runs, and its observer sees."""

from dataclasses import dataclass
from typing import Protocol

from mlpserve.errors import MlpserveError
from mlpserve.features.encoded import Matrix
from mlpserve.features.validator import Rows
from mlpserve.prediction import Prediction


class Abandoned(MlpserveError):
    """The caller left before its rows reached the model."""


class QueuedRequest(Protocol):
    """One request in the queue. It gets exactly one `succeed` or `fail`, and neither may raise."""

    rows: Rows
    arrived: float
    deadline: float

    def abandoned(self) -> bool: ...
    def succeed(self, prediction: Prediction, now: float) -> None: ...
    def fail(self, error: Exception) -> None: ...


@dataclass(slots=True)
class Batch:
    requests: list[QueuedRequest]
    encoded: Matrix  # their rows, in order; float32 if a lone request's are
    waited: float  # the seconds that the oldest was queued
    bulk: bool  # the requests are pieces of larger ones
    observed: bool  # all of the rows count towards drift
    usual: bool  # as `Rows.usual`
