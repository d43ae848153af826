"""Scoring into a folder of parts, on this machine's threads. Ray runs the same tasks."""

import gzip
import json
import pickle

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidInput, Unavailable
from mlpserve.scoring import pipeline
from mlpserve.scoring.files import predict_files
from mlpserve.scoring.parts.job import predict_parts
from mlpserve.scoring.parts.tasks import PartWriter
from mlpserve.tables import ReadOptions

HEAD = "speed,density,angle\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    return tmp_path


@pytest.fixture
def score(models):
    def run(source="in", output="out/", model="numeric", part_bytes=1 << 26, **options):
        bundle, _ = Store(models).resolve(model)
        return predict_parts(
            bundle, source, output, ReadOptions(), part_bytes=part_bytes, **options
        )

    return run


@pytest.fixture
def whole(models, folder):
    """The same input scored into one file."""

    def run(output, source="in", model="numeric", **options):
        bundle, _ = Store(models).resolve(model)
        summary = predict_files(bundle, folder / source, folder / output, ReadOptions(), **options)
        return (pl.read_csv if output.endswith("csv") else pl.read_parquet)(output), summary

    return run


def save(folder, **files):
    for name, rows in files.items():
        (folder / "in" / f"{name}.csv").write_text(HEAD + rows)


def parts_in(output):
    return sorted(output.glob("part-*"))


def numbers(rows):
    speed = np.random.default_rng(0).uniform(0, 25, rows)
    return pl.DataFrame({"speed": speed, "density": 1.5, "angle": 2.0, "id": np.arange(rows)})


def test_row_groups_and_partitions_give_the_rows_of_one_file(score, whole, folder):
    for day in ("day=a%2Fb", "day=c"):
        (folder / "in" / day).mkdir()
        numbers(5000).write_parquet(folder / "in" / day / "x.parquet", row_group_size=500)
    numbers(0).write_parquet(folder / "in/day=c/y.parquet")
    (folder / "in/notes.txt").write_text("not a table")
    written = score(part_bytes=12_000, explain=True)
    expected, _ = whole("one.parquet", explain=True)
    assert 4 < written.parts == len(parts_in(folder / "out")) < 21
    assert_frame_equal(pl.read_parquet("out/*.parquet"), expected)
    assert pq.read_table("out").num_rows == written.summary.rows == 10_000
    assert written.summary.notes == ["Skipped 1 file not named as a table, such as in/notes.txt."]
    assert (folder / "out/_SUCCESS").read_bytes() == b""


def test_the_folders_name_chooses_the_format(score, folder):
    save(folder, a="1,1,1\n")
    score(output="out.jsonl.gz/")
    (part,) = parts_in(folder / "out.jsonl.gz")
    assert json.loads(gzip.decompress(part.read_bytes()))["prediction"] == 6
    score("in/a.csv", "run.2024/")
    assert [part.suffix for part in parts_in(folder / "run.2024")] == [".csv"]


def test_a_bad_row_is_named_by_its_place_in_the_whole_file(score, folder):
    frame = numbers(3000)
    frame[2500, "speed"] = -1.0
    frame.write_parquet("in/a.parquet", row_group_size=1000)
    with pytest.raises(InvalidInput, match=r'^in/a.parquet, row 2501, column "speed"'):
        score(part_bytes=1)
    assert not (folder / "out/_SUCCESS").exists()


def test_a_date_is_settled_by_another_row_group(score, whole):
    dates = ["03/04/2020 10:00"] * 10 + ["25/04/2020 10:00"] * 10
    frame = pl.DataFrame({"speed": 1.0, "site": "North", "at": dates})
    frame.write_parquet("in/a.parquet", row_group_size=10)
    assert score(model="mixed", part_bytes=1).parts == 2
    assert_frame_equal(pl.read_parquet("out/*.parquet"), whole("one.parquet", model="mixed")[0])


def two_row_groups(column, first, second):
    cells = {"speed": 1.0, "site": "North", "at": "2020-04-03", "density": 1.0}
    frame = pl.DataFrame(cells | {column: [*first * 5, *second * 5]})
    frame.write_parquet("in/a.parquet", row_group_size=len(first) * 5)


@pytest.mark.parametrize("keep_going", [False, True])
@pytest.mark.parametrize(
    ("column", "first", "second", "message"),
    [
        ("at", ["25/04/2020", "03/04/2020"], ["04/25/2020", "03/04/2020"], 'order "dmy" .* "mdy"'),
        ("density", ["1.5"], ["1,5"], r'decimal mark "\." and others with ","'),
        ("density", ["2 kg"], ["2 g"], 'unit "kg" and others with "g"'),
    ],
)
def test_row_groups_that_disagree_stop_the_run(
    score, folder, column, first, second, message, keep_going
):
    two_row_groups(column, first, second)
    for _ in range(2):  # the second run finds both parts finished
        with pytest.raises(InvalidInput, match=f'^in/a.parquet, column "{column}": .*{message}'):
            score(model="mixed", part_bytes=1, keep_going=keep_going)
        assert not (folder / "out/_SUCCESS").exists()


def test_a_part_that_assumed_the_wrong_decimal_mark_is_done_again(score, whole):
    two_row_groups("density", ["1.250"], ["1.250,5"])
    assert score(model="mixed", part_bytes=1).summary.rows == 10
    assert_frame_equal(pl.read_parquet("out/*.parquet"), whole("one.parquet", model="mixed")[0])
    assert score(model="mixed", part_bytes=1).skipped == 2


def all_at_once(function, pieces):
    """As on a cluster: each piece sets out before any returns, and shares no memory."""
    pieces = [*pieces]
    copies = [pickle.loads(pickle.dumps(piece)) for piece in pieces]
    yield from zip(pieces, [pipeline.attempt(function, copy) for copy in copies], strict=True)


@pytest.mark.parametrize("runner", [pipeline.in_turn, pipeline.on_threads, all_at_once])
def test_the_pieces_of_one_file_are_read_alike_wherever_they_run(whole, monkeypatch, runner):
    monkeypatch.setattr("mlpserve.tables.source.PIECE_BYTES", 64 * 5)  # five rows
    two_row_groups("at", ["25/04/2020"], ["04/25/2020"])
    with pytest.raises(InvalidInput, match='row 6, column "at": "04/25/2020" is not a date'):
        whole("one.parquet", model="mixed", runner=runner)
    assert whole("one.parquet", model="mixed", runner=runner, keep_going=True)[1].failed == 5
    two_row_groups("density", ["1.250"], ["1.250,5"])
    with pytest.raises(InvalidInput, match="say which is right with --decimal"):
        whole("one.parquet", model="mixed", runner=runner)


def test_one_row_that_needs_an_error_cell_gives_every_part_the_column(score, whole, folder):
    save(folder, a="1,1,1\n", b="2,1,1\n,,\n3,1,1\n", c="4,1,1\n")
    written, (expected, summary) = score(), whole("one.csv")
    assert "error" in expected.columns
    assert_frame_equal(pl.read_csv("out/*.csv", schema=expected.schema), expected)
    assert (written.summary.failed, summary.failed) == (1, 1)
    assert score().skipped == 3


def test_a_part_in_which_every_row_is_bad_gets_its_errors(score, folder):
    (folder / "in/a.csv").write_text("speed,site,at\nfast,North,2020-04-03\n")
    assert score(model="mixed", keep_going=True, explain=True).summary.failed == 1


def test_a_rerun_does_only_what_is_missing_and_reports_all(score, folder):
    save(folder, a="90,1,1\n", b="2,1,1\n", c="fast,1,1\n")
    with pytest.raises(InvalidInput, match=r"in/c\.csv, line 2"):
        score(runner=pipeline.in_turn)
    assert not (folder / "out/_SUCCESS").exists()
    before = [part.stat().st_ino for part in parts_in(folder / "out")]
    save(folder, c="3,1,1\n")
    written = score()
    assert (written.parts, written.skipped, written.summary.rows) == (3, 2, 3)
    assert "in/a.csv, line 2" in written.summary.warnings[0]
    assert [part.stat().st_ino for part in parts_in(folder / "out")][:2] == before


def test_a_rerun_redoes_what_has_changed_and_leaves_nothing_stale(score, folder):
    save(folder, a="1,1,1\n", b="2,1,1\n", c="3,1,1\n", d="4,1,1\n")
    score()
    first, *_ = parts_in(folder / "out")
    first.write_text("cut")
    (folder / "out" / f".{first.name}.0a1b2c3d.partial").touch()
    (folder / "out/.keep").touch()
    save(folder, b="20,1,1\n")
    (folder / "in/d.csv").unlink()
    assert score().skipped == 1
    assert pl.read_csv("out/*.csv")["prediction"].to_list() == [6, 25, 8]
    assert score(model="numeric:2").skipped == 0
    assert pl.read_csv("out/*.csv")["prediction"].to_list() == [106, 125, 108]
    assert [path.name for path in (folder / "out").glob(".*")] == [".keep"]
    assert len([*(folder / "out/_receipts").iterdir()]) == 3


def test_a_failed_rerun_takes_the_marker_away(score, folder):
    save(folder, a="1,1,1\n")
    score()
    save(folder, b="fast,1,1\n")
    with pytest.raises(InvalidInput):
        score()
    assert not (folder / "out/_SUCCESS").exists()


@pytest.mark.parametrize(
    ("disturb", "message"),
    [
        (lambda folder: [part.unlink() for part in parts_in(folder / "out")], "the same folder"),
        (lambda folder: save(folder, b="22,1,1\n"), "changed while it was being read"),
    ],
)
def test_no_marker_if_a_part_is_lost_or_an_input_changes(score, folder, disturb, message):
    def runner(function, items):
        for outcome in pipeline.in_turn(function, items):
            if isinstance(function, PartWriter):
                disturb(folder)
            yield outcome

    save(folder, a="1,1,1\n", b="2,1,1\n")
    with pytest.raises(Unavailable, match=message):
        score(runner=runner)
    assert not (folder / "out/_SUCCESS").exists()


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("in", "in/out/", "is inside the input"),
        ("in/a.csv", "in/", "holds other files, such as a.csv"),
        ("absent", "out/", "there is no table at absent"),
        ("empty.csv", "out/", "no rows of data"),
        ("cut.parquet", "out/", "cut.parquet: it cannot be read as Parquet"),
        ("in", "empty.csv/", "cannot write to"),
    ],
)
def test_what_cannot_be_scored_into_parts(score, folder, source, output, message):
    save(folder, a="1,1,1\n")
    (folder / "empty.csv").write_text(HEAD)
    (folder / "cut.parquet").write_bytes(b"PAR1" + b"\xff" * 50 + b"PAR1")
    with pytest.raises(InvalidInput, match=message):
        score(source, output, part_bytes=1)
    assert not [*folder.rglob("_SUCCESS")]
