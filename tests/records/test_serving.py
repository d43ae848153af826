"""Recording, actual values and accuracy in a real server."""

import asyncio
import json
import time
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mlpserve
from mlpserve.errors import InvalidInput, MlpserveError
from mlpserve.features.examples import example_rows
from mlpserve.features.kinds import Category, Clock, Duration, Number, Text
from mlpserve.features.schema import Schema
from tests.support import bundles
from tests.support.recorded_traffic import RecordedTraffic
from tests.support.servers import Server, eventually

KEY = {"authorization": "Bearer secret"}
WORDY = Schema(
    features=(
        Text(name="title", weights={"swift": 1.0}, nullable=True),
        Category(name="code", levels=("1", "2"), effects=(0.5, 1.0), markers=("?",), nullable=True),
        Clock(name="at"),
        Duration(name="length"),
        Number(name="prediction"),
    )
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("recording")


@pytest.fixture(scope="module")
def server(folder):
    for name in ("numeric", "scored"):
        bundles.publish(folder / "models", name)
    bundles.publish(folder / "models", "mixed", bundles.MIXED, intervals=True)
    bundles.publish(folder / "models", "wordy", WORDY)
    options = {"records": folder / "records", "max_batch_rows": 16, "max_request_rows": 500}
    with Server(folder / "models", env={"MLPSERVE_API_KEYS": "secret"}, **options) as running:
        running.headers = KEY
        yield running
        assert not running.events("internal error")


def post(server, path, **body):
    return server.request("POST", f"/v1/models/{path}", json=body)


def recorded(folder, model, ids):
    """The rows with these ids, once all of them are on the disk."""

    def read():
        files = [*folder.glob(f"records/{model}/predictions/*/*.parquet")]
        rows = files and pl.read_parquet(files).filter(pl.col("_id").is_in(ids)).to_dicts()
        return len(rows) >= len(ids) and rows

    return eventually(read)


def test_a_row_is_recorded_as_it_was_sent_with_its_answer(server, folder):
    row = {"speed": 3, "site": "north ", "at": "2026-03-01T12:00+02:00"}
    post(server, "mixed:predict", instances=[row], ids=["made up"], drift=False)
    reply = post(server, "mixed:predict", instances=[row], ids=[7]).json()
    (found,) = recorded(folder, "mixed", ["7"])
    assert abs(found.pop("_time").timestamp() - time.time()) < 60
    answer = {
        "prediction": reply["predictions"][0],
        "lower": reply["lower"][0],
        "upper": reply["upper"][0],
    }
    assert found == {"_id": "7", "_version": 1, "density": None} | row | answer
    assert "made up" not in {*pd.read_parquet(folder / "records/mixed/predictions")["_id"]}
    assert {path.stat().st_mode & 0o077 for path in (folder / "records").rglob("*")} == {0}


def test_numbers_and_markers_for_text_features_are_recorded_as_they_were_read(server, folder):
    rows = [[7, 1.0, "1:00", 90, 0], ["x", "?", "1:00", "2h", 0]]
    post(server, "wordy:predict", instances=rows, ids=["spelt 1", "spelt 2"])
    found = [
        (row["title"], row["code"], row["length"])
        for row in recorded(folder, "wordy", ["spelt 1", "spelt 2"])
    ]
    assert found == [("7", "1", "90.0"), ("x", None, "2h")]


def test_every_dialect_carries_ids(server, folder):
    row = {"speed": 1, "density": 1, "angle": 1}
    post(server, "numeric:predict", inputs={name: [1] for name in row}, ids=["columns"])
    post(server, "numeric:regress", examples=[row], ids=["regress"])
    matrix = {"name": "features", "datatype": "FP32", "shape": [600 // 3, 3], "data": [1] * 600}
    numbers = [*range(2**60, 2**60 + 200)]  # too large for a float, and a long list
    ids = {"name": "_id", "datatype": "INT64", "shape": [200], "data": numbers}
    assert (
        server.request("POST", "/v2/models/numeric/infer", json={"inputs": [ids, matrix]}).status
        == 200
    )
    assert len(recorded(folder, "numeric", ["columns", "regress", *map(str, numbers)])) == 202


@pytest.mark.parametrize("scheme", ["rest", "grpc"])
def test_the_client_keeps_ids_and_words_with_their_rows_across_pieces(server, folder, scheme):
    url = server.rest if scheme == "rest" else f"grpc://{server.grpc}"
    ids = [f"{scheme}-{at}" for at in range(1200)]
    codes = [None, "2", *(f"rare {at}" for at in range(1198))]
    frame = pd.DataFrame({"title": [f"Swift {one}" for one in ids], "code": codes})
    frame = frame.assign(at="22:20", length="10200.0", prediction=np.arange(1200.0))
    with mlpserve.Client(url, api_key="secret") as client:
        answers = client.predict("wordy", frame, ids=pd.Series(ids))
        assert client.send_actuals("wordy", np.array(ids), answers) == 1200
        with pytest.raises(InvalidInput, match="row 700: the actual value"):
            client.send_actuals("wordy", ids, np.where(np.arange(1200) == 700, np.nan, 0))
    found = pd.DataFrame(recorded(folder, "wordy", ids)).set_index("_id").loc[ids]
    assert found["prediction"].tolist() == answers.tolist()
    found["prediction"] = found["prediction_"]
    assert found[frame.columns].reset_index(drop=True).equals(frame)
    report = server.get("/v1/models/wordy/accuracy").json()
    assert (report["rmse"], report["unmatched"]) == (0, 0)


async def test_the_asynchronous_client_sends_ids_and_actual_values(server, folder):
    async with mlpserve.AsyncClient(server.rest, api_key="secret") as client:
        await client.predict("numeric", [[1, 1, 1]], ids=["async"])
        assert await client.send_actuals("numeric", ["async"], [6]) == 1
    assert await asyncio.to_thread(recorded, folder, "numeric", ["async"])


def test_values_come_in_any_order_and_can_be_corrected(server):
    rows = example_rows(bundles.NUMERIC, 100)
    truth = bundles.linear([[*row.values()] for row in rows])
    ids = [uuid.uuid4().hex for _ in rows]
    assert server.get("/v1/models/scored/accuracy").json()["status"] == "too_few_rows"
    stored = post(server, "scored:actuals", ids=[*ids, "stray"], actuals=[*truth + 5, 0])
    assert stored.json() == {"stored": 101}
    post(server, "scored:predict", instances=rows, ids=ids)
    report = server.get("/v1/models/scored/versions/1/accuracy").json()
    assert (report["status"], report["rows"], report["unmatched"]) == ("degraded", 100, 1)
    assert report["bias"] == pytest.approx(-5)
    assert server.metric("accuracy_degraded", model="scored") == 1
    assert server.metric("accuracy_rmse", model="scored") == pytest.approx(5)
    post(server, "scored:actuals", ids=ids, actuals=[*truth])
    assert server.get("/v1/models/scored/accuracy").json()["status"] == "healthy"


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("numeric:predict", {"instances": [[1, 1, 1]], "ids": [1, 2]}, 400, "2 came for 1"),
        ("numeric:predict", {"instances": [[1, 1, 1]], "ids": [1.0]}, 400, "row 0: the id 1.0"),
        ("numeric:predict", {"instances": [[1, 1, 1]], "ids": "a"}, 400, "must be a list"),
        ("numeric:actuals", {"ids": ["a", True], "actuals": [1, 2]}, 400, "row 1: the id true"),
        ("numeric:actuals", {"ids": ["a" * 257], "actuals": [1]}, 400, "256 characters"),
        ("numeric:actuals", {"ids": ["a"], "actuals": ["1"]}, 400, 'row 0: the actual value "1"'),
        ("numeric:actuals", {"ids": ["a"], "actuals": [1e300]}, 400, "float32"),
        ("numeric:actuals", {"ids": ["a"], "values": [1]}, 400, '"ids" and "actuals"'),
        ("numeric:actuals", {"ids": [1] * 501, "actuals": [1] * 501}, 413, "500"),
        ("numerc:actuals", {"ids": ["a"], "actuals": [1]}, 404, 'did you mean "numeric"'),
        ("numeric:explain", {"instances": [[1, 1, 1]] * 101}, 413, "predict --explain"),
        ("numeric:explain", {"instances": [[-1, 1, 1]]}, 400, 'row 0, feature "speed"'),
    ],
)
def test_bad_input_is_named(server, path, body, status, message):
    reply = post(server, path, **body)
    assert reply.status == status and message in reply.json()["error"]


def test_actual_values_need_the_key_and_come_from_no_other_site(server):
    body = json.dumps({"ids": ["a"], "actuals": [1]})
    for headers, status in ({"authorization": ""}, 401), ({"sec-fetch-site": "cross-site"}, 400):
        assert (
            server.request("POST", "/v1/models/numeric:actuals", headers, body=body).status
            == status
        )


def test_without_the_option_nothing_is_stored_and_the_routes_say_so(models):
    with Server(models) as plain, mlpserve.Client(f"grpc://{plain.grpc}") as client:
        assert post(plain, "numeric:predict", instances=[[1, 1, 1]], ids=["a"]).status == 200
        assert (
            "--records DIR"
            in post(plain, "numeric:actuals", ids=["a"], actuals=[1]).json()["error"]
        )
        assert "--records DIR" in plain.get("/v1/models/numeric/accuracy").json()["error"]
        with pytest.raises(MlpserveError, match="--records DIR"):
            client.send_actuals("numeric", ["a"], [1])


def test_a_disk_that_refuses_fails_no_prediction(models, tmp_path):
    (tmp_path / "numeric").write_text("a file, where the model's folder should be")
    with Server(models, records=tmp_path) as failing:
        assert failing.predict("numeric", [[1, 1, 1]] * 3).status == 200
        assert post(failing, "numeric:actuals", ids=["a"], actuals=[1]).status == 503
        eventually(
            lambda: failing.metric("records_lost_total") == 3 and failing.events("records lost")
        )
        (tmp_path / "numeric").unlink()
        failing.predict("numeric", [[1, 1, 1]])
        eventually(lambda: failing.metric("records_written_total") == 1)


@pytest.mark.parametrize("kill", [False, True])
def test_a_stop_loses_nothing_and_a_kill_only_the_last_predictions(models, tmp_path, kill):
    with Server(models, records=tmp_path, workers=2) as ending:
        traffic = RecordedTraffic(ending, "numeric")
        eventually(
            lambda: ending.metric("records_written_total") and ending.metric("actuals_total")
        )
        losses = traffic.end(tmp_path, kill=kill)
    assert losses.confirmed and not losses.lost_actuals
    assert losses.lost < losses.answered if kill else not losses.lost
