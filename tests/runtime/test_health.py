"""Nothing around the server freezes it, and its health checks tell the truth."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import urllib3

from mlpserve.bundles import rollout
from mlpserve.bundles.store import Live, Store
from mlpserve_proto import inference_pb2 as pb
from tests.runtime.memory import flat_memory
from tests.support.bundles import publish
from tests.support.dialects import answer_of, channel_to, infer_request, stream, unary
from tests.support.faults import ROW, hang
from tests.support.servers import Server, eventually
from tests.support.wire import Wire, post

# Breaks one part of the server from inside, while the file that BREAK names holds the part's name.
BREAKER = """
import asyncio, os, pathlib, socket, threading, time
from mlpserve.runtime.http import HttpListener

started, start = [], HttpListener.start
HttpListener.start = lambda self, *given: (
    started.append((self, asyncio.get_running_loop())) or start(self, *given)
)

def run():
    order = pathlib.Path(os.environ["BREAK"])
    while not order.exists():
        time.sleep(0.02)
    from mlpserve.inference.engine import Engine
    from mlpserve.runtime import ports
    from mlpserve.serving.versions import repository
    part = order.read_text()
    if part == "gpu":
        Engine.fault = "the GPU failed"
    elif part == "rest port":
        listener, loop = started[0]
        asyncio.run_coroutine_threadsafe(listener.stop(0), loop)
    elif part == "watch":
        repository.model_names = lambda root: time.sleep(600)
    else:
        socket.socket(fileno=os.dup(ports.listener(int(part)))).shutdown(socket.SHUT_RD)

threading.Thread(target=run, daemon=True).start()
"""


def answering(server, model):
    return server.predict(model, [ROW]).json().get("model_version")


def test_a_log_that_no_one_reads_costs_only_lines(models):
    request = post("/v1/models/numeric:predict", b'{"instances": [[1, 1, 0]]}')
    with Server(models, access_log=True) as server, Wire(server) as wire:

        def send(hundreds):
            for _ in range(hundreds):
                wire.send(request * 100)
                assert [wire.predictions() for _ in range(100)] == [[3]] * 100

        server.reading.clear()
        send(100)
        dropped = server.metric("log_lines_dropped_total")
        server.reading.set()
        (notice,) = eventually(lambda: server.events("log lines dropped"))
        assert notice["lines"] == dropped == 10_000 - len(server.events("request")) > 0
        server.reading.clear()
        send(10)
        assert server.stop() == 0


def test_a_read_that_hangs_holds_up_nothing_else(tmp_path):
    store = Store(tmp_path)
    for name in ("a", "b", "c"):
        for version in (1, 2, 3):
            publish(tmp_path, name, bias=version)
    with Server(tmp_path, request_timeout=0.5) as server:
        mend = hang(store.path("a", 2) / "model.onnx")
        hang(tmp_path / "b/live.json")
        store.write_live("a", Live(version=2))
        started = time.monotonic()
        assert server.predict("a/versions/2", [ROW]).status == 504
        rollout.promote(store, "c", 2)
        eventually(lambda: answering(server, "c") == "2")
        assert (answering(server, "a"), answering(server, "b")) == ("1", "1")
        store.write_live("a", Live(version=3))
        eventually(lambda: answering(server, "a") == "3")
        assert time.monotonic() - started < 8

        assert server.get("/v1/models/a/versions").status == 503
        assert "is the disk stuck?" in server.predict("a/versions/2", [ROW]).json()["error"]
        assert "is the disk stuck?" in server.get("/v1/models/b").json()["error"]
        mend()
        eventually(lambda: answering(server, "a/versions/2") == "2")
        assert server.get("/health/live").status == 200
        assert server.stop() == 0
        assert not server.events("internal error")


@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("/v1/models/numeric:predict", b'{"instances":[{%b}]}'),
        ("/v1/models/numeric:predict", b'{"inputs":{%b}}'),
        ("/v1/models/numeric:regress", b'{"examples":[{%b}]}'),
        ("/v2/models/numeric/infer", b'{"inputs":[],"parameters":{%b}}'),
    ],
    ids=["rows", "columns", "regress", "tensors"],
)
def test_millions_of_unknown_keys_do_not_stall_health_checks(server, path, form):
    body = form % b",".join(b'"key%011d":1' % key for key in range(1_950_000))
    slowest = 0
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(server.request, "POST", path, body=body)
        while not reply.done():
            started = time.monotonic()
            assert server.get("/health/live").status == 200
            slowest = max(slowest, time.monotonic() - started)
    assert "different keys" in reply.result().json()["error"]
    assert slowest < 1


@pytest.mark.parametrize("method", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_grpc_messages_stay_within_the_bound_on_bodies(models, method):
    large = infer_request("numeric", [ROW])
    large.parameters["padding"].string_param = " " * 7 * 2**20
    with Server(models, max_request_mb=8) as server, channel_to(server) as channel:
        small = infer_request("numeric", [ROW] * 100)
        reply = unary(channel, "ModelInfer")(small, compression=method)
        (streamed,) = stream(channel)(iter([small]), compression=method)
        assert answer_of(reply).outputs == answer_of(streamed.infer_response).outputs
        assert answer_of(reply).outputs == {"prediction": [3] * 100}
        named = pb.ModelReadyRequest(name="n" * 1000)
        assert not unary(channel, "ModelReady", pb.ModelReadyResponse)(
            named, compression=method
        ).ready
        with flat_memory(server, 12 * 8):
            infer = unary(channel, "ModelInfer")
            calls = [infer.future(large, compression=method) for _ in range(60)]
            codes = {call.code().name for call in calls}
    assert {"OK"} <= codes <= {"OK", "RESOURCE_EXHAUSTED"}


def test_readiness_waits_for_each_required_model(tmp_path):
    publish(tmp_path, "a")
    (publish(tmp_path, "b").path / "model.onnx").write_bytes(b"cut short")
    command = ("serve", "--require", "a", "--require", "b")
    with Server(tmp_path, command=command) as server, channel_to(server) as channel:
        reply = server.get("/health/ready")
        assert (reply.status, reply.json()["error"]) == (503, "a required model is not live")
        assert not unary(channel, "ServerReady", pb.ServerReadyResponse)(
            pb.ServerReadyRequest()
        ).ready
        publish(tmp_path, "b")
        rollout.promote(Store(tmp_path), "b", 2)
        eventually(lambda: server.get("/health/ready").status == 200)


@pytest.mark.parametrize("part", ["REST port", "gRPC port", "watch", "GPU"])
def test_liveness_fails_once_a_part_is_lost(models, tmp_path, monkeypatch, part):
    (tmp_path / "sitecustomize.py").write_text(BREAKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    env = {"BREAK": str(tmp_path / "order")}
    with Server(models, env=env, lost_after=1, metrics_port=0) as server:
        live = server.events("serving")[0]["metrics"].replace("/metrics", "/health/live")
        time.sleep(1.2)
        assert urllib3.request("GET", live).status == 200
        ports = {"gRPC port": server.grpc.split(":")[1]}
        (tmp_path / "draft").write_text(ports.get(part, part.lower()))
        (tmp_path / "draft").rename(tmp_path / "order")
        eventually(lambda: urllib3.request("GET", live).status == 503)
        assert part in urllib3.request("GET", live).json()["error"]


@pytest.mark.parametrize("workers", [1, 2])
def test_the_metrics_port_needs_no_key_and_predicts_nothing(models, workers):
    env = {"MLPSERVE_API_KEYS": "key"}
    with Server(models, env=env, metrics_port=0, workers=workers) as server:
        root = server.events("serving")[0]["metrics"].removesuffix("/metrics")
        assert b"mlpserve_workers %d" % workers in urllib3.request("GET", f"{root}/metrics").data
        assert urllib3.request("GET", f"{root}/health/ready").status == 200
        assert server.get("/metrics").status == 401
        assert urllib3.request("GET", f"{root}/v1/models").status == 404
        url, body = f"{root}/v1/models/numeric:predict", json.dumps({"instances": [ROW]})
        assert urllib3.request("POST", url, body=body, headers={"x-api-key": "key"}).status == 404
