"""Bundles and their states, as text for a terminal."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mlpserve.base.formatting import figure
from mlpserve.bundles import inventory, rollout
from mlpserve.bundles.bundle import REPORT, Bundle
from mlpserve.bundles.inventory import ModelState, VersionState
from mlpserve.bundles.manifest import Bound, Manifest
from mlpserve.bundles.store import Store
from mlpserve.cli.display.terminal import print_table, say
from mlpserve.cli.options.arguments import DEFAULT_MODELS
from mlpserve.errors import quote
from mlpserve.features.kinds import Feature
from mlpserve.scoring.scores import LABELS

# The rows that a score can come from, the most telling first. "table" is an import's.
PARTS = ("recalibration", "test", "validation", "table", "train")

_SCORES = {key: LABELS[key] for key in ("rmse", "mae", "r2")}
_SHOWN_OBSTACLES = 3


class NextStep(NamedTuple):
    """A command to run next, and the lines that lead up to it."""

    purpose: tuple[str, ...]
    command: str

    def lines(self) -> list[str]:
        return [*self.purpose[:-1], f"{self.purpose[-1]} {self.command}"]


def models_option(store: Store) -> str:
    return "" if store.root == DEFAULT_MODELS.root else f" --models {shlex.quote(str(store))}"


def promotion(store: Store, name: str, version: int | str, obstacles: Sequence[str]) -> list[str]:
    """The lines that say how to make a version live."""
    return promotion_step(store, name, version, obstacles).lines()


def promotion_step(
    store: Store, name: str, version: int | str, obstacles: Sequence[str]
) -> NextStep:
    command = f"mlpserve models promote {name} {version}{models_option(store)}"
    if not obstacles:
        return NextStep((f"To make {name}:{version} live:",), command)
    more = "; ..." if len(obstacles) > _SHOWN_OBSTACLES else ""
    purpose = (
        f"{name}:{version} would break callers of the live version:",
        f"  {'; '.join(obstacles[:_SHOWN_OBSTACLES])}{more}",
        "To make it live all the same:",
    )
    return NextStep(purpose, f"{command} --force")


def print_scores(heading: str, scored: Mapping[str, Mapping[str, float | None]]) -> None:
    rows = [(name, *_figures(scores)) for name, scores in scored.items()]
    print_table((heading, *_SCORES.values()), rows, _SCORES.values())


def print_measured(heading: str, scored: Mapping[str, Mapping[str, Any]]) -> None:
    """Versions side by side, each with its `rmse`, `mae`, `bias` and `coverage`."""
    headings = ("RMSE", "MAE", "bias", "coverage")
    rows = [
        (
            name,
            *(figure(found[key]) for key in ("rmse", "mae", "bias")),
            "n/a" if found["coverage"] is None else f"{found['coverage']:.1%}",
        )
        for name, found in scored.items()
    ]
    print_table((heading, *headings), rows, headings)


def print_coverage(metrics: Mapping[str, Any]) -> None:
    if (found := metrics.get("intervals", {})).get("coverage") is not None:
        part = "recalibration" if "recalibration" in metrics else "test"
        say(
            f"The {found['nominal'] * 100:g}% intervals held {found['coverage']:.1%} of the {part} "
            f"rows, with a mean width of {figure(found['width'])}."
        )


def print_bounds(bounds: Sequence[Bound]) -> None:
    if sides := [f"{'least' if b.side == 'lowest' else 'most'} {figure(b.value)}" for b in bounds]:
        say(
            f"Answers are at {' and at '.join(sides)}, as inferred from the target; a recipe's "
            "serving.bounds changes that."
        )


def print_listings(store: Store, listings: Sequence[ModelState]) -> None:
    if not listings:
        say(f"There are no models in {store}. `mlpserve train` makes one.")
        say("--models names the folder that holds each model's folder.")
        return
    rows = [_row(listing, entry) for listing in listings for entry in listing.entries]
    headings = ("model", "state", "created (UTC)", "scored on", *_SCORES.values())
    print_table(headings, rows, _SCORES.values())
    for listing in listings:
        if listing.fault:
            say(listing.fault)
        for entry in listing.entries:
            if entry.fault:
                say(f"{listing.name}:{entry.version} is broken: {entry.fault}")
        if len({_test_rows(entry.manifest) for entry in listing.entries if entry.manifest}) > 1:
            say(
                f"The versions of {listing.name} were scored on different rows, so their scores "
                "cannot be compared. `mlpserve models compare` scores two on the same rows."
            )
        newest = listing.entries[-1]
        if newest.manifest and newest.role == "waiting" and not listing.fault:
            obstacles = rollout.obstacles(store, listing.name, newest.manifest)
            say(*promotion(store, listing.name, newest.version, obstacles))


def print_bundle(bundle: Bundle) -> None:
    manifest, state = bundle.manifest, inventory.role_of(bundle)
    schema = manifest.model_schema
    say(f"{bundle.name}:{bundle.version}{f' ({state})' if state else ''} in {bundle.path}")
    target = f" of {quote(schema.target)}" if schema.target else ""
    say(f"Returns a prediction{target}{', with an interval' if manifest.intervals else ''}.")
    say("")
    rows = [(f.name, f.kind, f.describe(), _absence(f)) for f in schema.features]
    print_table(("feature", "kind", "values", "missing"), rows)
    metrics = manifest.metrics
    scored = {part: metrics[part] for part in PARTS if part in metrics}
    scored |= {f"baseline: {name}": found for name, found in metrics.get("baselines", {}).items()}
    if scored:
        say("")
        print_scores("scores", scored)
    print_coverage(metrics)
    print_bounds(manifest.bounds)
    say("")
    for key, value in manifest.provenance.items():
        if isinstance(value, str | int | float):
            say(f"{key}: {value}")
    if REPORT in manifest.checksums:
        say(f"report: {bundle.path / REPORT}")


def _row(listing: ModelState, entry: VersionState) -> tuple[str, ...]:
    state: str = entry.role
    if entry.role == "canary" and listing.live and listing.live.canary:
        state = f"canary {listing.live.canary.share * 100:g}%"
    if entry.fault:
        state = f"{state}, broken" if entry.role in ("live", "canary") else "broken"
    return f"{listing.name}:{entry.version}", state, *_summary(entry.manifest)


def _summary(manifest: Manifest | None) -> tuple[str, ...]:
    if manifest is None:
        return ()
    created = str(manifest.provenance.get("created", ""))[:16].replace("T", " ")
    part = next((part for part in PARTS if part in manifest.metrics), None)
    return (created, part, *_figures(manifest.metrics[part])) if part else (created,)


def _test_rows(manifest: Manifest) -> object:
    """Equal for versions that were scored on the same rows."""
    part = next((part for part in PARTS if part in manifest.metrics), None)
    scores = manifest.metrics.get(part or "", {})
    # Only the rows' targets decide their variance.
    variance = scores["mse"] / (1 - scores["r2"]) if scores.get("r2") not in (None, 1) else 0
    return part, manifest.provenance.get("test_rows"), f"{variance:.6g}"


def _figures(scores: Mapping[str, float | None]) -> list[str]:
    return [figure(scores.get(key)) for key in _SCORES]


def _absence(feature: Feature) -> str:
    if feature.optional:
        return "optional"
    return "null allowed" if feature.nullable else "refused"
