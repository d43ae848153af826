"""Whether to trace, and which requests, by OpenTelemetry's variables. It imports none of its code.

The SDK takes longer to decide against a span than the server takes to answer the request.
"""

import logging
import os
import re
from importlib.util import find_spec
from random import getrandbits, random, randrange
from typing import NamedTuple

from mlpserve.serving.monitoring.logs import log

_PARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?")
_NOT_SAMPLED = (b"-00", b"-02")
_LOW_BITS = 2**64 - 1


def variable(name: str, default: str = "") -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower() or default


def tracing_is_asked_for() -> bool:
    endpoint = variable("EXPORTER_OTLP_TRACES_ENDPOINT") or variable("EXPORTER_OTLP_ENDPOINT")
    exporters = variable("TRACES_EXPORTER", "otlp" if endpoint else "none")
    if variable("SDK_DISABLED") == "true" or exporters == "none":
        return False
    if "otlp" not in exporters.replace(",", " ").split():
        reason = "OTEL_TRACES_EXPORTER must be otlp"
    elif not _installed():
        reason = 'it needs the tracing extra: in a clone of mlpserve, run pip install ".[tracing]"'
    else:
        return True
    # No error, since a cluster may set these variables for every program.
    log("tracing is off", logging.WARNING, reason=reason)
    return False


def _installed() -> bool:
    try:
        return all(find_spec(f"opentelemetry.exporter.otlp.proto.{p}") for p in ("http", "grpc"))
    except ModuleNotFoundError:
        return False


class Trace(NamedTuple):
    id: int
    parent: int | None  # the caller's span


class Sampler:
    """The standard samplers: always on, always off or by ratio, each with or without a parent."""

    def __init__(self) -> None:
        name = variable("TRACES_SAMPLER", "parentbased_always_on")
        own = name.removeprefix("parentbased_")
        self._follows_parent = own != name
        ratios = {"always_on": "1", "always_off": "0"}
        ratios["traceidratio"] = variable("TRACES_SAMPLER_ARG", "1")
        try:
            self._bound = round(float(ratios[own]) * 2**64)
        except (KeyError, ValueError, OverflowError):
            log("unknown sampler", logging.WARNING, sampler=name, using="parentbased_always_on")
            self._follows_parent, self._bound = True, 2**64
        self._bound_text = b"%016x" % min(self._bound, _LOW_BITS)
        self._ratio = self._bound / 2**64

    def sample(self, traceparent: bytes | None) -> Trace | None:
        if traceparent:
            # Most requests are ruled out by the header's text: its flags, or its id's low half.
            if self._follows_parent:
                if traceparent[52:] in _NOT_SAMPLED:
                    return None
            elif traceparent[19:35] > self._bound_text:
                return None
            if found := _PARENT.fullmatch(traceparent):
                trace, parent, flags = int(found[1], 16), int(found[2], 16), int(found[3], 16)
                if trace and parent:
                    kept = flags & 1 if self._follows_parent else trace & _LOW_BITS < self._bound
                    return Trace(trace, parent) if kept else None
        if random() < self._ratio:  # the id is one that other samplers of this ratio would keep
            return Trace(getrandbits(64) << 64 | randrange(min(self._bound, 2**64)), None)
        return None
