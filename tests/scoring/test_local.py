"""`mlpserve.load(...).predict` on each form that rows come in."""

from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mlpserve
from mlpserve.errors import InputWarning, InvalidInput, ModelNotFound
from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from tests.support import bundles

COLUMNS = {"angle": [2, -1], "speed": [1.5, 3.0], "density": [1.0, None]}
MATRIX = [[1.5, 1, 2], [3, None, -1]]
AT = datetime(2024, 3, 5, 14)


@pytest.fixture(scope="module")
def numeric(models):
    return mlpserve.load("numeric:1", models)


@pytest.fixture(scope="module")
def mixed(models):
    return mlpserve.load(models / "mixed" / "1")


FORMS = {
    "pandas": pd.DataFrame(COLUMNS | {"extra": ["a", "b"]}),
    "pandas, nullable": pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas, objects": pd.DataFrame(COLUMNS, dtype=object),
    "pandas, other case": pd.DataFrame(COLUMNS).rename(columns=str.upper),
    "pandas, index": pd.DataFrame(COLUMNS).set_index("speed"),
    "pandas, unnamed columns": pd.DataFrame(MATRIX),
    "polars": pl.DataFrame(COLUMNS | {"extra": [[1], [2]]}),
    "polars, lazy": pl.LazyFrame(COLUMNS),
    "polars, decimals": pl.DataFrame(COLUMNS | {"speed": [Decimal("1.5"), Decimal(3)]}),
    "columns": COLUMNS,
    "columns of series": dict(pd.DataFrame(COLUMNS)),
    "columns of arrays": {name: np.array(cells, dtype=float) for name, cells in COLUMNS.items()},
    "dicts": pl.DataFrame(COLUMNS).to_dicts(),
    "lists": MATRIX,
    "array": np.array(MATRIX, dtype=np.float32),
    "list of arrays": [*np.array(MATRIX, dtype=float)],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answers(numeric, form):
    assert numeric.predict(FORMS[form]).tolist() == [9.5, 1]


def test_one_row(numeric):
    frame = pd.DataFrame(COLUMNS)
    scalars = {"speed": np.float32(1.5), "density": np.float64(1), "angle": np.int64(2)}
    for row in (FORMS["dicts"][0], scalars, frame.iloc[0], np.array(MATRIX[0]), MATRIX[0]):
        assert numeric.predict(row).tolist() == [9.5]


def test_one_feature(tmp_path):
    bundles.publish(tmp_path, "line", Schema(features=(Number(name="x"),)), bias=10)
    model = mlpserve.load("line", tmp_path)
    labelled = pd.Series([1, 2], index=["a", "b"], name="x")
    for rows in ([1, 2], np.array([1, 2]), pd.Series([1, 2]), labelled, pl.Series([1, 2])):
        assert model.predict(rows).tolist() == [11, 12]


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize("at", [AT, AT.replace(tzinfo=UTC), AT.isoformat()])
def test_categories_and_times(mixed, at, copies):
    columns = {"speed": [1, 2] * copies, "site": [" south", None] * copies, "at": [at] * 2 * copies}
    answers = bundles.linear([[1, 1, 14, 1, np.nan], [2, np.nan, 14, 1, np.nan]] * copies)
    pandas, polars = pd.DataFrame(columns), pl.DataFrame(columns)
    coded = pandas.astype({"site": "category"}), polars.cast({"site": pl.Categorical})
    for rows in (columns, pandas, polars, *coded, polars.to_dicts()):
        found = mixed.predict_detailed(rows)
        np.testing.assert_array_equal(found.values, [answers, answers - 1, answers + 1])


def test_many_rows_on_all_cores_keep_their_order(numeric, monkeypatch):
    monkeypatch.setattr("mlpserve.scoring.local._THREAD_SECONDS", 1e-9)
    rows = np.random.default_rng(0).uniform(1, 2, (50_001, 3))
    np.testing.assert_allclose(numeric.predict(rows), bundles.linear(rows))


def test_unusual_values_draw_one_warning(mixed):
    with pytest.warns(InputWarning, match='row 1, feature "site": "Mars" was not seen') as caught:
        mixed.predict(pd.DataFrame({"speed": [1, 90], "site": ["North", "Mars"], "at": AT}))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            pd.DataFrame(COLUMNS | {"speed": [1, "x"]}),
            'row 1, feature "speed": "x" is not a number',
        ),
        (pl.DataFrame(COLUMNS | {"speed": [1, None]}), 'row 1, feature "speed": null is not'),
        (pl.DataFrame(COLUMNS).drop("angle"), 'feature "angle": is required'),
        (pd.DataFrame(COLUMNS)[:0], "there are no rows"),
        (COLUMNS | {"sped": [1, 2]}, 'did you mean "speed"'),
        (np.ones((2, 4)), r"the shape is \[2, 4\]"),
        (np.array([[1, 1, np.inf]]), "is not a finite number"),
        ("rows.csv", "not str"),
    ],
    ids=range(8),
)
def test_refusals(numeric, rows, message):
    with pytest.raises(InvalidInput, match=message):
        numeric.predict(rows)


def test_an_absent_model(models):
    with pytest.raises(ModelNotFound, match="numeric"):
        mlpserve.load("numerik", models)
