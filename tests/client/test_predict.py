"""What the clients take and return, against a server with default settings."""

import asyncio
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mlpserve
from mlpserve.errors import InputWarning, InvalidInput, MlpserveError, ModelNotFound, Remark
from tests.support.bundles import MIXED, linear

MATRIX = [[12.5, 1.25, -3.0], [1.0, None, 2.0]]
DICTS = [dict(zip(("speed", "density", "angle"), row, strict=True)) for row in MATRIX]
SITES = [
    {"speed": 10.0, "site": " south", "at": "2026-01-01T06:30", "density": 1.5},
    {"speed": 11, "site": None, "at": "2026-01-04T23:00:00+09:00"},
]
SITES_ANSWER = linear([[10, 1, 6.5, 3, 1.5], [11, None, 23, 6, None]]).tolist()


def test_every_form_of_rows_gives_the_same_numbers(client):
    extras = {"note": [["any"], ["thing"]], "power": [1, 2]}
    forms = {
        "dicts": DICTS,
        "lists": MATRIX,
        "array": np.array(MATRIX, dtype=float),
        "float32, by columns": np.asfortranarray(np.array(MATRIX, dtype=np.float32)),
        "columns": {name: [row[name] for row in DICTS] for name in DICTS[0]},
        "pandas": pd.DataFrame(DICTS, index=[7, 3]).assign(**extras).iloc[:, ::-1],
        "pandas, nullable": pd.DataFrame(DICTS).convert_dtypes(),
        "polars": pl.DataFrame(DICTS).hstack(pl.DataFrame(extras)),
    }
    answers = {name: client.predict("numeric", rows).tolist() for name, rows in forms.items()}
    assert answers == dict.fromkeys(forms, linear(MATRIX).tolist())
    assert client.predict("numeric", DICTS[0]).tolist() == [6.0]


def test_text_times_and_intervals(client):
    times = [datetime(2026, 1, 1, 6, 30), datetime(2026, 1, 4, 23)]
    columns = {"at": times, "site": ["South", None], "speed": [10, 11], "density": [1.5, None]}
    for rows in (SITES, pd.DataFrame(columns), pl.DataFrame(columns)):
        answer = client.predict_detailed("mixed", rows)
        assert (answer.model_version, answer.warnings) == ("1", ())
        assert answer.predictions.tolist() == SITES_ANSWER
        assert (answer.upper - answer.lower).tolist() == [2, 2]


def test_a_served_model_answers_as_the_local_one_does(client, models):
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "speed": draw.uniform(0, 28, 300),
            "site": draw.choice(["North", "west END", "Øst", "", "x" * 500], 300),
            "at": pd.to_datetime(draw.integers(-1e15, 4e15, 300), unit="us").tz_localize(UTC),
        }
    )
    served = client.predict_detailed("mixed", frame)
    local = mlpserve.load("mixed", models, "cpu").predict_detailed(frame)
    np.testing.assert_allclose(served.values, local.values, rtol=1e-14)
    assert served.warnings == local.warnings
    assert served.warnings[-1].row is None


def test_a_large_offset_keeps_its_precision(client):
    rows = [{"speed": 0, "density": 1, "angle": 1_700_000_000.25}]
    for form in (rows, pd.DataFrame(rows), pd.DataFrame(rows).to_numpy()):
        assert client.predict_detailed("numeric", form).predictions[0] == 5_100_000_002.75


def test_the_result_is_the_callers_to_change(client):
    answer = client.predict("numeric", MATRIX)
    answer += 1
    assert answer[0] == 7


def test_a_version_by_number(client):
    assert client.predict("numeric", DICTS[:1], version=2).tolist() == [106.0]
    assert client.predict_detailed("numeric:2", DICTS).model_version == "2"
    assert client.predict_detailed("numeric", DICTS).model_version == "1"


def test_warnings_are_listed_or_raised(client):
    rows = [SITES[0], SITES[0] | {"speed": 31, "site": "Øst"}]
    assert client.predict_detailed("mixed", rows).warnings == [
        Remark(1, "speed", "31 is above the training range 0 to 25"),
        Remark(1, "site", '"Øst" was not seen in training'),
    ]
    with pytest.warns(InputWarning, match='row 1, feature "speed": 31 is above'):
        client.predict("mixed", rows)


def test_a_warning_points_at_the_callers_line(server):
    with mlpserve.Client(server.rest) as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        client.predict("numeric", [[99, 1, 1]])
    assert [warning.filename for warning in caught] == [__file__]


def test_bad_rows_draw_the_servers_own_error(client, server):
    for change in ({"speed": "12"}, {"speed": 101}, {"density": np.nan}, {"Sped": 1}):
        rows = [DICTS[0], DICTS[0] | change]
        with pytest.raises(InvalidInput) as caught:
            client.predict("numeric", rows)
        assert str(caught.value) == server.predict("numeric", rows).json()["error"]
        assert (caught.value.details[0].row, caught.value.details[0].feature) == (1, *change)
    for rows, error in [
        ([], "there are no rows"),
        (np.ones((2, 2)), r"not \[rows, 3\]"),
        (pd.DataFrame(DICTS).drop(columns="angle"), '"angle": is required'),
        (pd.DataFrame(DICTS).assign(speed=[1, np.nan]), 'row 1, feature "speed": null is not'),
    ]:
        with pytest.raises(InvalidInput, match=error):
            client.predict("numeric", rows)


def test_a_name_stays_a_name(client):
    for name in ("nothing", "numeric/versions/2", "../models/numeric", "numeric?", "numeric#", ""):
        with pytest.raises(ModelNotFound, match="there is no model"):
            client.predict(name, DICTS)
        assert client.ready(name) is False
    for version in (9, 0, "", "1/../2"):
        with pytest.raises(ModelNotFound, match="has no version"):
            client.predict("numeric", DICTS, version)


def test_readiness_and_metadata(client):
    assert (client.ready(), client.ready("numeric", 2), client.ready("mixed", 2)) == (1, 1, 0)
    assert client.models() == {"mixed": ["1"], "numeric": ["1", "2"]}
    assert client.server_metadata() == {
        "name": "mlpserve",
        "version": mlpserve.__version__,
        "extensions": ["binary_tensor_data", "model_configuration"],
        "limits": {"request_bytes": 64 * 2**20, "request_rows": 250_000},
    }
    found = client.metadata("mixed")
    assert (found.name, found.version, found.schema) == ("mixed", "1", MIXED)
    assert found.outputs == ("prediction", "lower", "upper")
    assert len(client.predict("mixed", found.example)) == 1
    assert client.metadata("numeric", 2).version == "2"


def test_more_rows_than_the_default_limit(client):
    rows = np.random.default_rng(0).uniform(1, 2, (260_000, 3))
    np.testing.assert_allclose(client.predict("numeric", rows), linear(rows), rtol=1e-14)


def test_a_closed_client_says_so(client):
    client.predict("numeric", DICTS)
    client.close()
    with pytest.raises(MlpserveError, match="the client is closed"):
        client.predict("numeric", DICTS)


def urls(server):
    return server.rest, f"grpc://{server.grpc}"


def test_threads_share_a_client(server):
    for url in urls(server):
        with mlpserve.Client(url) as client, ThreadPoolExecutor(8) as pool:
            rows = [[[n / 10, 1, 0]] for n in range(100)]
            answers = pool.map(client.predict, ["numeric"] * 100, rows)
            assert [answer[0] for answer in answers] == [n / 10 + 2 for n in range(100)]


async def test_tasks_share_a_client(server):
    for url in urls(server):
        async with mlpserve.AsyncClient(url) as client:
            calls = [client.predict("numeric", [[n / 10, 1, 0]]) for n in range(100)]
            answers = await asyncio.gather(*calls)
            assert [answer[0] for answer in answers] == [n / 10 + 2 for n in range(100)]
