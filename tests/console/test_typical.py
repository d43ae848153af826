"""The row that the form starts from."""

import numpy as np
import pytest

from mlpserve.bundles.bundle import Bundle
from mlpserve.bundles.seal import seal
from mlpserve.features.kinds import Category, Number
from mlpserve.features.schema import Schema
from mlpserve.serving.typical import typical_row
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
        "price": pytest.approx(np.median(columns["price"]), rel=0.25),
        "offset": pytest.approx(1e9 + 5, abs=0.004),
        "flat": -2.5,
        "capped": 0.2,
        "site": "c",
    }
