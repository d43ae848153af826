"""Comparing recent rows with the training profile."""

import random
from typing import Any

import numpy as np

from mlpserve.bundles.manifest import Manifest
from mlpserve.bundles.profile import Histogram
from mlpserve.features.encoded import Matrix
from mlpserve.serving.monitoring.metrics import Snapshot

THRESHOLD = 0.25  # the customary line for a large change in the population stability index
MIN_ROWS = 200
MAX_AGE_SECONDS = 3600
_NOT_ACCURACY = "drift does not show whether predictions are accurate; only actual values can"
_GROUPS = 20
_FEWEST_SAMPLED = 64
_PREDICTION = ""  # no feature has an empty name


class Window:
    """The latest rows of one version. Adding is a copy; all counting waits for a scrape."""

    def __init__(self, manifest: Manifest, rows: int) -> None:
        self._manifest = manifest
        self._features = np.empty((rows, len(manifest.model_schema.features)))
        self._predictions = np.empty(rows)
        self._times = np.full(rows, -np.inf)
        self._next, self._sample_rows = 0, max(rows // 32, _FEWEST_SAMPLED)

    def add(self, encoded: Matrix, predictions: Matrix, now: float) -> None:
        """While the whole window is under a second old, a large batch gives only a sample.

        The window then spans many requests, and not the last two.
        """
        step = len(encoded) // self._sample_rows
        if step > 1 and self._times[self._next] > now - 1:
            sample = slice(int(random.random() * step), None, step)
            encoded, predictions = encoded[sample], predictions[sample]
        self._copy(encoded, predictions, now)

    def _copy(self, encoded: Matrix, predictions: Matrix, now: float) -> None:
        start, size = self._next, len(self._times)
        stop = start + len(encoded)
        if stop > size:
            room = size - start
            self._copy(encoded[:room], predictions[:room], now)
            self._copy(encoded[room:][-size:], predictions[room:][-size:], now)
            return
        self._features[start:stop] = encoded
        self._predictions[start:stop] = predictions
        self._times[start:stop] = now
        self._next = stop % size

    def snapshot(self, model: str, version: str, now: float) -> Snapshot:
        """May run beside `add`: each column is counted alone, so a half-written row is harmless."""
        profile, recent = self._manifest.profile, self._times > now - MAX_AGE_SECONDS
        counts: Snapshot = {("drift_rows", model, version): [int(recent.sum())]}
        if profile and recent.any():
            names = self._manifest.model_schema.names
            columns = dict(zip(names, self._features[recent].T, strict=True))
            columns[_PREDICTION] = self._predictions[recent]
            for name, histogram in (profile.features | {_PREDICTION: profile.prediction}).items():
                counts["drift_bins", model, version, name] = histogram.count(columns[name]).tolist()
        return counts


def report(model: str, version: str, manifest: Manifest, snapshot: Snapshot) -> dict[str, Any]:
    """The verdict on one version, from the summed snapshots of every worker."""
    rows = int(snapshot.get(("drift_rows", model, version), [0])[0])
    head = {"name": model, "version": version, "rows": rows, "threshold": THRESHOLD}
    if manifest.profile is None:
        message = "the model was imported without a table, so there is nothing to compare with"
        return head | {"status": "no_profile", "message": message}
    if rows < MIN_ROWS:
        message = f"too few rows to judge: {rows} in the last hour, and it takes {MIN_ROWS}"
        return head | {"status": "too_few_rows", "message": message}

    def judge(name: str, histogram: Histogram) -> dict[str, Any]:
        score = stability_index(histogram.counts, snapshot["drift_bins", model, version, name])
        return {"score": round(score, 4), "drifted": score > THRESHOLD}

    features = {name: judge(name, bins) for name, bins in manifest.profile.features.items()}
    prediction = judge(_PREDICTION, manifest.profile.prediction)
    drifted = any(verdict["drifted"] for verdict in (*features.values(), prediction))
    status = "drifted" if drifted else "stable"
    unmeasured = [name for name in manifest.model_schema.names if name not in features]
    found = {"features": features, "prediction": prediction, "unmeasured": unmeasured}
    return head | {"status": status, "message": _NOT_ACCURACY} | found


def gauges(verdict: dict[str, Any]) -> Snapshot:
    if "prediction" not in verdict:
        return {}
    labels = (verdict["name"], verdict["version"])
    scores: Snapshot = {("prediction_drift", *labels): [verdict["prediction"]["score"]]}
    for name, feature in verdict["features"].items():
        scores[("feature_drift", *labels, name)] = [feature["score"]]
    return scores


def stability_index(training: tuple[int, ...], recent: list[float]) -> float:
    """The population stability index, less what sampling noise alone would give."""
    expected, actual = np.array(training, dtype=float), np.array(recent, dtype=float)
    # Rare levels are pooled. Unseen and missing values, if training had none, stand apart.
    groups = ((np.cumsum(expected) - expected / 2) * _GROUPS // expected.sum()).astype(int)
    groups[[end for end in (0, -1) if not expected[end]]] = _GROUPS + 1
    expected, actual = np.bincount(groups, expected), np.bincount(groups, actual)
    used = expected + actual > 0
    p, q = ((counts[used] + 0.5) / (counts[used] + 0.5).sum() for counts in (expected, actual))
    noise = (used.sum() - 1) * (1 / expected.sum() + 1 / actual.sum())
    return max(float(((q - p) * np.log(q / p)).sum() - noise), 0.0)
