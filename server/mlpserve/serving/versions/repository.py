"""The loaded versions, kept in step with the models folder."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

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
from mlpserve.serving.disk import STUCK_SECONDS, Disk, stuck
from mlpserve.serving.monitoring.logs import log, log_bug
from mlpserve.serving.monitoring.metrics import Metrics
from mlpserve.serving.monitoring.observer import BatchObserver, Record
from mlpserve.serving.settings import Settings
from mlpserve.serving.versions.checksums import Checksums
from mlpserve.serving.versions.listing import (
    SETTLE_SECONDS,
    Listing,
    Stamp,
    choose_live,
    model_names,
    remember,
    scan,
    stamp,
)

_RETRY_SECONDS = 60
_TURN_SECONDS = 0.25  # that the other models wait for a slow look at one model's folder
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


@dataclass(frozen=True)
class Loading:
    task: asyncio.Task[None]
    settled: asyncio.Future[Served | None]  # once the load has ended, or is stuck


@dataclass
class ServedModel:
    listing: Listing = field(default_factory=Listing)
    live: Served | None = None
    canary: Served | None = None
    share: float = 0
    loaded: dict[str, Served] = field(default_factory=dict)
    attempts: dict[int, Attempt] = field(default_factory=dict)
    loading: dict[int, Loading] = field(default_factory=dict)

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
    """The state changes only on the loop.

    Each model's folder and each version's files are read apart, so a read that hangs holds up
    nothing else. Sessions are then built one at a time, on a thread that never reads the disk.
    """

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
        self._scans: dict[str, asyncio.Task[None]] = {}
        self._had_live: set[str] = set()
        self.disk, self.checksums = Disk(), Checksums()
        self.looked = time.monotonic()  # when the watch last came round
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
        number = int(version)
        # Shielded, so that a caller who gives up does not waste the load for the next.
        if number not in entry.refused and (
            served := await asyncio.shield(self._loading(name, entry, number).settled)
        ):
            return served
        raise Unavailable(f"version {version} was refused: {entry.refused.get(number)}")

    async def start(self) -> None:
        """Load what should be live. Raises only if a GPU was asked for and cannot be used."""
        await self.refresh()
        if any(entry.listing.settling for entry in self.entries.values()):
            await asyncio.sleep(SETTLE_SECONDS)
            await self.refresh()
        for entry in self.entries.values():
            for refusal in entry.refused.values():
                if isinstance(refusal, DeviceUnavailable):
                    raise refusal

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(self._settings.poll)
            try:
                await self._look()
            except Exception as error:  # one failed scan must not end the watch
                log_bug(error)

    async def refresh(self) -> None:
        """Look at the folder, and wait for the loads that follow, unless they are stuck."""
        with suppress(TimeoutError):
            async with asyncio.timeout(STUCK_SECONDS):
                await self._look()
                if self._scans:
                    await asyncio.wait(self._scans.values())
        while pending := [
            loading.settled
            for entry in self.entries.values()
            for loading in entry.loading.values()
            if not loading.settled.done()
        ]:
            await asyncio.wait(pending)

    async def _look(self) -> None:
        for entry in self.entries.values():
            for served in entry.loaded.values():
                served.probe()
        names = await self.disk.run(model_names, self._store.root)
        for name in () if names is None else sorted(names | self.entries.keys()):
            if name not in self._scans:
                self._scans[name] = asyncio.create_task(self._follow(name))
                await asyncio.wait([self._scans[name]], timeout=_TURN_SECONDS)
        self.looked = time.monotonic()
        for key, since in [*self._unloaded.items()]:
            if self.looked - since > _KEEP_METRICS_SECONDS:
                self._metrics.forget(*key)
                del self._unloaded[key]

    async def _follow(self, name: str) -> None:
        """Bring one model in step with its folder."""
        patience = STUCK_SECONDS
        try:
            while True:
                tried = dict(self.entries[name].attempts) if name in self.entries else {}
                scanning = self.disk.run(self._scan, name, [*tried])
                await asyncio.wait([scanning], timeout=patience)
                if scanning.done():
                    return self._update(name, tried, *scanning.result())
                fault = str(stuck(self._store.root / name))
                self._update(name, {}, Listing(fault=fault, readable=False), {})
                patience *= 2  # each try that hangs keeps a thread
        except Exception as error:
            log_bug(error)
        finally:
            del self._scans[name]

    def _scan(self, name: str, tried: list[int]) -> tuple[Listing, dict[int, Stamp]]:
        listing = scan(self._store, name, name in self._had_live, time.monotonic())
        return listing, {version: stamp(self._store.path(name, version)) for version in tried}

    def _update(
        self, name: str, tried: dict[int, Attempt], seen: Listing, stamps: dict[int, Stamp]
    ) -> None:
        if not (seen.versions or name in self.entries):
            return
        entry, now = self.entries.setdefault(name, ServedModel()), time.monotonic()
        if seen.fault and seen.fault != entry.listing.fault:
            log("live version unknown", logging.ERROR, model=name, reason=seen.fault)
        if seen.live:
            self._had_live.add(name)
        entry.listing = remember(entry.listing, seen, now, self._settings.forget_after)
        for version, attempt in tried.items():
            if attempt is not entry.attempts.get(version) or not stamps[version]:
                continue
            changed, loading = stamps[version] != attempt.stamp, entry.loading.get(version)
            if changed and loading and loading.settled.done():  # stuck on files that are gone
                entry.loading.pop(version).task.cancel()
            if changed or (attempt.transient and now - attempt.time > _RETRY_SECONDS):
                self._loading(name, entry, version)
        self._route(name, entry)

    def _route(self, name: str, entry: ServedModel) -> None:
        """Send traffic to the right versions. One that is not loaded yet starts to load."""

        def available(version: int) -> Served | None:
            if not (served := entry.loaded.get(str(version))):
                self._loading(name, entry, version)
            return served

        listing, before = entry.listing, (entry.live, entry.canary, entry.share)
        serving = int(entry.live.version) if entry.live else None
        wanted = choose_live(listing, serving, entry.refused) if listing.versions else None
        live, canary = available(wanted) or entry.live if wanted else None, None
        trial = listing.live.canary if listing.live and live else None
        if trial and trial.version in listing.versions and trial.version not in entry.refused:
            canary = available(trial.version)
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
        if before[:2] != (live, canary):
            self._evict()

    def _loading(self, name: str, entry: ServedModel, version: int) -> Loading:
        if version not in entry.loading:
            settled = asyncio.get_running_loop().create_future()
            task = asyncio.create_task(self._load(name, entry, version, settled))
            entry.loading[version] = Loading(task, settled)
        return entry.loading[version]

    async def _load(
        self, name: str, entry: ServedModel, version: int, settled: asyncio.Future[Served | None]
    ) -> None:
        """A version that is in memory already stays as it is: its files are only checked."""
        path, labels = self._store.path(name, version), {"model": name, "version": str(version)}
        files: Stamp = ()

        def conclude(refusal: MlpserveError | None, transient: bool = False) -> None:
            entry.attempts[version] = Attempt(files, time.monotonic(), refusal, transient)
            if refusal:
                self._metrics.series("reloads", name, "refused")[0] += 1
                log("refused", logging.ERROR, **labels, reason=str(refusal))
            if not settled.done():
                settled.set_result(entry.loaded.get(str(version)))
            if self.entries.get(name) is entry:
                self._route(name, entry)
                self._evict()

        loop, refusal, transient = asyncio.get_running_loop(), None, False
        overdue = loop.call_later(STUCK_SECONDS, conclude, stuck(path))  # and the read goes on
        try:
            files = await self.disk.run(stamp, path)
            bundle, graph = await self.disk.run(_read, path)
            overdue.cancel()
            self.checksums.check(bundle)
            if str(version) not in entry.loaded:
                predictor = await loop.run_in_executor(self._thread, self._build, bundle, graph)
                self.checksums.keep(bundle)
                entry.loaded[str(version)] = self._serve(predictor)
        except MlpserveError as error:
            refusal = type(error)(str(error))  # without the traceback, which holds the graph
            transient = _is_transient(error)
        except Exception as error:
            log_bug(error)
            refusal = InvalidBundle(f"{name}:{version} could not be loaded: {error!r}")
        finally:
            overdue.cancel()
        del entry.loading[version]
        conclude(refusal, transient)

    def _build(self, bundle: Bundle, graph: bytes) -> Predictor:
        device, most = self._settings.device, self._settings.max_request_rows
        return Predictor(bundle, device, most, self._workload, bool(self._recorder), graph)

    def _serve(self, predictor: Predictor) -> Served:
        bundle, device = predictor.bundle, predictor.device
        self._metrics.series("reloads", bundle.name, "loaded")[0] += 1
        labels = {"model": bundle.name, "version": bundle.version, "checksum": bundle.checksum}
        timings = {"cpu_ms": device.cpu_ms, "cuda_ms": device.cuda_ms} if device.timed_rows else {}
        log("loaded", logging.INFO, **labels, device=device.name, reason=device.reason, **timings)
        self._unloaded.pop((bundle.name, bundle.version), None)
        record = self._recorder(bundle) if self._recorder else None
        return Served(predictor, self._settings, self._metrics, record)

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


def _read(path: Path) -> tuple[Bundle, bytes]:
    bundle = Bundle.open(path)
    return bundle, bundle.graph()


def _is_transient(refusal: MlpserveError) -> bool:
    cause = refusal.__cause__
    unread = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
    return unread or isinstance(refusal, DeviceUnavailable)
