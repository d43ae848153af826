"""HAProxy in front of two replicas."""

import json

from tests.deploy.tools import DEPLOY, output, tool
from tests.support import bundles
from tests.support.dialects import answer_of, channel_to, infer_request, stream, unary
from tests.support.servers import eventually
from tests.support.traffic import Traffic
from tests.support.wire import Wire, post

ROW = {"speed": 10, "density": 1, "angle": 0}
ANSWER = 13


def answered(replicas, transport):
    return [replica.answered(transport) for replica in replicas]


def carries_both_transports(replica):
    before = {transport: replica.answered(transport) for transport in ("rest", "grpc")}
    return eventually(lambda: all(replica.answered(key) > n + 20 for key, n in before.items()))


def test_haproxy_accepts_the_file_without_a_warning():
    output(tool("haproxy"), "-c", "-dW", "-f", DEPLOY / "haproxy.cfg")


def test_requests_on_one_connection_reach_both_replicas(proxy, replicas):
    before = answered(replicas, "rest")
    with Wire(proxy) as wire:
        for _ in range(40):
            wire.send(post("/v1/models/numeric:predict", json.dumps({"instances": [ROW]}).encode()))
            assert wire.predictions() == [ANSWER]
    assert all(now >= n + 15 for now, n in zip(answered(replicas, "rest"), before, strict=True))


def test_calls_on_one_channel_reach_both_replicas(proxy, replicas):
    before = answered(replicas, "grpc")
    with channel_to(proxy) as channel:
        for _ in range(40):
            reply = unary(channel, "ModelInfer")(infer_request("numeric", [ROW]), 20)
            assert answer_of(reply).outputs["prediction"] == [ANSWER]
    assert all(now >= n + 15 for now, n in zip(answered(replicas, "grpc"), before, strict=True))


def test_large_requests_streams_and_refusals_pass_through(proxy):
    rows = [[i % 2500 / 100, 1, 0] for i in range(20_000)]
    expected = bundles.linear(rows, bias=1).tolist()
    with Wire(proxy) as wire:
        wire.send(post("/v1/models/numeric:predict", json.dumps({"instances": rows}).encode()))
        assert wire.predictions() == expected
        wire.send(post("/v1/models/numeric:predict", b'{"instances": [["fast", 1, 0]]}'))
        status, _, body = wire.reply()
        assert status == 400 and b"speed" in body
    large = infer_request("numeric", [dict(zip(ROW, row, strict=True)) for row in rows])
    with channel_to(proxy) as channel:
        reply = unary(channel, "ModelInfer")(large, 20)
        assert answer_of(reply).outputs["prediction"] == expected
        replies = stream(channel)(iter([infer_request("numeric", [ROW])] * 3), 20)
        outputs = [answer_of(reply.infer_response).outputs for reply in replies]
        assert outputs == [{"prediction": [ANSWER]}] * 3
        refusal = unary(channel, "ModelInfer").future(infer_request("absent", [ROW]), 20)
        assert refusal.code().name == "NOT_FOUND" and "absent" in refusal.details()


def test_restarting_the_replicas_one_by_one_fails_no_request(proxy, replicas):
    with Traffic(proxy, "numeric", clients=4) as traffic:
        assert all(map(carries_both_transports, replicas))
        # The next is stopped the moment the last is ready, with no pause for the proxy's sake.
        for replica in replicas:
            assert replica.server.stop() == 0
            replica.start()
        assert all(map(carries_both_transports, replicas))
    print(traffic.outcomes)
    assert traffic.outcomes.keys() == {"1"}
