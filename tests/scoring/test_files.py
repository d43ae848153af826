"""Scoring and evaluating files. `bundles.linear` gives the right answers."""

import gzip
import io
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from onnx import helper

from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput
from mlpserve.features.kinds import Category, Number, Time
from mlpserve.features.schema import Schema
from mlpserve.inference.predictor import Predictor
from mlpserve.scoring.evaluation import evaluate
from mlpserve.scoring.files import predict_files
from mlpserve.tables import ReadOptions, read_table
from tests.support import bundles

HEADER = "id,speed,density,angle"
CLEAN = f"{HEADER}\n007,1.50,1,2\n008,3,,-1\n"
ANSWERS = [9.5, 1.0]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("mlpserve.tables.source.PIECE_BYTES", 1 << 14)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="in.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, pl.DataFrame):
            content.write_parquet(path := path.with_suffix(".parquet"))
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def predict(models, tmp_path):
    def run(source, name="out.csv", model="numeric:1", reading=None, **options):
        bundle, _ = Store(models).resolve(str(model))
        output = tmp_path / name
        tally = predict_files(bundle, source, output, ReadOptions(**reading or {}), **options)
        return output, tally

    return run


def many(rows):
    random = np.random.default_rng(0)
    columns = {"speed": (0, 25), "density": (1, 2), "angle": (-10, 10)}
    frame = pl.DataFrame({name: random.uniform(*span, rows) for name, span in columns.items()})
    return frame.with_row_index("id"), bundles.linear(frame.to_numpy())


def test_cells_are_kept_as_written(predict, saved):
    text = ' Angle ,=note,id,speed,density\n2,"a, ""b""\nc",007,1.50,1e0\n-1,=1+1,+08, 3 ,n/a\n'
    output, tally = predict(saved(text))
    assert output.read_text() == (
        ' Angle ,=note,id,speed,density,prediction\n2,"a, ""b""\nc",007,1.50,1e0,9.5\n'
        "-1,=1+1,+08, 3 ,n/a,1.0\n"
    )
    assert (tally.rows, tally.warnings) == (2, [])


@pytest.mark.parametrize(
    "content",
    [
        "Title\n\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        "1.5,1,2\n3,,-1\n",
        pl.read_csv(CLEAN.encode()).write_ndjson(),
    ],
    ids=["semicolons", "UTF-16", "gzip", "no header", "JSON Lines"],
)
def test_a_file_saved_another_way(predict, saved, content):
    assert pl.read_csv(predict(saved(content))[0])["prediction"].to_list() == ANSWERS


READERS = {
    "out.csv": pl.read_csv,
    "out.csv.gz": lambda path: pl.read_csv(gzip.decompress(path.read_bytes())),
    "out.tsv": lambda path: pl.read_csv(path, separator="\t"),
    "out.jsonl": pl.read_ndjson,
    "out.parquet": pl.read_parquet,
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("text", [True, False], ids=["CSV", "Parquet"])
def test_many_pieces_keep_their_order(predict, saved, text, name):
    frame, answers = many(3000)
    steps = []
    source = saved(frame.write_csv() if text else frame)
    output, _ = predict(source, name, progress=lambda *step: steps.append(step))
    found = READERS[name](output)
    assert found.drop("prediction").cast(dict(frame.schema)).equals(frame)
    np.testing.assert_allclose(found["prediction"], answers)
    assert (len(steps) > 5, steps[-1], sorted(steps)) == (True, (1, 3000), steps)


def test_parquet_keeps_its_types(predict, saved):
    extras = {
        "tags": [["a"], None],
        "raw": b"\0",
        "kind": pl.Series(["=x", "y"], dtype=pl.Enum(["=x", "y"])),
    }
    columns = {"speed": pl.Series([1, 2], dtype=pl.Int8), "site": ["south", None]}
    frame = pl.DataFrame(columns | {"at": datetime(2024, 3, 5, 14)} | extras)
    found = pl.read_parquet(predict(saved(frame), "out.parquet", "mixed")[0])
    assert found.columns == [*frame.columns, "prediction", "lower", "upper"]
    assert (found[frame.columns].equals(frame), found[frame.columns].schema) == (True, frame.schema)
    answers = bundles.linear([[1, 1, 14, 1, np.nan], [2, np.nan, 14, 1, np.nan]])
    assert found["upper"].to_list() == [*(answers + 1)]
    text = pl.read_csv(predict(saved(frame), model="mixed")[0], infer_schema=False)
    assert text.select(*extras).rows() == [('["a"]', "00", "'=x"), (None, "00", "y")]


def test_parquet_from_pandas(predict, tmp_path):
    frame = many(1000)[0].to_pandas()
    frame["kind"] = pd.Categorical(["a"] * 500 + ["b"] * 500)
    frame["at"], frame["nothing"] = pd.Timestamp("2024-03-05 14:00", tz="Europe/Oslo"), None
    frame.to_parquet(source := tmp_path / "in.parquet", row_group_size=300)
    found = pd.read_parquet(predict(source, "out.parquet")[0])
    pd.testing.assert_frame_equal(found.drop(columns="prediction"), frame)
    frame[:0].to_parquet(source)
    with pytest.raises(InvalidInput, match="has no rows of data"):
        predict(source)


def test_other_text_cannot_run_in_a_spreadsheet(predict, saved):
    risky, safe = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1"], ["-1.5", "a=b"]
    frame = pl.DataFrame({"=cmd": risky + safe, "speed": 1, "density": 1, "angle": -5})
    found = pl.read_csv(predict(saved(frame))[0], infer_schema=False)
    assert found["'=cmd"].to_list() == [f"'{text}" for text in risky] + safe
    assert (found["angle"][0], found["prediction"][0]) == ("-5", "-12.0")


def test_a_folder_is_scored_in_the_order_of_its_paths(predict, saved, tmp_path):
    saved("angle;DENSITY;speed;id\n0;1;2,5;c\n", "parts/2.csv")
    saved(CLEAN, "parts/1.csv")
    saved(pl.DataFrame({"id": ["d"], "speed": 1, "density": 1, "angle": 1}), "parts/more/1")
    for other in ("_SUCCESS", ".hidden.csv", "README.md"):
        saved("not a table", f"parts/{other}")
    found = pl.read_csv(predict(tmp_path / "parts")[0], infer_schema=False)
    assert found["id"].to_list() == ["007", "008", "c", "d"]
    assert found["prediction"].cast(float).to_list() == [*ANSWERS, 4.5, 6]
    saved("speed,density,angle\n1,1,1\n", "parts/3.csv")
    with pytest.raises(InvalidInput, match=r'3.csv and the first file differ in the column "id"'):
        predict(tmp_path / "parts")


BAD_ROWS = {
    "x,fast,1,1": 'column "speed": "fast" is not a number',
    "x,101,1,1": 'column "speed": 101 is above the limit 100',
    "x,1,1,1e39": 'column "angle": 1e+39 is beyond the range of float32',
    "x,1,1,": 'column "angle": a missing value is not allowed',
    "x,1,1": "the row has 3 of the table's 4 cells",
    "x,1,1,1,1": "the row has 5 cells for 4 columns",
}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_stops_the_run_and_leaves_the_old_output(predict, saved, tmp_path, row, name):
    body = many(1000)[0].write_csv(include_header=False)
    source, old = saved(f"{HEADER}\n{body}{row}\n{body}"), saved("old", name)
    with pytest.raises(InvalidInput, match=r"in\.csv, line 1002") as refusal:
        predict(source, name)
    assert BAD_ROWS[row] in str(refusal.value)
    assert (old.read_text(), {*tmp_path.iterdir()}) == ("old", {source, old})


def test_keep_going_gives_each_bad_row_its_error(predict, saved):
    output, tally = predict(saved(CLEAN + "\n".join([*BAD_ROWS, "y,1,1,1"])), keep_going=True)
    found = pl.read_csv(output, infer_schema=False)
    assert found["prediction"].cast(float).to_list() == [*ANSWERS, *[None] * len(BAD_ROWS), 6]
    assert found["error"].null_count() == 3
    for cell, cause in zip(found["error"][2:-1], BAD_ROWS.values(), strict=True):
        assert cell.startswith(cause)
    assert tally.failed == len(BAD_ROWS)


def test_a_row_that_overflows_the_model_fails_alone(predict, saved, tmp_path):
    nodes = [
        helper.make_node("Gather", ["features", "last"], ["angle"], axis=1),
        helper.make_node("Exp", ["angle"], ["prediction"]),
    ]
    graph = bundles.graph_of(nodes, {"last": [2]}, 3)
    bundles.publish(tmp_path / "models", "steep", graph=graph)
    source, model = saved(f"{HEADER}\na,1,1,0\nb,1,1,9000\nc,1,1,0\n"), tmp_path / "models/steep/1"
    with pytest.raises(InvalidInput, match="line 3: the model's answer is not a finite number"):
        predict(source, model=model)
    output, _ = predict(source, model=model, keep_going=True)
    assert pl.read_csv(output)["prediction"].to_list() == [1, None, 1]


def test_warnings_are_summed_over_pieces(predict, saved):
    rows = "1,North,2024-03-05\n" * 999 + "90,Mars,2024-03-05\n"
    source = saved("speed,site,at\n" + rows * 3)
    first = f"the first: {source}, line 1001"
    assert predict(source, model="mixed")[1].warnings == [
        f'3 rows had a "speed" well outside the training range 0 to 25; {first}: "90"',
        f'3 rows had a "site" that was not seen in training; {first}: "Mars"',
    ]


def test_a_late_row_settles_how_early_ones_are_read(predict, saved):
    early = "speed;site;at\n" + "1.000;North;03/04/2020\n" * 3000
    with pytest.raises(InvalidInput, match=r"line 2, .* --decimal"):
        predict(saved(early), model="mixed")
    output, _ = predict(saved(early + "0.5;North;13/04/2020\n"), model="mixed")
    friday = bundles.linear([[1, 0, 0, 4, np.nan]])
    assert pl.read_csv(output)["prediction"][:-1].unique().to_list() == [*friday]


def test_an_own_column_is_never_overwritten(predict, saved):
    first, _ = predict(saved(CLEAN))
    second, tally = predict(first, "again.csv", "numeric:2")
    assert pl.read_csv(second).row(0)[-2:] == (9.5, 109.5)
    assert '"prediction_2"' in tally.notes[0]


def test_the_input_is_never_replaced(predict, saved, tmp_path):
    source = saved(CLEAN, "parts/in.csv")
    (tmp_path / "link.csv").symlink_to(source)
    for given, name in [(source, "parts/in.csv"), (source, "link.csv"), (source.parent, source)]:
        with pytest.raises(InvalidInput, match="is also an input"):
            predict(given, name)
    assert source.read_text() == CLEAN


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("sped,density,angle\n1,2,3\n", "o.csv", 'no column "speed"; did you mean "sped"'),
        (HEADER, "o.csv", "has no rows of data"),
        ("1,2\n3,4\n", "o.csv", "no header and 2 columns; without a header the model needs 3"),
        (CLEAN, "o.xlsx", "its name must end in"),
        (CLEAN, "in.csv/o.csv", "cannot write"),
    ],
    ids=range(5),
)
def test_refusals(predict, saved, tmp_path, content, name, message):
    source = saved(content)
    with pytest.raises(InvalidInput, match=message):
        predict(source, name)
    assert [*tmp_path.iterdir()] == [source]


def test_evaluate(models, saved):
    predictor = Predictor(Store(models).resolve("mixed")[0])
    answer = bundles.linear([[1, 0, 0, 0, np.nan]])[0]
    rows = [f"1,North,2024-01-01,{y}\n" for y in [answer + 0.5, "", answer - 3]]
    text = "speed,site,at,Power\n" + "".join(rows) * 500
    found = evaluate(predictor, saved(text), ReadOptions())
    assert (found.tally.rows, found.coverage) == (1000, 0.5)
    assert found.scores == pytest.approx(
        {"mse": 4.625, "rmse": 4.625**0.5, "mae": 1.75, "huber": 1.3125, "r2": 1 - 4.625 / 1.75**2}
    )
    assert found.tally.warnings[0].startswith("500 rows had no target")
    with pytest.raises(InvalidInput, match='line 1502, column "Power": "high" is not a number'):
        evaluate(predictor, saved(text + "1,North,2024-01-01,high"), ReadOptions())


GRADED = Schema(
    features=(Number(name="km"), Category(name="grade", levels=("1.6", "Average", "Good")))
)


@pytest.fixture
def graded(tmp_path):
    return bundles.publish(tmp_path / "own", "graded", GRADED).path


def test_a_last_row_like_totals_is_scored_and_named_unless_it_is_a_category(saved, predict, graded):
    _, tally = predict(saved("km,grade\n1,Good\n2,average\n"), model=graded)
    assert (tally.rows, tally.warnings) == (2, [])
    _, tally = predict(saved("km,grade\n1,Good\n2,Good\n3,Total\n"), model=graded)
    assert tally.rows == 3
    assert tally.warnings[0].startswith("1 row that looks like totals got an answer too")


ODD_ROWS = {
    "gaps that look like units": ("a,1,n/a,2", 8, None),
    "a firm named Total": ("Total,1,1,2", 9, None),
    "units": (",m/s,kg/m3,deg", None, '"m/s" is not a number'),
    "empty": (",,,", None, "the row is empty"),
}


@pytest.mark.parametrize("at", [0, 1, 900, 1999])
@pytest.mark.parametrize("kind", ODD_ROWS)
@pytest.mark.parametrize("sheet", [False, True], ids=["text", "workbook"])
def test_the_output_lines_up_with_the_input(saved, predict, tmp_path, kind, at, sheet):
    row, answer, error = ODD_ROWS[kind]
    rows = [f"r{number},2,1,1" for number in range(2000)]
    rows.insert(at, row)
    source = saved("\n".join([HEADER, *rows, ",,,", "", ",,,"]))
    if sheet:
        frame = pl.read_csv(source, infer_schema=False)
        frame.write_excel(source := tmp_path / "in.xlsx")
    keep_going = kind == "units" and at > 0  # there it is simply a bad row
    found = pl.read_csv(predict(source, keep_going=keep_going)[0], infer_schema=False)
    expected = [*[7] * at, answer, *[7] * (2000 - at)]
    assert found["prediction"].cast(float).to_list() == expected
    assert error in found["error"][at] if error else "error" not in found.columns


def test_notes_go_only_if_they_are_no_rows(saved, predict):
    output, tally = predict(saved(CLEAN + "\nSource: the mast\n"))
    assert (len(pl.read_csv(output)), "Source: the mast" in tally.notes[0]) == (2, True)
    output, tally = predict(saved(CLEAN + ",,,\nSource: the mast,,,\n"))
    assert (len(pl.read_csv(output)), tally.failed) == (4, 2)


def test_a_blank_line_is_a_row_of_a_single_column(saved, predict, tmp_path):
    model = bundles.publish(tmp_path / "own", "x", Schema(features=(Number(name="x"),))).path
    found = pl.read_csv(predict(saved('x\n1\n\n""\n4\n\n'), model=model)[0])
    assert found["prediction"].to_list() == [1, None, None, 4]


def test_sparse_first_rows_of_a_file_with_no_header_are_kept(saved, predict):
    assert len(pl.read_csv(predict(saved("calm,,\n,,\n" + "1,1,1\n" * 9))[0])) == 11


def test_partition_folders_are_columns(predict, tmp_path):
    frame = pl.DataFrame({"site": ["West end", None], "speed": [1, 2], "at": "2024-01-01"})
    frame.to_pandas().to_parquet(tmp_path / "parts", partition_cols=["speed", "site"])
    found = pl.read_csv(predict(tmp_path / "parts", model="mixed")[0])
    assert found.select("site", "speed").equals(frame.select("site", "speed"))
    expected = bundles.linear([[1, 2, 0, 0, np.nan], [2, np.nan, 0, 0, np.nan]])
    assert found["prediction"].to_list() == [*expected]
    assert read_table(tmp_path / "parts").numbers("speed").tolist() == [1, 2]


def test_evaluate_keeps_going_past_bad_rows(saved, models):
    predictor = Predictor(Store(models).resolve("numeric:1")[0])
    bad = ["a,,1,1,6", "b,1,1,1,high", "c,1,1"]
    source = saved("\n".join([f"{HEADER},power", "x,1,1,1,7", *bad, "y,1,1,1,5"]))
    with pytest.raises(InvalidInput):
        evaluate(predictor, source, ReadOptions())
    found = evaluate(predictor, source, ReadOptions(), keep_going=True)
    assert (found.tally.rows, found.tally.failed, found.scores["rmse"]) == (2, 3, 1)


@pytest.mark.parametrize("label", ["Total", "all"])
def test_evaluate_stops_at_a_row_of_sums_but_counts_a_firm_named_total(saved, models, label):
    predictor = Predictor(Store(models).resolve("numeric:1")[0])
    text = f"{HEADER},power\n" + "x,1,1,1,7\n" * 10
    assert evaluate(predictor, saved(f"{text}{label},1,1,1,7"), ReadOptions()).tally.rows == 11
    source = saved(f"{text}{label},1,1,1,70")
    with pytest.raises(InvalidInput, match=r'line 12, column "power": "70" is the sum'):
        evaluate(predictor, source, ReadOptions())
    assert evaluate(predictor, source, ReadOptions(), keep_going=True).scores["rmse"] == 1


def test_a_category_does_not_settle_a_decimal_mark(saved, predict, graded):
    with pytest.raises(InvalidInput, match=r'"126\.185" could have a decimal mark'):
        predict(saved("km;grade\n126.185;1.6\n"), model=graded)


def test_rows_that_are_left_out_are_counted_over_all_pieces(saved, predict):
    content = HEADER + "\n" + ("1,2,1,3\n" * 999 + "1,2\n") * 40
    _, tally = predict(saved(content), reading={"damaged": "missing"})
    assert tally.rows == 999 * 40
    assert tally.warnings[0].startswith("40 rows could not be read, and went unscored")


def test_a_folders_other_files_are_reported(saved, predict):
    other = saved(CLEAN, "folder/b.txt")
    saved(CLEAN, "folder/a.csv")
    _, tally = predict(other.parent)
    assert tally.notes == [f"Skipped 1 file not named as a table, such as {other}."]


def test_times_without_an_offset_are_reported_where_training_had_one(saved, predict, tmp_path):
    schema = Schema(features=(Time(name="at", parts=("hour",), utc=True),))
    model = bundles.publish(tmp_path / "own", "zoned", schema).path
    assert not predict(saved("at\n2024-01-31T14:00+02:00\n"), model=model)[1].warnings
    assert "no UTC offset" in predict(saved("at\n2024-01-31T14:00\n"), model=model)[1].warnings[0]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_periods_and_bytes_pass_through(predict, tmp_path, name):
    odd = {"month": pd.period_range("2024-01", periods=2, freq="M"), "key": [b"ab", b"\xff"]}
    pd.read_csv(io.StringIO(CLEAN)).assign(**odd).to_parquet(tmp_path / "in.parquet")
    table = read_table(predict(tmp_path / "in.parquet", name)[0])
    assert table.numbers("prediction").tolist() == ANSWERS
    assert table.frame["key"][1] in ("ff", b"\xff")


@pytest.mark.parametrize("value", ["{}", "12345678901234567890"])
def test_what_parquet_cannot_hold_is_named(saved, predict, value):
    source = saved(f'{{"speed": 1, "density": 1, "angle": 1, "odd": {value}}}\n', "in.jsonl")
    with pytest.raises(InvalidInput, match='Parquet cannot hold the column "odd"'):
        predict(source, "out.parquet")


def test_evaluate_names_the_rows_that_swamp_its_scores(saved, models):
    rows = [f"{at},1,1,1,{-999 if at == 7 else 6 + at % 3 / 10}" for at in range(200)]
    predictor = Predictor(Store(models).resolve("numeric:1")[0])

    def notes(rows):
        source = saved("\n".join([f"{HEADER},power", *rows]))
        return evaluate(predictor, source, ReadOptions()).tally.notes

    assert notes(rows)[0].endswith('line 9, column "power": "-999".')
    assert not notes(rows[8:])


def test_percentages_are_refused_where_training_may_have_held_fractions(saved, predict, tmp_path):
    features = (Number(name="humidity", seen=(0, 1)), Number(name="load", seen=(0, 100)))
    model = bundles.publish(tmp_path / "own", "damp", Schema(features=features)).path
    with pytest.raises(InvalidInput, match=r'line 3, column "Humidity": "67\.6%" .* fractions'):
        predict(saved("Humidity,load\n0,40\n67.6%,40\n"), model=model, keep_going=True)
    output, _ = predict(saved("humidity,load\n0.5,40%\n"), model=model)
    assert pl.read_csv(output)["prediction"].to_list() == [*bundles.linear(np.array([[0.5, 40]]))]


def test_a_target_in_percent_is_not_compared_with_fractions(saved, tmp_path):
    schema = Schema(features=(Number(name="x", seen=(0, 1)),), target="share")
    predictor = Predictor(bundles.publish(tmp_path / "own", "share", schema))
    with pytest.raises(InvalidInput, match=r'line 2, column "share": "50%" .* fractions'):
        evaluate(predictor, saved("x,share\n0.5,50%\n"), ReadOptions())


def test_a_file_has_one_unit_over_all_its_pieces(saved, predict):
    source = saved(f"{HEADER}\n" + "1,9 m/s,1,2\n" * 3000 + "1,20 mph,1,2\n" * 9000)
    output, _ = predict(source, keep_going=True)
    errors = pl.read_csv(output, infer_schema=False)["error"]
    assert errors[:3000].null_count() == 3000
    assert {*errors[3000:]} == {'column "speed": "20 mph" is not a number in m/s'}


def test_a_model_trained_on_decimal_commas_does_not_assume_points(tmp_path):
    features = (Number(name="units", decimal=","), Number(name="price", decimal=","))
    bundle = bundles.publish(tmp_path / "models", "m", Schema(features=features))

    def predicted(row):
        (tmp_path / "in.csv").write_text(f"units,price\n{row}\n")
        predict_files(bundle, tmp_path / "in.csv", tmp_path / "out.csv", ReadOptions())
        return pl.read_csv(tmp_path / "out.csv")["prediction"][0]

    with pytest.raises(InvalidInput, match=r'"2.250" could have a decimal mark'):
        predicted("2.250,3")
    assert predicted('2.250,"0,5"') == 2251
    assert predicted("2.250,0.5") == 3.25
