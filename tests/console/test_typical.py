"""The row that the form starts from."""

import numpy as np
import pytest

from mlpserve.bundles.bundle import Bundle
from mlpserve.bundles.seal import seal
from mlpserve.features.kinds import Category, Clock, Duration, Number
from mlpserve.features.schema import Schema
from mlpserve.serving.typical import form_hints, typical_row
from tests.support.bundles import linear_graph


def test_flags_counts_skew_offsets_limits_and_levels(tmp_path):
    random, rows = np.random.default_rng(0), 1000
    columns = {
        "flag": random.random(rows) < 0.03,
        "season": random.choice([1, 2, 3, 4], rows, p=[0.1, 0.2, 0.4, 0.3]),
        "price": random.lognormal(10, 1, rows),
        "offset": 1e9 + random.normal(5, 0.01, rows),
        "flat": np.full(rows, -2.5),
    }
    features = [Number(name=n, seen=(float(c.min()), float(c.max()))) for n, c in columns.items()]
    features += [Number(name="capped", seen=(0, 1), maximum=0.2)]
    features += [Category(name="site", levels=("a", "b", "c"))]
    encoded = np.column_stack([*columns.values(), random.random(rows), np.arange(rows).clip(0, 2)])
    (tmp_path / "model.onnx").write_bytes(linear_graph(len(features)))
    seal(tmp_path, Schema(features=tuple(features)), training_rows=encoded)
    assert typical_row(Bundle.open(tmp_path).manifest) == {
        "flag": 0,
        "season": 3,
        "price": pytest.approx(np.median(columns["price"]), rel=0.01),
        "offset": pytest.approx(1e9 + 5, abs=0.004),
        "flat": -2.5,
        "capped": 0.2,
        "site": "c",
    }


def test_a_duration_and_a_clock_time_are_the_median_and_not_the_middle(tmp_path):
    minutes = np.append(np.arange(1.0, 101), 5000)
    features = (Duration(name="wait", seen=(60, 300_000)), Clock(name="leaves"))
    encoded = 60 * np.column_stack([minutes, 18 * 60 + np.arange(101.0)])
    (tmp_path / "model.onnx").write_bytes(linear_graph(2))
    seal(tmp_path, Schema(features=features), training_rows=encoded)
    # The histogram's edge lies midway between the median, 51 minutes, and the next value.
    assert typical_row(Bundle.open(tmp_path).manifest) == {"wait": "PT3090S", "leaves": "18:50"}


def test_whole_numbers_missing_values_and_importance(tmp_path):
    at = np.arange(1001.0)
    features = (
        Number(name="year", seen=(1900, 2000)),
        Number(name="pool", seen=(0, 1), nullable=True),
        Category(name="fence", levels=("a", "b"), nullable=True),
    )
    encoded = np.column_stack(
        [1900 + at // 10, np.where(at < 50, at / 50, np.nan), np.where(at < 600, at % 2, np.nan)]
    )
    (tmp_path / "model.onnx").write_bytes(linear_graph(3))
    seal(tmp_path, Schema(features=features), training_rows=encoded)
    hints = form_hints(Bundle.open(tmp_path).manifest)
    assert repr(hints["typical"]) == "{'year': 1950, 'pool': None, 'fence': None}"
    assert hints["whole"] == ("year",)
    importance = hints["importance"]
    assert importance["year"] > importance["fence"] > importance["pool"] > 0
