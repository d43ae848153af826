"""The test behind `degraded`: are the recent errors worse than expected, beyond chance?

The latest 50, 100, 200... rows are each tested, so a large change shows soon and a small one
shows in time. A measure must pass its tolerance by a wide margin of error, since the test is
repeated for as long as the version serves.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mlpserve.base.formatting import figure
from mlpserve.base.uncertainty import lag_one_inflation, margin
from mlpserve.bundles.manifest import Manifest
from mlpserve.features.encoded import Matrix

MIN_ROWS = 50

_Z = 3.5
_EXPECTATION_Z = 2.5  # what was expected was itself measured on a limited number of rows
_BIAS_TOLERANCE = 0.25  # of the expected RMSE
_ERROR_TOLERANCE = 1.2  # times the expected RMSE or MAE
_COVERAGE_TOLERANCE = 0.05
_UNKNOWN_ROWS = 100


@dataclass(frozen=True)
class Expected:
    """What a version scored on rows that it did not train on."""

    source: str | None = None  # "recalibration", "test", "validation" or "first_rows"
    rows: int | None = None
    rmse: float | None = None
    mae: float | None = None
    coverage: float | None = None
    nominal: float | None = None  # the coverage that the intervals aim for

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        """An import's own scores do not count, since it may have trained on that table."""
        metrics, provenance = manifest.metrics, manifest.provenance
        intervals = metrics.get("intervals", {})
        aim = {"coverage": intervals.get("coverage"), "nominal": intervals.get("nominal")}
        for part in ("recalibration", "test", "validation"):
            if (scores := metrics.get(part, {})).get("rmse") is not None:
                rows: Any = provenance.get(f"{part}_rows")
                return cls(part, rows, scores["rmse"], scores.get("mae"), **aim)
        return cls(**aim)


def degradation(
    errors: Matrix, covered: NDArray[np.bool_] | None, expected: Expected, rounding: float = 0
) -> str | None:
    """Why these rows, the oldest first, count as degraded; or None if they do not.

    `errors` are predictions less actual values, and any within `rounding` is no error.
    """
    errors = np.where(np.abs(errors) <= rounding, 0, errors)
    measures = [errors, np.abs(errors), errors**2, *([] if covered is None else [~covered * 1.0])]
    inflations = [*map(lag_one_inflation, measures)]
    for count in _window_sizes(len(errors)):
        windows = [measure[-count:] for measure in measures]
        margins = [margin(w, _Z, least) for w, least in zip(windows, inflations, strict=True)]
        if reason := next(_failures(windows, margins, expected), None):
            return f"over the latest {count:,} rows, {reason}"
    return None


def _window_sizes(rows: int) -> Iterator[int]:
    size = MIN_ROWS
    while size < rows:
        yield size
        size *= 2
    yield rows


def _failures(windows: list[Matrix], margins: list[float], expected: Expected) -> Iterator[str]:
    bias, mae, mse, *missed = (float(window.mean()) for window in windows)
    noise = _EXPECTATION_Z / math.sqrt(expected.rows or _UNKNOWN_ROWS)
    # A small test set can understate the error, so the errors' own spread counts too.
    usual = max(expected.rmse or 0, float(windows[0].std()))
    if abs(bias) - margins[0] > _BIAS_TOLERANCE * usual:
        side = "high" if bias > 0 else "low"
        yield f"predictions were too {side} by {figure(abs(bias))} on average"
    for at, label, mean, usual_error in (
        (1, "MAE", mae, expected.mae),
        (2, "RMSE", mse, expected.rmse),
    ):
        if usual_error is not None and mean:
            allowed = (_ERROR_TOLERANCE * usual_error) ** at
            if mean - margins[at] > allowed * math.exp(noise * windows[at].std() / mean):
                found = figure(mean ** (1 / at))
                yield f"the {label} was {found}, where {figure(usual_error)} was expected"
    if missed and expected.nominal:
        aim = min(expected.nominal, expected.coverage or 1)
        allowed = 1 - aim + _COVERAGE_TOLERANCE + noise * math.sqrt(aim * (1 - aim))
        if missed[0] - margins[3] > allowed:
            yield f"the intervals held {1 - missed[0]:.0%} of them, where {aim:.0%} was expected"
