"""From a network's output to answers in the target's units, with bounds and rules applied."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve.features.schema import Schema
from mlpserve.prediction import OUTPUTS
from mlpserve_training.backend import keras
from mlpserve_training.networks.encoding import Floats, take
from mlpserve_training.recipe.data_section import ORDERINGS, Condition
from mlpserve_training.recipe.sections import Limits, Preprocessing, Serving

ops = keras.ops

# A log target's prediction is capped at e**20 times the highest training value.
_LOG_MARGIN = 20.0


@dataclass(frozen=True)
class TargetScale:
    """The network fits `(target - centre) / spread`, after any logarithm."""

    log: bool
    centre: float
    spread: float
    highest: float
    shift: float = 0  # If the target has zeros, its least positive value is added before the log.

    @classmethod
    def of(cls, target: Matrix, preprocessing: Preprocessing) -> Self:
        log = preprocessing.log_target
        shift = float(target[target > 0].min(initial=np.inf)) if log and not target.all() else 0
        values = np.log(target + shift) if log else target
        centre, spread = float(values.mean()), float(values.std()) or 1.0
        if preprocessing.target_scaling == "none":
            centre, spread = 0.0, 1.0
        return cls(log, centre, spread, float(values.max()), shift)

    @property
    def name(self) -> str:
        scaled = "scaled " if (self.centre, self.spread) != (0, 1) else ""
        return f"the {scaled}{'log of the ' if self.log else ''}target"

    def apply(self, target: Matrix) -> Floats:
        values = np.log(target + self.shift) if self.log else target
        return ((values - self.centre) / self.spread).astype(np.float32)

    def invert(self, scaled: Any) -> Any:
        values = ops.cast(scaled, "float64")
        if self.spread != 1:
            values = ops.multiply(values, _float64(self.spread))
        if self.centre:
            values = ops.add(values, _float64(self.centre))
        if self.log:
            values = ops.exp(ops.minimum(values, _float64(self.highest + _LOG_MARGIN)))
        if self.shift:
            values = ops.maximum(ops.subtract(values, _float64(self.shift)), _float64(0))
        return values


def answers(
    features: Any, scaled: Any, scale: TargetScale, schema: Schema, serving: Serving
) -> Any:
    """Unscale `[rows, outputs]` and apply bounds and rules. A row's outputs stay in order."""
    values = scale.invert(scaled)
    if serving.bounds.maximum is not None:
        values = ops.minimum(values, _float64(serving.bounds.maximum))
    if serving.bounds.minimum is not None:
        values = ops.maximum(values, _float64(serving.bounds.minimum))
    for rule in reversed(serving.rules):
        tests = [test for condition in rule.when for test in _tests(features, schema, condition)]
        values = ops.where(reduce(ops.logical_and, tests), _float64(rule.predict), values)
    return values


def named(values: Any) -> dict[str, Any]:
    count = values.shape[1]
    columns = ops.split(values, count, axis=1) if count > 1 else [values]
    return dict(zip(OUTPUTS, columns, strict=False))


def _float64(value: float) -> Matrix:
    """Wrap a constant, since Keras takes a Python number or a saved NumPy scalar as float32."""
    return np.array([value], dtype=np.float64)


def _tests(features: Any, schema: Schema, condition: Condition) -> list[Any]:
    """Return boolean `[rows, 1]` tensors that must all hold. A null passes no comparison."""
    index = [feature.name for feature, _ in schema.graph_columns].index(condition.column)
    feature, column = schema.graph_columns[index][0], take(features, [index])

    def constant(value: Any) -> Matrix:
        return _float64(value if feature.numeric else feature.encode(value))

    tests = [
        compare(column, constant(value))
        for key, compare in (ORDERINGS | {"equals": ops.equal}).items()
        if (value := getattr(condition, key)) is not None
    ]
    if condition.differs is not None:
        other = constant(condition.differs)
        tests.append(ops.logical_or(ops.less(column, other), ops.greater(column, other)))
    if condition.among is not None:
        matches = [ops.equal(column, constant(value)) for value in condition.among]
        tests.append(reduce(ops.logical_or, matches or [ops.less(column, column)]))
    if condition.missing is not None:
        tests.append(ops.isnan(column) if condition.missing else ops.equal(column, column))
    return tests


def inferred_bounds(target: Matrix, declared: Limits) -> Limits:
    """Complete the declared bounds. An open end lies one range beyond the target's extreme value.

    An extreme value at which rows pile up is itself the bound. Zero is the lower bound of a target
    that is never negative and is skewed to the right.
    """
    values, counts = np.unique(target, return_counts=True)
    low, high = values[0] - np.ptp(values), values[-1] + np.ptp(values)
    if values[0] >= 0 and target.mean() > np.median(target) + 0.1 * target.std():
        low = max(low, 0)
    many = max(5, 0.01 * len(target))
    if counts[0] >= max(many, 3 * counts[:2][-1]):
        low = values[0]
    if counts[-1] >= max(many, 3 * counts[-2:][0]):
        high = values[-1]
    low = float(low) if declared.minimum is None else declared.minimum
    high = float(high) if declared.maximum is None else declared.maximum
    return Limits(minimum=low, maximum=high) if low <= high else declared
