"""The OpenAPI document, and the page that shows it."""

import re
import sys
from pathlib import Path


def request_of(server, path):
    operation = server.get("/openapi.json").json()["paths"][path]["post"]
    return operation["requestBody"]["content"]["application/json"]


def test_each_model_has_its_own_fields_limits_and_categories(server):
    rows = request_of(server, "/v1/models/mixed:predict")["schema"]["properties"]["instances"]
    fields = rows["items"]["properties"]
    assert [*fields] == ["speed", "site", "at", "density"]
    assert (rows["items"]["required"], rows["maxItems"]) == (["speed", "site", "at"], 250_000)
    assert (fields["speed"]["minimum"], fields["speed"]["maximum"]) == (0, 100)
    assert fields["speed"]["description"] == "Trained on 0 to 25."
    assert fields["site"]["examples"] == ["North", "South", "West end"]
    assert fields["site"]["type"] == ["string", "null"]


def test_every_operation_works_as_its_example_has_it(server):
    paths = server.get("/openapi.json").json()["paths"]
    assert {"/v1/models/numeric:regress", "/v2/models/mixed/infer", "/metrics"} < paths.keys()
    for path, operations in paths.items():
        for method, operation in operations.items():
            example = request_of(server, path)["example"] if "requestBody" in operation else None
            reply = server.request(method.upper(), path, json=example)
            assert reply.status == 200, path
            assert not example or b"warnings" not in reply.data


def test_schemathesis_finds_no_5xx_and_no_undocumented_reply(server, run, tmp_path):
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.rest}/openapi.json"]
    command += ["--checks", checks, "--seed", 1, "--max-examples", 10]
    command += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all"]
    report = run(*command, cwd=tmp_path)
    assert int(re.search(r"(\d+) generated, \1 passed", report)[1]) > 500
