"""Changing which version is live. Each change is checked first, then written in one rename."""

from contextlib import suppress

from pydantic import ValidationError

from mlpserve.bundles.bundle import Bundle
from mlpserve.bundles.inventory import role_of
from mlpserve.bundles.manifest import Manifest
from mlpserve.bundles.store import Canary, Live, LiveUnknown, Store
from mlpserve.errors import InvalidBundle, InvalidInput, ModelNotFound, quote
from mlpserve.features.kinds import Feature
from mlpserve.inference.predictor import Predictor


def promote(store: Store, name: str, version: int, *, force: bool = False) -> Live:
    """Send all traffic to `version`, ending any canary."""
    new = _proven(store, name, version)
    with store.locked(name):
        try:
            live = store.live(name)
        except LiveUnknown:
            live = None
        except InvalidBundle:
            if not force:
                raise
            live = None
        if live and not force:
            _refuse_breaks(store, name, live.version, version, new)
        live = live.promoted(version) if live else Live(version=version)
        store.write_live(name, live)
    return live


def rollback(store: Store, name: str, *, force: bool = False) -> Live:
    """End the canary if there is one, or else return to the version that was live before."""
    _current(store, name)
    with store.locked(name):
        live = _current(store, name)
        if live.canary:
            live = Live(version=live.version, previous=live.previous)
        elif live.previous:
            version, *earlier = live.previous
            old = _proven(store, name, version)
            if not force:
                _refuse_breaks(store, name, live.version, version, old)
            live = Live(version=version, previous=tuple(earlier))
        else:
            raise InvalidInput(f"no version of {quote(name)} was live before {live.version}")
        store.write_live(name, live)
    return live


def canary(store: Store, name: str, version: int, share: float, *, force: bool = False) -> Live:
    """Send `share` of the requests that name no version to `version`."""
    try:
        trial = Canary(version=version, share=share)
    except ValidationError:
        raise InvalidInput("a canary needs a version, and a share above 0 and below 1") from None
    new = _proven(store, name, version)
    with store.locked(name):
        live = _current(store, name)
        if live.version == version:
            raise InvalidInput(f"{name}:{version} is already live")
        if not force:
            _refuse_breaks(store, name, live.version, version, new)
        live = Live(version=live.version, previous=live.previous, canary=trial)
        store.write_live(name, live)
    return live


def go_live(store: Store, bundle: Bundle, asked: bool) -> tuple[bool, tuple[str, ...]]:
    """Promote a new version if `asked`. Returns whether it is live and, if not, the obstacles."""
    if asked:
        with suppress(InvalidInput, InvalidBundle):  # the reasons are gathered below
            promote(store, bundle.name, int(bundle.version))
    if role_of(bundle) == "live":
        return True, ()
    return False, tuple(obstacles(store, bundle.name, bundle.manifest))


def obstacles(store: Store, name: str, new: Manifest) -> list[str]:
    """Why it would take `force` to promote a version with this manifest."""
    try:
        live = store.live(name)
    except LiveUnknown:
        return []
    except InvalidBundle as error:
        return [str(error)]
    return _breaks_of(store, name, live.version, new) if live else []


def breaks(old: Manifest, new: Manifest) -> list[str]:
    """The ways in which a request that works against `old` could fail or change meaning."""
    before, after = old.model_schema, new.model_schema
    found = [f"the output {quote(o)} is gone" for o in old.outputs if o not in new.outputs]
    found += [f"the feature {quote(n)} is gone" for n in before.names if n not in after.names]
    found += [f"the feature {quote(n)} is new" for n in after.names if n not in before.names]
    if before.names == after.names:
        for was, now in zip(before.features, after.features, strict=True):
            found += [f"{quote(was.name)} {change}" for change in _narrowings(was, now)]
    elif set(before.names) == set(after.names):
        found.append("the features are in another order")
    if before.target and after.target and before.target != after.target:
        found.append(f"it predicts {quote(after.target)}, not {quote(before.target)}")
    gone = before.ignored - after.ignored - {*after.names}
    return found + [f"the ignored key {quote(key)} would be refused" for key in sorted(gone)]


def _narrowings(was: Feature, now: Feature) -> list[str]:
    if was.kind != now.kind:
        return [f"is a {now.kind}, not a {was.kind}"]
    return was.narrowings(now)  # type: ignore[arg-type]


def _current(store: Store, name: str) -> Live:
    if (live := store.live(name)) and live.version:
        return live
    raise ModelNotFound(f"no version of {quote(name)} in {store} is live")


def _proven(store: Store, name: str, version: int) -> Manifest:
    return Predictor(store.open(name, version)).bundle.manifest


def _breaks_of(store: Store, name: str, live: int | None, new: Manifest) -> list[str]:
    try:
        return breaks(_proven(store, name, live), new) if live else []
    except (InvalidBundle, ModelNotFound):
        return []  # replacing a broken version is the way out, and must not be blocked


def _refuse_breaks(store: Store, name: str, live: int | None, version: int, new: Manifest) -> None:
    if found := _breaks_of(store, name, live, new):
        more = f" (and {len(found) - 5} more)" if len(found) > 5 else ""
        raise InvalidInput(
            f"{name}:{version} would break callers of {name}:{live}: {'; '.join(found[:5])}{more}. "
            f"To go ahead, run the `mlpserve models` command with --force."
        )
