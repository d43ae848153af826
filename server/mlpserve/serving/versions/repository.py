"""The loaded versions, kept in step with the models folder."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from mlpserve.bundles.bundle import Bundle
from mlpserve.bundles.store import VERSION, Store
from mlpserve.errors import (
    DeviceUnavailable,
    InvalidBundle,
    MlpserveError,
    ModelNotFound,
    Unavailable,
    nearest,
    quote,
)
from mlpserve.inference.placement import Workload
from mlpserve.inference.predictor import Predictor
from mlpserve.protocol.fast_json import NamedRows
from mlpserve.serving.batcher import Batcher
from mlpserve.serving.monitoring.logs import log, log_bug
from mlpserve.serving.monitoring.metrics import Metrics
from mlpserve.serving.monitoring.observer import BatchObserver, Record
from mlpserve.serving.settings import Settings
from mlpserve.serving.versions.listing import Listing, Stamp, choose_live, remember, scan, stamp

_RETRY_SECONDS = 60
_KEEP_METRICS_SECONDS = 600


class Served:
    """A loaded version. It lives until the last request that holds it is answered."""

    def __init__(
        self,
        predictor: Predictor,
        settings: Settings,
        metrics: Metrics,
        record: Record | None = None,
    ) -> None:
        self.predictor = predictor
        self.observer = BatchObserver(predictor.bundle, metrics, settings.drift_rows, record)
        self.batcher = Batcher(predictor, settings, self.observer, asyncio.get_running_loop())
        self.validator, self.bundle = predictor.validator, predictor.bundle
        self.name, self.version = self.bundle.name, self.bundle.version
        self.outputs = self.bundle.manifest.outputs
        self.named_rows = NamedRows(self.validator)
        self.last_used = time.monotonic()
        self._probe: Future[None] | None = None

    @property
    def fault(self) -> str | None:
        return self.predictor.engine.fault

    def probe(self) -> None:
        """Try a failing device again: while it fails readiness, no request comes to do so."""
        if self.fault and (self._probe is None or self._probe.done()):
            engine = self.predictor.engine
            self._probe = engine.thread.submit(self.predictor.check, engine)


@dataclass(frozen=True)
class Attempt:
    """One try at loading a version: the state of its files, and why it was refused, if it was."""

    stamp: Stamp
    time: float
    refusal: MlpserveError | None
    transient: bool  # the cause may end by itself, as with a full GPU or a failed read


@dataclass
class ServedModel:
    listing: Listing = field(default_factory=Listing)
    live: Served | None = None
    canary: Served | None = None
    share: float = 0
    loaded: dict[str, Served] = field(default_factory=dict)
    attempts: dict[int, Attempt] = field(default_factory=dict)

    @property
    def refused(self) -> dict[int, MlpserveError]:
        """Versions that failed to load, and have no earlier copy in memory."""
        return {
            version: attempt.refusal
            for version, attempt in self.attempts.items()
            if attempt.refusal and str(version) not in self.loaded
        }

    def role(self, served: Served) -> str:
        return "live" if served is self.live else "canary" if served is self.canary else "spare"


class Repository:
    """Disk and loading work runs on one thread of its own; the state changes only on the loop."""

    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        worker: int = 0,
        recorder: Callable[[Bundle], Record] | None = None,
    ) -> None:
        self._settings, self._metrics, self._recorder = settings, metrics, recorder
        rows = min(settings.max_batch_rows, settings.max_request_rows)
        self._workload = Workload(rows, worker=worker, gpu_memory_mb=settings.gpu_memory_mb)
        self._store = Store(settings.models)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="loader")
        self._lock = asyncio.Lock()
        self._unloaded: dict[tuple[str, str], float] = {}
        self.entries: dict[str, ServedModel] = {}

    def loaded(self, name: str, version: str) -> Served | None:
        """The version that should answer, if it is in memory. No version means live or canary."""
        entry = self.entries.get(name)
        if entry is None:
            return None
        if not version:
            return entry.canary if entry.share and random.random() < entry.share else entry.live
        if served := entry.loaded.get(version):
            served.last_used = time.monotonic()
        return served

    def entry(self, name: str) -> ServedModel:
        if name not in self.entries:
            hint = nearest(name, self.entries)
            raise ModelNotFound(f"there is no model {quote(name)}{hint}")
        return self.entries[name]

    async def acquire(self, name: str, version: str) -> Served:
        """Like `loaded`, but loads a version that is asked for by number."""
        if served := self.loaded(name, version):
            return served
        entry = self.entry(name)
        if not version:
            held_back = entry.listing.live and not entry.listing.live.version
            pending = "none has been promoted" if held_back else "it is loading"
            reason = entry.listing.fault or next(iter(entry.refused.values()), pending)
            raise Unavailable(f"model {quote(name)} has no live version: {reason}")
        if not VERSION.fullmatch(version) or int(version) not in entry.listing.versions:
            raise ModelNotFound(f"model {quote(name)} has no version {quote(version)}")
        # Shielded, so that a caller who gives up does not waste the load for the next.
        if served := await asyncio.shield(self._load_spare(name, entry, int(version))):
            return served
        raise Unavailable(f"version {version} was refused: {entry.refused.get(int(version))}")

    async def start(self) -> None:
        """Load what should be live. Raises only if a GPU was asked for and cannot be used."""
        await self.refresh()
        for entry in self.entries.values():
            for refusal in entry.refused.values():
                if isinstance(refusal, DeviceUnavailable):
                    raise refusal

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(self._settings.poll)
            try:
                await self.refresh()
            except Exception as error:  # one failed scan must not end the watch
                log_bug(error)

    async def refresh(self) -> None:
        now = time.monotonic()
        tried = [(name, v) for name, entry in self.entries.items() for v in entry.attempts]
        listings, stamps = await asyncio.wrap_future(self._thread.submit(self._scan, tried, now))
        if listings is None:
            return
        for name in sorted(listings.keys() | self.entries.keys()):
            entry = self.entries.setdefault(name, ServedModel())
            seen = listings.get(name, Listing())
            if seen.fault and seen.fault != entry.listing.fault:
                log("live version unknown", logging.ERROR, model=name, reason=seen.fault)
            entry.listing = remember(entry.listing, seen, now - self._settings.forget_after)
            for served in entry.loaded.values():
                served.probe()
            async with self._lock:
                await self._reload_changed(name, entry, stamps)
                await self._route(name, entry)
        async with self._lock:
            self._evict()
        for key, since in [*self._unloaded.items()]:
            if now - since > _KEEP_METRICS_SECONDS:
                self._metrics.forget(*key)
                del self._unloaded[key]

    def _scan(
        self, tried: list[tuple[str, int]], now: float
    ) -> tuple[dict[str, Listing] | None, dict[tuple[str, int], Stamp]]:
        return scan(self._store, now), {key: stamp(self._store.path(*key)) for key in tried}

    async def _reload_changed(
        self, name: str, entry: ServedModel, stamps: dict[tuple[str, int], Stamp]
    ) -> None:
        """Try again where files changed: a copy has finished, or a number was used anew."""
        for version, attempt in [*entry.attempts.items()]:
            current = stamps.get((name, version))
            if not current:
                continue
            overdue = attempt.transient and time.monotonic() - attempt.time > _RETRY_SECONDS
            if current != attempt.stamp or overdue:
                await self._load(name, entry, version)

    async def _route(self, name: str, entry: ServedModel) -> None:
        listing = entry.listing
        before = (entry.live, entry.canary, entry.share)
        live = canary = None
        serving = int(entry.live.version) if entry.live else None
        while listing.versions and not live:
            version = choose_live(listing, serving, entry.refused)
            if version is None:
                break
            live = entry.loaded.get(str(version)) or await self._load(name, entry, version)
        trial = listing.live.canary if listing.live and live else None
        if trial and trial.version in listing.versions and trial.version not in entry.refused:
            loaded = entry.loaded.get(str(trial.version))
            canary = loaded or await self._load(name, entry, trial.version)
        entry.live, entry.canary = live, canary
        entry.share = trial.share if trial and canary else 0
        if live and before != (live, canary, entry.share):
            trying = {"canary": canary.version, "share": entry.share} if canary else {}
            newest = max(listing.versions)
            waiting = {"newest": str(newest)} if newest > int(live.version) else {}
            log("live", logging.INFO, model=name, version=live.version, **trying, **waiting)
            if before[0]:
                before[0].last_used = time.monotonic()  # the likeliest to be wanted again
        for version in entry.attempts.keys() - listing.versions.keys():
            served = entry.loaded.get(str(version))
            if served and entry.role(served) == "spare":
                self._unload(entry, served)
            elif not served and not (listing.live and version in listing.live.named):
                del entry.attempts[version]
        if not listing.versions:
            del self.entries[name]

    async def _load_spare(self, name: str, entry: ServedModel, version: int) -> Served | None:
        async with self._lock:
            if str(version) not in entry.loaded and version not in entry.refused:
                await self._load(name, entry, version)
            served = entry.loaded.get(str(version))
            self._evict()
            return served

    async def _load(self, name: str, entry: ServedModel, version: int) -> Served | None:
        attempt, predictor = await asyncio.wrap_future(
            self._thread.submit(self._open, name, version)
        )
        entry.attempts[version] = attempt
        self._metrics.series("reloads", name, "loaded" if predictor else "refused")[0] += 1
        labels = {"model": name, "version": str(version)}
        if predictor is None:
            log("refused", logging.ERROR, **labels, reason=str(attempt.refusal))
            return None
        device = predictor.device
        timings = {"cpu_ms": device.cpu_ms, "cuda_ms": device.cuda_ms} if device.timed_rows else {}
        log("loaded", logging.INFO, **labels, device=device.name, reason=device.reason, **timings)
        self._unloaded.pop((name, str(version)), None)
        record = self._recorder(predictor.bundle) if self._recorder else None
        served = Served(predictor, self._settings, self._metrics, record)
        entry.loaded[str(version)] = served
        return served

    def _open(self, name: str, version: int) -> tuple[Attempt, Predictor | None]:
        settings, files = self._settings, stamp(self._store.path(name, version))
        predictor, refusal, transient = None, None, False
        try:
            bundle = self._store.open(name, version)
            predictor = Predictor(
                bundle,
                settings.device,
                settings.max_request_rows,
                self._workload,
                keep_sent=bool(self._recorder),
            )
        except MlpserveError as error:
            refusal = type(error)(str(error))  # without the traceback, which holds the graph
            transient = _is_transient(error)
        except Exception as error:
            log_bug(error)
            refusal = InvalidBundle(f"{name}:{version} could not be loaded: {error!r}")
        return Attempt(files, time.monotonic(), refusal, transient), predictor

    def _evict(self) -> None:
        spares = [
            (served, entry)
            for entry in self.entries.values()
            for served in entry.loaded.values()
            if entry.role(served) == "spare"
        ]
        spares.sort(key=lambda pair: pair[0].last_used)
        for served, entry in spares[: -self._settings.spare_versions]:
            self._unload(entry, served)

    def _unload(self, entry: ServedModel, served: Served) -> None:
        del entry.loaded[served.version], entry.attempts[int(served.version)]
        self._unloaded[served.name, served.version] = time.monotonic()
        log("unloaded", model=served.name, version=served.version)


def _is_transient(refusal: MlpserveError) -> bool:
    cause = refusal.__cause__
    unread = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
    return unread or isinstance(refusal, DeviceUnavailable)
