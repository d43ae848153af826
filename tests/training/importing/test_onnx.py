import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from typer.testing import CliRunner

import mlpserve
from mlpserve.cli import build
from mlpserve.errors import InvalidInput
from tests.support.docs import example, examples

SUM = "y = MatMul(x, w)"
PLAIN = "(float[N,2] x) => (float[N,1] y)"
FILLED = (
    "gap = IsNaN(x) half = Constant<value_float=0.5>() z = Where(gap, half, x) y = MatMul(z, w)"
)


@pytest.fixture
def write(tmp_path):
    """A model from ONNX's text form, in which `w` holds the weights 1 and 2."""

    def run(body=SUM, signature=PLAIN, *, opsets='"": 17', functions="", **options):
        text = f"<ir_version: 9, opset_import: [{opsets}]> g {signature} {{ {body} }} {functions}"
        model = parser.parse_model(text)
        weights = np.array([[1], [2]], np.float64 if "double" in signature else np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
        onnx.save(model, tmp_path / "m.onnx", **options)
        return tmp_path / "m.onnx"

    return run


@pytest.fixture
def table(tmp_path):
    def run(text="b,a,y\n1,10,21\n2,20,42\n3,30,63\n"):
        (tmp_path / "rows.csv").write_text(text)
        return tmp_path / "rows.csv"

    return run


@pytest.mark.parametrize(
    ("body", "signature"),
    [
        (SUM, PLAIN),
        (SUM, "(float[1,2] x) => (float[1,1] y)"),
        (SUM, "(float[32,2] x) => (float[32,1] y)"),
        (SUM, "(float[N,M] x) => (float[N,1] y)"),
        (SUM, "(float[N,2] x, float[2,1] w) => (float[N,1] y)"),
        ("z = MatMul(x, w) y = Squeeze(z)", "(float[N,2] x) => (float[N] y)"),
        ("prediction = MatMul(x, w) y = Identity(prediction)", PLAIN),
        (
            "prediction = MatMul(x, w) other = Neg(prediction)",
            "(float[N,2] x) => (float[N,1] other, float[N,1] prediction)",
        ),
    ],
)
def test_ordinary_regressors_serve_any_number_of_rows(importer, write, body, signature):
    record = importer(write(body, signature), "--features", 'z, "a,b"')
    assert [feature["name"] for feature in record["features"]] == ["z", "a,b"]
    assert (record["version"], record["state"]) == ("1", "live")
    assert importer.predict([[1, 2], [3, 4], [0, 0]]).tolist() == [5, 11, 0]


def test_a_float64_model_keeps_its_precision(importer, write):
    record = importer(write(SUM, "(double[N,2] x) => (double[N,1] y)"))
    assert [feature["name"] for feature in record["features"]] == ["c1", "c2"]
    assert importer.predict([[1e9, 0.25]]) == [1e9 + 0.5]


def test_a_model_of_ml_operators_alone(importer, write):
    body = "y = ai.onnx.ml.LinearRegressor<coefficients=[1.0, 2.0], intercepts=[3.0]>(x)"
    importer(write(body, opsets='"ai.onnx.ml": 1'))
    assert importer.predict([[1, 2]]) == [8]


def test_an_imported_graph_can_be_imported_again(importer, write):
    importer(importer(write())["path"] + "/model.onnx")
    assert importer.predict([[1, 2]]) == [5]


def test_output_chooses_among_several(importer, write):
    path = write(f"{SUM} minus = Neg(y)", "(float[N,2] x) => (float[N,1] y, float[N,1] minus)")
    importer.refuses(r'2 outputs \("y", "minus"\); --output', path)
    importer.refuses('did you mean "minus"', path, "--output", "minis")
    importer(path, "--output", "minus")
    assert importer.predict([[1, 2]]) == [-5]


@pytest.mark.parametrize(
    ("body", "signature", "message"),
    [
        (SUM, "(float[N,M] x) => (float[N,1] y)", "name them with --features"),
        (SUM, "(float[N,20000000] x) => (float[N,1] y)", "the limit is 10,000"),
        (SUM, "(float[N,3,2] x) => (float[N,3,1] y)", r"shape \[\?, 3, 2\]"),
        (SUM, "(float16[N,2] x) => (float[N,1] y)", 'input "x" is float16'),
        ("y = Softmax(x)", "(float[N,2] x) => (float[N,2] y)", "not classifiers"),
        ("y = ArgMax<axis=1>(x)", "(float[N,2] x) => (int64[N,1] y)", "not classifiers"),
        ("y = Relu(x)", "(float[N,2] x) => (float[N,M] y)", "one number for each row"),
        ("y = ai.onnx.ml.LinearClassifier(x)", PLAIN, "is a classifier"),
        ("y = com.microsoft.EPContext(x)", PLAIN, "not a standard ONNX operator"),
        ("y = Unheard(x)", PLAIN, "onnxruntime cannot load"),
        (
            "one = Constant<value_ints=[1, 2]>() z = Reshape(x, one) y = MatMul(z, w)",
            "(float[1,2] x) => (float[1,1] y)",
            "if its batch size is fixed",
        ),
        ("m = ReduceMean<axes=[0]>(x) z = Sub(x, m) y = MatMul(z, w)", PLAIN, "other rows"),
        ("n = RandomNormalLike(x) z = Add(x, n) y = MatMul(z, w)", PLAIN, "is random"),
        ("n = Neg(x) z = Log(n) y = MatMul(z, w)", PLAIN, "not a finite number; --table"),
    ],
)
def test_what_cannot_be_served_is_refused(importer, write, body, signature, message):
    importer.refuses(message, write(body, signature))


def test_a_foreign_operator_cannot_hide_in_a_branch_or_a_function(importer, write):
    branch = "b () => (float[N,1] z) { z = com.microsoft.EPContext(x) }"
    body = f"c = Constant<value=bool {{1}}>() y = If<then_branch={branch}, else_branch={branch}>(c)"
    importer.refuses("not a standard ONNX operator", write(body))
    function = (
        '<domain: "own", opset_import: ["": 17, "com.microsoft": 1]> f (a, b) => (c) {{ {} }}'
    )
    options = {"body": "y = own.f(x, w)", "opsets": '"": 17, "own": 1, "com.microsoft": 1'}
    hidden = function.format("c = com.microsoft.FusedMatMul(a, b)")
    importer.refuses("not a standard ONNX operator", write(functions=hidden, **options))
    importer(write(functions=function.format("c = MatMul(a, b)"), **options))
    assert importer.predict([[1, 2]]) == [5]


def test_weights_come_from_the_models_own_data_file_alone(importer, write, tmp_path):
    outside = {"save_as_external_data": True, "size_threshold": 0}
    importer.refuses('from "notes.txt"', write(location="notes.txt", **outside))
    path, weights = write(location="m.onnx.data", **outside), tmp_path / "m.onnx.data"
    weights.rename(tmp_path / "elsewhere")
    importer.refuses("cannot be read", path)
    weights.symlink_to(tmp_path / "elsewhere")
    importer.refuses("cannot be read", path)
    (tmp_path / "elsewhere").replace(weights)
    importer(path)
    weights.unlink()
    assert importer.predict([[1, 2]]) == [5]


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", b"\x80\x04pickle."])
def test_a_file_that_is_no_model(importer, tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    importer.refuses("is damaged, or is not an ONNX", tmp_path / "m.onnx")
    importer.refuses("there is no file", tmp_path / "absent.onnx")
    importer.refuses("is a folder with no", tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        SUM,
        "z = MatMul(x, w) zero = Constant<value_float=0.0>() "
        "up = Greater(z, zero) y = Where(up, z, zero)",
    ],
)
def test_null_is_refused_even_if_the_model_swallows_nan(importer, write, body):
    importer(write(body))
    with pytest.raises(InvalidInput, match="null is not allowed"):
        importer.predict([[np.nan, 1]])


def test_null_is_accepted_if_the_model_imputes(importer, write, table):
    importer(write(FILLED))
    assert importer.predict([[np.nan, 1]]) == [2.5]
    record = importer(write(FILLED), "--table", table("a,b\n,1\n2,3\n"))
    assert [feature["nullable"] for feature in record["features"]] == [True, False]
    importer(write(FILLED), "--table", table("a,b\n-200,1\n2,3\n"), "--missing", "-200")
    assert importer.predict([[-200, 1]]) == [2.5]


def test_a_table_gives_names_ranges_profile_and_scores(importer, write, table):
    rows = table("id,a,b,y\nx,10,1,21\ny,20,2,42\nz,30,3,\nw,,4,5\n")
    record = importer(write(), "--table", rows, "--target", "y", "--features", "b,a")
    assert [(f["name"], f["seen"]) for f in record["features"]] == [("b", [1, 4]), ("a", [10, 30])]
    assert record["metrics"]["table"]["rmse"] == 0
    assert "Left out 1 of 4 rows" in record["notes"][0]
    manifest = importer.store.open("m", 1).manifest
    assert manifest.model_schema.ignored == {"id", "y"}
    assert sum(manifest.profile.prediction.counts) == 3


def test_a_total_with_no_label_does_not_stretch_the_ranges(importer, write, table):
    rows = np.array([(n, 10 * n, 21 * n) for n in range(1, 30)])
    text = "".join(f"{b},{a},{y}\n" for b, a, y in (*rows, rows.sum(axis=0)))
    record = importer(write(), "--table", table(f"b,a,y\n{text}"), "--target", "y")
    assert [feature["seen"] for feature in record["features"]] == [[1, 29], [10, 290]]


def test_features_in_the_wrong_order_draw_a_caution(importer, write, table):
    given = ("--table", table(), "--target", "y")
    assert importer(write(), *given, "--features", "b,a")["notes"] == []
    (note,) = importer(write(), *given)["notes"]
    assert 'the table\'s columns in their order ("b", "a")' in note
    record = importer(write(), "--table", table(), "--target", "y", "--features", "a,b")
    assert "worse than always answering the mean" in record["notes"][0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, ["--features", "a"], "width of 2, but --features names 1"),
        (None, ["--features", "a,a"], '"a" 2 times'),
        (None, ["--features", "a,"], "empty name"),
        (None, ["--features", ""], "names 0"),
        (None, ["--features", "a,b", "--target", "a"], "both a feature and the target"),
        (None, ["--decimal", ","], "needs --table"),
        ("a,b,y\n1,2,3\n", [], "has 3 .* and --target the target"),
        ("a,b\n1,2\n", ["--features", "a,bb"], 'did you mean "b"'),
        ("a,b\n1,2\n3,red\n5,6\n", [], 'line 3, column "b": "red" is not a number'),
        ("a,b\n1,\n,2\n3,\n", [], 'most often "b", and the model cannot fill gaps'),
        ("a,b\n1,2\n3e38,3e38\n", [], "line 3: the model's answer is not a finite number"),
    ],
)
def test_mistakes_in_names_and_tables(importer, write, table, text, options, message):
    importer.refuses(message, write(), *options, *(["--table", table(text)] if text else []))


def test_a_later_version_goes_live_only_on_request_and_if_it_breaks_no_caller(importer, write):
    states = [importer(write(), *flags)["state"] for flags in ([], [], ["--promote"])]
    assert states == ["live", "waiting", "live"]
    with pytest.raises(InvalidInput, match="is published, but not live"):
        importer(write(), "--promote", "--features", "a,b")
    assert importer.store.live("m").version == 3


def test_onnx_needs_no_train_extra_and_keras_says_that_it_does(write, table, tmp_path):
    absent = ["tensorflow", "keras", "tf2onnx", "sklearn", "scipy", "h5py", "threadpoolctl"]
    code = f"import sys; sys.modules |= dict.fromkeys({absent})\n"
    code += "from mlpserve.cli import main; main()"

    def run(*arguments):
        command = [sys.executable, "-c", code, "import", "--name", "m", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)

    done = run(write(), "--table", table(), "--target", "y", "--json")
    assert json.loads(done.stdout)["path"] == "models/m/1", done.stderr
    (tmp_path / "m.h5").write_bytes(b"\x89HDF")
    done = run("m.h5")
    assert done.returncode == 2
    assert "needs the train extra" in done.stderr


def test_the_commands_in_the_docs(write, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write().rename("power.onnx")
    table("speed,density,power\n1,10,21\n2,20,42\n")
    (tmp_path / "scaling.json").write_text(example("docs/importing.md", language="json"))
    first, scaled, second = (
        CliRunner().invoke(build(["import"]), line.split()[1:], catch_exceptions=False).stdout
        for line in examples("docs/importing.md", language="sh")
    )
    assert "power:1 (live)" in first
    assert "scaled:1 (live)" in scaled
    assert mlpserve.load("scaled").predict([12.4, 1.3]) == pytest.approx(900 + 5 * 350)
    assert "To make power:2 live: mlpserve models promote power 2" in second
