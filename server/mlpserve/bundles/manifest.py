"""`manifest.json`: all that is known about a bundle without running it."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from mlpserve.base.frozen import Frozen
from mlpserve.bundles.profile import Profile
from mlpserve.features.schema import Schema
from mlpserve.prediction import OUTPUTS

FORMAT = 2


class Checks(Frozen):
    """Made-up rows, as a caller would send them, and what each output gave for them."""

    rows: tuple[dict[str, float | str | None], ...] = Field(min_length=1)
    expected: dict[str, tuple[float, ...]]


class Bound(Frozen):
    """A limit on the answers that training inferred from the target. The graph applies it."""

    side: Literal["lowest", "highest"]
    value: float
    # Some of training's own rows get this answer, as a turbine's zero power, so it is no news.
    reached: bool = False


class Manifest(Frozen):
    format: Literal[2] = 2
    model_schema: Schema = Field(alias="schema")
    outputs: tuple[str, ...]  # the names of the graph's outputs
    bounds: tuple[Bound, ...] = ()
    profile: Profile | None  # None for a model imported without a table
    # {"train" | "validation" | "test": {"rmse": ..., "mae": ..., "r2": ...}, ...}
    metrics: dict[str, Any]
    provenance: dict[str, JsonValue]
    checksums: dict[str, str]  # path inside the bundle -> SHA-256
    checks: Checks

    @field_validator("outputs")
    @classmethod
    def _in_the_order_of_replies(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if {*names} not in ({*OUTPUTS}, {OUTPUTS[0]}):
            raise ValueError("must be prediction, with both lower and upper or with neither")
        return OUTPUTS[: len({*names})]

    @model_validator(mode="after")
    def _every_output_is_checked(self) -> Self:
        if self.checks.expected.keys() != {*self.outputs}:
            raise ValueError("its check rows need an answer for each output")
        return self

    @property
    def intervals(self) -> bool:
        return "lower" in self.outputs


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """A manifest of any released format, as the current one. The folder is never rewritten."""
    if fields.get("format") != 1:
        return fields
    fields = dict(fields, format=FORMAT)
    fields["outputs"] = OUTPUTS if fields.pop("intervals") else OUTPUTS[:1]
    expected = dict(zip(fields["outputs"], fields["checks"]["expected"], strict=True))
    return fields | {"checks": fields["checks"] | {"expected": expected}}
