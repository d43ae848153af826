"""The files of a records folder: their permissions, merging and expiry."""

import stat
import time

import pandas as pd
import pyarrow as pa
import pytest

from mlpserve.records import segments as writing
from mlpserve.records.layout import ModelRecords, column_of, feature_of, segments
from mlpserve.records.matching import read_file
from mlpserve.records.retention import sweep
from mlpserve.records.segments import SegmentWriter


@pytest.fixture
def folder(tmp_path):
    return ModelRecords(tmp_path / "records", "wind").actuals


@pytest.fixture
def clock(monkeypatch):
    now = [1_800_000_000.0]  # on the hour
    monkeypatch.setattr(writing, "microseconds", lambda: int(now[0] * 1e6))
    return now


def values_in(folder):
    return sorted(n for file in segments(folder) for n in read_file(file)["n"].to_pylist())


def append(writer, number):
    writer.append(pa.table({"n": [number]}))
    writer.compact()


def test_only_the_owner_can_read_the_records(folder, tmp_path):
    append(SegmentWriter(folder), 1)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {0o700, 0o600}


def test_writers_merge_their_own_small_files_and_keep_every_row_once(folder, clock, monkeypatch):
    monkeypatch.setattr(writing, "_MERGED_FILES", 4)
    writers = [SegmentWriter(folder), SegmentWriter(folder)]
    for number in range(90):
        append(writers[number % 2], number)
        assert values_in(folder) == [*range(number + 1)]
    assert len([*folder.iterdir()]) <= 14
    assert sorted(pd.read_parquet(folder)["n"]) == [*range(90)]


def test_no_file_spans_two_hours(folder, clock):
    writer = SegmentWriter(folder)
    for number in range(7):
        append(writer, number)
        clock[0] += 1200
    assert [read_file(file)["n"].to_pylist() for file in segments(folder)] == [
        [0, 1, 2],
        [3, 4, 5],
        [6],
    ]


def test_a_kill_in_the_middle_of_a_merge_counts_no_row_twice(folder, clock):
    writer = SegmentWriter(folder)
    for number in range(3):
        append(writer, number)
    parts = {path: path.read_bytes() for path in folder.iterdir()}
    clock[0] += 3600
    append(writer, 3)
    for path, content in parts.items():
        path.write_bytes(content)
    assert values_in(folder) == [0, 1, 2, 3]
    sweep(folder.parents[1], 1e6, 1e9, clock[0])
    assert sorted(pd.read_parquet(folder)["n"]) == [0, 1, 2, 3]


def test_the_oldest_files_expire_by_age_and_by_size_and_no_others(folder, clock):
    for number in range(6):
        append(SegmentWriter(folder), number)
        clock[0] += 100
    (folder / "notes.parquet").write_text("mine")
    root, size = folder.parents[1], segments(folder)[0].path.stat().st_size
    sweep(root, 450, 1e9, clock[0])
    assert values_in(folder) == [2, 3, 4, 5]
    sweep(root, 450, 2.5 * size, clock[0])
    assert values_in(folder) == [4, 5]
    sweep(root, 0, 0, time.time() + 1e9)
    assert [path.name for path in folder.iterdir()] == ["notes.parquet"]


@pytest.mark.parametrize("name", ["speed", "_id", "_id_", "prediction", "lower__", "x_"])
def test_a_feature_never_takes_one_of_the_fixed_columns(name):
    assert feature_of(column_of(name)) == name
    assert column_of(name) not in ("_id", "_time", "_version", "prediction", "lower", "upper")
