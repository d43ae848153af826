"""Overload, deadlines, sizes and slow clients, against real processes."""

import contextlib
import gzip
import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from mlpserve.serving.settings import Settings
from mlpserve_proto import inference_pb2 as pb
from tests.runtime.memory import flat_memory
from tests.support.dialects import ALL, SERVICE, answer_of, channel_to, infer_request, stream, unary
from tests.support.servers import Server, eventually
from tests.support.wire import Wire, post

PREDICT = "/v1/models/numeric:predict"
WAYS = pytest.mark.parametrize("path", [PREDICT, f"{PREDICT}?ordinary"], ids=["fast", "ordinary"])
BODY = b'{"instances": [[1, 1, 0]]}'
ROW = {"speed": 1, "density": 1, "angle": 0}
LIMIT = 5 * 2**20  # above gRPC's own default of 4 MiB


@pytest.fixture(scope="module")
def strict(models):
    limits = {"max_request_mb": 5, "max_request_rows": 5000, "client_timeout": 1, "keep_alive": 2}
    with Server(models, **limits) as running:
        yield running
        assert not running.events("internal error")


@pytest.fixture(scope="module")
def waiting(models):
    """Holds each request in its queue for half a second."""
    with Server(models, max_wait_ms=500, max_queue_rows=4) as running:
        yield running
        assert not running.events("internal error")


@pytest.mark.parametrize(("size", "fits"), [(LIMIT, True), (LIMIT + 1, False)])
def test_one_size_limit_covers_both_transports(strict, size, fits):
    assert strict.request("POST", PREDICT, body=BODY.ljust(size)).status == (200 if fits else 413)
    request = infer_request("numeric", [ROW])
    request.parameters["padding"].string_param = " " * (size - 1000)
    request.parameters["padding"].string_param += " " * (size - request.ByteSize())
    assert request.ByteSize() == size
    with channel_to(strict) as channel:
        code = unary(channel, "ModelInfer").future(request).code()
    assert code.name == ("OK" if fits else "RESOURCE_EXHAUSTED")


def test_a_declared_200_mb_body_is_refused_before_it_is_sent(strict):
    with Wire(strict) as wire:
        wire.send(post(PREDICT, b"").replace(b"Length: 0", b"Length: 200000000"))
        assert wire.reply()[0] == 413


def test_an_endless_chunked_body_is_refused_with_flat_memory(strict):
    with flat_memory(strict), Wire(strict) as wire:
        wire.send(post(PREDICT, b"").replace(b"Content-Length: 0", b"Transfer-Encoding: chunked"))
        with contextlib.suppress(ConnectionError):
            for _ in range(200):
                wire.send(b"100000\r\n" + b" " * 2**20 + b"\r\n")
        assert wire.reply()[0] == 413


def test_a_small_body_that_inflates_past_the_limit(strict):
    bomb = gzip.compress(b" " * 100 * 2**20, 1)
    with flat_memory(strict):
        reply = strict.request("POST", PREDICT, {"content-encoding": "gzip"}, body=bomb)
        assert reply.status == 413
        with channel_to(strict) as channel:
            request = infer_request("numeric", [ROW], id=" " * 100 * 2**20)
            call = unary(channel, "ModelInfer").future(request, compression=grpc.Compression.Gzip)
            assert call.code().name == "RESOURCE_EXHAUSTED"


def test_json_that_would_swell_when_parsed(strict):
    with flat_memory(strict):
        reply = strict.request("POST", PREDICT, body=b'{"instances":[' + b"[]," * 1_500_000)
    assert reply.status == 413


@pytest.mark.parametrize("send", ALL.values(), ids=ALL)
def test_the_row_limit(strict, send):
    answer = send(strict, "numeric", [ROW] * 5001)
    assert answer.status == 413
    assert answer.error == "5,001 rows are more than the limit of 5,000 a request"


def test_the_header_limit(strict):
    with Wire(strict) as wire:
        wire.send(post(PREDICT, BODY, {"x-padding": "x" * 30_000}))
        assert wire.predictions() == [3]
        wire.send(post(PREDICT, BODY, {"x-padding": "x" * 70_000}))
        assert wire.reply()[0] == 431


def test_slow_and_idle_clients_are_closed_while_others_are_served(strict):
    requests = [post(path, BODY.ljust(200)) for path in (PREDICT, f"{PREDICT}?ordinary")]

    def drip(request, first):
        with Wire(strict) as wire, contextlib.suppress(ConnectionError):
            wire.send(request[:first])
            for at in range(first, first + 40):
                time.sleep(0.1)
                wire.send(request[at : at + 1])
            return "still open"
        return "closed"

    with ThreadPoolExecutor(4) as pool, Wire(strict) as idle, Wire(strict) as used:
        drips = [pool.submit(drip, request, first) for request in requests for first in (5, 120)]
        used.send(requests[0])
        assert used.predictions() == [3]
        time.sleep(1.3)  # beyond the client timeout, within keep-alive
        used.send(requests[0])
        assert used.predictions() == [3]
        assert idle.closed()
        assert used.closed()
        assert [one.result() for one in drips] == ["closed"] * 4


@WAYS
def test_a_client_that_never_reads_cannot_grow_memory(strict, path):
    request = post(path, json.dumps({"instances": [[1 / 3, 1, 99]] * 100}).encode())
    with flat_memory(strict, 20), Wire(strict) as wire:
        wire.socket.settimeout(0.7)
        with pytest.raises((TimeoutError, ConnectionError)):
            for _ in range(2000):
                wire.send(request * 100)
        assert strict.predict("numeric", [ROW]).status == 200


def test_a_stream_that_never_reads_is_not_read_without_end(strict):
    request, sent = infer_request("numeric", [ROW] * 1000), []
    with flat_memory(strict, 60), channel_to(strict) as channel:
        call = stream(channel)(sent.append(1) or request for _ in range(50_000))
        before = 0
        while not before or len(sent) > before:
            before = len(sent)
            time.sleep(0.3)
        call.cancel()
    assert len(sent) < 10_000


def test_a_full_queue_refuses_at_once(waiting):
    with ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(waiting.predict, "numeric", [ROW] * 4)
        eventually(lambda: waiting.metric("queue_rows") == 4)
        refused = waiting.predict("numeric", [ROW])
        with channel_to(waiting) as channel:
            call = unary(channel, "ModelInfer").future(infer_request("numeric", [ROW]))
            assert call.code().name == "RESOURCE_EXHAUSTED"
        assert waiting.get("/health/ready").status == 200
        assert not accepted.done()
        assert (refused.status, refused.headers["retry-after"]) == (429, "1")
        assert accepted.result().status == 200


def test_expired_requests_never_reach_the_model(waiting):
    before = waiting.metric("batch_rows_sum")
    tensor = {"name": "features", "datatype": "FP32", "shape": [1, 3], "data": [1, 1, 0]}
    body = {"inputs": [tensor], "parameters": {"timeout": 1000}}
    request = infer_request(
        "numeric", [ROW], parameters={"timeout": pb.InferParameter(int64_param=9)}
    )
    with ThreadPoolExecutor(2) as pool, channel_to(waiting) as channel:
        named = pool.submit(waiting.predict, "numeric", [ROW], headers={"x-timeout-ms": "1"})
        infer = pool.submit(waiting.request, "POST", "/v2/models/numeric/infer", json=body)
        assert unary(channel, "ModelInfer").future(request).code().name == "DEADLINE_EXCEEDED"
        assert (named.result().status, infer.result().status) == (504, 504)
    assert waiting.metric("batch_rows_sum") == before


@pytest.mark.parametrize("way", [PREDICT, f"{PREDICT}?ordinary", "unary", "stream"])
def test_abandoned_requests_never_reach_the_model(waiting, way):
    before, request = waiting.metric("batch_rows_sum"), infer_request("numeric", [ROW])
    abandoned = waiting.metric("requests_total", outcome="abandoned")
    with Wire(waiting) as wire, channel_to(waiting) as channel:
        if way == "unary":
            call = unary(channel, "ModelInfer").future(request)
        elif way == "stream":
            call = stream(channel)(iter([request]))
        else:
            call = wire.send(post(way, BODY))
        eventually(lambda: waiting.metric("queue_rows") == 1)
        assert call is None or call.cancel()
    assert waiting.predict("numeric", [ROW] * 2).json()["predictions"] == [3, 3]
    assert waiting.metric("batch_rows_sum") == before + 2
    assert waiting.metric("requests_total", outcome="abandoned") == abandoned + 1


def test_batch_mates_keep_their_own_ids_and_outputs(waiting):
    row = {"speed": 1, "site": "North", "at": "2026-01-05"}
    asked = {"a": ["upper"], "b": ["lower", "prediction"], "c": []}
    batches = waiting.metric("batch_rows_count", model="mixed")
    with channel_to(waiting) as channel:
        calls = [
            unary(channel, "ModelInfer").future(
                infer_request("mixed", [row], id=key, outputs=[{"name": name} for name in names])
            )
            for key, names in asked.items()
        ]
        replies = [call.result() for call in calls]
    assert {reply.id: answer_of(reply).outputs for reply in replies} == {
        "a": {"upper": [4.5]},
        "b": {"lower": [2.5], "prediction": [3.5]},
        "c": {"prediction": [3.5], "lower": [2.5], "upper": [4.5]},
    }
    assert waiting.metric("batch_rows_count", model="mixed") == batches + 1


def test_one_stream_shares_a_batch_and_outlives_an_error(waiting):
    batches = waiting.metric("batch_rows_count", model="numeric")
    requests = [infer_request("numeric", [ROW | {"speed": s}], id=str(s)) for s in (1, -1, 3)]
    with channel_to(waiting) as channel:
        first, bad, last = stream(channel)(iter(requests))
    assert [answer_of(r.infer_response).outputs["prediction"] for r in (first, last)] == [[3], [5]]
    assert bad.error_message == 'request "-1": row 0, feature "speed": -1 is below the limit 0'
    assert bad.infer_response.id == "-1"
    assert waiting.metric("batch_rows_count", model="numeric") == batches + 1


def test_a_100_000_row_request_is_cut_into_batches(server):
    before = server.metric("batch_rows_count")
    reply = server.predict("numeric", [[i % 25, 1, 0] for i in range(100_000)])
    assert reply.json()["predictions"] == [i % 25 + 2 for i in range(100_000)]
    assert server.metric("batch_rows_count") - before == 98


def test_keep_alive_outlasts_a_proxy_by_default():
    assert Settings().keep_alive > 60


def test_unary_grpc_calls_in_flight_share_batches(server):
    before = server.metric("batch_rows_count")
    with channel_to(server) as channel:
        infer = unary(channel, "ModelInfer")
        infer(infer_request("numeric", [ROW]))
        server.process.send_signal(signal.SIGSTOP)  # so that all are waiting when it goes on
        try:
            calls = [
                infer.future(infer_request("numeric", [ROW | {"speed": s}])) for s in range(64)
            ]
            time.sleep(0.2)
        finally:
            server.process.send_signal(signal.SIGCONT)
        answers = [answer_of(call.result()).outputs["prediction"] for call in calls]
    assert answers == [[speed + 2] for speed in range(64)]
    assert server.metric("batch_rows_count") - before < 32


def test_a_client_that_reads_a_large_reply_slowly_gets_all_of_it(models):
    request = post(PREDICT, json.dumps({"instances": [[1 / 3, 1, 0]] * 250_000}).encode())
    with Server(models, client_timeout=0.3) as server, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)  # keeps buffers small
        client.connect(("127.0.0.1", server.http_port))
        client.sendall(request)
        received = bytearray()
        while not received.endswith(b"]}"):
            part = client.recv(65_536)
            assert part
            received += part
            time.sleep(0.02)


def test_grpc_clients_can_retry_a_refusal(server):
    """A status that follows headers or a message commits the call, and is never retried."""
    policy = {"maxAttempts": 3, "initialBackoff": "0.01s", "maxBackoff": "0.01s"}
    policy |= {"backoffMultiplier": 1, "retryableStatusCodes": ["NOT_FOUND"]}
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}]})
    before = server.metric("requests_total", outcome="not_found")
    with grpc.insecure_channel(server.grpc, [("grpc.service_config", config)]) as channel:
        call = unary(channel, "ModelInfer").future(infer_request("absent", [ROW]))
        assert call.code().name == "NOT_FOUND"
    assert server.metric("requests_total", outcome="not_found") == before + 3


def test_grpcio_drops_a_client_that_froze_in_a_call_and_keeps_a_quiet_one(models):
    script = """
import grpc, queue, sys
unsent = queue.Queue()
method = grpc.insecure_channel(sys.argv[1]).stream_stream(sys.argv[2])
call = method(iter(unsent.get, None))
unsent.put(b"")
print(len(next(call)), flush=True)
input()
"""
    with (
        Server(models, client_timeout=0.5, keep_alive=0.5) as server,
        contextlib.ExitStack() as end,
    ):
        command = [sys.executable, "-c", script, server.grpc, f"{SERVICE}ModelStreamInfer"]
        client = end.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE))
        end.callback(client.kill)
        assert client.stdout.readline()

        def connected():
            sockets = psutil.Process(server.process.pid).net_connections()
            return any(s.raddr and server.grpc.endswith(f":{s.laddr.port}") for s in sockets)

        time.sleep(3)
        assert connected()
        client.send_signal(signal.SIGSTOP)
        eventually(lambda: not connected())


def test_a_channel_outlives_a_burst_of_cancelled_calls(waiting):
    request = infer_request("numeric", [ROW])
    with channel_to(waiting) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        next(watch)
        for _ in range(500):
            unary(channel, "ModelInfer").future(request).cancel()
        eventually(lambda: unary(channel, "ModelInfer").future(request).code().name == "OK")
        assert watch.is_active()


def test_the_grpc_port_recovers_from_a_shortage_of_descriptors(models):
    with Server(models) as server:
        process, address = psutil.Process(server.process.pid), server.grpc.split(":")
        assert server.get("/health/ready").status == 200
        most = process.rlimit(psutil.RLIMIT_NOFILE)[1]
        process.rlimit(psutil.RLIMIT_NOFILE, (few := process.num_fds() + 5, most))
        with contextlib.ExitStack() as held:
            for _ in range(20):
                held.enter_context(socket.create_connection(address))
            eventually(lambda: process.num_fds() >= few)
        with channel_to(server) as channel:
            request = infer_request("numeric", [ROW])
            reply = unary(channel, "ModelInfer")(request, 30, wait_for_ready=True)
    assert answer_of(reply).outputs == {"prediction": [3]}


def test_a_unary_call_with_no_message_or_a_damaged_one(server):
    with channel_to(server) as channel:
        send = channel.stream_unary(f"{SERVICE}ModelInfer")
        calls = [send.future(iter(messages)) for messages in ([], [b"\xff"])]
        assert [(call.code().name, call.details()) for call in calls] == [
            ("INVALID_ARGUMENT", "the call holds no message"),
            ("INVALID_ARGUMENT", "the message is not a valid ModelInferRequest"),
        ]
