"""OpenTelemetry spans for sampled requests, made from their timings once they are answered."""

import asyncio
import threading
import time
from importlib import import_module
from random import getrandbits
from typing import Any

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

import mlpserve
from mlpserve.prediction import Prediction
from mlpserve.serving.monitoring.sampling import Sampler, Trace, variable
from mlpserve.serving.request import OUTCOMES, RequestContext

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_SERVER_FAULTS = ("error", "overloaded", "unavailable", "deadline")
_ERROR = Status(StatusCode.ERROR)
_LAST_EXPORT_SECONDS = 3


class _Resource(Resource):
    """The exporter hashes each span's resource, which the SDK does by writing it as JSON."""

    __hash__ = object.__hash__


class _Span(ReadableSpan):
    """The exporter asks each span for these counts, which the SDK is slow to find."""

    dropped_attributes = dropped_events = dropped_links = 0


class Tracer:
    def __init__(self) -> None:
        """The exporter and the processor read their own `OTEL_*` variables."""
        protocol = variable("EXPORTER_OTLP_TRACES_PROTOCOL", variable("EXPORTER_OTLP_PROTOCOL"))
        package = f"opentelemetry.exporter.otlp.proto.{'grpc' if protocol == 'grpc' else 'http'}"
        exporter = import_module(f"{package}.trace_exporter").OTLPSpanExporter()
        self._processor, self._sample = BatchSpanProcessor(exporter), Sampler().sample
        self._scope = InstrumentationScope("mlpserve", mlpserve.__version__)
        found = dict(Resource.create().attributes)
        if str(found[SERVICE_NAME]).startswith("unknown_service"):
            found[SERVICE_NAME] = "mlpserve"
        self._resource = _Resource(found)

    def follow(self, request: RequestContext, traceparent: bytes | None) -> RequestContext:
        """The request to use in place of a new one: itself, unless it is sampled."""
        trace = self._sample(traceparent)
        return _Traced(request, self, trace) if trace else request

    async def close(self) -> None:
        """Send what is left, unless the receiver would hold up the exit."""
        closing = threading.Thread(target=self._processor.shutdown, daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, _LAST_EXPORT_SECONDS)

    def record(self, request: RequestContext, trace: Trace, outcome: str) -> None:
        """Like the log, spans never hold a feature's value, and so no error's message."""
        now, served = time.monotonic(), request.served
        offset = time.time_ns() - int(now * 1e9)

        def span(
            name: str,
            parent: SpanContext | None,
            start: float,
            end: float,
            attributes: dict[str, Any] | None = None,
            kind: SpanKind = SpanKind.INTERNAL,
            status: Any = None,  # which is exported as unset
        ) -> SpanContext:
            context = SpanContext(trace.id, getrandbits(64) or 1, False, _SAMPLED)
            finished = _Span(
                name,
                context,
                parent,
                self._resource,
                attributes,
                kind=kind,
                status=status,
                start_time=offset + int(start * 1e9),
                end_time=offset + int(end * 1e9),
                instrumentation_scope=self._scope,
            )
            self._processor.on_end(finished)
            return context

        said = {"mlpserve.transport": request.transport, "mlpserve.outcome": outcome}
        if served:
            said |= {"mlpserve.model": served.name, "mlpserve.version": served.version}
        if request.id:
            said["mlpserve.request_id"] = request.id[:128]
        name = f"predict {served.name}" if served else "predict"
        caller = SpanContext(trace.id, trace.parent, True, _SAMPLED) if trace.parent else None
        status = _ERROR if outcome in _SERVER_FAULTS else None
        own = span(name, caller, request.arrived, now, said, SpanKind.SERVER, status)
        if served and outcome == "ok":
            started, seconds, rows = served.batcher.last_run
            span("queue", own, request.arrived, started)
            sizes = {"mlpserve.rows": request.rows.count, "mlpserve.batch_rows": rows}
            span("model", own, started, started + seconds, sizes)


class _Traced(RequestContext):
    __slots__ = ("_failed", "_trace", "_tracer")

    def __init__(self, new: RequestContext, tracer: Tracer, trace: Trace) -> None:
        super().__init__(new.service, new.transport, new.caller, new.deadline - new.arrived, new.id)
        self._tracer, self._trace, self._failed = tracer, trace, False

    def succeed(self, prediction: Prediction, now: float) -> None:
        super().succeed(prediction, now)
        if not self._failed:
            self._tracer.record(self, self._trace, "ok")

    def fail(self, error: Exception) -> None:
        self._failed = True
        super().fail(error)
        self._tracer.record(self, self._trace, OUTCOMES.get(type(error), "error"))
