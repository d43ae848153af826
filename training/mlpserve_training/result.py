"""What a training run returns. Imports no TensorFlow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlpserve.bundles.manifest import Bound
from mlpserve.features.kinds import Feature


@dataclass(frozen=True)
class Trained:
    """A published bundle. It stands for its path, so `mlpserve.load` takes it."""

    name: str
    version: str
    path: Path
    rows: int  # read from the table
    features: tuple[Feature, ...]
    # "train", "validation" and "test" to their scores; also "baselines" and "intervals".
    metrics: dict[str, Any]
    verdict: str  # how it compares with the best baseline
    cautions: tuple[str, ...]  # what to know before trusting the scores
    # The published model was then fitted on the test rows too. The scores are of the one before.
    refitted: bool
    bounds: tuple[Bound, ...]  # on the answers, as inferred from the target
    useless: bool  # no better than the mean, so it does not go live by itself
    live: bool
    # Why this version would break callers of the live one, if it is not live and would.
    breaks: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.path)
