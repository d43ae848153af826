"""Splitting, canaries and rollouts, against a server with small limits."""

import itertools
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from onnx import helper

import mlpserve
from mlpserve.bundles import rollout
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput, ModelFault
from mlpserve.features.kinds import Category, Number, Time
from mlpserve.features.schema import Schema
from tests.support.bundles import MIXED, NUMERIC, graph_of, linear, publish
from tests.support.servers import Server, eventually

A, B = Number(name="a"), Number(name="b")
OTHERS = Schema(
    features=(
        Category(name="code", levels=("1", "2.5", "10")),
        Category(name="on", levels=("false", "true")),
        Time(name="at", parts=("hour",), utc=True, nullable=True),
        Number(name="features"),
    )
)
numbers = itertools.count()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("models"))
    publish(store.root, "mixed", MIXED, intervals=True)
    publish(store.root, "others", OTHERS)
    publish(store.root, "wide", Schema(features=[Number(name=f"é{n}") for n in range(30)]))
    logarithm = graph_of([helper.make_node("Log", ["features"], ["prediction"])], {}, 1)
    publish(store.root, "log", Schema(features=[Number(name="x", seen=(1, 2))]), graph=logarithm)
    publish(store.root, "split", NUMERIC)
    publish(store.root, "split", NUMERIC, bias=100)
    rollout.canary(store, "split", 2, 0.5)
    for name, optional in (("grown", True), ("needier", False)):
        publish(store.root, name, Schema(features=[A]))
        publish(store.root, name, Schema(features=[Number(name="b", optional=optional), A]))
        rollout.canary(store, name, 2, 0.5, force=True)
    return store


@pytest.fixture(scope="module")
def server(store):
    with Server(store.root, max_request_rows=100, max_request_mb=0.02) as running:
        yield running


def test_pieces_fit_the_limits_of_rows_and_bytes(client, server):
    before = server.metric("requests_total", model="wide")
    rows = np.random.default_rng(0).uniform(size=(1000, 30))
    for form in (rows, pd.DataFrame(rows, columns=[f"é{n}" for n in range(30)])):
        np.testing.assert_allclose(client.predict("wide", form), linear(rows), rtol=1e-13)
    assert 24 < server.metric("requests_total", model="wide") - before < 40
    assert client.predict("log", np.ones(301)).tolist() == [0] * 301
    assert server.metric("requests_total", outcome="too_large") == 0


def test_one_version_answers_every_piece(client):
    rows, versions = np.ones((450, 3)), set()
    while len(versions) < 2:
        answer = client.predict_detailed("split", rows)
        assert set(answer.predictions) == {{"1": 6, "2": 106}[answer.model_version]}
        versions.add(answer.model_version)


def test_a_promotion_between_pieces_changes_nothing(server, store):
    name = f"rolled{next(numbers)}"
    publish(store.root, name)
    publish(store.root, name, bias=100)
    with mlpserve.Client(server.rest) as client:
        eventually(lambda: client.ready(name))
        send = client._transport.send

        def send_and_promote(ask, seconds):
            answer = send(ask, seconds)
            if ask.kind == "infer" and not ask.version:
                rollout.promote(store, name, 2)
                eventually(lambda: client.metadata(name).version == "2")
            return answer

        client._transport.send = send_and_promote
        assert client.predict(name, np.ones((250, 3))).tolist() == [6] * 250
        client._transport.send = send
        assert client.predict(name, np.ones((250, 3))).tolist() == [106] * 250


def test_warnings_are_those_of_the_whole_input(client, store):
    local = mlpserve.load("mixed", store.root, "cpu")
    usual = {"speed": 1, "site": "North", "at": "2026-01-01"}
    for odd in ([250], range(90, 480)):
        rows = [usual | {"speed": 99, "site": f"no {n}"} if n in odd else usual for n in range(480)]
        answer, expected = client.predict_detailed("mixed", rows), local.predict_detailed(rows)
        assert answer.warnings == expected.warnings
        assert answer.warnings[0].row == odd[0]
        assert answer.values.tolist() == expected.values.tolist()


def test_errors_name_the_callers_row(client):
    rows = np.ones(400)
    rows[257] = -1
    with pytest.raises(ModelFault, match=r"^row 257: the model's answer is not a finite") as caught:
        client.predict("log", rows)
    assert caught.value.details[0].row == 257
    rows[257] = np.inf
    with pytest.raises(InvalidInput, match=r'^row 257, feature "x": inf is not'):
        client.predict("log", rows)


def test_coded_categories_utc_times_and_a_feature_named_features(client):
    rows = [
        [10, True, "2026-01-01T06:30+02:00", 1],
        [2.5, "FALSE", None, 2],
        ["1.0", False, datetime(1969, 12, 31, 23, 45), 3],
    ]
    expected = linear([[2, 1, 4.5, 1], [1, 0, None, 2], [0, 0, 23.75, 3]])
    answer = client.predict_detailed("others", rows)
    assert answer.predictions.tolist() == expected.tolist()
    assert [(remark.row, "UTC" in remark.message) for remark in answer.warnings] == [(2, True)]


def test_a_canary_gets_the_columns_that_only_it_uses(client):
    frame, seen = pd.DataFrame({"a": [1.0], "b": [10.0]}), {}
    while len(seen) < 2:
        answer = client.predict_detailed("grown", frame)
        seen[answer.model_version] = answer.predictions[0]
    assert seen == {"1": 1, "2": 12}


def test_a_canary_that_needs_more_fails_no_call(client):
    assert [client.predict("needier", {"a": 1})[0] for _ in range(12)] == [1] * 12


def test_a_rollout_that_changes_the_features_is_followed_at_once(client, server, store):
    name = f"rolled{next(numbers)}"
    publish(store.root, name, Schema(features=[A, B]))
    publish(store.root, name, Schema(features=[B, A, Number(name="c", optional=True)]))
    frame = pd.DataFrame({"a": [1.0], "b": [10.0], "c": [100.0]})
    eventually(lambda: client.ready(name))
    assert client.predict(name, frame).tolist() == [21]
    rollout.promote(store, name, 2, force=True)
    eventually(lambda: client.metadata(name).version == "2")
    assert client.predict(name, frame).tolist() == [312]
    assert client.predict(name, frame.to_dict("records")).tolist() == [312]
