"""Clients that know only gRPC: Node's, grpcurl, and the standard health client."""

import base64
import json
import struct
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from mlpserve_proto import inference_pb2 as pb
from tests.support.dialects import answer_of, channel_to, unary
from tests.support.docs import ROOT
from tests.support.servers import Server

SERVICE = "inference.GRPCInferenceService"
ERROR = 'row 0, feature "speed": -4 is below the limit 0'


def test_a_node_client_made_from_the_published_proto(server, installed, run):
    modules = {"NODE_PATH": str(installed("node") / "node_modules")}
    script, proto = "tests/compat/clients/with_node.js", "proto/mlpserve_proto/inference.proto"
    assert json.loads(run("node", script, proto, server.grpc, env=modules, cwd=ROOT)) == {
        "ready": {"ready": True},
        "inputs": [{"name": "features", "datatype": "FP64", "shape": [-1, 3]}],
        "typed": {"id": "a", "values": [[23]]},
        "raw": {"id": "b", "values": [[23]]},
        "mixed": {"id": "c", "values": [[46], [45], [47]]},
        "bad": ["INVALID_ARGUMENT", ERROR],
        "stream": [
            {"id": "s0", "values": [[3]]},
            f'request "s1": {ERROR}',
            {"id": "s2", "values": [[5]]},
        ],
    }


def test_grpcurl_lists_describes_and_calls_by_reflection(server, installed, run):
    grpcurl = [installed("grpcurl") / "bin/grpcurl", "-plaintext"]

    def infer(speed):
        contents = {"fp32_contents": [speed, 1, 3]}
        tensor = {"name": "features", "datatype": "FP32", "shape": [1, 3], "contents": contents}
        request = json.dumps({"model_name": "numeric", "inputs": [tensor]})
        return [*grpcurl, "-d", request, server.grpc, f"{SERVICE}/ModelInfer"]

    assert run(*grpcurl, server.grpc, "list").split() == ["grpc.health.v1.Health", SERVICE]
    methods = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods
    listed = run(*grpcurl, server.grpc, "list", SERVICE).split()
    assert listed == sorted(method.full_name for method in methods)
    assert "rpc ModelStreamInfer ( stream" in run(*grpcurl, server.grpc, "describe")
    health = run(*grpcurl, server.grpc, "grpc.health.v1.Health/Check")
    assert json.loads(health) == {"status": "SERVING"}
    (raw,) = json.loads(run(*infer(12)))["raw_output_contents"]
    assert struct.unpack("<d", base64.b64decode(raw)) == (23,)
    refused = subprocess.run(infer(-4), capture_output=True, text=True, timeout=60).stderr
    assert f"Code: InvalidArgument\n  Message: {ERROR}" in refused


def test_typed_contents_of_every_kind(server):
    kinds = {"INT8": "int", "INT16": "int", "INT32": "int", "INT64": "int64", "UINT64": "uint64"}
    kinds |= {"UINT8": "uint", "UINT16": "uint", "UINT32": "uint", "FP32": "fp32", "FP64": "fp64"}

    def infer(datatype, kind, raw=()):
        contents = {f"{kind}_contents": [12, 1, 3]}
        tensor = {"name": "features", "datatype": datatype, "shape": [1, 3], "contents": contents}
        request = pb.ModelInferRequest(
            model_name="numeric", inputs=[tensor], raw_input_contents=raw
        )
        return answer_of(unary(channel, "ModelInfer")(request, 30)).outputs

    with channel_to(server) as channel:
        for datatype, kind in kinds.items():
            assert infer(datatype, kind) == {"prediction": [23]}
        with pytest.raises(grpc.RpcError, match="has 0 values, but its shape holds 3"):
            infer("FP32", "fp64")
        with pytest.raises(grpc.RpcError, match="has both raw and typed contents"):
            infer("FP32", "fp32", [bytes(12)])


def test_the_standard_health_service_follows_the_server(tmp_path, models):
    status = health_pb2.HealthCheckResponse.ServingStatus.Name
    with Server(tmp_path, drain=0.3) as server, channel_to(server) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        ours, other = (health_pb2.HealthCheckRequest(service=name) for name in (SERVICE, "other"))
        assert health.Check.future(other, 30).code() is grpc.StatusCode.NOT_FOUND
        assert status(next(health.Watch(other, 30)).status) == "SERVICE_UNKNOWN"
        changes = health.Watch(ours, 60)
        assert status(next(changes).status) == "NOT_SERVING"
        assert server.get("/v2/health/ready").status == 503
        assert server.get("/v2/health/live").json()["live"] is True
        (tmp_path / "mixed").symlink_to(models / "mixed")
        assert status(next(changes).status) == status(health.Check(ours, 30).status) == "SERVING"
        server.process.terminate()
        assert [status(change.status) for change in changes] == ["NOT_SERVING"]
