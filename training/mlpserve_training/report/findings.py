"""What a training run hands to its report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from mlpserve.features.encoded import Matrix
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.evaluation.baselines import Baseline
from mlpserve_training.evaluation.verdict import Verdict
from mlpserve_training.networks.summary import LayerSummary
from mlpserve_training.recipe.sections import Serving

# The test rows come from a kind of split, from the recipe's list, or from a separate table.
TestOrigin = Literal["random", "ordered", "grouped", "listed", "table"]


@dataclass(frozen=True)
class Findings:
    name: str
    dataset: Dataset
    # Maps encoded rows to `[1, rows]`, or with intervals to `[3, rows]`: prediction, lower, upper.
    predict: Callable[[Matrix], Matrix]
    # The scores of each part that has rows: "train", "validation" and "test".
    scores: Mapping[str, Mapping[str, float | None]]
    # Scored on the test rows or, if there are none, on the validation rows.
    baselines: Sequence[Baseline]
    # The loss after each epoch, under "train" and "validation".
    curves: Mapping[str, Sequence[float]] = field(default_factory=dict)
    loss: str = "loss"  # What the curves measure, such as "MSE of the scaled target".
    kept_epochs: Sequence[int] = ()  # For each network, the epoch that it kept, counting from 1.
    layers: Sequence[LayerSummary] = ()  # Every layer after the input, in order.
    members: int = 1  # The number of networks in the ensemble.
    served_members: int = 1  # The number in the published model, which is 1 if it was distilled.
    cautions: Sequence[str] = ()  # The dataset's own cautions are shown as well.
    coverage: float | None = None  # The intervals' nominal coverage, such as 0.9.
    facts: Mapping[str, str] = field(default_factory=dict)  # For example, {"Seed": "0"}.
    verdict: Verdict | None = None  # by default, from the scores alone
    refitted: bool = False  # the published model was then fitted again, on every row
    table: str | None = None  # The path of the training table, or None for a frame.
    serving: Serving = field(default_factory=Serving)  # With the bounds that training inferred.
