"""Interventional Shapley values of one version's predictions."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from mlpserve.base.formatting import counted, figure
from mlpserve.errors import DeviceFault, ModelFault, Remark
from mlpserve.explanations.background import background_rows
from mlpserve.explanations.coalitions import AllCoalitions, SampledPermutations
from mlpserve.features.encoded import Matrix
from mlpserve.inference.predictor import Predictor
from mlpserve.prediction import Prediction

EXACT_FEATURES = 8

_BACKGROUND_ROWS = (4, 32)  # the minimum, for very wide models, and the maximum
# This is the budget for each row, but every background row gets at least one antithetic pair.
_EVALUATIONS = 16_384
_STEP_VALUES = 1 << 17
_STEP_ROWS = 4096
_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each row of `values`, `[rows, features]`, adds up to its prediction minus `baseline`."""

    model_version: str
    predictions: Matrix
    baseline: float
    features: tuple[str, ...]
    values: Matrix
    warnings: Sequence[Remark] = ()

    def __repr__(self) -> str:
        """The first rows, each with its largest contributions."""
        rows = counted(len(self.values), "prediction")
        lines = [f"{rows} from version {self.model_version}, baseline {figure(self.baseline)}"]
        for prediction, row in zip(self.predictions[:_SHOWN], self.values, strict=False):
            largest = np.argsort(-np.abs(row))[:_SHOWN]
            parts = [
                f"{self.features[at]} {'+' * int(row[at] > 0)}{figure(row[at])}" for at in largest
            ]
            lines.append(
                f"{figure(prediction)}: {', '.join(parts + ['...'] * (len(row) > _SHOWN))}"
            )
        return "\n  ".join(lines + ["..."] * (len(self.values) > _SHOWN))

    @property
    def contributions(self) -> list[dict[str, float]]:
        """For each row, the contribution of each feature by name."""
        return [dict(zip(self.features, row, strict=True)) for row in self.values.tolist()]


class Explainer:
    """A row's explanation depends only on the row and the version. Any thread may call it."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        width = len(predictor.schema.features)
        count = int(np.clip(_EVALUATIONS // (2 * width), *_BACKGROUND_ROWS))
        self.background = background_rows(predictor.bundle.manifest, count)
        self._empty = self._run(self.background)
        self.baseline = float(self._empty.mean())
        self._coalitions = (
            AllCoalitions(width, count)
            if width <= EXACT_FEATURES
            else SampledPermutations(width, count, _EVALUATIONS)
        )
        self._step_rows = min(_STEP_ROWS, max(_STEP_VALUES // width, 1))

    def contributions(self, encoded: Matrix, predictions: Matrix, threads: int = 1) -> Matrix:
        """Return `[rows, features]`, given encoded rows and the model's predictions for them."""
        if (threads := min(threads, len(encoded))) > 1:
            shares = (np.array_split(array, threads) for array in (encoded, predictions))
            with ThreadPoolExecutor(threads) as pool:
                return np.vstack([*pool.map(self.contributions, *shares)])
        values = np.empty(encoded.shape)
        for _ in self.steps(encoded, predictions, values, self._step_rows):
            pass
        return values

    def steps(
        self, encoded: Matrix, predictions: Matrix, out: Matrix, max_rows: int
    ) -> Iterator[None]:
        """Fill `out` with the contributions, yielding after each call of the model."""
        coalitions, size = self._coalitions, min(max_rows, self._step_rows)
        mixed = np.empty(coalitions.count)
        for at, row in enumerate(encoded):
            differs = (row != self.background) & ~(np.isnan(row) & np.isnan(self.background))
            needed = coalitions.needed(differs)
            for start in range(0, len(needed), size):
                which = needed[start : start + size]
                members, background = coalitions.mixtures(which)
                mixed[which] = self._run(
                    np.where(members, row, self.background.take(background, axis=0))
                )
                yield
            out[at] = coalitions.contributions(differs, self._empty, mixed, predictions[at])

    def explanation(self, answer: Prediction, values: Matrix) -> Explanation:
        names, version = self._predictor.schema.names, answer.model_version
        return Explanation(
            version, answer.predictions, self.baseline, names, values, answer.warnings
        )

    def _run(self, encoded: Matrix) -> Matrix:
        try:
            predictions: Matrix = self._predictor.run(encoded)[0]
        except DeviceFault:
            raise
        except ModelFault as fault:  # Its row number would mean nothing to the caller.
            cause = fault.details[0].message if fault.details else fault
            raise ModelFault(f"on the made-up rows that an explanation needs, {cause}") from None
        return predictions
