"""What a training run hands to its report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from mlpserve.features.encoded import Matrix
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.evaluation.baselines import Baseline
from mlpserve_training.networks.summary import LayerSummary


@dataclass(frozen=True)
class Findings:
    name: str
    dataset: Dataset
    # An encoded matrix to `[1, rows]` or, with intervals, `[3, rows]`: prediction, lower, upper.
    predict: Callable[[Matrix], Matrix]
    # "train", "validation" and "test", where they have rows, to `scoring.scores.scores`.
    scores: Mapping[str, Mapping[str, float | None]]
    # Scored on the test rows or, if there are none, on the validation rows.
    baselines: Sequence[Baseline]
    # "train" and "validation" to the loss after each epoch.
    curves: Mapping[str, Sequence[float]] = field(default_factory=dict)
    loss: str = "loss"  # what the curves measure, such as "MSE of the scaled target"
    kept_epoch: int | None = None  # whose weights were kept, counting from 1
    layers: Sequence[LayerSummary] = ()  # from the first after the input to the output
    members: int = 1
    cautions: Sequence[str] = ()  # beyond the dataset's own
    coverage: float | None = None  # what the intervals aim at, such as 0.9
    facts: Mapping[str, str] = field(default_factory=dict)  # such as {"Seed": "0"}
