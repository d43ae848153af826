"""Bundles and their states, as `--json` prints them."""

from typing import Any

from mlpserve.bundles import inventory
from mlpserve.bundles.bundle import Bundle
from mlpserve.bundles.store import Live


def of_live(name: str, live: Live | None) -> dict[str, Any]:
    return {
        "name": name,
        "live": str(live.version) if live and live.version else None,
        "canary": {"version": str(live.canary.version), "share": live.canary.share}
        if live and live.canary
        else None,
    }


def of_listing(listing: inventory.ModelState) -> dict[str, Any]:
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
    return of_live(listing.name, listing.live) | {"error": listing.fault, "versions": versions}


def of_bundle(bundle: Bundle) -> dict[str, Any]:
    manifest = bundle.manifest
    return {
        "name": bundle.name,
        "version": bundle.version,
        "path": str(bundle.path),
        "state": inventory.role_of(bundle),
        "target": manifest.model_schema.target,
        "features": [feature.model_dump() for feature in manifest.model_schema.features],
        "outputs": manifest.outputs,
        "bounds": [bound.model_dump() for bound in manifest.bounds],
        "metrics": manifest.metrics,
        "provenance": manifest.provenance,
        "files": sorted(manifest.checksums),
    }
