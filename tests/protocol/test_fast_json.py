"""The quick readers give what the general route gives, or stand aside."""

import json
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlpserve.errors import MlpserveError
from mlpserve.features.examples import example_rows
from mlpserve.features.kinds import Category, Number, Time
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from mlpserve.protocol import fast_json, infer_rest, named
from tests.support.bundles import MIXED, NUMERIC

ODD = Schema(
    features=(
        Number(name="marked", seen=(0, 9), markers=(-200,), nullable=True),
        Number(name="größe", seen=(0, 9), decimal=",", unit="kg"),
        Number(name="flag", seen=(0, 1), flag=True),
        Category(name="code", levels=("1", "2", "9007199254740993"), optional=True),
        Time(name="at", parts=("hour",), utc=True),
    )
)
SCHEMAS = st.sampled_from([NUMERIC, MIXED, ODD])
# As JSON spells them.
VALUES = st.sampled_from(
    [
        *("null", "true", "0", "1", "2", "-200", "-4", "1.5", "99", "1e39", "1e999", "NaN", "[1]"),
        *(
            "9007199254740993",
            "1" + "0" * 25,
            "{}",
            '""',
            '"1,5 kg"',
            '"north"',
            '"]"',
            '"\\ud800"',
        ),
        '"2026-03-31T14:00"',
    ]
)
EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), VALUES | st.none()), max_size=2)


def model_of(schema, max_rows=5000):
    validator = Validator(schema, max_rows)
    reader = fast_json.NamedRows(validator)
    return SimpleNamespace(name="m", outputs=("p",), validator=validator, named_rows=reader)


def spelt_rows(schema, count, edits):
    """Each row's values as JSON text. An edit to None leaves the value out."""
    rows = [{k: json.dumps(v) for k, v in row.items()} for row in example_rows(schema, count)]
    for row, column, text in edits:
        rows[row % count][schema.names[column % len(schema.names)]] = text
    return rows


def outcome(decode, body, model):
    try:
        rows = decode(body.encode(), model)[0]
    except MlpserveError as error:
        return type(error), str(error), error.details
    return str(rows.matrix.tolist()), rows.doubtful or None


def general(decode, body, model):
    slow = SimpleNamespace(**vars(model) | {"named_rows": SimpleNamespace(read=lambda _: None)})
    with mock.patch.object(fast_json, "cut_numbers", lambda text: (text, [])):
        return outcome(decode, body, slow)


def instances(rows):
    objects = (",".join(f"{json.dumps(k)}:{v}" for k, v in row.items() if v) for row in rows)
    return f'{{"instances":[{{{"},{".join(objects)}}}]}}'


def tensors(schema, rows, matrix):
    columns = {name: [row[name] for row in rows] for name in schema.names}
    if matrix:
        columns = {"features": [value for row in rows for value in row.values()]}
    inputs = (
        f'{{"name":"{name}","datatype":"FP64","shape":[{len(rows)},{len(data) // len(rows)}],'
        f'"data": [{", ".join(filter(None, data))}]}}'
        for name, data in columns.items()
    )
    return f'{{"inputs":[{",".join(inputs)}]}}'


@settings(max_examples=400)
@given(schema=SCHEMAS, count=st.sampled_from([1, 3, 120]), edits=EDITS)
def test_named_rows(schema, count, edits):
    model, body = model_of(schema), instances(spelt_rows(schema, count, edits))
    decode = named.decode_predict
    assert outcome(decode, body, model) == general(decode, body, model)
    if not edits:
        assert model.named_rows.read(body.encode()).count == count


@settings(max_examples=200)
@given(schema=SCHEMAS, matrix=st.booleans(), edits=EDITS)
def test_tensors(schema, matrix, edits):
    model, body = model_of(schema), tensors(schema, spelt_rows(schema, 700, edits), matrix)
    assert outcome(infer_rest.decode, body, model) == general(infer_rest.decode, body, model)
    if not edits and schema is NUMERIC:
        assert sum(map(len, fast_json.cut_numbers(body.encode())[1])) == 700 * 3


LONG = f"[{', '.join(['1'] * 900)}]"
FEATURES = '"name": "features", "datatype": "FP64", "shape": [300, 3]'


@pytest.mark.parametrize(
    "body",
    [
        f'{{"inputs": [{{{FEATURES}, "data": {LONG}}}], "parameters": {{"timeout": -1}}}}',
        f'{{"parameters": {{"data": {LONG}}}, "inputs": [{{{FEATURES}, "data": {LONG}}}]}}',
        f'{{"parameters": {{"data": {LONG}}}, "inputs": [{{{FEATURES}, "data": 0}}]}}',
        f'{{"inputs": [{{{FEATURES}, "data": {LONG}, "data": [1]}}]}}',
        f'{{"inputs": [{{{FEATURES}, "data": {LONG[:-2]}[1]]}}]}}',
        f'{{"inputs": [{{{FEATURES}, "data": [{LONG}]}}]}}',
        f'{{"inputs": [{{{FEATURES}, "data": {LONG}e0}}]}}',
        f'{{"inputs": [{{{FEATURES}, "data": {LONG[:-1]}',
    ],
    ids=range(8),
)
def test_lists_in_odd_places(body):
    model = model_of(NUMERIC)
    assert outcome(infer_rest.decode, body, model) == general(infer_rest.decode, body, model)


@pytest.mark.parametrize("count", [1, 120])
def test_ignored_columns_keep_the_quick_route(count):
    rows = example_rows(MIXED, count)
    model, body = model_of(MIXED), {"instances": [{"id": "a", **row, "power": 1} for row in rows]}
    found = model.named_rows.read(json.dumps(body).encode())
    assert found.matrix.tobytes() == model.validator.rows(rows).matrix.tobytes()


def test_a_name_that_json_escapes_takes_the_general_route():
    model = model_of(Schema(features=(Number(name='size "in"'),)))
    for body in (json.dumps({"instances": [{'size "in"': 2}]}), '{"instances": [null]}'):
        decode = named.decode_predict
        assert outcome(decode, body, model) == general(decode, body, model)


def test_too_many_empty_rows_are_not_built():
    model = model_of(Schema(features=(Number(name="x", optional=True),)), max_rows=10)
    model.named_rows._decode = pytest.fail
    assert model.named_rows.read(json.dumps({"instances": [{}] * 11}).encode()) is None
