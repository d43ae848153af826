"""Structured logs on standard error. They never hold a feature's value."""

import logging
import re
import secrets
import sys
import time
import traceback
from datetime import UTC, datetime
from itertools import count

import orjson

from mlpserve.serving.monitoring.log_writer import LogWriter
from mlpserve.serving.monitoring.metrics import Snapshot

_logger = logging.getLogger("mlpserve")
_FAILURES_A_SECOND = 20
_SAFE_ID = re.compile(r"[\w.:=/+-]{1,128}", re.ASCII)
new_ids = map(f"{secrets.token_hex(10)}%012x".__mod__, count())  # quicker than random ones


def configure(form: str) -> None:
    handler = LogWriter()
    text = form == "text" or (form == "auto" and sys.stderr.isatty())
    handler.setFormatter(_Formatter(text))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


def snapshot() -> Snapshot:
    writers = [one for one in logging.root.handlers if isinstance(one, LogWriter)]
    return {("log_lines_dropped",): [sum(writer.dropped for writer in writers)]}


def log(event: str, level: int = logging.INFO, **fields: object) -> None:
    _logger.log(level, event, extra={"fields": fields})


def log_bug(error: BaseException) -> None:
    _logger.error("internal error", exc_info=error)


def request_id(sent: str | None) -> str:
    """The caller's id if it is safe to repeat in a header and a log, else a new one."""
    return sent if sent and _SAFE_ID.fullmatch(sent) else next(new_ids)


class FailureLog:
    """Logs failed requests, but only so many a second: under overload, logging would add to it."""

    def __init__(self) -> None:
        self._second = self._seen = self._skipped = 0

    def has_room(self) -> bool:
        """Count a failure, and say whether to `write` it."""
        second = int(time.monotonic())
        self._seen = self._seen + 1 if second == self._second else 1
        self._second = second
        self._skipped += self._seen > _FAILURES_A_SECOND
        return self._seen <= _FAILURES_A_SECOND

    def write(self, level: int, **fields: object) -> None:
        if self._skipped:
            fields["failures_not_logged"], self._skipped = self._skipped, 0
        log("request", level, **fields)


class _Formatter(logging.Formatter):
    def __init__(self, text: bool) -> None:
        super().__init__()
        self._text = text

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info and record.exc_info[0]:
            # An exception's message may quote the input, so only its type and place are kept.
            fields["error"] = record.exc_info[0].__name__
            frames = traceback.extract_tb(record.exc_info[2])
            fields["trace"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        moment = datetime.fromtimestamp(record.created, UTC)
        level, event = record.levelname.lower(), record.getMessage()
        if self._text:
            pairs = [f"{key}={orjson.dumps(value).decode()}" for key, value in fields.items()]
            return " ".join([f"{moment.astimezone():%H:%M:%S} {level:7} {event}", *pairs])
        head = {"time": moment, "level": level, "event": event, "pid": record.process}
        return orjson.dumps(head | fields).decode()
