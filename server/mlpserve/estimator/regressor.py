"""`mlpserve.Regressor`: training and the loaded model, behind scikit-learn's conventions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from mlpserve.base import extras
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput
from mlpserve.features.column_names import fold
from mlpserve.features.encoded import Matrix
from mlpserve.scoring.local import Model

extras.require("train")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils import validation  # noqa: E402

from mlpserve.estimator.training import Unpublished  # noqa: E402

if TYPE_CHECKING:
    from mlpserve_training.recipe.sections import Preset
    from mlpserve_training.result import Trained


class InvalidValue(InvalidInput, ValueError):
    """scikit-learn's tools expect a ValueError for rows or parameters that cannot be used."""


class Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The model of `mlpserve.train` as a scikit-learn estimator. Only `publish` leaves files.

    `X` is an array of numbers, or a pandas or polars frame that may also hold text and dates.
    The parameters are those of `mlpserve.train`, but no rows are set aside for testing by default.
    After `fit`, `model_` is the loaded `mlpserve.Model`, and `metrics_` holds its scores.
    """

    def __init__(
        self,
        preset: "Preset | None" = None,
        *,
        seed: int = 0,
        time_limit: float | None = None,
        test_fraction: float = 0.0,
        recipe: str | PathLike[str] | Mapping[str, Any] | None = None,
    ) -> None:
        self.preset = preset
        self.seed = seed
        self.time_limit = time_limit
        self.test_fraction = test_fraction
        self.recipe = recipe

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.time_limit is not None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self.__dict__.pop("model_", None)
        if y is None:
            raise ValueError("Regressor requires y to be passed, but the target y is None")
        frame, label = self._frame(X, reset=True), getattr(y, "name", None)
        # An array's columns are numbers, whatever they look like: none is an id, a code or a time.
        options: dict[str, Any] = {} if _is_named(X) else {"numbers": [*frame.columns]}
        added = {"target": (label if isinstance(label, str) and label.strip() else "target", y)}
        if sample_weight is not None:
            added["weight"] = ("sample_weight", sample_weight)
        for role, (name, given) in added.items():
            values = validation.check_array(given, ensure_2d=False, dtype=float, input_name=role)
            values = validation.column_or_1d(values, warn=True)
            validation.check_consistent_length(frame, values)
            if role == "weight" and not values.any():
                raise InvalidValue("every sample weight is zero")
            options[role] = name = _unique_name(name.strip(), frame.columns)
            frame = _with_column(frame, name, values)
        options |= self.get_params() | {"allow_leak": True}  # The caller has chosen the columns.
        with _as_value_error():
            self._unpublished = Unpublished.train(frame, **options)
        self.metrics_ = self._unpublished.result.metrics
        self.cautions_ = self._unpublished.result.cautions
        self.model_ = Model(self._unpublished.bundle, "cpu")
        return self

    def predict(self, X: Any) -> Matrix:
        """One prediction for each row. Unusual values draw one `InputWarning`."""
        validation.check_is_fitted(self)
        with _as_value_error():
            return self.model_.predict(self._frame(X, reset=False))

    def predict_interval(self, X: Any) -> Matrix:
        """Return `[rows, 2]`: intervals that aim to hold 90% of the true values."""
        validation.check_is_fitted(self)
        with _as_value_error():
            answer = self.model_.predict_detailed(self._frame(X, reset=False))
        if answer.lower is None or answer.upper is None:
            raise InvalidValue("this model has no intervals; set serving.intervals in its recipe")
        answer.plain()  # This issues any `InputWarning`.
        return np.column_stack([answer.lower, answer.upper])

    def publish(
        self, name: str, models: str | PathLike[str] = "models", *, promote: bool = False
    ) -> "Trained":
        """Publish the fitted model as the next version of `name`, as `mlpserve.train` would."""
        validation.check_is_fitted(self)
        return self._unpublished.publish(Store(Path(models)), name, promote)

    def _frame(self, X: Any, *, reset: bool) -> Any:
        """Return `X` as a frame with no index, under the names that its columns had in `fit`."""
        if named := _is_named(X):
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            checks = {
                "dtype": float,
                "ensure_all_finite": "allow-nan",
                "ensure_min_samples": 1 + reset,
            }
            X = validation.validate_data(self, X, reset=reset, **checks)
        numbered = [f"x{place}" for place in range(self.n_features_in_)]
        names = [*getattr(self, "feature_names_in_", numbered)]
        if not named:
            return pl.from_numpy(X, names, orient="row")
        if hasattr(X, "iloc"):
            return X.set_axis(names, axis=1).reset_index(drop=True)
        return X.rename(dict(zip(X.columns, names, strict=True)))


def _is_named(X: Any) -> bool:
    """Whether it is a pandas or polars frame whose columns have text as names."""
    is_frame = isinstance(X, pl.DataFrame) or (hasattr(X, "iloc") and hasattr(X, "columns"))
    return is_frame and len(X.columns) > 0 and all(isinstance(name, str) for name in X.columns)


def _unique_name(name: str, taken: Any) -> str:
    return _unique_name(f"{name}_", taken) if fold(name) in map(fold, taken) else name


def _with_column(frame: Any, name: str, values: Matrix) -> Any:
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(pl.Series(name, values))
    return frame.assign(**{name: values})


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidValue(str(error), error.details) from None
