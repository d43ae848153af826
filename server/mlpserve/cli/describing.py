"""Bundles and their states, as text for a terminal and as records for `--json`."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from rich.table import Column, Table

from mlpserve.cli.common import DEFAULT_MODELS, console
from mlpserve.errors import quote
from mlpserve.model import inventory
from mlpserve.model.bundle import REPORT, Bundle
from mlpserve.model.inventory import Entry, Listing
from mlpserve.model.manifest import Manifest
from mlpserve.model.store import NAME, VERSION, Live, Store
from mlpserve.schema import Category, Feature, Time
from mlpserve_training.figures import figure

# The rows that a score can come from, the most telling first. "table" is an import's.
_PARTS = ("test", "validation", "table", "train")
_SCORES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²"}
_LEVELS = 5
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def say(line: str, *, stderr: bool = False) -> None:
    console(stderr=stderr).print(_inert(line))


def models_option(store: Store) -> str:
    return "" if store.root == DEFAULT_MODELS else f" --models {shlex.quote(str(store.root))}"


def promote_command(store: Store, name: str, version: int | str) -> str:
    return f"mlpserve models promote {name} {version}{models_option(store)}"


def live_record(name: str, live: Live | None) -> dict[str, Any]:
    return {
        "name": name,
        "live": live and str(live.version),
        "canary": {"version": str(live.canary.version), "share": live.canary.share}
        if live and live.canary
        else None,
    }


def listing_record(listing: Listing) -> dict[str, Any]:
    versions = [
        {
            "version": str(entry.version),
            "state": entry.state,
            "reason": entry.fault,
            "created": entry.manifest and entry.manifest.provenance.get("created"),
            "metrics": entry.manifest and entry.manifest.metrics,
        }
        for entry in listing.entries
    ]
    return live_record(listing.name, listing.live) | {"error": listing.fault, "versions": versions}


def bundle_record(bundle: Bundle) -> dict[str, Any]:
    manifest = bundle.manifest
    return {
        "name": bundle.name,
        "version": bundle.version,
        "path": str(bundle.path),
        "state": _state(bundle),
        "target": manifest.model_schema.target,
        "features": [feature.model_dump() for feature in manifest.model_schema.features],
        "outputs": manifest.outputs,
        "metrics": manifest.metrics,
        "provenance": manifest.provenance,
        "files": sorted(manifest.checksums),
    }


def print_listings(store: Store, listings: Sequence[Listing]) -> None:
    if not listings:
        say(f"There are no models in {store.root}. `mlpserve train` makes one.")
        say("--models names the folder that holds each model's folder.")
        return
    rows = [_row(listing, entry) for listing in listings for entry in listing.entries]
    print_table(("model", "state", "created (UTC)", "scored on", *_SCORES.values()), rows)
    for listing in listings:
        if listing.fault:
            say(listing.fault)
        for entry in listing.entries:
            if entry.fault:
                say(f"{listing.name}:{entry.version} is broken: {entry.fault}")
        newest = listing.entries[-1]
        if newest.state == "waiting" and not listing.fault:
            command = promote_command(store, listing.name, newest.version)
            say(f"To make {listing.name}:{newest.version} live: {command}")


def print_bundle(bundle: Bundle) -> None:
    manifest, state = bundle.manifest, _state(bundle)
    schema = manifest.model_schema
    say(f"{bundle.name}:{bundle.version}{f' ({state})' if state else ''} in {bundle.path}")
    target = f" of {quote(schema.target)}" if schema.target else ""
    say(f"Returns a prediction{target}{', with an interval' if manifest.intervals else ''}.")
    say("")
    rows = [(f.name, f.kind, _values(f), _absence(f)) for f in schema.features]
    print_table(("feature", "kind", "values", "missing"), rows)
    metrics = manifest.metrics
    scored = {part: metrics[part] for part in _PARTS if part in metrics}
    scored |= {f"baseline: {name}": found for name, found in metrics.get("baselines", {}).items()}
    if scored:
        say("")
        print_table(("scores", *_SCORES.values()), [(k, *_figures(v)) for k, v in scored.items()])
    if (found := metrics.get("intervals", {})).get("coverage") is not None:
        say(
            f"The {found['nominal'] * 100:g}% intervals held {found['coverage']:.1%} of the test "
            f"rows, with a mean width of {figure(found['width'])}."
        )
    say("")
    for key, value in manifest.provenance.items():
        if isinstance(value, str | int | float):
            say(f"{key}: {value}")
    if REPORT in manifest.checksums:
        say(f"report: {bundle.path / REPORT}")


def _state(bundle: Bundle) -> str | None:
    """None for a bundle that lies outside a models folder."""
    if not (NAME.fullmatch(bundle.name) and VERSION.fullmatch(bundle.version)):
        return None
    live, _ = inventory.live_or_fault(Store(bundle.path.absolute().parents[1]), bundle.name)
    return inventory.role(int(bundle.version), live)


def _row(listing: Listing, entry: Entry) -> tuple[str, ...]:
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
    part = next((part for part in _PARTS if part in manifest.metrics), None)
    return (created, part, *_figures(manifest.metrics[part])) if part else (created,)


def _figures(scores: dict[str, float | None]) -> list[str]:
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


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (
        Column(heading, justify="right" if heading in _SCORES.values() else "left", overflow="fold")
        for heading in headings
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_inert, row))
    screen = console()
    if not screen.is_terminal:
        screen.width = 1000  # a row stays on one line, for grep
    screen.print(table)


def _inert(text: str) -> str:
    """A name from a user's file cannot move the cursor or retitle the terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
