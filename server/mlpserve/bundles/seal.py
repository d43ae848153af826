"""Turning a folder of exported files into a bundle, by writing its manifest."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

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
    return Profile(
        features={
            feature.name: Histogram.of(column, edges)
            for feature, column in zip(schema.features, encoded.T, strict=True)
            if (edges := feature.histogram_edges(column)) is not None
        },
        prediction=Histogram.of(predictions, decile_edges(predictions)),
    )
