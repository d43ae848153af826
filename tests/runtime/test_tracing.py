"""OpenTelemetry. Run as a module, this file makes the calls and prints the spans that arrive."""

import json
import os
import subprocess
import sys
import time

import pytest

from mlpserve.serving.monitoring.sampling import Sampler, tracing_is_asked_for
from tests.support.dialects import channel_to, infer_request, stream, unary
from tests.support.docs import ROOT
from tests.support.faults import ROW
from tests.support.otlp import isolated, receiver, spans_of
from tests.support.servers import Server

PARENT = "b7ad6b7169203331"


def header(trace, flags="01"):
    return {"traceparent": f"00-{trace:032x}-{PARENT}-{flags}"}


def make_calls(models, protocol):
    request = infer_request("numeric", [ROW])
    with (
        receiver(protocol) as (variables, received),
        Server(models, env=variables, max_wait_ms=20) as server,
        channel_to(server) as channel,
    ):
        server.predict("numeric", [ROW], headers=header(1))
        server.request("POST", "/v1/models/numeric:predict?a", header(2), json={"instances": [ROW]})
        unary(channel, "ModelInfer")(request, 10, [*header(3).items()])
        list(stream(channel)(iter([request]), 10, [*header(4).items()]))
        server.predict("numeric", [ROW | {"speed": "private"}], headers=header(5))
        server.predict("numeric", [ROW], headers=header(6, "00"))
        server.predict("numeric", [ROW], headers={"traceparent": "damaged"})
        assert server.stop() == 0
    return spans_of(received)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_spans_join_the_callers_trace(models, protocol):
    if subprocess.run(isolated("true"), capture_output=True).returncode:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("this machine cannot make a network namespace")
    command = isolated(sys.executable, "-m", "tests.runtime.test_tracing", models, protocol)
    started = time.time()
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    traces = {}
    for span in json.loads(printed):
        traces.setdefault(int(span["trace"], 16), {})[span["name"]] = span
    for trace, transport in enumerate(["rest", "rest", "grpc", "grpc"], 1):
        spans = traces.pop(trace)
        own, queue, model = (spans[name] for name in ("predict numeric", "queue", "model"))
        assert (own["parent"], queue["parent"], model["parent"]) == (PARENT, own["id"], own["id"])
        assert (own["service"], own["said"]["mlpserve.transport"]) == ("mlpserve", transport)
        times = [started, own["times"][0], *queue["times"], *model["times"], own["times"][1]]
        assert times == sorted(times)
        assert queue["times"][1] - queue["times"][0] > 0.015
    (refused,) = traces.pop(5).values()
    assert refused["said"]["mlpserve.outcome"] == "invalid"
    assert "private" not in printed
    (new,) = traces.values()
    assert new["predict numeric"]["parent"] == ""


@pytest.mark.parametrize(
    ("variables", "on"),
    [
        ({}, False),
        ({"OTEL_SERVICE_NAME": "wind"}, False),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, True),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, False),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_SDK_DISABLED": "true"}, False),
        (
            {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost", "OTEL_TRACES_EXPORTER": "none"},
            False,
        ),
    ],
)
def test_tracing_is_off_unless_asked_for(monkeypatch, variables, on):
    monkeypatch.setattr("os.environ", variables)
    assert tracing_is_asked_for() is on


@pytest.mark.parametrize(
    ("name", "alone", "follows"),
    [
        ("always_off", 0, False),
        ("parentbased_always_off", 0, True),
        ("traceidratio", 0.1, False),
        ("parentbased_traceidratio", 0.1, True),
    ],
)
def test_the_standard_samplers(monkeypatch, name, alone, follows):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", name)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.1")
    sample = Sampler().sample
    assert sum(bool(sample(None)) for _ in range(20_000)) / 20_000 == pytest.approx(alone, 0.15)
    assert bool(sample(header(2**64 - 1)["traceparent"].encode())) is follows


if __name__ == "__main__":
    print(json.dumps(make_calls(*sys.argv[1:])))
