"""Bundles and their states, as text for a terminal."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from mlpserve.base.formatting import figure
from mlpserve.bundles import inventory, rollout
from mlpserve.bundles.bundle import REPORT, Bundle
from mlpserve.bundles.inventory import ModelState, VersionState
from mlpserve.bundles.manifest import Manifest
from mlpserve.bundles.store import Store
from mlpserve.cli.display.terminal import print_table, say
from mlpserve.cli.options.arguments import DEFAULT_MODELS
from mlpserve.errors import quote
from mlpserve.features.kinds import Category, Feature, Time
from mlpserve.scoring.scores import LABELS

# The rows that a score can come from, the most telling first. "table" is an import's.
PARTS = ("test", "validation", "table", "train")

_SCORES = {key: LABELS[key] for key in ("rmse", "mae", "r2")}
_LEVELS = 5
_SHOWN_OBSTACLES = 3


def models_option(store: Store) -> str:
    return "" if store.root == DEFAULT_MODELS else f" --models {shlex.quote(str(store.root))}"


def promotion(store: Store, name: str, version: int | str, obstacles: Sequence[str]) -> list[str]:
    """The lines that say how to make a version live."""
    command = f"mlpserve models promote {name} {version}{models_option(store)}"
    if not obstacles:
        return [f"To make {name}:{version} live: {command}"]
    more = "; ..." if len(obstacles) > _SHOWN_OBSTACLES else ""
    return [
        f"{name}:{version} would break callers of the live version:",
        f"  {'; '.join(obstacles[:_SHOWN_OBSTACLES])}{more}",
        f"To make it live all the same: {command} --force",
    ]


def print_scores(heading: str, scored: Mapping[str, Mapping[str, float | None]]) -> None:
    rows = [(name, *_figures(scores)) for name, scores in scored.items()]
    print_table((heading, *_SCORES.values()), rows, _SCORES.values())


def print_coverage(metrics: Mapping[str, Any]) -> None:
    if (found := metrics.get("intervals", {})).get("coverage") is not None:
        say(
            f"The {found['nominal'] * 100:g}% intervals held {found['coverage']:.1%} of the test "
            f"rows, with a mean width of {figure(found['width'])}."
        )


def print_listings(store: Store, listings: Sequence[ModelState]) -> None:
    if not listings:
        say(f"There are no models in {store.root}. `mlpserve train` makes one.")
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
    rows = [(f.name, f.kind, _values(f), _absence(f)) for f in schema.features]
    print_table(("feature", "kind", "values", "missing"), rows)
    metrics = manifest.metrics
    scored = {part: metrics[part] for part in PARTS if part in metrics}
    scored |= {f"baseline: {name}": found for name, found in metrics.get("baselines", {}).items()}
    if scored:
        say("")
        print_scores("scores", scored)
    print_coverage(metrics)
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


def _figures(scores: Mapping[str, float | None]) -> list[str]:
    return [figure(scores.get(key)) for key in _SCORES]


def _values(feature: Feature) -> str:
    if isinstance(feature, Time):
        return f"ISO 8601; uses {', '.join(feature.parts)}"
    if isinstance(feature, Category):
        more = len(feature.levels) - _LEVELS
        levels = ", ".join(map(quote, feature.levels[:_LEVELS]))
        return f"{levels} and {more:,} more" if more > 0 else levels
    found = [f"seen {' to '.join(map(quote, feature.seen))}"] if feature.seen else []
    limits = {"at least": feature.minimum, "at most": feature.maximum}
    found += [f"{side} {quote(limit)}" for side, limit in limits.items() if limit is not None]
    return "; ".join(found) or "any"


def _absence(feature: Feature) -> str:
    if feature.optional:
        return "optional"
    return "null allowed" if feature.nullable else "refused"
