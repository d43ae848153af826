"""Live accuracy: each version's recorded predictions against their actual values."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlpserve.bundles.manifest import Manifest
from mlpserve.features.encoded import Matrix
from mlpserve.records.degradation import MIN_ROWS, Expected, degradation
from mlpserve.records.layout import TIME, ModelRecords, column_of, segments
from mlpserve.records.matching import Actuals, Integers, Matches, consistently

Json = dict[str, Any]

_PERIOD_SECONDS = (1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400, 28 * 86_400)
_MOST_PERIODS = 60
_SEGMENTS, _SEGMENT_ROWS = 5, 20
_FIRST_ROWS = (200, 1000)  # the fewest and the most that stand in for a test set
_ROUNDING = 1e-6  # of the actual values' size: float32 cannot resolve much less
_CHUNK_ROWS = 1 << 18


def reports(records: ModelRecords, manifests: Mapping[str, Manifest], window: int) -> Json:
    """A report for each version in `manifests`, on its latest `window` rows and by period."""

    def read() -> Json:
        actuals, found = Actuals.of(records), {}
        matched = np.zeros(len(actuals.keys), bool)
        for version in {*records.versions(), *manifests}:
            matches = Matches.of(segments(records.predictions(version)), actuals)
            matched |= matches.times > 0
            if version in manifests:
                found[version] = _report(matches, actuals, manifests[version], window)
            del matches
        counts = {"actuals": len(matched), "unmatched": int(np.count_nonzero(~matched))}
        return {v: {"name": records.name, "version": v} | found[v] | counts for v in found}

    return consistently(records, read)


def _report(matches: Matches, actuals: Actuals, manifest: Manifest, window: int) -> Json:
    slots, expected = matches.latest(window), Expected.of(manifest)
    errors, covered = matches.errors[slots], matches.covered[slots]
    if expected.source is None:
        expected = _from_first_rows(matches, expected)
    if len(slots) < MIN_ROWS:
        status = "too_few_rows"
        message = (
            f"too few rows to judge: {len(slots)} have an actual value, and it takes {MIN_ROWS}"
        )
    else:
        rounding = _ROUNDING * float(np.median(np.abs(actuals.values[slots])))
        reason = degradation(errors, covered if manifest.intervals else None, expected, rounding)
        status = "degraded" if reason else "healthy"
        message = reason or "the errors are no worse than expected, allowing for chance"
    sums = _sums(np.zeros(len(slots), np.int64), errors, covered, 1)
    return {
        "status": status,
        "message": message,
        **_scores(sums[:, 0], manifest.intervals),
        "from": _moment(matches.times[slots[0]] / 1e6) if len(slots) else None,
        "to": _moment(matches.times[slots[-1]] / 1e6) if len(slots) else None,
        "expected": asdict(expected),
        **_periods(matches, manifest.intervals),
        "segments": _worst_segments(matches, slots, manifest),
    }


def _from_first_rows(matches: Matches, expected: Expected) -> Expected:
    """A version that has no held-out scores is held to how it began."""
    count = min(int(np.count_nonzero(matches.times)) // 2, _FIRST_ROWS[1])
    if count < _FIRST_ROWS[0]:
        return expected
    errors = matches.errors[matches.earliest(count)]
    rmse, mae = math.sqrt(np.mean(errors**2)), float(np.abs(errors).mean())
    return replace(expected, source="first_rows", rows=count, rmse=rmse, mae=mae)


def _periods(matches: Matches, intervals: bool) -> Json:
    """Over every matched row, in the shortest round periods of which there are not too many."""
    last = int(matches.times.max(initial=0))
    first = int(matches.times.min(initial=last, where=matches.times > 0))
    fitting = (s for s in _PERIOD_SECONDS if last - first < (_MOST_PERIODS - 1) * s * 10**6)
    seconds = next(fitting, _PERIOD_SECONDS[-1])
    length = seconds * 10**6
    start, count = first // length, last // length - first // length + 1
    sums = np.zeros((5, count + 1))  # Group 0 takes the ids that were never predicted.
    for at in range(0, len(matches.times), _CHUNK_ROWS):
        part = slice(at, at + _CHUNK_ROWS)
        groups = np.maximum(matches.times[part] // length - start + 1, 0) * (last > 0)
        sums += _sums(groups, matches.errors[part], matches.covered[part], count + 1)
    periods = [
        {"start": _moment((start + at) * seconds), **_scores(column, intervals)}
        for at, column in enumerate(sums.T[1:])
        if column[0]
    ]
    return {"period_seconds": seconds, "periods": periods}


def _worst_segments(matches: Matches, slots: Integers, manifest: Manifest) -> list[Json]:
    """The levels of categories with the highest RMSE, among the window's rows."""
    features = [f for f in manifest.model_schema.features if getattr(f, "levels", ())]
    if not features or len(slots) < _SEGMENT_ROWS:
        return []
    rows, found = matches.rows(slots, [TIME, *(column_of(f.name) for f in features)]), []
    for feature in features:
        sent = rows.get_column(column_of(feature.name), default=pl.Series([None] * len(rows)))
        levels = {value: _level(feature, value) for value in sent.unique().to_list()}
        distinct = {level: at for at, level in enumerate(dict.fromkeys(levels.values()))}
        groups = np.array([distinct[levels[value]] for value in sent.to_list()])
        sums = _sums(groups, matches.errors[slots], matches.covered[slots], len(distinct))
        found += [
            {"feature": feature.name, "level": level, **_scores(column, manifest.intervals)}
            for level, column in zip(distinct, sums.T, strict=True)
            if column[0] >= _SEGMENT_ROWS and len(distinct) > 1
        ]
    return sorted(found, key=lambda segment: -segment["rmse"])[:_SEGMENTS]


def _level(feature: Any, sent: object) -> str | None:
    """Training's spelling of a level. One that training never saw stays as it was sent."""
    if sent is None:
        return None
    index = feature.encode(text := str(sent))
    level: str = feature.levels[int(index)] if index >= 0 else text[:200]
    return level


def _sums(groups: Integers, errors: Matrix, covered: NDArray[np.bool_], count: int) -> Matrix:
    """`[5, count]`: each group's rows, and its sums of what `_scores` averages."""
    weights = (None, errors**2, np.abs(errors), errors, covered)
    return np.array([np.bincount(groups, weight, count) for weight in weights], dtype=np.float64)


def _scores(sums: Matrix, intervals: bool) -> Json:
    if not sums[0]:
        return {"rows": 0} | dict.fromkeys(("rmse", "mae", "bias", "coverage"))
    mse, mae, bias, coverage = (sums[1:] / sums[0]).tolist()
    scores = {"rmse": math.sqrt(mse), "mae": mae, "bias": bias}
    return {"rows": int(sums[0])} | scores | {"coverage": coverage if intervals else None}


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
