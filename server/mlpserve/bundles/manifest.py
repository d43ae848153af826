"""`manifest.json`: all that is known about a bundle without running it."""

from typing import Any, Literal

from pydantic import Field, JsonValue

from mlpserve.base.frozen import Frozen
from mlpserve.bundles.profile import Profile
from mlpserve.features.schema import Schema
from mlpserve.prediction import OUTPUTS

FORMAT = 1


class Checks(Frozen):
    """Made-up rows, as a caller would send them, and the outputs `[outputs][rows]` they gave."""

    rows: tuple[dict[str, float | str | None], ...] = Field(min_length=1)
    expected: tuple[tuple[float, ...], ...]


class Manifest(Frozen):
    format: Literal[1] = 1
    model_schema: Schema = Field(alias="schema")
    intervals: bool
    profile: Profile | None  # None for a model imported without a table
    # {"train" | "validation" | "test": {"rmse": ..., "mae": ..., "r2": ...}, ...}
    metrics: dict[str, Any]
    provenance: dict[str, JsonValue]
    checksums: dict[str, str]  # path inside the bundle -> SHA-256
    checks: Checks

    @property
    def outputs(self) -> tuple[str, ...]:
        return OUTPUTS if self.intervals else OUTPUTS[:1]
