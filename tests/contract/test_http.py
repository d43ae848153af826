"""HTTP as it arrives on a socket, through the fast path and the ordinary route alike."""

import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.wire import Wire, post

WAYS = {"fast": "/v1/models/numeric:predict", "ordinary": "/v1/models/numeric:predict?ordinary"}


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def path(request):
    return request.param


@pytest.fixture
def wire(server):
    with Wire(server) as connection:
        yield connection


def body(speed):
    return json.dumps({"instances": [[speed, 1, 0]]}).encode()


def test_keep_alive(wire, path):
    for speed in range(5):
        wire.send(post(path, body(speed)))
        assert wire.predictions() == [speed + 2]


def test_an_error_leaves_the_connection_usable(wire, path):
    wire.send(post(path, b"{nonsense"))
    status, headers, content = wire.reply()
    assert (status, headers["content-type"]) == (400, "application/json")
    assert json.loads(content)["error"].startswith("the body is not valid JSON")
    wire.send(post(path, body(1)))
    assert wire.predictions() == [3]


def test_pipelined_requests_are_answered_in_order(wire, path):
    paths = [path, path, WAYS["fast"], WAYS["ordinary"]] * 10
    wire.send(b"".join(post(to, body(i) if i % 7 else b"[]") for i, to in enumerate(paths)))
    for i in range(len(paths)):
        if i % 7:
            assert wire.predictions() == [i + 2]
        else:
            assert wire.reply()[0] == 400


def test_thousands_of_pipelined_refusals_do_not_recurse(wire):
    wire.send(post(WAYS["fast"], b"0") * 1500 + post(WAYS["fast"], body(1)))
    assert {wire.reply()[0] for _ in range(1500)} == {400}
    assert wire.predictions() == [3]


def test_a_request_split_at_every_byte(wire, path):
    request = post(path, body(7))
    for cut in range(1, len(request)):
        wire.send(request[:cut])
        time.sleep(0.001)
        wire.send(request[cut:])
        assert wire.predictions() == [9]


def test_a_chunked_body(wire, path):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(c), c) for c in (body(4)[:5], body(4)[5:], b""))
    wire.send(head + chunks + post(path, body(5)))
    assert [wire.predictions(), wire.predictions()] == [[6], [7]]


def test_expect_100_continue(wire, path):
    head, _, content = post(path, body(3), {"Expect": "100-continue"}).partition(b"\r\n\r\n")
    wire.send(head + b"\r\n\r\n")
    assert wire.reply()[0] == 100
    wire.send(content)
    assert wire.predictions() == [5]


@pytest.mark.parametrize(
    "change", [(b"HTTP/1.1", b"HTTP/1.0"), (b"Host", b"Connection: close\r\nHost")]
)
def test_a_client_that_wants_one_reply(wire, path, change):
    wire.send(post(path, body(1)).replace(*change))
    assert wire.predictions() == [3]
    assert wire.closed()


def test_an_offer_to_upgrade_is_passed_over(wire, path):
    """Java's HttpClient and `curl --http2` send one with their first request."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    wire.send(post(path, body(1), offer))
    assert wire.predictions() == [3]
    wire.send(post(path, body(2)))
    assert wire.predictions() == [4]


@pytest.mark.parametrize("kept", [20, -5, None], ids=["in-head", "in-body", "before-reply"])
def test_clients_that_leave_disturb_no_one(server, wire, path, kept):
    for _ in range(20):
        with Wire(server) as leaver:
            leaver.send(post(path, body(1))[:kept])
    wire.send(post(path, body(2)))
    assert wire.predictions() == [4]


@pytest.mark.parametrize("header", ["Content-Length: 3", "Transfer-Encoding: chunked"])
def test_two_lengths_are_refused(wire, path, header):
    wire.send(post(path, body(1)).replace(b"Host", f"{header}\r\nHost".encode()))
    assert wire.reply()[0] == 400
    assert wire.closed()


def test_a_failure_carries_the_request_id(server, path):
    reply = server.request("POST", path, {"x-request-id": "order-17"}, body=b"{}")
    assert (reply.status, reply.headers["x-request-id"]) == (400, "order-17")
    reply = server.request("POST", path, {"x-request-id": "<b> bold"}, body=b"{}")
    assert reply.headers["x-request-id"].isalnum()


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("GET", WAYS["fast"], 405), ("GET", "/nothing", 404), ("DELETE", "/v1/models/numeric", 405)],
)
def test_every_error_is_json(server, method, path, status):
    reply = server.request(method, path, {"origin": server.rest})
    assert (reply.status, [*reply.json()]) == (status, ["error"])
    assert "access-control-allow-origin" not in reply.headers


def test_deep_nesting_is_refused(server, path):
    reply = server.request("POST", path, body=b'{"instances":' + b"[" * 100_000)
    assert reply.status == 400
    assert "recursion limit" in reply.json()["error"]


_VALUES = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3)
_KEYS = st.sampled_from(["speed", "density", "angle", "id", "instances", "inputs", "features", ""])
_JSON = st.recursive(_VALUES, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner))
_ROWS = st.lists(st.lists(st.floats(-5, 110) | _VALUES, min_size=3, max_size=3), max_size=3)


@given(content=st.builds(dict, instances=_ROWS | _JSON) | _JSON, cut=st.integers(0, 150))
def test_the_fast_path_answers_as_the_ordinary_route_does(server, content, cut):
    replies = []
    with Wire(server) as wire:
        for path in WAYS.values():
            request = post(path, json.dumps(content).encode())
            wire.send(request[:cut])
            wire.send(request[cut:])
            status, headers, answer = wire.reply()
            replies.append((status, headers["content-type"], answer))
    assert replies[0] == replies[1]
    assert replies[0][0] in (200, 400)


_LINES = st.sampled_from(
    [
        *("traceparent: 00-4bf9-00f0-01", "X-Request-Id: a-7", "x-request-id:  b c ", "Accept:"),
        *("X-Timeout-Ms: 9000", "x-timeout-ms: soon", "x-timeout-ms:", "Connection: keep-alive"),
        *("Connection: keep-alive, close", "Content-Length: 26", "content-length:", "Expect:"),
        *("Content-Encoding: identity", "content-encoding: br", "Transfer-Encoding: identity"),
        *(" folded", "No Token: x", "no-colon", "X-Tab:\ta", "X-Wide: é", "X-Cut: a\nB: c"),
        *("Inference-Header-Content-Length: x", "Content-Length-Hint: 1", "X-Nul: \0"),
    ]
)


@settings(max_examples=300)
@given(lines=st.lists(_LINES, max_size=3), last=st.booleans(), speed=st.sampled_from([1, "?"]))
def test_the_fast_path_reads_headers_as_the_ordinary_route_does(server, lines, last, speed):
    extra, replies = "".join(f"\r\n{line}" for line in lines).encode(), []
    before = b"\r\n\r\n" if last else b"\r\nHost"
    for path in WAYS.values():
        with Wire(server) as wire:
            wire.send(post(path, body(speed)).replace(before, extra + before, 1))
            status, headers, answer = wire.reply()
            replies.append((status, answer, headers.get("x-request-id") == "a-7"))
    assert replies[0] == replies[1]
