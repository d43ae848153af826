"""NVIDIA's tritonclient, unmodified, in each of its ways to call a model."""

import json
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

import mlpserve
from mlpserve.protocol.tensors import DTYPES
from tests.support.bundles import linear

ROWS = np.array([[12, 1, 3], [0, 2, 7]])
ANSWER = [[23.0], [25.0]]
SITES = {
    "at": np.array([["2026-01-01T06:30"], ["2026-01-04"]], dtype=object),
    "site": np.array([["South"], ["west END"]], dtype=object),
    "speed": np.array([[10], [11]], dtype=np.float32),
}
SITES_ANSWER = linear([[10, 1, 6.5, 3, None], [11, 2, 0, 6, None]])[:, None]
WAYS = ("http-binary", "http-json", "grpc", "grpc-stream")


class Triton:
    """The four ways behind one `infer`."""

    def __init__(self, server, way):
        self.way, self.http = way, way.startswith("http")
        self.library = tritonclient.http if self.http else tritonclient.grpc
        address = server.rest.removeprefix("http://") if self.http else server.grpc
        self.client = self.library.InferenceServerClient(address)
        self._form = {"binary_data": way == "http-binary"} if self.http else {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()

    def inputs(self, arrays, datatype=None):
        return [
            self.library.InferInput(
                name, [*array.shape], datatype or np_to_triton_dtype(array.dtype)
            ).set_data_from_numpy(array, **self._form)
            for name, array in arrays.items()
        ]

    def infer(self, model, inputs, outputs=(), **options):
        if isinstance(inputs, dict):
            inputs = self.inputs(inputs)
        if self.way == "http-json":  # with none listed, it asks for binary outputs
            outputs = outputs or ["prediction"]
        options["outputs"] = [
            self.library.InferRequestedOutput(one, **self._form) if isinstance(one, str) else one
            for one in outputs
        ]
        if self.way != "grpc-stream":
            return self.client.infer(model, inputs, **options)
        replies = queue.Queue()
        self.client.start_stream(lambda result, error: replies.put(error or result))
        self.client.async_stream_infer(model, inputs, **options)
        self.client.stop_stream()
        if isinstance(reply := replies.get_nowait(), Exception):
            raise reply
        return reply

    def head(self, result):
        return result.get_response(**({} if self.http else {"as_json": True}))

    def ask(self, method, *arguments):
        return getattr(self.client, method)(*arguments, **({} if self.http else {"as_json": True}))


@pytest.fixture(params=WAYS)
def triton(request, server):
    with Triton(server, request.param) as client:
        yield client


unary = pytest.mark.parametrize("triton", ["http-binary", "grpc"], indirect=True)


def predictions(result):
    return result.as_numpy("prediction").tolist()


def test_every_numeric_datatype(triton):
    for datatype in sorted(DTYPES.keys() - {"BOOL", "BYTES"}):
        if datatype == "BF16" and triton.way == "http-json":
            continue  # tritonclient refuses to write it
        inputs = triton.inputs({"features": ROWS.astype(triton_to_np_dtype(datatype))}, datatype)
        assert predictions(triton.infer("numeric", inputs)) == ANSWER, datatype


def test_negative_and_large_integers_keep_their_values(triton):
    for dtype, angle in [("i1", -7), ("i2", -7), ("i4", -7), ("i8", -(2**40)), ("u8", 2**63)]:
        rows = {"features": np.array([[0, 1, angle]], dtype)}
        assert predictions(triton.infer("numeric", rows)) == [[float(2 + 3 * angle)]]


def test_a_truth_value_is_not_a_number(triton):
    with pytest.raises(InferenceServerException, match='row 0, feature "speed": true is not a'):
        triton.infer("numeric", {"features": ROWS.astype(bool)})


def test_one_tensor_for_each_feature(triton):
    columns = {"angle": ROWS[:, 2], "speed": ROWS[:, :1], "density": ROWS[:, 1].astype("f4")}
    assert predictions(triton.infer("numeric", columns)) == ANSWER
    assert predictions(triton.infer("mixed", SITES)) == SITES_ANSWER.tolist()


def test_requested_outputs(triton):
    result = triton.infer("mixed", SITES, ["upper", "lower"])
    assert [output["name"] for output in triton.head(result)["outputs"]] == ["upper", "lower"]
    assert result.as_numpy("upper").tolist() == (SITES_ANSWER + 1).tolist()
    assert result.as_numpy("lower").tolist() == (SITES_ANSWER - 1).tolist()
    with pytest.raises(InferenceServerException, match='no output "uper"; did you mean "upper"'):
        triton.infer("mixed", SITES, ["uper"])


def test_binary_and_json_tensors_in_one_request(server):
    with Triton(server, "http-binary") as binary, Triton(server, "http-json") as plain:
        inputs = [*binary.inputs(SITES)[:1], *plain.inputs(SITES)[1:2], *binary.inputs(SITES)[2:]]
        lower = tritonclient.http.InferRequestedOutput("lower", binary_data=False)
        result = binary.infer("mixed", inputs, ["upper", lower, "prediction"])
    assert ["data" in output for output in result.get_response()["outputs"]] == [0, 1, 0]
    for name, shift in {"upper": 1, "lower": -1, "prediction": 0}.items():
        assert result.as_numpy(name).tolist() == (SITES_ANSWER + shift).tolist()


def test_versions_ids_and_harmless_parameters(triton):
    options = {"priority": 3, "timeout": 20_000_000, "parameters": {"team": "north"}}
    result = triton.infer(
        "numeric", {"features": ROWS}, model_version="2", request_id="né 7", **options
    )
    head = triton.head(result)
    assert (head["model_name"], head["model_version"], head["id"]) == ("numeric", "2", "né 7")
    assert predictions(result) == [[123], [125]]


def test_warnings_are_a_parameter(triton):
    result = triton.infer("numeric", {"features": np.array([[40.0, 1, 0]])})
    found = triton.head(result)["parameters"]["warnings"]
    assert json.loads(found if triton.http else found["string_param"]) == [
        {"row": 0, "feature": "speed", "message": "40 is above the training range 0 to 25"}
    ]


@unary
def test_errors_have_a_status_and_name_the_row_and_feature(triton):
    with pytest.raises(InferenceServerException) as caught:
        triton.infer("numeric", {"features": ROWS * [[1], [-1]] - [[0, 0, 0], [4, 0, 0]]})
    assert caught.value.message() == 'row 1, feature "speed": -4 is below the limit 0'
    assert caught.value.status() == ("400" if triton.http else "StatusCode.INVALID_ARGUMENT")
    with pytest.raises(InferenceServerException, match='there is no model "absent"') as caught:
        triton.infer("absent", {"features": ROWS})
    assert caught.value.status() == ("404" if triton.http else "StatusCode.NOT_FOUND")


@unary
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(triton, algorithm):
    keys = ["request_compression_algorithm", "response_compression_algorithm"]
    options = dict.fromkeys(keys if triton.http else ["compression_algorithm"], algorithm)
    result = triton.infer("numeric", {"features": np.tile(ROWS, (5000, 1))}, **options)
    assert predictions(result) == ANSWER * 5000


@unary
def test_more_than_grpcs_default_of_4_mib(triton):
    rows = np.random.default_rng(0).uniform(1, 2, (200_000, 3))
    answer = triton.infer("numeric", {"features": rows}).as_numpy("prediction")
    np.testing.assert_allclose(answer[:, 0], linear(rows), rtol=1e-14)


@unary
def test_health(triton):
    client = triton.client
    assert client.is_server_live() and client.is_server_ready()
    asked = [("numeric", ""), ("numeric", "2"), ("numeric", "3"), ("absent", "")]
    assert [client.is_model_ready(*one) for one in asked] == [True, True, False, False]


@unary
def test_metadata(triton):
    found = triton.ask("get_server_metadata")
    assert (found["name"], found["version"]) == ("mlpserve", mlpserve.__version__)
    assert found["extensions"] == ["binary_tensor_data", "model_configuration"]
    size = int if triton.http else str  # protobuf's JSON spells an int64 as text
    assert triton.ask("get_model_metadata", "numeric", "2") == {
        "name": "numeric",
        "versions": ["1", "2"],
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "features", "datatype": "FP64", "shape": [size(-1), size(3)]}],
        "outputs": [{"name": "prediction", "datatype": "FP64", "shape": [size(-1), size(1)]}],
    }
    inputs = triton.ask("get_model_metadata", "mixed")["inputs"]
    assert [one["datatype"] for one in inputs] == ["FP64", "BYTES", "BYTES", "FP64"]
    with pytest.raises(InferenceServerException, match='has no version "3"'):
        triton.ask("get_model_metadata", "numeric", "3")


@unary
def test_config(triton):
    found = triton.ask("get_model_config", "mixed")
    config = found if triton.http else found["config"]
    assert (config["name"], config["max_batch_size"]) == ("mixed", 250_000)
    assert [(t["name"], t["data_type"], t.get("optional", False)) for t in config["input"]] == [
        ("speed", "TYPE_FP64", False),
        ("site", "TYPE_STRING", False),
        ("at", "TYPE_STRING", False),
        ("density", "TYPE_FP64", True),
    ]
    assert [t["name"] for t in config["output"]] == ["prediction", "lower", "upper"]
    assert {int(size) for t in config["input"] + config["output"] for size in t["dims"]} == {1}


@unary
def test_the_repository_index(triton):
    found = triton.ask("get_model_repository_index")
    listed = [
        (m["name"], m["version"], m["state"]) for m in (found if triton.http else found["models"])
    ]
    assert listed == [("mixed", "1", "READY"), ("numeric", "1", "READY"), ("numeric", "2", "READY")]


@unary
def test_other_extensions_are_refused(triton):
    calls = {
        "load_model": ["numeric"],
        "unload_model": ["numeric"],
        "get_inference_statistics": [],
        "get_trace_settings": [],
        "update_trace_settings": ["numeric", {"trace_rate": "1"}],
        "get_log_settings": [],
        "get_system_shared_memory_status": [],
        "register_system_shared_memory": ["region", "/region", 8],
        "get_cuda_shared_memory_status": [],
    }
    for method, arguments in [*calls.items(), ("get_inference_statistics", ["numeric", "1"])]:
        with pytest.raises(InferenceServerException, match="mlpserve does not support") as caught:
            getattr(triton.client, method)(*arguments)
        assert caught.value.status() == ("404" if triton.http else "StatusCode.UNIMPLEMENTED")
    assert triton.client.is_model_ready("numeric")


def test_parameters_that_cannot_be_honoured_are_refused(triton):
    rows, library = {"features": ROWS}, triton.library
    shared_in = library.InferInput("features", [2, 3], "FP64").set_shared_memory("region", 48)
    shared_out = library.InferRequestedOutput("prediction")
    shared_out.set_shared_memory("region", 16)
    for inputs, options, what in [
        (rows, {"sequence_id": 4, "sequence_start": True}, "sequences"),
        (rows, {"outputs": [library.InferRequestedOutput("prediction", class_count=2)]}, "classif"),
        (rows, {"outputs": [shared_out]}, "shared memory"),
        ([shared_in], {}, "shared memory"),
    ]:
        with pytest.raises(InferenceServerException, match=f"not support.*{what}"):
            triton.infer("numeric", inputs, **options)


@pytest.mark.parametrize("way", WAYS)
def test_a_timeout(gathering, way):
    with (
        Triton(gathering, way) as triton,
        pytest.raises(InferenceServerException, match="deadline"),
    ):
        triton.infer("numeric", {"features": ROWS}, timeout=1000)


def test_batch_mates_get_what_each_would_get_alone(server, gathering):
    """Its own outputs, id, parameters and shape, whichever ways the others came."""
    asked = dict(zip(WAYS, [["upper"], ["lower", "prediction"], [], ["lower"]], strict=True))

    def call(target, way):
        speed = np.array([[12.0 * WAYS.index(way)]])  # the last draws a warning
        row = {name: column[:1] for name, column in SITES.items()} | {"speed": speed}
        with Triton(target, way) as triton:
            result = triton.infer("mixed", row, asked[way], request_id=way)
            return triton.head(result), result.as_numpy((asked[way] or ["upper"])[0]).tolist()

    alone = [call(server, way) for way in WAYS]
    assert [len(head["outputs"]) for head, _ in alone] == [1, 2, 3, 1]
    batches = gathering.metric("batch_rows_count", model="mixed")
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(call, [gathering] * 4, WAYS)] == alone
    assert gathering.metric("batch_rows_count", model="mixed") - batches < 4


def test_a_stream_shares_batches_keeps_order_and_outlives_errors(gathering):
    batches, replies = gathering.metric("batch_rows_count", model="numeric"), []
    speeds = [-1 if n % 3 == 0 else n / 100 for n in range(600)]  # beyond the read-ahead
    with Triton(gathering, "grpc-stream") as triton:
        triton.client.start_stream(lambda result, error: replies.append(error or result))
        for n, speed in enumerate(speeds):
            inputs = triton.inputs({"features": np.array([[speed, 1.0, 0]])})
            triton.client.async_stream_infer("numeric", inputs, request_id=f"r{n}")
        triton.client.stop_stream()
    for n, (speed, reply) in enumerate(zip(speeds, replies, strict=True)):
        if speed < 0:
            assert str(reply) == f'request "r{n}": row 0, feature "speed": -1 is below the limit 0'
        else:
            assert (reply.get_response().id, predictions(reply)) == (f"r{n}", [[speed + 2]])
            assert reply.get_response().parameters["triton_final_response"].bool_param
    assert gathering.metric("batch_rows_count", model="numeric") - batches < 110


def test_a_stream_that_asks_to_end_at_an_error(server):
    replies = queue.Queue()
    with Triton(server, "grpc-stream") as triton:
        headers = {"triton_grpc_error": "true"}
        triton.client.start_stream(lambda result, error: replies.put(error), headers=headers)
        triton.client.async_stream_infer("numeric", triton.inputs({"features": -ROWS}))
        assert replies.get(timeout=30).status() == "StatusCode.INVALID_ARGUMENT"


@pytest.mark.parametrize("order", [1, -1], ids=["ours-first", "theirs-first"])
def test_mlpserve_and_tritonclient_share_a_process(server, run, order):
    imports = ["mlpserve.client.rpc, mlpserve.rpc.handlers", "tritonclient.grpc"][::order]
    script = f"""
import {", ".join(imports)}
print(tritonclient.grpc.InferenceServerClient("{server.grpc}").get_server_metadata().name)
with mlpserve.Client("grpc://{server.grpc}") as client:
    print(client.predict("numeric", [[1, 1, 1]]))
"""
    assert run(sys.executable, "-c", script).split() == ["mlpserve", "[6.]"]
