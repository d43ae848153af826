"""What the models folder holds, and which versions should take traffic as a result."""

import math
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mlpserve.bundles.store import Live, Store
from mlpserve.errors import InvalidBundle

Stamp = tuple[tuple[str, int, int], ...]


@dataclass(frozen=True)
class Listing:
    """One model's folder, with the time at which each part of it was last seen."""

    versions: dict[int, float] = field(default_factory=dict)
    live: Live | None = None
    live_seen: float = -math.inf
    fault: str | None = None  # why the live-version file cannot be read


def scan(store: Store, now: float) -> dict[str, Listing] | None:
    """Blocks on the disk. None if the models folder itself is away."""
    listings = {}
    for name in store.names():
        versions = dict.fromkeys(store.versions(name), now)
        try:
            live = store.written_live(name)
            listings[name] = Listing(versions, live, now if live else -math.inf)
        except InvalidBundle as error:
            listings[name] = Listing(versions, fault=str(error))
    return listings if store.root.is_dir() else None


def stamp(path: Path) -> Stamp:
    """Changes whenever a file of the bundle does. Blocks on the disk."""
    try:
        files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
        return tuple(sorted((str(f), (stat := f.stat()).st_size, stat.st_ctime_ns) for f in files))
    except OSError:
        return ()


def remember(before: Listing, now: Listing, forget_before: float) -> Listing:
    """Keep what has only just vanished: a sync or a remount must not move traffic."""
    versions = {v: seen for v, seen in before.versions.items() if seen > forget_before}
    holder = before if now.live is None and before.live_seen > forget_before else now
    return Listing(versions | now.versions, holder.live, holder.live_seen, now.fault)


def choose_live(listing: Listing, serving: int | None, refused: Collection[int]) -> int | None:
    """The version that should be live, given the one that is and those known to be broken.

    A version that was never promoted is never chosen in place of a broken one.
    """
    if listing.fault:
        return serving
    if listing.live is None:
        wanted = sorted(listing.versions, reverse=True)
    elif listing.live.version is None:
        return None
    else:
        wanted = [listing.live.version, *([serving] if serving else listing.live.previous)]
    return next((v for v in wanted if v == serving or v not in refused), serving)
