"""Metrics, logs and drift, from a real process."""

import json

import pytest

from mlpserve.features.examples import example_rows
from tests.support.bundles import MIXED
from tests.support.dialects import ALL
from tests.support.servers import Server, eventually

ROW = {"speed": 1, "density": 1, "angle": 0}


@pytest.fixture
def watched(models):
    with Server(models, access_log=True, drift_rows=500) as running:
        yield running


def test_requests_are_counted_without_the_callers_text(watched):
    ALL["predict"](watched, "numeric", [ROW, ROW | {"angle": 77.125}])
    ALL["grpc-raw"](watched, "numeric/versions/2", [ROW | {"speed": -77.125}])
    ALL["predict"](watched, "invented", [ROW | {"invented": 1}])
    count = lambda **labels: watched.metric("requests_total", **labels)  # noqa: E731
    assert count(model="numeric", version="1", transport="rest", outcome="ok") == 1
    assert count(model="numeric", version="2", transport="grpc", outcome="invalid") == 1
    assert count(model="", outcome="not_found") == 1
    expected = {"batch_rows_sum": 2, "warnings_total": 1, "request_seconds_count": 1}
    expected |= {"queue_seconds_count": 1, "engine_seconds_count": 1}
    assert {name: watched.metric(name, model="numeric") for name in expected} == expected
    assert watched.metric("model_loaded", model="numeric", role="live", device="cpu") == 1
    assert b"invented" not in watched.get("/metrics").data


def test_logs_are_json_with_a_request_id_and_no_values(watched):
    for name, speed in [("good", 77.125), ("bad", -77.125)]:
        watched.predict("numeric", [ROW | {"speed": speed}], headers={"x-request-id": name})
    eventually(lambda: any(event["request_id"] == "bad" for event in watched.events("request")))
    outcomes = {event["request_id"]: event["outcome"] for event in watched.events("request")}
    assert (outcomes["good"], outcomes["bad"]) == ("ok", "invalid")
    assert all(json.loads(line)["event"] and "77.125" not in line for line in watched.lines)


def test_drift_waits_for_rows_and_then_names_the_shifted_feature(watched):
    def verdict(rows):
        for at in range(
            0, len(rows), 50
        ):  # of large batches in quick succession, it takes a sample
            assert watched.predict("mixed", rows[at : at + 50]).status == 200
        return watched.get("/v1/models/mixed/drift").json()

    held_out = example_rows(MIXED, 500, seed=1)
    assert verdict(held_out[:50])["status"] == "too_few_rows"
    assert verdict(held_out)["status"] == "stable"
    shifted = verdict([row | {"density": row["density"] + 0.4} for row in held_out])
    assert (shifted["status"], shifted["rows"]) == ("drifted", 500)
    assert [name for name, found in shifted["features"].items() if found["drifted"]] == ["density"]
    gauge = watched.metric("feature_drift", model="mixed", feature="density")
    assert gauge == shifted["features"]["density"]["score"]
