"""The same good and bad rows, through every dialect: the same numbers and the same errors."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.bundles import linear
from tests.support.dialects import ALL, BY_NAME, JSON_ROWS

GOOD = {"speed": 12.5, "density": 1.25, "angle": -3.0}
SITE = {"speed": 10.0, "site": "South", "at": "2026-01-01T06:30", "density": 1.5}
NO_NULL = "null is not allowed, since training never saw this feature missing"


def through(dialects):
    return pytest.mark.parametrize("send", dialects.values(), ids=dialects)


def without(row, key):
    return {name: value for name, value in row.items() if name != key}


@through(ALL)
@pytest.mark.parametrize("count", [1, 3, 2500])
def test_numbers(server, send, count):
    rows = [GOOD | {"speed": i % 25, "density": None if i == 2 else 1.5} for i in range(count)]
    answer = send(server, "numeric", rows)
    assert (answer.status, answer.version, answer.warnings) == (200, "1", [])
    assert answer.outputs == {"prediction": linear([[*row.values()] for row in rows]).tolist()}


@through(ALL)
def test_a_version_by_number(server, send):
    answer = send(server, "numeric/versions/2", [GOOD])
    assert (answer.version, answer.outputs) == ("2", {"prediction": [106.0]})


@through(BY_NAME)
@pytest.mark.parametrize(
    ("row", "graph_input"),
    [
        (SITE, [10, 1, 6.5, 3, 1.5]),
        (dict(reversed(SITE.items())), [10, 1, 6.5, 3, 1.5]),
        (SITE | {"site": "  west   END "}, [10, 2, 6.5, 3, 1.5]),
        (SITE | {"site": None}, [10, None, 6.5, 3, 1.5]),
        (SITE | {"at": "2026-01-04T06:30:00+09:00"}, [10, 1, 6.5, 6, 1.5]),
        (SITE | {"id": "a7", "power": 3.0}, [10, 1, 6.5, 3, 1.5]),
        (without(SITE, "density"), [10, 1, 6.5, 3, None]),
    ],
    ids=["plain", "reordered", "case", "null", "offset", "unused", "optional"],
)
def test_text_and_intervals(server, send, row, graph_input):
    (value,) = linear([graph_input])
    answer = send(server, "mixed", [row])
    assert answer.outputs == {"prediction": [value], "lower": [value - 1], "upper": [value + 1]}
    assert answer.warnings == []


@through(BY_NAME)
@pytest.mark.parametrize("before", [1, 1500])
def test_warnings(server, send, before):
    answer = send(server, "mixed", [SITE] * before + [SITE | {"speed": 31, "site": "Øst"}])
    assert answer.outputs["prediction"][-1] == linear([[31, -1, 6.5, 3, 1.5]])[0]
    assert answer.warnings == [
        {"row": before, "feature": "speed", "message": "31 is above the training range 0 to 25"},
        {"row": before, "feature": "site", "message": '"Øst" was not seen in training'},
    ]


@through(ALL)
def test_warnings_past_the_hundredth_are_counted(server, send):
    warnings = send(server, "numeric", [GOOD | {"angle": -99}] * 150).warnings
    assert len(warnings) == 101
    assert warnings[-1]["message"] == "50 more warnings are not listed"


@through(ALL)
@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"speed": None}, f'"speed": {NO_NULL}'),
        ({"speed": 100.5}, '"speed": 100.5 is above the limit 100'),
        ({"speed": -1}, '"speed": -1 is below the limit 0'),
        ({"angle": 1e39}, '"angle": 1e+39 is beyond the range of float32'),
        ({"density": float("inf")}, '"density": inf is not a finite number'),
    ],
    ids=["null", "above", "below", "huge", "infinite"],
)
def test_bad_numbers(server, send, change, error):
    answer = send(server, "numeric", [GOOD, GOOD | change])
    assert (answer.status, answer.error) == (400, f"row 1, feature {error}")


@through(BY_NAME)
@pytest.mark.parametrize(
    ("row", "error"),
    [
        (SITE | {"speed": "12"}, 'row 0, feature "speed": "12" is not a number'),
        (SITE | {"site": 4.0}, 'row 0, feature "site": 4 is not text, such as "North"'),
        (SITE | {"at": "1/2/2026"}, 'row 0, feature "at": "1/2/2026" is not an ISO 8601 date'),
        (without(SITE, "speed"), 'feature "speed": is required'),
        (SITE | {"Sped": 1.0}, 'feature "Sped": no such feature; did you mean "speed"?'),
    ],
    ids=["text", "number", "date", "absent", "unknown"],
)
def test_bad_fields(server, send, row, error):
    answer = send(server, "mixed", [row])
    assert answer.status == 400
    assert error in answer.error


@through(JSON_ROWS)
@pytest.mark.parametrize(
    ("value", "cause"),
    [(float("nan"), "nan is not a finite number"), (True, "true is not a number")],
)
def test_values_that_only_json_can_hold(server, send, value, cause):
    answer = send(server, "numeric", [GOOD | {"density": value}])
    assert (answer.status, answer.error) == (400, f'row 0, feature "density": {cause}')


@through(ALL)
def test_no_rows(server, send):
    assert send(server, "numeric", []).status == 400


@through(ALL)
@pytest.mark.parametrize(
    ("model", "error"),
    [
        ("nothing", 'there is no model "nothing"'),
        ("numerc", 'there is no model "numerc"; did you mean "numeric"?'),
        ("numeric/versions/9", 'model "numeric" has no version "9"'),
        ("numeric/versions/01", 'model "numeric" has no version "01"'),
    ],
)
def test_unknown_models(server, send, model, error):
    answer = send(server, model, [GOOD])
    assert (answer.status, answer.error) == (404, error)


def test_64_clients_each_get_their_own_reply_beside_bad_requests(server):
    dialects = [*ALL.values()]

    def client(number):
        draw, bad = random.Random(number), 0
        for turn in range(20):
            rows = [
                {"speed": draw.uniform(0, 25), "density": 1 + number / 64, "angle": turn / 2}
                for _ in range(draw.randint(1, 5))
            ]
            send = dialects[(number + turn) % len(dialects)]
            if turn == number % 20:
                bad += send(server, "numeric", [*rows, GOOD | {"speed": -5}]).status == 400
            else:
                expected = linear([[*row.values()] for row in rows])
                assert send(server, "numeric", rows).outputs["prediction"] == pytest.approx(
                    expected
                )
        return bad

    with ThreadPoolExecutor(64) as pool:
        assert sum(pool.map(client, range(64))) == 64
