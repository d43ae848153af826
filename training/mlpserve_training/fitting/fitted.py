"""A trained model, ready to be exported and described."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlpserve.errors import TrainingFailed
from mlpserve.features.encoded import Matrix
from mlpserve_training.data.split import Fold
from mlpserve_training.fitting.loop import Fit
from mlpserve_training.networks.summary import LayerSummary
from mlpserve_training.recipe.sections import Limits


@dataclass(frozen=True)
class Fitted:
    model: Any  # a Keras model from `features` to a mapping of outputs
    folds: Sequence[Fold]  # indices into the dataset's training part
    # These are each fold's out-of-fold predictions, or None if the model is a single network.
    held_predictions: Sequence[Matrix] | None
    fit: Fit
    loss: str  # what the fit's curves measure
    layers: Sequence[LayerSummary]
    facts: dict[str, str] = field(default_factory=dict)
    members: int = 1
    # on the predictions, whether declared or inferred
    bounds: Limits = field(default_factory=Limits)
    variants: tuple[str, ...] = ()  # the hyperparameter variants in the default model's blend
    served_members: int = 1  # the networks that `layers` counts; 1 once they are distilled

    @property
    def curves(self) -> dict[str, list[float]]:
        curves = {"train": self.fit.train_loss.mean(axis=1).tolist()}
        if len(self.folds[0][1]):
            curves["validation"] = self.fit.held_loss.mean(axis=1).tolist()
        return curves


def require_finite(fit: Fit, remedy: str) -> None:
    if fit.diverged.any():
        epoch = int(np.isfinite(fit.train_loss + fit.held_loss).all(axis=1).argmin()) + 1
        raise TrainingFailed(
            f"the loss stopped being a finite number in epoch {epoch}, so nothing was published; "
            f"{remedy}"
        )
