"""An OTLP receiver on loopback. Whatever exports to it runs under `isolated`, with no network."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service


def isolated(*command):
    """The command, in a network namespace that has only loopback."""
    unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, command)]


@contextmanager
def receiver(protocol):
    """Gives the variables that point to it, and the list that fills with its export requests."""
    received = []

    class Grpc(service.TraceServiceServicer):
        def Export(self, request, context):
            received.append(request)
            return messages.ExportTraceServiceResponse()

    class Http(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append(messages.ExportTraceServiceRequest.FromString(body))
            self.send_response_only(200)
            self.send_header("content-length", "0")
            self.end_headers()

    rpc = grpc.server(ThreadPoolExecutor(1))
    service.add_TraceServiceServicer_to_server(Grpc(), rpc)
    with HTTPServer(("127.0.0.1", 0), Http) as http:
        port = rpc.add_insecure_port("127.0.0.1:0") if protocol == "grpc" else http.server_port
        rpc.start()
        threading.Thread(target=http.serve_forever, daemon=True).start()
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}
        try:
            yield variables | {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol}, received
        finally:
            http.shutdown()
            rpc.stop(0)


def spans_of(received):
    return [
        {
            "service": {a.key: a.value.string_value for a in one.resource.attributes}[
                "service.name"
            ],
            "name": span.name,
            "trace": span.trace_id.hex(),
            "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(),
            "times": [span.start_time_unix_nano / 1e9, span.end_time_unix_nano / 1e9],
            "said": {a.key: a.value.string_value or a.value.int_value for a in span.attributes},
        }
        for request in received
        for one in request.resource_spans
        for scope in one.scope_spans
        for span in scope.spans
    ]
