"""Turning a folder of exported files into a bundle, by writing its manifest."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

import mlpserve
from mlpserve.bundles.bundle import GRAPH, MANIFEST, checksum
from mlpserve.bundles.manifest import Bound, Checks, Manifest
from mlpserve.bundles.profile import Histogram, Profile
from mlpserve.features.encoded import Matrix
from mlpserve.features.examples import example_rows
from mlpserve.features.kinds.base import decile_edges
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from mlpserve.inference.engine import Engine
from mlpserve.prediction import OUTPUTS

_CHECK_ROWS = 8
_PROFILE_ROWS = 100_000
_SHUFFLED_ROWS = (16, 512)  # for each feature, at least and at most
_SHUFFLED_TOTAL = 20_000


def seal(
    folder: Path,
    schema: Schema,
    *,
    outputs: tuple[str, ...] = OUTPUTS[:1],
    bounds: tuple[Bound, ...] = (),
    training_rows: Matrix | None = None,
    profile: Profile | None = None,
    metrics: dict[str, Any] | None = None,
    provenance: dict[str, Any] | None = None,
) -> None:
    """Call last, once every other file is in `folder`.

    The profile is made from `training_rows`, an encoded matrix, or else is `profile`.
    """
    rows = example_rows(schema, _CHECK_ROWS)
    rows[-1] |= {feature.name: None for feature in schema.features if feature.takes_null}
    inputs = schema.graph_input(Validator(schema).rows(rows).matrix)
    engine = Engine((folder / GRAPH).read_bytes(), outputs, inputs)
    expected = dict(zip(outputs, engine.run(inputs).tolist(), strict=True))
    made = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "mlpserve": mlpserve.__version__,
    }
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    manifest = Manifest(
        schema=schema,
        outputs=outputs,
        bounds=bounds,
        profile=profile if training_rows is None else _profile(schema, engine, training_rows),
        metrics=metrics or {},
        provenance=made | (provenance or {}),
        checksums={f.relative_to(folder).as_posix(): checksum(f.read_bytes()) for f in files},
        checks=Checks(rows=tuple(rows), expected=expected),
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(by_alias=True, indent=1), "utf-8")


def _profile(schema: Schema, engine: Engine, encoded: Matrix) -> Profile:
    encoded = encoded[:: -(-len(encoded) // _PROFILE_ROWS)]
    predictions = engine.run(schema.graph_input(encoded))[0]
    numbers = {
        feature.name: present
        for feature, column in zip(schema.features, encoded.T, strict=True)
        if feature.numeric and len(present := column[~np.isnan(column)])
    }
    whole = tuple(name for name, values in numbers.items() if (values == values.round()).all())
    return Profile(
        features={
            feature.name: Histogram.of(column, edges)
            for feature, column in zip(schema.features, encoded.T, strict=True)
            if (edges := feature.histogram_edges(column)) is not None
        },
        prediction=Histogram.of(predictions, decile_edges(predictions)),
        medians={name: _median(values, name in whole) for name, values in numbers.items()},
        whole=whole,
        importance=_importance(schema, engine, encoded),
    )


def _median(values: Matrix, whole: bool) -> float:
    """Rounded to three digits of the interquartile range, so that it is not one row's value."""
    low, median, high = np.quantile(values, (0.25, 0.5, 0.75), method="lower").tolist()
    if high == low:
        return float(median)
    digits = 2 - int(np.floor(np.log10(high - low)))
    return float(round(median, min(digits, 0) if whole else digits))


def _importance(schema: Schema, engine: Engine, encoded: Matrix) -> dict[str, float]:
    random = np.random.default_rng(0)
    count = int(np.clip(_SHUFFLED_TOTAL // len(schema.features), *_SHUFFLED_ROWS))
    rows, others = (encoded[random.integers(len(encoded), size=count)] for _ in range(2))
    before, found = engine.run(schema.graph_input(rows))[0].copy(), {}
    for at, name in enumerate(schema.names):
        mixed = rows.copy()
        mixed[:, at] = others[:, at]
        change = np.abs(engine.run(schema.graph_input(mixed))[0] - before)
        found[name] = float(f"{np.where(np.isfinite(change), change, 0).mean():.3g}")
    return found
