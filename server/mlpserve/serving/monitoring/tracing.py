"""OpenTelemetry spans for sampled requests, made from their timings once they are answered."""

import asyncio
import threading
import time
from collections.abc import Sequence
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
_UNSET, _ERROR = Status(), Status(StatusCode.ERROR)
_LAST_EXPORT_SECONDS = 3


class Tracer:
    def __init__(self) -> None:
        """The exporter and the processor read their own `OTEL_*` variables."""
        protocol = variable("EXPORTER_OTLP_TRACES_PROTOCOL", variable("EXPORTER_OTLP_PROTOCOL"))
        package = f"opentelemetry.exporter.otlp.proto.{'grpc' if protocol == 'grpc' else 'http'}"
        exporter = import_module(f"{package}.trace_exporter").OTLPSpanExporter()
        self._processor, self._sample = BatchSpanProcessor(exporter), Sampler().sample
        self._scope = InstrumentationScope("mlpserve", mlpserve.__version__)
        self._resource = Resource.create()
        if str(self._resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({SERVICE_NAME: "mlpserve"}))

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

        def span(name: str, parent: Any, times: Sequence[float], **more: Any) -> SpanContext:
            start, end = (offset + int(moment * 1e9) for moment in times)
            context = SpanContext(trace.id, getrandbits(64) or 1, False, _SAMPLED)
            more |= {"start_time": start, "end_time": end, "instrumentation_scope": self._scope}
            self._processor.on_end(ReadableSpan(name, context, parent, self._resource, **more))
            return context

        said: dict[str, Any] = {"transport": request.transport, "outcome": outcome}
        said |= {"model": served.name, "version": served.version} if served else {}
        said |= {"request_id": request.id[:128]} if request.id else {}
        own = span(
            f"predict {served.name}" if served else "predict",
            SpanContext(trace.id, trace.parent, True, _SAMPLED) if trace.parent else None,
            (request.arrived, now),
            attributes={f"mlpserve.{name}": value for name, value in said.items()},
            kind=SpanKind.SERVER,
            status=_ERROR if outcome in _SERVER_FAULTS else _UNSET,
        )
        if served and outcome == "ok":
            started, seconds, rows = served.batcher.last_run
            span("queue", own, (request.arrived, started))
            sizes = {"mlpserve.rows": request.rows.count, "mlpserve.batch_rows": rows}
            span("model", own, (started, started + seconds), attributes=sizes)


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
