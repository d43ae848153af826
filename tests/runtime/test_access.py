"""API keys and TLS, on every transport."""

from contextlib import suppress

import grpc
import pytest
import trustme
import urllib3
from grpc_health.v1 import health_pb2, health_pb2_grpc

from mlpserve_proto import inference_pb2 as pb
from tests.runtime.memory import flat_memory
from tests.support.dialects import ALL, SERVICE, channel_to, infer_request, unary
from tests.support.servers import Server

ROW = {"speed": 1, "density": 1, "angle": 0}


@pytest.fixture(scope="module")
def guarded(models, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_bytes(b"\xef\xbb\xbffrom-file\r\n# a comment\r\n\r\n")
    env = {"MLPSERVE_API_KEYS": "first, second"}
    with Server(models, api_keys_file=keys, env=env) as running:
        yield running


@pytest.mark.parametrize("send", ALL.values(), ids=ALL)
def test_predictions_need_a_key(guarded, send):
    for headers, status in [
        ({"authorization": "Bearer from-file"}, 200),
        ({"x-api-key": "second"}, 200),
        ({}, 401),
        ({"x-api-key": "secon"}, 401),
        ({"x-api-key": "# a comment"}, 401),
        ({"authorization": "Bearer"}, 401),
        ({"authorization": "Basic first"}, 401),
    ]:
        guarded.headers = headers
        assert send(guarded, "numeric", [ROW]).status == status, headers


def test_only_health_and_static_pages_are_open(guarded):
    guarded.headers = {}
    for path in ("/", "/health/live", "/health/ready", "/v2/health/ready", "/docs"):
        reply = guarded.get(path)
        assert (reply.status, b"numeric" in reply.data) == (200, False), path
    for path in ("/metrics", "/openapi.json", "/v1/models", "/v1/models/numeric/report", "/v2"):
        assert guarded.get(path).status == 401, path
        assert guarded.get(path, headers={"x-api-key": "first"}).status == 200, path
    with channel_to(guarded) as channel:
        for method in pb.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods:
            call = channel.stream_stream(SERVICE + method.name)(iter([b""]))
            with suppress(grpc.RpcError):
                list(call)
            is_open = method.name in ("ServerLive", "ServerReady")
            assert call.code().name == ("OK" if is_open else "UNAUTHENTICATED"), method.name
        reflect = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        assert channel.stream_stream(reflect)(iter([])).code().name == "UNAUTHENTICATED"
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING


@pytest.mark.parametrize("mutual", [False, True], ids=["tls", "mutual"])
def test_tls_on_both_ports(models, tmp_path, mutual):
    authority, ca, identity = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(identity)
    options = {"tls_cert": identity, "tls_key": identity} | (
        {"tls_client_ca": ca} if mutual else {}
    )

    def served(server, client):
        """Whether REST and gRPC answer a client with this certificate."""
        files, pair = {}, ()
        if client:
            client.private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
            files = {"cert_file": tmp_path / "client.pem"}
            pair = (client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes())
        rest = False
        with (
            urllib3.PoolManager(ca_certs=ca, retries=False, **files) as http,
            suppress(urllib3.exceptions.HTTPError),
        ):
            url = f"{server.rest}/v1/models/numeric:predict"
            rest = http.request("POST", url, json={"instances": [ROW]}).json()["predictions"] == [3]
        credentials = grpc.ssl_channel_credentials(ca.read_bytes(), *pair)
        with grpc.secure_channel(server.grpc, credentials) as channel:
            call = unary(channel, "ModelInfer").future(infer_request("numeric", [ROW]), 10)
            return rest, call.code().name == "OK"

    with Server(models, **options) as server:
        assert served(server, authority.issue_cert("client.example")) == (True, True)
        assert served(server, None) == (not mutual, not mutual)
        if mutual:
            assert served(server, trustme.CA().issue_cert("client.example")) == (False, False)
        assert ALL["grpc-raw"](server, "numeric", [ROW]).status == 503


@pytest.mark.parametrize("method", ["ModelInfer", "ServerLive"])
def test_grpcio_does_not_take_in_the_messages_of_a_caller_with_no_key(models, method):
    message = pb.ModelInferRequest(id=" " * 50 * 2**20).SerializeToString()
    with Server(models, env={"MLPSERVE_API_KEYS": "key"}) as server, channel_to(server) as channel:
        send = channel.unary_unary(SERVICE + method)
        with flat_memory(server, 50):
            codes = {call.code().name for call in [send.future(message) for _ in range(4)]}
    assert codes == {"OK" if method == "ServerLive" else "UNAUTHENTICATED"}
