"""KServe's three clients, unmodified, in an environment of their own."""

import json

import pytest

from tests.support.docs import ROOT

ERROR = 'row 1, feature "speed": -4 is below the limit 0'
WARNINGS = [{"row": 0, "feature": "speed", "message": "40 is above the training range 0 to 25"}]


@pytest.fixture(scope="module")
def seen(server, in_kserve):
    script = ROOT / "tests/compat/clients/with_kserve.py"
    return json.loads(in_kserve(script, server.rest, server.grpc))


def test_v1(seen):
    v1 = seen["v1"]
    assert v1["health"] == [True, True]
    assert v1["lists"] == {"model_version": "1", "predictions": [23, 25]}
    assert (v1["named"]["predictions"], v1["named"]["warnings"]) == ([76], WARNINGS)
    assert v1["bad"][0] == 400
    assert v1["bad"][1].startswith(ERROR)
    why = v1["explain"]
    sums = [why["baseline"] + sum(row.values()) for row in why["contributions"]]
    assert sums == pytest.approx([23, 25])


@pytest.mark.parametrize("way", ["rest-json", "rest-binary", "grpc-list", "grpc-binary"])
def test_v2(seen, way):
    found, version = seen[way], "1" if "grpc" in way else None  # its REST client drops the version
    numbers = {"model": ["numeric", version], "id": "a", "prediction": [[23], [25]]}
    assert found["floats"] == found["integers"] == numbers
    assert found["mixed"] == {"model": ["mixed", version], "id": "b", "upper": [[77]]}
    assert found["warnings"] == WARNINGS
    assert found["bad"][0] == (400 if way.startswith("rest") else "INVALID_ARGUMENT")
    assert found["bad"][1].startswith(ERROR)


def test_health(seen):
    assert seen["rest-health"] == seen["grpc-health"] == [True, True, True, False]


def test_our_client_works_after_kserves_on_its_older_protobuf(seen):
    assert seen["beside"] == [23, 25]
