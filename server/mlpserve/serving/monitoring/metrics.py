"""What a worker counts.

Counts are plain lists, changed only on the event loop: a locked client-library metric would cost
more than validating the request. A snapshot of them can be summed across workers, and
`exposition` hands the sum to prometheus-client.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# (family, *label values) -> one value, or for a histogram each bucket's count and then the sum.
Snapshot = dict[tuple[str, ...], list[float]]

SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
ROWS = tuple(2.0**power for power in range(13))
_VERSION = ("model", "version")


@dataclass(frozen=True)
class Family:
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str
    buckets: tuple[float, ...] = ()


# Every label's value comes from the models folder or from this code, never from a caller.
FAMILIES = {
    "requests": Family(
        "counter", (*_VERSION, "transport", "outcome"), "Prediction requests, by how they ended."
    ),
    "request_seconds": Family(
        "histogram",
        (*_VERSION, "transport"),
        "From a request's arrival to its reply, for those that succeed.",
        SECONDS,
    ),
    "queue_seconds": Family(
        "histogram", _VERSION, "How long each batch's oldest request had waited.", SECONDS
    ),
    "batch_rows": Family("histogram", _VERSION, "Rows in each call of the model.", ROWS),
    "engine_seconds": Family("histogram", _VERSION, "Time in each call of the model.", SECONDS),
    "engine_faults": Family("counter", _VERSION, "Calls of the model that failed."),
    "warnings": Family("counter", _VERSION, "Unseen categories and numbers far out of range."),
    "reloads": Family("counter", ("model", "outcome"), "Versions that were loaded or refused."),
    "bucket_unavailable": Family(
        "gauge", (), "1 while the models' bucket cannot be mirrored. Always 0 with a folder."
    ),
    "queue_rows": Family("gauge", _VERSION, "Rows that are waiting."),
    "model_loaded": Family(
        "gauge", (*_VERSION, "role", "device"), "Workers that hold a version, and on what device."
    ),
    "device_faulty": Family("gauge", _VERSION, "Workers whose GPU failed its latest batch."),
    "drift_rows": Family("gauge", _VERSION, "Rows in the drift window."),
    "feature_drift": Family(
        "gauge", (*_VERSION, "feature"), "A feature's stability index; above 0.25 is drift."
    ),
    "prediction_drift": Family("gauge", _VERSION, "The prediction's stability index."),
    "records_written": Family("counter", _VERSION, "Rows that were recorded."),
    "records_lost": Family("counter", _VERSION, "Rows that a full or stuck disk kept unrecorded."),
    "records_stalled": Family("gauge", (), "Workers whose write of records has taken over 10 s."),
    "actuals": Family("counter", ("model",), "Actual values that callers stored."),
    "actuals_unmatched": Family("gauge", ("model",), "Actual values that match no prediction."),
    "accuracy_degraded": Family("gauge", _VERSION, "1 if the live accuracy is degraded, else 0."),
    "accuracy_rows": Family("gauge", _VERSION, "Rows in the accuracy window."),
    "accuracy_rmse": Family("gauge", _VERSION, "The window's RMSE."),
    "accuracy_expected_rmse": Family("gauge", _VERSION, "The RMSE that the version is held to."),
    "accuracy_mae": Family("gauge", _VERSION, "The window's MAE."),
    "accuracy_bias": Family("gauge", _VERSION, "The window's mean of prediction less actual."),
    "accuracy_coverage": Family("gauge", _VERSION, "The share of the window within its interval."),
    "accuracy_failures": Family(
        "counter", ("model",), "Times that accuracy could not be computed."
    ),
    "workers": Family("gauge", (), "Worker processes that answered this scrape."),
    "worker_restarts": Family("counter", (), "Workers that died and were replaced."),
    "log_lines_dropped": Family("counter", (), "Log lines lost because no one read them in time."),
    "memory_bytes": Family("gauge", (), "Resident memory of all workers."),
}


def observe(series: list[float], buckets: tuple[float, ...], value: float) -> None:
    series[bisect_left(buckets, value)] += 1
    series[-1] += value


class Metrics:
    def __init__(self) -> None:
        self._series: Snapshot = {}

    def series(self, family: str, *labels: str) -> list[float]:
        """The list to count in. Hot paths keep it, rather than look it up each time."""
        key = (family, *labels)
        if key not in self._series:
            buckets = FAMILIES[family].buckets
            self._series[key] = [0] * (len(buckets) + 2 if buckets else 1)
        return self._series[key]

    def forget(self, model: str, version: str) -> None:
        """Drop the series of a version that is long gone, so that rollouts do not add up."""
        for key in [key for key in self._series if key[1:3] == (model, version)]:
            del self._series[key]

    def snapshot(self) -> Snapshot:
        return {key: [*values] for key, values in self._series.items()}


def total(snapshots: Iterable[Snapshot]) -> Snapshot:
    parts = defaultdict(list)
    for snapshot in snapshots:
        for key, values in snapshot.items():
            parts[key].append(values)
    return {key: [*map(sum, zip(*lists, strict=False))] for key, lists in parts.items()}


def cumulative(snapshot: Snapshot) -> Snapshot:
    """The series that outlive a worker, so that totals never fall."""
    kept = {name for name, family in FAMILIES.items() if family.kind != "gauge"}
    return {key: values for key, values in snapshot.items() if key[0] in kept}
