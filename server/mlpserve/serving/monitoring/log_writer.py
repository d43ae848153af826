"""Writing the log from a thread, so that a reader who stops reading costs only lines."""

import logging
import os
import select
import stat
import threading
import time
from collections import deque
from contextlib import suppress

_STDERR = 2
_HELD_LINES = 8192
_GATHER_SECONDS = 0.005  # a busy server then wakes the thread once for many lines
_FLUSH_SECONDS = 1


class LogWriter(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[bytes] = deque()
        self._waiting = threading.Event()
        # Each count has one writer: callers, who hold the handler's lock, or the thread.
        self._refused = self._accepted = self._failed = self._finished = 0
        _never_block_libraries()
        threading.Thread(target=self._run, name="log", daemon=True).start()

    @property
    def dropped(self) -> int:
        return self._refused + self._failed

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._line(record) if len(self._lines) < _HELD_LINES else None
        except Exception:  # a library's malformed record must not fail a request
            line = None
        if line is None:
            self._refused += 1
            return
        self._accepted += 1
        self._lines.append(line)
        if not self._waiting.is_set():
            self._waiting.set()

    def flush(self) -> None:
        """Called at exit, which a blocked log may only delay."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._finished < self._accepted and time.monotonic() < deadline:
            time.sleep(_GATHER_SECONDS)

    def _line(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode(errors="replace")

    def _run(self) -> None:
        reported = 0
        while self._waiting.wait():
            self._waiting.clear()
            while self._lines:
                # A pipe takes this much in one piece, so workers' lines never mix.
                lines = [self._lines.popleft()]
                size = len(lines[0])
                while self._lines and (size := size + len(self._lines[0])) <= select.PIPE_BUF:
                    lines.append(self._lines.popleft())
                self._failed += 0 if _write(b"".join(lines)) else len(lines)
                self._finished += len(lines)
            if (dropped := self.dropped) > reported:
                notice = {"msg": "log lines dropped", "levelname": "WARNING"}
                record = logging.makeLogRecord(notice | {"fields": {"lines": dropped - reported}})
                reported = dropped if _write(self._line(record)) else reported
            time.sleep(_GATHER_SECONDS)


def _write(text: bytes) -> bool:
    while text:
        try:
            text = text[os.write(_STDERR, text) :]
        except BlockingIOError:
            select.select([], [_STDERR], [])
        except OSError:  # a full disk, or a reader who left
            return False
    return True


def _never_block_libraries() -> None:
    """grpcio and onnxruntime write to standard error themselves, and would wait on a full pipe.

    Linux can open the pipe anew, so that the other processes that share it are not affected.
    """
    with suppress(OSError):
        if stat.S_ISFIFO(os.fstat(_STDERR).st_mode):
            own = os.open(f"/proc/self/fd/{_STDERR}", os.O_WRONLY | os.O_NONBLOCK)
            os.dup2(own, _STDERR)
            os.close(own)
