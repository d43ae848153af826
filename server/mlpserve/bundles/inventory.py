"""What a models folder holds, and the state of each version. Nothing here writes."""

from dataclasses import dataclass
from typing import Literal

from mlpserve.bundles.bundle import Bundle
from mlpserve.bundles.manifest import Manifest
from mlpserve.bundles.store import NAME, VERSION, Live, Store
from mlpserve.errors import InvalidBundle, ModelNotFound
from mlpserve.inference.predictor import Predictor

Role = Literal["live", "canary", "waiting", "earlier"]


@dataclass(frozen=True)
class VersionState:
    version: int
    role: Role
    manifest: Manifest | None  # None if the version is broken
    fault: str | None = None

    @property
    def state(self) -> str:
        return "broken" if self.fault else self.role


@dataclass(frozen=True)
class ModelState:
    name: str
    live: Live | None
    fault: str | None  # why the live version is not known
    entries: tuple[VersionState, ...]


def listing(store: Store, name: str) -> ModelState:
    """Every version, and any that should be taking traffic but is gone from the disk."""
    live, fault = _live_or_fault(store, name)
    versions = {*store.versions(name)}
    if live and live.version:
        versions |= {live.version, live.canary.version if live.canary else live.version}
    return ModelState(
        name, live, fault, tuple(_entry(store, name, v, live) for v in sorted(versions))
    )


def role_of(bundle: Bundle) -> Role | None:
    """None for a bundle that lies outside a models folder."""
    if not (NAME.fullmatch(bundle.name) and VERSION.fullmatch(bundle.version)):
        return None
    live, _ = _live_or_fault(Store(bundle.path.absolute().parents[1]), bundle.name)
    return _role(int(bundle.version), live)


def _live_or_fault(store: Store, name: str) -> tuple[Live | None, str | None]:
    try:
        return store.live(name), None
    except InvalidBundle as error:
        return None, str(error)


def _entry(store: Store, name: str, version: int, live: Live | None) -> VersionState:
    """A version is broken unless it loads and answers its check rows, as a server requires."""
    try:
        manifest = Predictor(store.open(name, version)).bundle.manifest
    except (InvalidBundle, ModelNotFound) as error:
        return VersionState(version, _role(version, live), None, str(error))
    return VersionState(version, _role(version, live), manifest)


def _role(version: int, live: Live | None) -> Role:
    if live is None or live.version is None:
        return "waiting"
    if live.canary and version == live.canary.version:
        return "canary"
    if version == live.version:
        return "live"
    return "waiting" if version > live.version else "earlier"
