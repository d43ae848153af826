"""The client's logic: splitting rows into pieces, pinning a version, retries and the deadline.

There is no I/O here. Each call is a generator that yields either a request with the seconds left
for it, or a number of seconds to sleep. The driver sends it the reply, or throws the failure into
it.
"""

import math
import random
import re
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from mlpserve.client.codec import Codec, Encoded, as_list
from mlpserve.client.endpoint import Endpoint
from mlpserve.client.messages import ModelMetadata, Request, Transient
from mlpserve.errors import (
    InvalidInput,
    MlpserveError,
    ModelNotFound,
    Remark,
    TooLarge,
    Unlisted,
    quote,
)
from mlpserve.features.schema import Schema
from mlpserve.features.validator import MAX_WARNINGS
from mlpserve.prediction import Prediction
from mlpserve.protocol import actuals
from mlpserve.protocol.codec import MALFORMED

T = TypeVar("T")
Step = tuple[Request, float] | float
Steps = Generator[Step, Any, T]
Version = int | str | None

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
_LONGEST_TIMEOUT = 1e6  # This stands for no timeout, since sockets and gRPC need a finite one.
_CACHE_SECONDS = 10
_ACTUALS_ROWS = 20_000
# The server decodes larger requests one at a time on a thread, and they overflow CPU caches.
_PIECE_BYTES = 1 << 20
# Only such names stay one path segment, whatever a proxy or the server decodes on the way.
_SEGMENT = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(slots=True)
class _CachedModel:
    """What the server last said about a model, and about its own limits."""

    model: str
    version: str
    codec: Codec
    max_rows: int
    max_bytes: int
    expires: float


class RequestSteps:
    """Builds each call's generator. Its only state is a cache, so any thread or task may use it."""

    def __init__(self, endpoint: Endpoint, timeout: float | None, retries: int) -> None:
        if retries < 0:
            raise InvalidInput(f"retries must be 0 or more, not {quote(retries)}")
        self._endpoint, self._retries = endpoint, retries
        self._timeout = _seconds(math.inf if timeout is None else timeout)
        self._cache: dict[tuple[str, str], _CachedModel] = {}

    def ready(self, model: str | None, version: Version, timeout: float | None) -> Steps[bool]:
        try:
            request = (
                Request("ready")
                if model is None
                else Request("model_ready", *_parse_model(model, version))
            )
            return bool((yield request, self._deadline(timeout) - monotonic()))
        except (Transient, ModelNotFound):
            return False

    def server(self, timeout: float | None) -> Steps[dict[str, Any]]:
        found: dict[str, Any] = yield from self._send(Request("server"), self._deadline(timeout))
        return found

    def models(self, timeout: float | None) -> Steps[dict[str, list[str]]]:
        found: dict[str, list[str]] = {}
        for name, version in (yield from self._send(Request("index"), self._deadline(timeout))):
            found.setdefault(name, []).append(version)
        return found

    def metadata(self, model: str, version: Version, timeout: float | None) -> Steps[ModelMetadata]:
        return (yield from self._metadata(*_parse_model(model, version), self._deadline(timeout)))

    def predict(
        self, model: str, rows: Any, version: Version, timeout: float | None, ids: Any = None
    ) -> Steps[Prediction]:
        deadline, key = self._deadline(timeout), _parse_model(model, version)
        ids = None if ids is None else as_list(ids)
        cached = self._cached(key) or (yield from self._fetch(key, deadline))
        with suppress(InvalidInput):
            return (yield from self._predict(cached, key[1], rows, ids, deadline))
        # The schema may have changed, or a canary's may differ. Retry with a fresh, pinned one.
        cached = yield from self._fetch(key, deadline)
        return (yield from self._predict(cached, cached.version, rows, ids, deadline))

    def send_actuals(self, model: str, ids: Any, values: Any, timeout: float | None) -> Steps[int]:
        """Validate all values before sending any. Sending a piece twice does no harm."""
        deadline, name = self._deadline(timeout), _parse_model(model, None)[0]
        ids, values = actuals.checked(as_list(ids), as_list(values), sys.maxsize)
        start, size = 0, _ACTUALS_ROWS
        while start < len(ids):
            part = slice(start, start + size)
            try:
                request = Request("actuals", name, ids=ids[part], actuals=values[part].tolist())
                yield from self._send(request, deadline)
                start += size
            except TooLarge:
                if not (size := len(request.ids) // 2):
                    raise
        return len(ids)

    def _predict(
        self, cached: _CachedModel, pin: str, rows: Any, ids: Any, deadline: float
    ) -> Steps[Prediction]:
        """Send the pieces in turn. Whichever version answers the first answers them all."""
        encoded = Encoded(rows, cached.codec, ids)
        size = min(cached.max_rows, encoded.rows_within(cached.max_bytes))
        answers: dict[int, Prediction] = {}
        start = 0
        while start < encoded.count:
            stop = min(start + size, encoded.count)
            try:
                request = Request("infer", cached.model, pin, encoded.inputs(start, stop))
                answer: Prediction = yield from self._send(request, deadline)
            except TooLarge:  # a proxy's limit, or one that was lowered a moment ago
                if not (size := (stop - start) // 2):
                    raise
                continue
            except MlpserveError as error:
                raise _renumbered_error(error, start) from None
            if answer.values.shape[1] != stop - start or pin not in ("", answer.model_version):
                raise self._endpoint.unreadable_reply()
            if not pin and answer.model_version != cached.version:
                key = (cached.model, answer.model_version)
                other = self._cached(key) or (yield from self._fetch(key, deadline))
                if other.codec.parsing_rules != cached.codec.parsing_rules:
                    return (yield from self._predict(other, other.version, rows, ids, deadline))
            answers[start], start, pin = answer, stop, answer.model_version
        values = np.concatenate([answer.values for answer in answers.values()], axis=1)
        return Prediction(pin, values, _joined_warnings(answers))

    def _cached(self, key: tuple[str, str]) -> _CachedModel | None:
        cached = self._cache.get(key)
        if cached and (now := monotonic()) >= cached.expires:
            cached.expires = now + _CACHE_SECONDS  # One caller refreshes it while others use it.
            return None
        return cached

    def _fetch(self, key: tuple[str, str], deadline: float) -> Steps[_CachedModel]:
        found = yield from self._metadata(*key, deadline)
        limits = (yield from self._send(Request("server"), deadline))["limits"]
        max_bytes, now = min(limits["request_bytes"], _PIECE_BYTES), monotonic()
        expires, codec = now + _CACHE_SECONDS, Codec(found.schema)
        cached = _CachedModel(
            found.name, found.version, codec, limits["request_rows"], max_bytes, expires
        )
        fresh = {name: one for name, one in self._cache.copy().items() if now < one.expires}
        self._cache = fresh | {key: cached}
        return cached

    def _metadata(self, model: str, version: str, deadline: float) -> Steps[ModelMetadata]:
        found = yield from self._send(Request("interface", model, version), deadline)
        try:
            schema, outputs = Schema.model_validate(found["schema"]), tuple(found["outputs"])
            return ModelMetadata(model, found["version"], schema, outputs, found["example"])
        except MALFORMED:
            raise self._endpoint.unreadable_reply() from None

    def _send(self, request: Request, deadline: float) -> Steps[Any]:
        """Send with jittered exponential backoff. Every request is idempotent, so safe to retry."""
        attempt = 0
        while (left := deadline - monotonic()) > 0:
            try:
                return (yield request, left)
            except Transient as failed:
                longest = min(_FIRST_PAUSE * 2 ** min(attempt, 10), _LONGEST_PAUSE)
                pause = failed.pause + random.uniform(longest / 2, longest)
                if attempt >= self._retries or monotonic() + pause >= deadline:
                    raise failed.error from None
            attempt += 1
            yield pause
        raise self._endpoint.timed_out()

    def _deadline(self, timeout: float | None) -> float:
        return monotonic() + (self._timeout if timeout is None else _seconds(timeout))


def advance(steps: Steps[T], answer: Any, error: Exception | None) -> tuple[Step | None, T]:
    """Return the next step, or else None and the call's result."""
    try:
        return (steps.throw(error) if error else steps.send(answer)), answer
    except StopIteration as finished:
        return None, finished.value


def _seconds(timeout: float) -> float:
    if not timeout > 0:
        raise InvalidInput(f"the timeout must be more than 0 seconds, not {quote(timeout)}")
    return min(timeout, _LONGEST_TIMEOUT)


def _parse_model(model: str, version: Version) -> tuple[str, str]:
    """Split `name` or `name:version`. The version is empty for the live one."""
    if not isinstance(model, str):
        raise InvalidInput(f"the first argument is the model's name, not a {type(model).__name__}")
    if version is None and ":" in model:
        model, _, version = model.rpartition(":")
    if not _SEGMENT.fullmatch(model):
        raise ModelNotFound(f"there is no model {quote(model)}")
    if version is not None and not _SEGMENT.fullmatch(str(version)):
        raise ModelNotFound(f"model {quote(model)} has no version {quote(version)}")
    return model, "" if version is None else str(version)


def _renumbered(remark: Remark, start: int) -> Remark:
    return remark if remark.row is None else replace(remark, row=remark.row + start)


def _renumbered_error(error: MlpserveError, start: int) -> MlpserveError:
    """Restate an error about the piece that begins at row `start` in the caller's row numbers."""
    if not (start and error.details):
        return error
    details = [_renumbered(remark, start) for remark in error.details]
    return type(error)(str(error).replace(str(error.details[0]), str(details[0]), 1), details)


def _joined_warnings(answers: dict[int, Prediction]) -> Sequence[Remark]:
    """Merge the pieces' warnings into those that one request for all rows would have drawn."""
    if len(answers) == 1:
        return answers[0].warnings
    listed: list[Remark] = []
    unlisted = 0
    for start, answer in answers.items():
        for remark in answer.warnings:
            if isinstance(remark, Unlisted):
                unlisted += remark.count
            elif len(listed) < MAX_WARNINGS:
                listed.append(_renumbered(remark, start))
            else:
                unlisted += 1
    if unlisted:
        listed.append(Unlisted.of(unlisted))
    return listed or ()
