"""What the models folder holds, and which versions should take traffic as a result."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mlpserve.bundles.store import LIVE, NAME, VERSION, Live, LiveUnknown, Store
from mlpserve.errors import InvalidBundle

Stamp = tuple[tuple[str, int, int], ...]

SETTLE_SECONDS = 5  # without a change, after which a copy is taken to be complete


@dataclass(frozen=True)
class Listing:
    """One model's folder, with the time at which each version was last seen."""

    versions: dict[int, float] = field(default_factory=dict)
    live: Live | None = None
    fault: str | None = None  # why the live version is not known
    readable: bool = True  # False says nothing about what the folder holds
    settling: bool = False  # the fault ends if the folder now stays as it is


def model_names(root: Path) -> set[str] | None:
    """Blocks on the disk, but touches no model's folder. None if the root cannot be read."""
    try:
        return {path.name for path in root.iterdir() if NAME.fullmatch(path.name)}
    except OSError:
        return None


def scan(store: Store, name: str, had_live: bool, now: float) -> Listing:
    """Blocks on the disk. `had_live` is whether the model has ever had a live-version file."""
    folder = store.root / name
    try:
        with os.scandir(folder) as entries:
            versions = {
                int(e.name): now for e in entries if VERSION.fullmatch(e.name) and e.is_dir()
            }
        live = store.written_live(name)
        lone = None if live else store.implied_live(name, versions)
    except (FileNotFoundError, NotADirectoryError):
        return Listing()
    except OSError as error:  # such as a shortage of descriptors, which is no deletion
        return Listing(fault=f"{folder} cannot be read: {error.strerror}", readable=False)
    except InvalidBundle as error:
        return Listing(versions, fault=str(error))
    if not lone:
        return Listing(versions, live)
    # A copy may bring the file last. Only a lone bundle that has stopped changing can do without.
    if had_live:
        return Listing(versions, fault=str(LiveUnknown.at(store, name)))
    changed = max((changed for _, _, changed in stamp(folder)), default=time.time_ns())
    if time.time() - changed / 1e9 < SETTLE_SECONDS:
        fault = f"{folder} has no {LIVE}, and its copy may not be complete yet"
        return Listing(versions, fault=fault, settling=True)
    return Listing(versions)


def stamp(path: Path) -> Stamp:
    """Changes whenever a file under `path` does. Blocks on the disk."""
    try:
        files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
        return tuple(sorted((str(f), (stat := f.stat()).st_size, stat.st_ctime_ns) for f in files))
    except OSError:
        return ()


def remember(before: Listing, seen: Listing, now: float, forget_after: float) -> Listing:
    """Keep what has vanished, and versions for a while: a sync must not move traffic."""
    if not seen.readable:
        return Listing(dict.fromkeys(before.versions, now), before.live, seen.fault)
    versions = {v: last for v, last in before.versions.items() if now - last < forget_after}
    fault = seen.fault if seen.versions else before.fault
    return Listing(
        versions | seen.versions, seen.live or before.live, fault, settling=seen.settling
    )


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
