"""The thread that keeps the records folder within its age and size."""

import logging
import threading
import time
from pathlib import Path

from mlpserve.records.retention import sweep
from mlpserve.serving.monitoring import logs

_SWEEP_SECONDS = 60
_SWEEP_GROWTH = 0.02  # of the size limit: after writing so much, a worker sweeps at once
_HEADROOM = 0.1  # of the size limit, for what is written between sweeps


class Expiry:
    def __init__(self, root: Path, max_seconds: float, max_bytes: float) -> None:
        self._root, self._max_seconds, self._max_bytes = root, max_seconds, max_bytes
        self._grown, self._wake = 0, threading.Event()
        threading.Thread(target=self._run, name="expiry", daemon=True).start()

    def wrote(self, size: int) -> None:
        """Any thread may call it. A count that is lost in a race only delays one sweep."""
        self._grown += size
        if self._grown > _SWEEP_GROWTH * self._max_bytes:
            self._wake.set()

    def _run(self) -> None:
        pause = min(_SWEEP_SECONDS, max(self._max_seconds / 10, 0.1))
        age, size = self._max_seconds - pause, self._max_bytes * (1 - _HEADROOM)
        while True:
            self._wake.clear()
            self._grown = 0
            try:
                sweep(self._root, age, size, time.time())
            except OSError as error:
                logs.log("records not expired", logging.ERROR, reason=str(error))
            self._wake.wait(pause)
