"""Running a bundle inside the caller's own process."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpserve.base.cores import usable_cores
from mlpserve.buckets import open_store
from mlpserve.bundles.bundle import GRAPH, RECIPE, Bundle
from mlpserve.bundles.packed import PackedBundle
from mlpserve.errors import ModelFault
from mlpserve.explanations.explainer import Explainer, Explanation
from mlpserve.features.encoded import Matrix
from mlpserve.inference.predictor import Predictor
from mlpserve.prediction import Prediction
from mlpserve.scoring.frames import to_rows

# Work that takes less than this is not worth a thread.
_THREAD_SECONDS = 0.005
_THREAD_ROWS = 2048


class Model:
    """A loaded bundle. Any thread may call it, and its pickle needs no file."""

    def __init__(self, bundle: Bundle, device: str = "auto") -> None:
        self._arguments = (PackedBundle.of(bundle, (GRAPH, RECIPE)), device)
        self._predictor = predictor = Predictor(*self._arguments)
        self._validator = predictor.validator
        self.name, self.version = predictor.bundle.name, predictor.bundle.version
        self.schema = predictor.schema
        self.device = predictor.device

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        return f"<Model {self.name}:{self.version} on {self.device.name}>"

    def predict(self, rows: Any) -> NDArray[np.float64]:
        """One prediction for each row. Unusual values draw one `InputWarning`.

        `rows` is a pandas or polars frame, one dict, a dict of columns, a list of dicts or of
        lists, or an array in schema order. Raises `InvalidInput`, naming the row and the feature.
        """
        return self.predict_detailed(rows).plain()

    def predict_detailed(self, rows: Any) -> Prediction:
        """As `predict`, with the intervals, and the warnings as a list."""
        valid = to_rows(rows, self._validator)
        if valid.count < _THREAD_ROWS:
            return self._predictor.predict(valid)
        return self._predictor.answer(valid, self._run_on_all_cores(valid.matrix))

    def explain(self, rows: Any) -> Explanation:
        """Each feature's contribution to each row's prediction. `rows` is as for `predict`."""
        valid = to_rows(rows, self._validator)
        answer, explainer = self._predictor.predict(valid), self._explainer
        threads = usable_cores() if self.device.name == "cpu" else 1
        values = explainer.contributions(valid.matrix, answer.predictions, threads)
        return explainer.explanation(answer, values)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._predictor)

    def _run_on_all_cores(self, encoded: Matrix) -> Matrix:
        predictor = self._predictor
        shares = int(predictor.engine.seconds(len(encoded)) / _THREAD_SECONDS)
        threads = min(usable_cores(), shares) if self.device.name == "cpu" else 1
        if threads > 1:
            try:
                with ThreadPoolExecutor(threads) as pool:
                    return np.hstack([*pool.map(predictor.run, np.array_split(encoded, threads))])
            except ModelFault:
                pass  # run as a whole, the fault names its row in the caller's numbering
        return predictor.run(encoded)


def load(
    model: str | os.PathLike[str], models: str | os.PathLike[str] = "models", device: str = "auto"
) -> Model:
    """Load `name` (its live version), `name:version` or a bundle's path."""
    bundle, _ = open_store(models).resolve(os.fspath(model))
    return Model(bundle, device)
