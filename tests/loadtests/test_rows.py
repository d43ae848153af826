"""Made-up rows, replayed tables and other servers' inputs."""

from pathlib import Path

import orjson
import pytest

from mlpserve.client.endpoint import Endpoint
from mlpserve.errors import InvalidInput, MlpserveError
from mlpserve.tables import ReadOptions
from mlpserve_loadtests.target import discover
from mlpserve_loadtests.traffic import replay, script

ROWS = [[1.5, "North", "2026-03-31T14:00:00", None], [20.0, None, "2026-04-13T00:00:00", None]]


def target_of(url, model="m"):
    return discover(Endpoint.of(url, None, None, None, None), model)


def bodies(requests):
    return [orjson.loads(one.partition(b"\r\n\r\n")[2]) for one in requests.payloads]


@pytest.fixture
def replayed(tmp_path, monkeypatch):
    def read(target, text):
        Path("rows.csv").write_text(text)
        return replay.read(Path("rows.csv"), target, ReadOptions())

    monkeypatch.chdir(tmp_path)
    return read


def test_made_up_rows_are_varied_and_seeded(server):
    target = target_of(server.rest, "mixed")
    cells = script.made_up(target, 1, seed=0)
    assert len({*map(tuple, cells)}) == len(cells) == 1024
    assert {*cells[:, 1]} == {"North", "South", "West end", None}
    assert 0 <= min(cells[:, 0]) < 1 < 24 < max(cells[:, 0]) <= 25
    assert (cells == script.made_up(target, 1, seed=0)).all()
    assert (cells != script.made_up(target, 1, seed=1)).any()


@pytest.mark.parametrize(
    "text",
    [
        "speed,site,at,power\n1.5,North,2026-03-31 14:00,3\n20,,2026-04-13 00:00,4\n",
        "At;Site;Speed\r\n31.03.2026 14:00;North;1,5\r\n13.04.2026 00:00;NA;20\r\n",
    ],
)
def test_a_table_is_sent_as_it_reads(server, replayed, text):
    target = target_of(server.rest, "mixed")
    sent = bodies(script.write(target, "named", replayed(target, text)[0], 1))
    assert [[*body["instances"][0].values()] for body in sent] == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("speed,density,angle\n1,1,1\n200,1,1\n", 'line 3, column "speed": 200 is above the limit'),
        ("speed,density,angle\n1,1,1\n2,1,1 x 2\n", 'line 3, column "angle"'),
        ("speed,density\n1,1\n", 'no column "angle"'),
        ("speed,density,angle\n", "no rows"),
    ],
)
def test_a_bad_table_is_refused_by_line(server, replayed, text, message):
    with pytest.raises(InvalidInput, match=message):
        replayed(target_of(server.rest, "numeric"), text)


def test_a_row_of_totals_and_a_last_comma_are_not_replayed(server, foreign, replayed):
    text = "speed,density,angle\n1,1,1\n2,1,3\n4,1,5\nTotal,3,9\n"
    cells, notes = replayed(target_of(server.rest, "numeric"), text)
    assert (len(cells), notes) == (3, ["Did not replay line 5: totals, units or notes."])
    cells, _ = replayed(target_of(foreign([("x", "FP32", [-1, 2])]).url), "a,b,\n1,2,\n3,4,\n")
    assert cells.tolist() == [[1, 2], [3, 4]]


def test_a_long_table_is_cut_with_a_note(server, replayed, monkeypatch):
    monkeypatch.setattr(replay, "MOST_ROWS", 10)
    cells, notes = replayed(
        target_of(server.rest, "numeric"), "speed,density,angle\n" + "1,1,1\n" * 11
    )
    assert (len(cells), notes) == (10, ["Only the first 10 rows of rows.csv are replayed."])


@pytest.mark.parametrize("rows", [1, 3, 7, 25])
def test_every_row_is_sent_whatever_the_size_of_a_request(foreign, replayed, rows):
    target = target_of(foreign([("x", "INT32", [-1, 2])]).url)
    cells, _ = replayed(target, "a,b\n" + "".join(f"{n},{n + 10}\n" for n in range(10)))
    sent = [body["inputs"][0] for body in bodies(script.write(target, "json", cells, rows))]
    assert all(one["shape"] == [rows, 2] for one in sent)
    assert {value for one in sent for value in one["data"]} == {*range(20)}


def test_another_servers_inputs_get_their_types_and_shapes(foreign):
    inputs = [("grid", "FP16", [-1, 2, 3]), ("count", "INT64", [-1]), ("flag", "BOOL", [-1, 1])]
    target = target_of(foreign(inputs).url)
    grid, count, flag = bodies(script.write(target, "json", script.made_up(target, 9, 0), 9))[0][
        "inputs"
    ]
    assert [one["shape"] for one in (grid, count, flag)] == [[9, 2, 3], [9], [9, 1]]
    assert [{*map(type, one["data"])} for one in (grid, count, flag)] == [{float}, {int}, {bool}]


def test_a_value_is_never_cut_to_fit(foreign, replayed):
    target = target_of(foreign([("x", "INT8", [-1, 1])]).url)
    with pytest.raises(InvalidInput, match='300 does not fit the input "x"'):
        script.write(target, "json", replayed(target, "x\n1\n300\n")[0], 1)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "declares no inputs"),
        ([("x", "BYTES", [-1, 1])], "--table"),
        ([("x", "FP32", [-1, -1])], "only the first size may vary"),
        ([("x", "FP32", [8, 2])], "--rows 8"),
    ],
)
def test_inputs_that_cannot_be_made_up_are_explained(foreign, inputs, message):
    with pytest.raises(InvalidInput, match=message):
        target = target_of(foreign(inputs).url)
        script.write(target, "json", script.made_up(target, 1, 0), 1)


def test_a_wrong_address_is_explained(server, foreign):
    for url in (server.rest, f"grpc://{server.grpc}"):
        with pytest.raises(InvalidInput, match='no model "numerc"'):
            target_of(url, "numerc")
    for url in (f"http://{server.grpc}", server.rest.replace("http", "grpc")):
        with pytest.raises(MlpserveError, match="http:// goes with port 8000"):
            target_of(url)
    with pytest.raises(InvalidInput, match="needs a URL such as grpc://"):
        script.dialect_for(target_of(server.rest, "numeric"), "stream")
    with pytest.raises(InvalidInput, match="no named features"):
        script.dialect_for(target_of(foreign().url), "named")
