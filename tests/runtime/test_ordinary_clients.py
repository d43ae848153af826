"""What clients, proxies and browsers do as a matter of course."""

import base64
import queue
import socket
import time
from contextlib import ExitStack

import grpc
import psutil
import pytest

from tests.support.bundles import publish
from tests.support.dialects import answer_of, channel_to, infer_request, stream, unary
from tests.support.faults import ROW
from tests.support.servers import Server, eventually
from tests.support.traffic import Traffic
from tests.support.wire import Wire, post

PREDICT = "/v1/models/numeric:predict"
WAYS = pytest.mark.parametrize("path", [PREDICT, f"{PREDICT}?ordinary"], ids=["fast", "ordinary"])
BODY = b'{"instances": [[1, 1, 0]]}'


@pytest.fixture(scope="module")
def proxied(models):
    with Server(models, max_wait_ms=30, allow_host="ml.example.com,other.example") as running:
        yield running
        assert not running.events("internal error")


def test_frequent_keep_alive_pings_leave_a_stream_open(server):
    options = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    unsent = queue.Queue()
    with grpc.insecure_channel(server.grpc, options) as channel:
        call = stream(channel)(iter(unsent.get, None))
        for pause in (6, 0):
            unsent.put(infer_request("numeric", [ROW]))
            assert answer_of(next(call).infer_response).outputs == {"prediction": [3]}
            time.sleep(pause)
        unsent.put(None)


@WAYS
@pytest.mark.parametrize("count", [1, 3])
def test_a_client_that_half_closes_gets_its_replies(proxied, path, count):
    for last in (b"", post(path, BODY)[:-5]):
        with Wire(proxied) as wire:
            wire.send(post(path, BODY) * count + last)
            wire.socket.shutdown(socket.SHUT_WR)
            assert [wire.predictions() for _ in range(count)] == [[3]] * count
            assert wire.closed()


def test_a_key_in_a_trailer_is_no_key(models):
    with Server(models, env={"MLPSERVE_API_KEYS": "key"}) as server:
        for headers, status in [({}, 401), ({"x-api-key": "key"}, 200)]:
            head = post(PREDICT, b"", headers)
            head = head.replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
            with Wire(server) as wire:
                wire.send(head + b"%x\r\n%b\r\n0\r\nx-api-key: key\r\n\r\n" % (len(BODY), BODY))
                assert wire.reply()[0] == status
        keyed = {"x-api-key": "key", "host": "any.example", "origin": "https://else.example"}
        assert server.predict("numeric", [ROW], headers=keyed).status == 200


def test_tf_servings_base64_strings_and_reply_shapes(server):
    plain = {"speed": 1, "site": "West end", "at": "2026-01-05"}
    row = plain | {"site": {"b64": base64.b64encode(b"West end").decode()}}
    expected = server.predict("mixed", [plain]).json()["predictions"]
    columns = {name: [value] for name, value in row.items()}
    for verb, body, key in [
        ("predict", {"instances": [row]}, "predictions"),
        ("predict", {"instances": [columns]}, "predictions"),
        ("predict", {"inputs": columns}, "outputs"),
        ("regress", {"examples": [row]}, "results"),
    ]:
        reply = server.request("POST", f"/v1/models/mixed:{verb}", json=body).json()
        assert (reply[key], reply.get("warnings")) == (expected, None)
    damaged = server.predict("mixed", [plain | {"site": {"b64": "?"}}])
    assert (damaged.status, damaged.json()["details"][0]["feature"]) == (400, "site")


@pytest.mark.parametrize(("verb", "key"), [("predict", "instances"), ("regress", "examples")])
def test_an_unknown_signature_is_refused(server, verb, key):
    for name, status in [("serving_default", 200), ("", 200), ("other", 400), (["x"], 400)]:
        body = {key: [ROW], "signature_name": name}
        assert server.request("POST", f"/v1/models/numeric:{verb}", json=body).status == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "ML.example.com:443", "origin": "https://ml.example.com"}, 200),
        ({"origin": "https://other.example"}, 200),
        ({"host": "rebound.example:8000", "origin": "http://rebound.example:8000"}, 403),
        ({"host": "localhost.rebound.example"}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_another_sites_page_cannot_use_a_server_with_no_key(proxied, headers, status):
    assert proxied.predict("numeric", [ROW], headers=headers).status == status
    assert proxied.get("/v1/models", headers=headers).status == status
    assert proxied.get("/health/ready", headers=headers).status == 200


def test_a_foreign_host_is_refused_by_default(server):
    reply = server.predict("numeric", [ROW], headers={"host": "ml.example.com"})
    assert (reply.status, "--allow-host" in reply.json()["error"]) == (403, True)
    assert not [name for name in reply.headers if name.lower().startswith("access-control")]


@WAYS
def test_a_success_has_a_request_id(server, path):
    def returned(headers):
        reply = server.request("POST", path, headers, body=BODY)
        assert reply.status == 200
        (only,) = reply.headers.getlist("x-request-id")
        return only

    assert returned({"x-request-id": "mine-1"}) == "mine-1"
    assert len({returned({}), returned({}), returned({"x-request-id": "<b>"}), "<b>"}) == 4


def test_each_port_has_a_cap_on_connections(models):
    def called(channel):
        return unary(channel, "ModelInfer").future(infer_request("numeric", [ROW]), 5).code().name

    with Server(models, max_connections=3) as server:
        with ExitStack() as held:
            wires = [held.enter_context(Wire(server)) for _ in range(3)]
            for wire in wires:
                wire.send(post(PREDICT, BODY))
                assert wire.predictions() == [3]
            assert held.enter_context(Wire(server)).reply()[0] == 503
            own = [("grpc.use_local_subchannel_pool", 1)]
            channels = [held.enter_context(grpc.insecure_channel(server.grpc, own)) for _ in "abcd"]
            assert [*map(called, channels)] == ["OK"] * 3 + ["UNAVAILABLE"]
        eventually(lambda: len(psutil.Process(server.process.pid).net_connections()) < 20)
        assert server.predict("numeric", [ROW]).status == 200


def test_grpc_connections_are_renewed_and_no_call_fails(tmp_path):
    publish(tmp_path, "wind", bias=1)
    unsent, peers = queue.Queue(), set()
    with Server(tmp_path, grpc_max_age=0.4) as server, channel_to(server) as channel:
        call, process = stream(channel)(iter(unsent.get, None)), psutil.Process(server.process.pid)
        with Traffic(server, "wind", clients=1) as traffic:
            for _ in range(12):
                unsent.put(infer_request("wind", [ROW]))
                assert answer_of(next(call).infer_response).version == "1"
                sockets = process.net_connections()
                peers |= {s.raddr for s in sockets if server.grpc.endswith(f":{s.laddr.port}")}
                time.sleep(0.2)
        unsent.put(None)
    assert traffic.outcomes.keys() == {"1"}
    assert len(peers - {()}) > 4
