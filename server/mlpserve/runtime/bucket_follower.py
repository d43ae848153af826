"""Keeping a bucket's mirror fresh while a server follows that mirror as it would any folder."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mlpserve.buckets.mirror import Mirror
from mlpserve.bundles.store import Store
from mlpserve.errors import MlpserveError, Unavailable
from mlpserve.serving.monitoring import logs
from mlpserve.serving.settings import Settings

_START_SECONDS = 5  # how long a server whose cache holds models waits for the bucket


@contextmanager
def following(mirror: Mirror, settings: Settings) -> Iterator[Callable[[], bool]]:
    """One thread serves all workers. Raises only if there is neither a bucket nor a cache.

    Yields a function that tells whether the mirror has fallen out of step with the bucket.
    """
    logs.configure(settings.log_format)
    logs.log("following bucket", bucket=str(mirror.bucket), cache=str(mirror.root))
    cached, follower = Store(mirror.root).names(), _Follower(mirror, settings.poll)
    threading.Thread(target=follower.run, name="bucket", daemon=True).start()
    try:
        if not follower.tried.wait(_START_SECONDS if cached else None):
            logs.log("bucket is slow; starting from the cache", logging.WARNING)
        elif follower.failure and not Store(mirror.root).names():
            raise Unavailable(f"{follower.failure}; the cache has no model to serve meanwhile")
        yield lambda: not follower.in_step
    finally:
        follower.stop.set()


class _Follower:
    def __init__(self, mirror: Mirror, seconds: float) -> None:
        self._mirror, self._seconds = mirror, seconds
        self.tried, self.stop = threading.Event(), threading.Event()
        self.failure: str | None = None
        self.in_step = False  # whether the latest look succeeded

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                self._sync()
                self.in_step = self.failure is None
            except Exception as error:  # one failed look must not end the following
                logs.log_bug(error)
                self.in_step = False
            self.tried.set()
            self.stop.wait(self._seconds)

    def _sync(self) -> None:
        """Logs each trouble when it begins, not at every look."""
        mirror, known = self._mirror, {*self._mirror.faults.items()}
        try:
            mirror.sync()
        except MlpserveError as error:
            if str(error) != self.failure:
                logs.log("bucket unavailable", logging.ERROR, reason=str(error))
            self.failure = str(error)
        else:
            if self.failure:
                logs.log("bucket available", bucket=str(mirror.bucket))
            self.failure = None
        for model, reason in mirror.faults.items() - known:
            name, _, version = model.partition(":")
            logs.log("not mirrored", logging.WARNING, model=name, version=version, reason=reason)
