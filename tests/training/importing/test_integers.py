"""An integer input gets exactly the value that was sent, or the row is refused."""

import shutil

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from onnx import parser

import mlpserve
from mlpserve.errors import InvalidInput
from mlpserve.explanations.background import background_rows
from mlpserve.scoring.files import predict_files
from mlpserve.tables import ReadOptions
from tests.support import dialects
from tests.support.servers import eventually

GOOD = {"small": 2, "large": 0, "sold": 0}
REFUSED = [
    ("small", 2.7, "2.7 is not a whole number"),
    ("small", 2.9999999999, "is not a whole number"),
    ("large", -0.5, "-0.5 is not a whole number"),
    ("sold", 0.5, "0.5 is not a whole number"),
    ("small", 2**31, "is above the limit"),
    ("large", 2**53 + 1, "is above the limit"),
]


@pytest.fixture
def graph(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 17]>
    g (int32[N] small, int64[N] large, bool[N] sold) => (double[N] y) {
        a = Cast<to=11>(small) b = Cast<to=11>(large) c = Cast<to=11>(sold) y = Sum(a, b, c)
    }"""
    onnx.save(parser.parse_model(text), path := tmp_path / "m.onnx")
    return path


@pytest.mark.parametrize("count", [1, 400])
def test_python_and_files_refuse_what_the_input_cannot_hold(importer, graph, tmp_path, count):
    importer(graph)
    for name, value, cause in REFUSED:
        rows = [GOOD] * (count - 1) + [GOOD | {name: value}]
        frame = pd.DataFrame(rows)
        typed = pl.DataFrame(rows, infer_schema_length=None)
        for form in (rows, frame, frame.to_numpy(), frame.to_dict("list"), typed):
            with pytest.raises(InvalidInput, match=f'"{name}": .*{cause}'):
                importer.answers(form)
        frame.to_csv(path := tmp_path / "rows.csv", index=False)
        with pytest.raises(InvalidInput, match=f'line {count + 1}, column "{name}": .*{cause}'):
            predict_files(importer.store.open("m", 1), path, tmp_path / "out.csv", ReadOptions())


def test_every_dialect_refuses_it_too_and_keeps_large_integers_exact(importer, graph, serving):
    server, models, _ = serving
    importer(graph)
    shutil.move(importer.store.root / "m", models / "integers")
    eventually(lambda: server.get("/v2/models/integers/ready").status == 200)
    exact = [GOOD | {"small": 2**24 + 1}, GOOD | {"small": -(2**31)}, GOOD | {"large": 2**52 + 1}]
    for send in dialects.ALL.values():
        answer = send(server, "integers", exact)
        assert answer.outputs["prediction"] == [2**24 + 1, -(2**31), 2**52 + 3]
        for count in (1, 400):
            for name, value, cause in REFUSED:
                answer = send(server, "integers", [GOOD] * (count - 1) + [GOOD | {name: value}])
                assert answer.status == 400
                assert f'feature "{name}"' in answer.error
                assert cause in answer.error


def test_the_imports_own_table_is_held_to_it(importer, graph, tmp_path):
    (path := tmp_path / "rows.csv").write_text("small,large,sold\n1,2,0\n2.7,3,1\n")
    importer.refuses('line 3, column "small": 2.7 is not a whole', graph, "--table", path)


def test_made_up_rows_are_whole(importer, graph, tmp_path):
    rows = pl.DataFrame(np.random.default_rng(0).integers(0, [7, 90, 2], (200, 3)), [*GOOD])
    rows.write_csv(path := tmp_path / "rows.csv")
    importer(graph, "--table", path)
    made_up = background_rows(importer.store.open("m", 1).manifest, 64)
    assert mlpserve.load("m", importer.store.root).predict(made_up).tolist() == [*made_up.sum(1)]
