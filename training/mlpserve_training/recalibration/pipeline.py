"""Recalibration from start to finish: choose the rows, fit, write, verify, publish."""

import math
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mlpserve.base import extras
from mlpserve.base.formatting import counted, figure
from mlpserve.bundles.bundle import GRAPH, KERAS, RECIPE, Bundle
from mlpserve.bundles.manifest import Bound
from mlpserve.bundles.profile import Profile
from mlpserve.bundles.seal import seal
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput, TrainingFailed, quote
from mlpserve.features.encoded import Matrix
from mlpserve.inference.predictor import Predictor, reproduces
from mlpserve.prediction import OUTPUTS
from mlpserve.scoring.answers import Answers
from mlpserve.scoring.comparison import measured
from mlpserve.scoring.scores import scores
from mlpserve_training.recalibration import fitting
from mlpserve_training.recalibration.correction import Correction
from mlpserve_training.recalibration.onnx_graph import corrected_graph

_DEFAULT_COVERAGE = 0.9
_ENOUGH_ROWS = 250


@dataclass(frozen=True)
class Recalibrated:
    bundle: Bundle
    rows: int
    slope: float
    offset: float
    before: dict[str, Any]  # scores on those rows
    after: dict[str, Any]
    notes: list[str]

    @property
    def summary(self) -> str:
        if (self.slope, self.offset) == (1, 0):
            return "There was no clear bias, so only its intervals differ."
        scaled = "" if self.slope == 1 else f"multiplied by {figure(self.slope)} and then "
        moved = "raised" if self.offset > 0 else "lowered"
        return f"Its predictions are {scaled}{moved} by {figure(abs(self.offset))}."


def recalibrate(
    parent: Bundle, answers: Answers, store: Store, aim: float | None, find_change: bool
) -> Recalibrated:
    """Publish the next version. With `find_change`, rows before the latest change are left out."""
    notes = [*answers.notes]
    values, actual = _recent_rows(parent, answers, find_change, notes)
    aim = aim or parent.manifest.metrics.get("intervals", {}).get("nominal") or _DEFAULT_COVERAGE
    start, bounds = _limits(parent, values[0], actual, notes)
    correction = fitting.without_bias(start, values[0], actual)
    correction = fitting.with_widths(correction, values, actual, aim)
    corrected = correction(values)
    after = measured(corrected, actual)
    notes += _cautions(len(actual), aim, after["coverage"])
    width = float(np.mean(corrected[2] - corrected[1]))
    intervals = {"nominal": aim, "coverage": after["coverage"], "width": width}
    with store.stage(parent.name) as folder:
        _write_models(folder, parent, correction)
        seal(
            folder,
            parent.manifest.model_schema,
            outputs=OUTPUTS,
            bounds=tuple(_reached(bound, correction, corrected[0]) for bound in bounds),
            profile=_profile(parent, correction),
            metrics={"recalibration": scores(actual, corrected[0]), "intervals": intervals},
            provenance=_provenance(parent, correction, len(actual)),
        )
        _verify(Bundle.open(folder), parent, correction)
        bundle = store.publish(folder, parent.name, may_go_live=False)
    before = measured(values, actual)
    return Recalibrated(
        bundle, len(actual), correction.slope, correction.offset, before, after, notes
    )


def _recent_rows(
    parent: Bundle, answers: Answers, find_change: bool, notes: list[str]
) -> tuple[Matrix, Matrix]:
    (values,), actual = answers.values, answers.actual
    if actual is None or len(actual) < fitting.MIN_ROWS:
        raise InvalidInput(
            f"recalibrating {quote(parent.name)} takes {fitting.MIN_ROWS} rows with actual values, "
            f"but there are {0 if actual is None else len(actual)}"
        )
    start = fitting.latest_change(values[0] - actual) if find_change else 0
    if start:
        notes.append(
            f"The errors changed {counted(len(actual) - start, 'row')} ago, so the "
            f"{start:,} before that are left out; --rows N chooses the rows instead."
        )
    return values[:, start:], actual[start:]


def _limits(
    parent: Bundle, predicted: Matrix, actual: Matrix, notes: list[str]
) -> tuple[Correction, list[Bound]]:
    """Return a correction with only bounds and pinned values, and the inferred bounds it keeps.

    The recipe's bounds and rules always hold. An inferred bound holds while the rows obey it.
    """
    known = RECIPE in parent.manifest.checksums
    serving = tomllib.loads(parent.read(RECIPE).decode()).get("serving", {}) if known else {}
    declared = serving.get("bounds", {})
    limits = {"lowest": declared.get("minimum"), "highest": declared.get("maximum")}
    kept = []
    for bound in parent.manifest.bounds:
        if (actual < bound.value if bound.side == "lowest" else actual > bound.value).any():
            notes.append(
                f"Actual values have passed the {bound.side} bound that training inferred, "
                f"{figure(bound.value)}, so the new version does not have it."
            )
        else:
            kept.append(bound)
            limits[bound.side] = bound.value
    pinned = [rule["predict"] for rule in serving.get("rules", ())]
    shift = float(np.mean(actual - predicted))
    for limit in (limit for limit in limits.values() if limit is not None):
        # A prediction at a bound stays there, unless such rows' actual values shifted too.
        at_limit = actual[predicted == limit]
        if np.abs(at_limit - limit).sum() <= np.abs(at_limit - limit - shift).sum():
            pinned.append(limit)
    start = Correction(pinned=(*{*pinned},), lowest=limits["lowest"], highest=limits["highest"])
    return start, kept


def _reached(bound: Bound, correction: Correction, predictions: Matrix) -> Bound:
    still = bound.reached and bound.value in correction.pinned
    return bound.model_copy(update={"reached": still or bool((predictions == bound.value).any())})


def _cautions(rows: int, aim: float, coverage: float) -> list[str]:
    found = []
    if rows < _ENOUGH_ROWS:
        points = 196 * math.sqrt(aim * (1 - aim) / rows)
        found.append(f"With {rows} rows, later coverage may miss its aim by {points:.0f} points.")
    if coverage < aim - 1 / rows:
        found.append(
            f"The intervals can hold only {coverage:.1%} of these rows, because the others break "
            "the recipe's bounds or rules."
        )
    return found


def _write_models(folder: Path, parent: Bundle, correction: Correction) -> None:
    """Write the corrected model. The parent's report describes other answers, so is left out."""
    if RECIPE in parent.manifest.checksums:
        (folder / RECIPE).write_bytes(parent.read(RECIPE))
    if KERAS in parent.manifest.checksums:
        extras.require("train")
        from mlpserve_training.recalibration.keras_model import write_corrected

        write_corrected(folder, parent, correction)
    else:
        graph = corrected_graph(parent.graph(), parent.manifest.outputs, correction)
        (folder / GRAPH).write_bytes(graph)


def _profile(parent: Bundle, correction: Correction) -> Profile | None:
    """Correct the prediction's histogram edges too, or the correction would look like drift."""
    if not (profile := parent.manifest.profile):
        return None
    edges = replace(correction, pinned=())(np.array([profile.prediction.edges]))[0]
    prediction = profile.prediction.model_copy(update={"edges": tuple(edges.tolist())})
    return profile.model_copy(update={"prediction": prediction})


def _provenance(parent: Bundle, correction: Correction, rows: int) -> dict[str, Any]:
    stale = ("created", "mlpserve", "test_rows")
    return {key: value for key, value in parent.manifest.provenance.items() if key not in stale} | {
        "recalibrated_from": parent.version,
        "recalibration_rows": rows,
        "recalibration_slope": correction.slope,
        "recalibration_offset": correction.offset,
    }


def _verify(staged: Bundle, parent: Bundle, correction: Correction) -> None:
    """The new graph must answer as the parent's does, followed by the correction."""
    old, new = Predictor(parent), Predictor(staged)
    encoded = new.validator.rows(staged.manifest.checks.rows).matrix
    expected = correction(old.run(encoded))
    if not reproduces(new.run(encoded), expected, float(np.ptp(expected))):
        raise TrainingFailed(
            "the new graph does not give the corrected answers; nothing was published"
        )
