"""Any row of a table that trains gets one answer, with no warning, through every door."""

import itertools
import json
import unicodedata
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlpserve
from mlpserve.errors import InputWarning
from mlpserve.features.encoded import UNSEEN
from mlpserve.features.kinds import Category, Time
from mlpserve.features.schema import Schema
from mlpserve.scoring.files import predict_files
from mlpserve.tables import ReadOptions
from mlpserve_training.job import plan
from tests.support import bundles
from tests.support.dialects import BY_NAME
from tests.support.servers import Server, eventually

ROWS = 60
NAMES = (f"table{number}" for number in itertools.count())
DOORS = ("predict", "predict-columns", "infer-binary", "grpc-raw")


def moments(spelling):
    return lambda n: (datetime(2023, 1, 13) + timedelta(hours=61 * n)).strftime(spelling)


def levels(*words):
    return lambda n: words[n % len(words)]


# Each makes a cell from a whole number.
COLUMNS = {
    "plain": lambda n: n / 8,
    "gaps": lambda n: n / 8 if n % 5 else None,
    "marked": lambda n: f"{n / 8}" if n % 5 else "?",
    "weight": lambda n: f"{n / 4} kg",
    "engine": lambda n: f"{900 + n} CC",
    "mileage": lambda n: f"{n / 4} {'kmpl' if n % 29 else 'km/kg'}",
    "price": lambda n: f"${n * 101.5:,.2f}",
    "Größe": lambda n: f"{n},5",
    unicodedata.normalize("NFD", "café"): levels("Zu\u0308rich", "Genève", "Z\u00fcrich"),
    "site": levels("West end", "WEST END", " north", "north", "?"),
    "garden": levels(True, False),
    "paid": levels("yes", "no", "1", "No"),
    "bit": levels(0, 1),
    "zip": levels("02134", "10001"),
    "wait": lambda n: f"{n // 7}h {n}m" if n % 9 else None,
    "leaves": lambda n: f"{n % 24:02}:{n:02}",
    "title": lambda n: f"{levels('Red', 'blue', 'größer')(n)} {levels('car', 'VAN')(n)} no. {n}",
    "at iso": moments("%Y-%m-%d %H:%M"),
    "at zoned": moments("%Y-%m-%dT%H:%M+02:00"),
    "at european": moments("%d.%m.%Y %H:%M"),
    "at american": moments("%m/%d/%Y %I:%M %p"),
    "at spelt": moments("%d %b %Y"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def running(folder):
    with Server(folder) as server:
        yield server


def served(running, folder, schema):
    bundle = bundles.publish(folder, next(NAMES), schema)
    eventually(lambda: running.get(f"/v2/models/{bundle.name}/ready").status == 200)
    return bundle


@settings(max_examples=25)
@given(
    names=st.lists(st.sampled_from([*COLUMNS]), min_size=2, max_size=6, unique=True),
    seed=st.integers(0, 99),
    from_frame=st.booleans(),
)
def test_a_row_that_trained_gets_one_answer(running, folder, names, seed, from_frame):
    random = np.random.default_rng(seed)
    columns = {name: [*map(COLUMNS[name], random.permutation(ROWS).tolist())] for name in names}
    frame = pl.DataFrame(columns | {"y": random.normal(size=ROWS)})
    frame.write_csv(path := folder / "table.csv")
    times = [name for name in names if name.startswith("at ")]
    options = {"target": "y", "test_fraction": 0, "split": "random", "calendar": times}
    options["texts"] = [name for name in names if name == "title"]
    dataset = plan(frame if from_frame else path, **options).dataset
    assert len(dataset.schema.features) == len(names)
    expected = bundles.linear(dataset.schema.graph_input(dataset.train.features))
    bundle, rows = served(running, folder, dataset.schema), frame.to_dicts()

    summary = predict_files(bundle, path, folder / "scored.parquet", ReadOptions())
    assert not summary.warnings
    answers = {"file": pl.read_parquet(folder / "scored.parquet")["prediction"]}
    model = mlpserve.load(bundle.path)  # a warning would be an error here
    forms = {"polars": frame, "pandas": frame.to_pandas(), "read": pd.read_csv(path), "dicts": rows}
    answers |= {form: model.predict(given) for form, given in forms.items()}
    for url in (running.rest, f"grpc://{running.grpc}"):
        with mlpserve.Client(url) as client:
            answers[url] = client.predict(bundle.name, frame)
    for door in DOORS:
        answer = BY_NAME[door](running, bundle.name, rows)
        assert (answer.error, answer.warnings) == (None, [])
        answers[door] = answer.outputs["prediction"]
    for door, found in answers.items():
        np.testing.assert_allclose(found, expected, rtol=1e-12, err_msg=door)


def test_a_category_of_many_levels_gets_one_answer_beyond_those_that_the_api_lists(running, folder):
    names = tuple(str(10_000 + at) for at in range(3000))
    shop = Category(name="shop", levels=(*names, "web"), effects=tuple(range(1, 3002)))
    bundle = served(running, folder, schema := Schema(features=(shop,)))
    listed = running.get(f"/v1/models/{bundle.name}").json()["schema"]["features"][0]["levels"]
    assert listed == [*names[:1000]]
    rows = [{"shop": value} for value in ("10001", "12999", "WEB", "new", 12_500, 7)]
    encoded = np.array([[1], [2999], [3000], [UNSEEN], [2500], [UNSEEN]])
    expected = bundles.linear(schema.graph_input(encoded)).tolist()
    assert mlpserve.load(bundle.path).predict(rows).tolist() == expected
    for url in (running.rest, f"grpc://{running.grpc}"):
        with mlpserve.Client(url) as client:
            assert client.predict(bundle.name, rows).tolist() == expected
    answer = BY_NAME["predict"](running, bundle.name, rows)
    assert (answer.outputs["prediction"], answer.warnings) == (expected, [])


def test_the_load_tester_replays_every_kind(running, folder, cli):
    columns = {name: [*map(COLUMNS[name], range(ROWS))] for name in ("wait", "leaves", "title")}
    pl.DataFrame(columns | {"y": np.sin(range(ROWS))}).write_csv(path := folder / "replay.csv")
    bundle = served(running, folder, plan(path, target="y", texts=["title"]).dataset.schema)
    options = ("--table", path, "--rows", 20, "-c", 1, "--duration", 0.2, "--warm-up", 0, "--json")
    done = cli("bench", f"grpc://{running.grpc}", "--model", bundle.name, *options)
    step = json.loads(done.stdout)["series"][0]["steps"][0]
    assert (step["errors"], step["rate"] > 0) == ({}, True)


def test_a_time_with_no_offset_draws_a_warning_where_training_had_offsets(running, folder):
    bundle = served(running, folder, Schema(features=(Time(name="at", parts=("hour",), utc=True),)))
    rows = [{"at": "2026-01-01T14:00+02:00"}, {"at": "2026-01-01T14:00"}]
    for door in DOORS:
        answer = BY_NAME[door](running, bundle.name, rows)
        assert answer.outputs["prediction"] == [12, 14]
        assert [(w["row"], "UTC was assumed" in w["message"]) for w in answer.warnings] == [
            (1, True)
        ]
    naive = pd.DataFrame({"at": pd.to_datetime(["2026-01-01T14:00"])})
    with mlpserve.Client(running.rest) as client, pytest.warns(InputWarning, match="no UTC offset"):
        assert client.predict(bundle.name, naive).tolist() == [14]
    with pytest.warns(InputWarning, match="no UTC offset"):
        assert mlpserve.load(bundle.path).predict(naive).tolist() == [14]
