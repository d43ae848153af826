"""A model takes its own table through every door, and reads it as training did."""

import csv
from datetime import time

import numpy as np
import pandas as pd
import pytest

from mlpserve.errors import InvalidInput
from mlpserve.features.validator import Validator
from mlpserve.scoring.frames import to_rows
from mlpserve_training.data import DataRecipe, prepare

ROWS = 600


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {"x": random.uniform(1, 9, ROWS).round(3), "y": np.arange(1, ROWS + 1) ** 1.5}
    )


def whole(source, **keys):
    return prepare(source, DataRecipe(target="y", test_fraction=0, **keys))


def test_markers_are_null_for_every_caller(frame):
    frame.loc[::3, "x"] = 0
    dataset = whole(frame.assign(job=["a", "?", "b", "NA"] * (ROWS // 4)), missing=[0])
    assert np.isnan(dataset.train.features).sum(axis=0).tolist() == [200, 300]
    frame["job"] = ["a", "?", "b", "NA"] * (ROWS // 4)
    rows = frame[["x", "job"]]
    for given in (frame, rows.to_dict("records"), rows.to_dict("list"), rows.to_numpy()):
        found = to_rows(given, Validator(dataset.schema))
        np.testing.assert_array_equal(found.matrix, dataset.train.features)
        assert not found.doubtful


def test_markers_are_null_on_the_fast_paths_for_numbers(frame):
    frame.loc[::3, "x"] = 0
    dataset = whole(frame, missing=[0])
    validator, values = Validator(dataset.schema), np.tile(frame["x"], 2)
    expected = np.tile(dataset.train.features, (2, 1))
    np.testing.assert_array_equal(validator.matrix(values[:, None]).matrix, expected)
    np.testing.assert_array_equal(validator.flat(values.tolist()).matrix, expected)
    assert np.isnan(validator.rows([{"x": 0}]).matrix).all()
    with pytest.raises(InvalidInput, match="false is not a number"):
        validator.rows([{"x": False}])


def test_a_frames_odd_categories_are_taken_as_training_took_them(frame):
    frame["band"] = pd.cut(frame["x"], 3)
    frame["rooms"] = pd.Series([1, 2, "4+"] * (ROWS // 3), dtype=object)
    frame["slot"] = [time(8), time(9)] * (ROWS // 2)
    frame["tags"] = [["a"]] * ROWS
    dataset = whole(frame)
    assert dataset.schema.names == ("x", "band", "rooms", "slot")
    found = to_rows(frame, Validator(dataset.schema))
    np.testing.assert_array_equal(found.matrix, dataset.train.features)


def test_a_nameless_index_of_times(frame):
    frame = frame[["y"]].set_index(pd.date_range("2024", periods=ROWS, freq="h"))
    dataset = whole(frame)
    found = to_rows(frame, Validator(dataset.schema))
    np.testing.assert_array_equal(found.matrix, dataset.train.features)


def test_rows_may_carry_a_saved_index(frame, tmp_path):
    frame.to_csv(path := tmp_path / "t.csv")
    validator = Validator(whole(path).schema)
    assert validator.rows(pd.read_csv(path).to_dict("records")).count == ROWS
    with path.open() as file:
        assert validator.rows([next(csv.DictReader(file)) | {"x": 1}]).count == 1


def test_an_index_in_parquet_is_no_feature(frame, tmp_path):
    month = pd.period_range("2000-01", periods=ROWS, freq="M")
    frame.assign(month=month).query("x > 3").to_parquet(path := tmp_path / "t.parquet")
    assert whole(path).schema.names == ("x",)


def test_an_amount_to_date_is_no_date(frame):
    assert whole(frame.assign(sales_to_date=frame["x"] * 999 + 20_000)).split == "random"


@pytest.mark.parametrize(
    "footer",
    [
        "{x},{y},",
        ",{y:.3g},All sites",
        "5,{y},Total 2023\n{top.x},{top.y},Max",
        "{x},{y},Total\n,,ERP",
    ],
)
def test_a_closing_sum_is_left_out_whatever_its_label(frame, tmp_path, footer):
    text = frame.assign(site=["a", "b"] * (ROWS // 2)).to_csv(index=False)
    (path := tmp_path / "t.csv").write_text(text + footer.format(**frame.sum(), top=frame.max()))
    dataset = whole(path)
    assert len(dataset.train) == ROWS
    assert dataset.notes[0].startswith(f"Skipped line {ROWS + 2}")


def test_a_row_beyond_the_totals_needs_evidence_of_its_own(frame):
    table = pd.concat([frame, frame.sum().to_frame().T, frame[7:8]])
    assert len(whole(table).train) == ROWS + 1


def test_an_opening_sum_is_left_out(frame):
    assert len(whole(pd.concat([frame.sum().to_frame().T, frame])).train) == ROWS


def test_subtotals_stop_the_run_unless_a_filter_drops_them(frame):
    sections = [frame[at : at + 100].assign(kind="sale") for at in range(0, ROWS, 100)]
    rows = [(s, pd.DataFrame([{"x": 1, "y": s["y"].sum(), "kind": "sum"}])) for s in sections]
    table = pd.concat([part for pair in rows for part in pair], ignore_index=True)
    with pytest.raises(InvalidInput, match=r'row 100, column "y": .* delete the subtotals'):
        whole(table)
    dropped = [{"drop": [{"column": "kind", "equals": "sum"}]}]
    assert len(whole(table, filters=dropped).train) == ROWS


def test_runs_of_one_value_are_subtotals_only_if_they_go_on(frame):
    section = [0.1] * 5 + [0.5]
    assert len(whole(frame.assign(y=section * 2 + [0.1, 0.2, 0.3] * 196)).train) == ROWS
    for sections in (2, 100):
        with pytest.raises(InvalidInput, match="delete the subtotals"):
            whole(frame[: 6 * sections].assign(y=section * sections))


def test_a_fractional_marker_in_float32(frame):
    frame.loc[::3, "x"] = -999.9
    narrow = frame.astype({"x": np.float32})
    with pytest.raises(InvalidInput, match=r"Pass --missing -999\.9,"):
        whole(narrow)
    for table in (frame, narrow):
        dataset = whole(table, missing=[-999.9])
        for given in (narrow, narrow[["x"]].to_numpy().tolist()):
            assert np.isnan(to_rows(given, Validator(dataset.schema)).matrix).sum() == ROWS / 3


def test_groups_that_cannot_be_split_as_asked(frame):
    rows = np.arange(ROWS)
    panel = frame.assign(day=rows % 20, site=rows // 20, pair=rows % 2)
    with pytest.raises(InvalidInput, match='groups of "site" span the same times'):
        prepare(panel, DataRecipe(target="y", group="site", time="day"))
    with pytest.raises(InvalidInput, match='"pair" has too few groups'):
        prepare(panel, DataRecipe(target="y", group="pair"))
    dataset = prepare(panel.assign(day=rows // 7), DataRecipe(target="y", group="site", time="day"))
    assert dataset.split == "ordered"
    assert dataset.test.target.min() > dataset.train.target.max()


def test_a_doubling_series_has_no_row_of_sums():
    assert len(whole(pd.DataFrame({"x": range(30), "y": 2.0 ** np.arange(30)})).train) == 30


def test_a_workbooks_fractions_are_not_taken_for_percentages(frame, tmp_path):
    frame.loc[5, "x"] = 104.7
    frame.assign(x=frame["x"].astype(str) + "%").to_csv(tmp_path / "t.csv", index=False)
    frame.assign(x=frame["x"] / 100).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InvalidInput, match=r'row 2, column "x": .* a fraction or a percentage'):
        whole(tmp_path / "t.csv", test_table=str(tmp_path / "t.xlsx"))
    assert len(whole(tmp_path / "t.csv", test_table=str(tmp_path / "t.csv")).test) == ROWS
    with pytest.raises(InvalidInput, match=r'line 2, column "x": .* may have been fractions'):
        whole(tmp_path / "t.xlsx", test_table=str(tmp_path / "t.csv"))


def test_a_word_in_another_letter_case_is_the_same_category(frame):
    clean = frame.assign(site=["West end", "no", "yes"] * (ROWS // 3))
    typed = clean.copy()
    typed.loc[[0, 1, 3], "site"] = ["WEST END", "No", "West  End"]
    found, expected = whole(typed), whole(clean)
    assert found.schema == expected.schema
    np.testing.assert_array_equal(found.train.features, expected.train.features)
    assert found.decisions[-1].reason == '3 levels, with "No" read as "no" (and 2 more)'
    served = to_rows(typed, Validator(found.schema)).matrix
    np.testing.assert_array_equal(served, expected.train.features)
    tested = prepare(clean, DataRecipe(target="y"), test=typed).test
    np.testing.assert_array_equal(tested.features, served)


@pytest.mark.parametrize("codes", [["AA", "Aa", "aa"], ["MW", "kWh", "mW"]])
def test_codes_whose_case_may_matter_stay_apart_and_are_named(frame, codes):
    found = whole(frame.assign(code=codes * (ROWS // 3)))
    assert found.schema.features[-1].levels == tuple(codes)
    assert f'"{codes[0]}" kept apart from' in found.decisions[-1].reason
