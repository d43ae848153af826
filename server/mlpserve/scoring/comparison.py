"""Two versions on the same rows, with a paired interval for the difference in their RMSE."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from mlpserve.base.formatting import counted
from mlpserve.base.uncertainty import margin
from mlpserve.bundles.bundle import Bundle
from mlpserve.features.encoded import Matrix
from mlpserve.scoring.answers import Answers
from mlpserve.scoring.scores import scores

Json = dict[str, Any]

MIN_ROWS = 10
_Z = 1.96


def compare(bundles: Sequence[Bundle], answers: Answers) -> Json:
    """As `models compare --json` prints it. Scores are None where there are no actual values."""
    (first, second), actual = answers.values, answers.actual
    moves = second[0] - first[0]
    sizes = np.abs(moves)
    difference = None if actual is None else _difference(first[0] - actual, second[0] - actual)
    better = None
    if difference and difference["lower"] is not None:
        if difference["lower"] > 0:
            better = bundles[0].version
        elif difference["upper"] < 0:
            better = bundles[1].version
    return {
        "name": bundles[0].name,
        "rows": len(moves),
        "versions": [
            {"version": bundle.version} | measured(values, actual)
            for bundle, values in zip(bundles, answers.values, strict=True)
        ],
        "difference": difference,
        "better": better,
        "movement": {
            "mean": float(moves.mean()),
            "mean_absolute": float(sizes.mean()),
            "p95": float(np.quantile(sizes, 0.95)),
            "largest": float(sizes.max()),
        },
        "notes": [*answers.notes, *filter(None, (_hindsight(one, answers) for one in bundles))],
    }


def measured(values: Matrix, actual: Matrix | None) -> Json:
    """The scores of `[outputs, rows]`."""
    if actual is None:
        return dict.fromkeys(("rmse", "mae", "bias", "coverage"))
    (predicted, *ends), found = values, scores(actual, values[0])
    coverage = float(np.mean((ends[0] <= actual) & (actual <= ends[1]))) if ends else None
    bias = float(np.mean(predicted - actual))
    return {"rmse": found["rmse"], "mae": found["mae"], "bias": bias, "coverage": coverage}


def _difference(first: Matrix, second: Matrix) -> Json:
    """From each version's errors. The interval is at 95%, by the delta method."""
    before, after = (float(np.sqrt(np.mean(errors**2))) for errors in (first, second))
    if len(first) < MIN_ROWS:
        return {"rmse": after - before, "lower": None, "upper": None}
    influence = second**2 / (2 * after or 1) - first**2 / (2 * before or 1)
    # Two exports of one model differ by rounding, which must not make either of them the better.
    half = max(margin(influence, _Z), 1e-6 * max(before, after))
    return {"rmse": after - before, "lower": after - before - half, "upper": after - before + half}


def _hindsight(bundle: Bundle, answers: Answers) -> str | None:
    created = bundle.manifest.provenance.get("created")
    if answers.actual is None or answers.seconds is None or not isinstance(created, str):
        return None
    earlier = int(np.count_nonzero(answers.seconds < datetime.fromisoformat(created).timestamp()))
    if not earlier:
        return None
    return (
        f"{bundle.name}:{bundle.version} was made after {counted(earlier, 'row')} of these were "
        "recorded. If it was trained or recalibrated on them, its scores here are too good."
    )
