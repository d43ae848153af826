"""TF Serving's REST API and the Open Inference Protocol's JSON, as their documents give them."""

import gzip
import zlib

import pytest

ROWS = [[12, 1, 3], [0, 2, 7]]
NAMED = [dict(zip(("speed", "density", "angle"), row, strict=True)) for row in ROWS]


def post(server, path, **body):
    reply = server.request("POST", path, json=body)
    return reply.status, reply.json()


@pytest.mark.parametrize(
    ("verb", "key", "body"),
    [
        ("predict", "predictions", {"instances": ROWS, "signature_name": "serving_default"}),
        ("predict", "predictions", {"instances": NAMED}),
        ("predict", "predictions", {"instances": [{"features": row} for row in ROWS]}),
        ("predict", "outputs", {"inputs": ROWS}),
        ("predict", "outputs", {"inputs": {"features": ROWS}}),
        ("predict", "outputs", {"inputs": {"speed": [12, 0], "density": [1, 2], "angle": [3, 7]}}),
        ("predict", "outputs", {"inputs": {k: [[row[k]] for row in NAMED] for k in NAMED[0]}}),
        ("regress", "results", {"examples": NAMED}),
        ("regress", "results", {"examples": [{k: [v] for k, v in row.items()} for row in NAMED]}),
    ],
)
def test_tf_servings_forms(server, verb, key, body):
    for model, version, values in [
        ("numeric", "1", [23, 25]),
        ("numeric/versions/2", "2", [123, 125]),
    ]:
        found = post(server, f"/v1/models/{model}:{verb}", **body)
        assert found == (200, {"model_version": version, key: values})


def test_values_wrapped_as_keras_inputs_want_them(server):
    row = {"speed": [10], "site": ["South"], "at": ["2026-01-01T06:30"], "density": [0.5]}
    status, found = post(server, "/v1/models/mixed:predict", instances=[row])
    assert (status, found.get("predictions", found)) == (200, [46])


def test_regress_with_a_context(server):
    path, examples = "/v1/models/numeric:regress", [{"speed": 1}, {"speed": 2}]
    context = {"density": 1, "angle": 0}
    assert post(server, path, context=context, examples=examples)[1]["results"] == [3, 4]
    clash = post(server, path, context=context, examples=NAMED)
    assert clash == (400, {"error": 'row 0: "angle" is also in "context"'})


def test_tf_servings_status(server):
    fine = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    for path, versions in {"numeric": "12", "numeric/versions/2": "2"}.items():
        found = server.get(f"/v1/models/{path}").json()["model_version_status"]
        assert found == [{"version": version} | fine for version in versions]
    assert server.get("/v1/models/numeric/versions/3").status == 404
    assert server.get("/v1/models").json()["models"] == ["mixed", "numeric"]


def test_tf_servings_metadata(server):
    found = server.get("/v1/models/numeric/versions/2/metadata").json()
    assert found["model_spec"] == {"name": "numeric", "signature_name": "", "version": "2"}
    signature = found["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert signature["method_name"] == "tensorflow/serving/predict"
    dimensions = [{"size": "-1", "name": ""}, {"size": "3", "name": ""}]
    assert signature["outputs"]["prediction"]["tensor_shape"]["dim"] == dimensions[:1]
    assert signature["inputs"] == {
        "features": {
            "dtype": "DT_DOUBLE",
            "name": "features:0",
            "tensor_shape": {"dim": dimensions, "unknown_rank": False},
        }
    }


@pytest.mark.parametrize(
    ("path", "body", "status", "error"),
    [
        ("numeric:predict", {"instances": ROWS, "inputs": ROWS}, 400, "not both"),
        ("numeric:predict", {"rows": ROWS}, 400, 'needs "instances"'),
        ("numeric:regress", {"examples": ROWS}, 400, "must be a list of objects"),
        ("numeric:classify", {"examples": NAMED}, None, "does not support classification"),
        ("numeric/labels/stable:predict", {"instances": ROWS}, None, "not support version labels"),
    ],
)
def test_tf_servings_errors(server, path, body, status, error):
    found = post(server, f"/v1/models/{path}", **body)
    assert found[0] in ([status] if status else [404, 405])
    assert error in found[1]["error"]


def infer(server, data, shape=(2, 3)):
    tensor = {"name": "features", "datatype": "FP32", "shape": shape, "data": data}
    return post(server, "/v2/models/numeric/infer", inputs=[tensor], id="7")


def test_json_tensors_may_be_flat_or_nested(server):
    output = {"name": "prediction", "datatype": "FP64", "shape": [2, 1], "data": [23, 25]}
    reply = {"model_name": "numeric", "model_version": "1", "id": "7", "outputs": [output]}
    assert infer(server, ROWS) == infer(server, ROWS[0] + ROWS[1]) == (200, reply)
    for found, error in [
        (infer(server, [[12, 1], [3, 0, 2, 7]]), "is ragged: row 0 is not a list of 3"),
        (infer(server, ROWS[0]), "has 3 values, but its shape holds 6"),
        (infer(server, ROWS, (3, 2)), "has the shape [3, 2], not [rows, 3]"),
    ]:
        assert found == (400, {"error": f'the input "features" {error}'})


def test_the_length_header_as_tritons_cpp_client_sends_it(server):
    body = b'{"inputs":[{"name":"features","datatype":"FP32","shape":[1,3],"data":[12,1,3]}]}'

    def send(length):
        headers = {"Inference-Header-Content-Length": str(length)}
        return server.request("POST", "/v2/models/numeric/infer", headers, body=body).json()

    assert send(len(body))["outputs"][0]["data"] == [23]
    assert "must be the length of the JSON" in send(0)["error"]


def test_encodings(server):
    body = b'{"instances": [[12, 1, 3]]}'

    def send(encoding, content):
        headers = {"content-encoding": encoding}
        return server.request("POST", "/v1/models/numeric:predict", headers, body=content).json()

    assert send("deflate", zlib.compress(body))["predictions"] == [23]
    assert "cut short" in send("gzip", gzip.compress(body)[:-9])["error"]
    assert "use gzip or deflate" in send("br", body)["error"]


def test_the_protocols_other_spellings(server):
    assert server.get("/v2/").json() == server.get("/v2").json()
    assert len(server.request("POST", "/v2/repository/index", json={"ready": True}).json()) == 3
