"""Live accuracy in a worker: one computation at a time, whose result is kept until files change."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar

import orjson

from mlpserve.bundles.manifest import Manifest
from mlpserve.errors import Unavailable
from mlpserve.records.layout import ModelRecords, names_in
from mlpserve.serving.monitoring.metrics import Snapshot

Json = dict[str, Any]
_T = TypeVar("_T")

_LONGEST_SECONDS = 600
_ENVIRONMENT = {
    **dict.fromkeys(("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # glibc then reuses each chunk's memory, where it would take fresh pages from the kernel.
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**25)),
}
_GAUGES = ("rows", "rmse", "mae", "bias", "coverage")


@dataclass(frozen=True)
class _Computed:
    reports: dict[str, Json]  # by version
    manifests: Mapping[str, Manifest]
    listing: int  # a hash of the files' names, taken before they were read
    checked: float  # when the listing was last found to be current

    def covers(self, manifests: Mapping[str, Manifest]) -> bool:
        return all(self.manifests.get(version) is one for version, one in manifests.items())


class LiveAccuracy:
    def __init__(self, window: int) -> None:
        self._window, self._turn = window, asyncio.Lock()
        self._computed: dict[str, _Computed] = {}
        self._process: subprocess.Popen[bytes] | None = None

    async def reports(self, records: ModelRecords, manifests: Mapping[str, Manifest]) -> Json:
        """By version, from the files as they are now. Callers that wait share the next result."""
        asked = monotonic()
        async with self._turn:
            known = self._computed.get(records.name)
            known = known if known and known.covers(manifests) else None
            if not known or known.checked < asked:
                known = await _on_thread(lambda: self._compute(records, manifests, known))
                self._computed[records.name] = known
            return known.reports

    def gauges(self, name: str, version: str) -> Snapshot:
        """From the latest result. Scores are left out while there are too few rows to judge."""
        known = self._computed.get(name)
        if not (known and (report := known.reports.get(version))):
            return {}
        values = {"rows": report["rows"], "degraded": int(report["status"] == "degraded")}
        if report["status"] != "too_few_rows":
            values |= {key: report[key] for key in _GAUGES}
        values["expected_rmse"] = report["expected"]["rmse"]
        found: Snapshot = {("actuals_unmatched", name): [report["unmatched"]]}
        for key, value in values.items():
            if value is not None:
                found[f"accuracy_{key}", name, version] = [value]
        return found

    def forget(self, name: str) -> None:
        self._computed.pop(name, None)

    def close(self) -> None:
        if self._process:
            self._process.kill()

    def _compute(
        self, records: ModelRecords, manifests: Mapping[str, Manifest], known: _Computed | None
    ) -> _Computed:
        checked = monotonic()
        try:
            # With no actual values, new predictions change nothing.
            folders = records.folders() if names_in(records.actuals) else []
            listing = hash(frozenset(name for folder in folders for name in names_in(folder)))
            if known and known.listing == listing:
                return _Computed(known.reports, known.manifests, listing, checked)
            reply = self._run(records, manifests)
        except (OSError, subprocess.SubprocessError) as error:
            reply = {"error": str(error)}
        if "error" in reply:
            raise Unavailable(f"the accuracy cannot be computed: {reply['error']}")
        return _Computed(reply["reports"], manifests, listing, checked)

    def _run(self, records: ModelRecords, manifests: Mapping[str, Manifest]) -> Json:
        fields = {
            v: orjson.Fragment(one.model_dump_json(by_alias=True)) for v, one in manifests.items()
        }
        asked = {"root": str(records.root), "name": records.name, "window": self._window}
        command = [sys.executable, "-P", "-m", "mlpserve.records.accuracy_process"]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | _ENVIRONMENT
        ) as self._process:
            process = self._process
            try:
                reply, said = process.communicate(
                    orjson.dumps(asked | {"manifests": fields}), _LONGEST_SECONDS
                )
            finally:
                process.kill()
        if process.returncode:
            # A traceback's last line starts with the exception's type. The rest may quote a row.
            kind = said.decode(errors="replace").strip().rpartition("\n")[2].partition(":")[0]
            return {"error": f"its process ended with status {process.returncode} {kind}".strip()}
        found: Json = orjson.loads(reply)
        return found


def _on_thread(work: Callable[[], _T]) -> asyncio.Future[_T]:
    done: Future[_T] = Future()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(work())
            except Exception as error:
                done.set_exception(error)

    threading.Thread(target=run, name="accuracy", daemon=True).start()
    return asyncio.wrap_future(done)
