"""Reading a disk that may never answer, as a stuck mount does not."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from mlpserve.errors import Unavailable

T = TypeVar("T")

STUCK_SECONDS = 10.0
_KEPT_THREADS = 2


class Disk:
    """A read never waits for another, and one that hangs does not keep the process from exiting.

    `ThreadPoolExecutor` gives neither: it has a fixed number of threads, and joins them at exit.
    """

    def __init__(self) -> None:
        self._reads: SimpleQueue[tuple[Future[Any], Callable[..., Any], Any]] = SimpleQueue()
        self._lock, self._idle = threading.Lock(), 0
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}

    def run(self, read: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        with self._lock:
            if not self._idle:
                for _ in range(_KEPT_THREADS):
                    threading.Thread(target=self._work, name="disk", daemon=True).start()
                    self._idle += 1
            self._idle -= 1
        result: Future[T] = Future()
        self._reads.put((result, read, arguments))
        return asyncio.wrap_future(result)

    async def for_request(self, read: Callable[..., T], *arguments: Hashable) -> T:
        """Raises `Unavailable` if the read is stuck. Callers who repeat it share its thread."""
        key = (read, *arguments)
        if key not in self._shared:
            self._shared[key] = self.run(read, *arguments)
            self._shared[key].add_done_callback(lambda _: self._shared.pop(key))
        reading: asyncio.Future[T] = self._shared[key]
        await asyncio.wait([reading], timeout=STUCK_SECONDS)
        if not reading.done():
            raise stuck("the model's files")
        return reading.result()

    def _work(self) -> None:
        while self._take_one():
            pass

    def _take_one(self) -> bool:
        """Returns whether the thread is still wanted."""
        result, read, arguments = self._reads.get()
        wanted, value, failure = result.set_running_or_notify_cancel(), None, None
        try:
            value = read(*arguments) if wanted else None
        except Exception as error:
            failure = error
        with self._lock:  # before the result, so that the reader's next read finds this thread
            kept = self._idle < _KEPT_THREADS
            self._idle += kept
        if wanted:
            result.set_exception(failure) if failure else result.set_result(value)
        return kept


def stuck(what: object) -> Unavailable:
    return Unavailable(f"reading {what} has taken over {STUCK_SECONDS:g} s; is the disk stuck?")
