"""`records actuals`, `records export` and `models compare`."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mlpserve.errors import InvalidInput
from mlpserve.records.actuals_file import add_actuals
from mlpserve.records.export import export
from mlpserve.records.layout import ModelRecords
from mlpserve.scoring.answers import Answers
from mlpserve.scoring.comparison import compare
from mlpserve.tables import ReadOptions
from tests.support import bundles
from tests.support.records import label, record


@pytest.fixture
def records(tmp_path):
    return ModelRecords(tmp_path / "records", "numeric")


def features(count):
    rows = np.random.default_rng(0).uniform(1, 2, (count, 3))
    return dict(zip(bundles.NUMERIC.names, rows.T, strict=True)), bundles.linear(rows)


def test_actual_values_from_a_file_come_back_in_the_export(cli, records, tmp_path):
    ids, sites = ["007", "7", "NA", "x"], ["=1+1", "North", None, "South"]
    record(records, ids, [1, 2, 3, 4], {"speed": [1.5, None, 3, 4], "lower": sites})
    table = tmp_path / "paid.csv"
    table.write_text("Order;note;Power\nNA;;30,5\n007;a;10\n7;b;20\nx;c;\nghost;d;1\n")
    folder = ("--records", records.root)
    done = cli("records", "actuals", "numeric", table, "--id", "order", *folder, "--json")
    assert [json.loads(done.stdout)[key] for key in ("stored", "unmatched")] == [4, 1]
    assert "1 row with no value" in done.stderr
    out = tmp_path / "train.csv"
    assert "3 rows" in cli("records", "export", "numeric", "-o", out, *folder).stdout
    assert out.read_text() == "speed,lower,power\n1.5,'=1+1,10.0\n,North,20.0\n3.0,,30.5\n"
    assert out.stat().st_mode & 0o077 == 0


def test_an_export_has_the_features_of_the_version_that_answered_last(records, tmp_path):
    record(records, [1, 2], [0, 0], {"old": [1.0, 1.0], "code": [5.0, 6.0]})
    record(records, [2, 3], [0, 0], {"code": ["6", "B"], "new": [2.0, 3.0]}, version=2)
    label(records, [3, 2, 1], [30, 20, 10])
    assert export(records, tmp_path / "out.parquet") == (3, "power")
    expected = [("5", None, 10), ("6", 2, 20), ("B", 3, 30)]
    assert pl.read_parquet(tmp_path / "out.parquet").rows() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,power\na,1\nb,soon\nc,3\n", 'line 3, column "power": "soon" is not a number'),
        ("id,power\na,1\n,2\nc,3\n", 'line 3, column "id": .* is not an id'),
        ("id,x,y\na,1,2\n", "--target"),
    ],
)
def test_a_bad_table_stores_nothing(records, tmp_path, text, message):
    (table := tmp_path / "t.csv").write_text(text)
    with pytest.raises(InvalidInput, match=message):
        add_actuals(records, table, ReadOptions(), "id", None)
    assert not records.actuals.exists()


def test_ids_that_a_frame_made_into_floats_still_match(records, tmp_path):
    record(records, [7, 8], [1, 2])
    pd.DataFrame({"id": [7.0, 8.0], "y": [1, 2]}).to_parquet(tmp_path / "t.parquet")
    added = add_actuals(records, tmp_path / "t.parquet", ReadOptions(), "id", None)
    assert (added.stored, added.unmatched) == (2, 0)


def test_compare_on_records_before_and_after_actual_values(cli, models, records):
    columns, predictions = features(200)
    record(records, range(200), predictions, columns)
    command = ("models", "compare", "numeric", 1, 2, "--models", models, "--records", records.root)
    found = json.loads(cli(*command, "--json").stdout)
    assert (found["rows"], found["difference"], found["better"]) == (200, None, None)
    assert found["movement"]["mean"] == pytest.approx(100)
    label(records, range(50, 200), predictions[50:] + 90)
    found = json.loads(cli(*command, "--json").stdout)
    assert (found["rows"], found["better"]) == (150, "2")
    assert [one["rmse"] for one in found["versions"]] == pytest.approx([90, 10])
    assert found["difference"]["rmse"] == pytest.approx(-80)


def test_compare_on_a_table_pairs_only_the_rows_that_both_versions_take(cli, tmp_path):
    speed, *others = bundles.NUMERIC.features
    narrow = (speed.model_copy(update={"maximum": 30}), *others)
    bundles.publish(tmp_path, "m")
    bundles.publish(tmp_path, "m", bundles.NUMERIC.model_copy(update={"features": narrow}), bias=3)
    columns, predictions = features(40)
    frame = pd.DataFrame(columns | {"power": predictions})
    frame.loc[5, "speed"] = 50
    frame.to_csv(table := tmp_path / "t.csv", index=False)
    command = ("models", "compare", "m", 1, 2, table, "--models", tmp_path)
    assert 'line 7, column "speed"' in cli(*command).stderr
    text = cli(*command, "--keep-going").stdout
    assert "on 39 rows" in text and "changes by 3.000" in text and "m:1 is better" in text


def test_the_paired_interval_holds_the_true_difference(tmp_path):
    versions = [bundles.publish(tmp_path, "m"), bundles.publish(tmp_path, "m")]
    random, winners = np.random.default_rng(0), 0
    for _ in range(400):
        actual, first, second = random.normal(size=(3, 300)) * [[3], [1], [1]]
        found = compare(versions, Answers([first[None], second[None]], actual, None, []))
        winners += found["better"] is not None
    assert 0.01 < winners / 400 < 0.08
