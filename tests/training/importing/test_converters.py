"""Graphs as skl2onnx and onnxmltools write them, with an input for each column."""

import json
import pickle

import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
import skl2onnx
from lightgbm import LGBMRegressor
from onnx import parser
from onnxmltools.convert.common.data_types import FloatTensorType
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBRegressor

from mlpserve.errors import InvalidInput
from tests.training.importing.cars import CARS, MPG, NEW

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

REGRESSORS = {
    "ridge": Ridge,
    "lightgbm": lambda: LGBMRegressor(n_estimators=8, min_child_samples=5, n_jobs=1, verbose=-1),
    "xgboost": lambda: XGBRegressor(n_estimators=8, max_depth=3, n_jobs=1),
}
for kind, converter in ((LGBMRegressor, convert_lightgbm), (XGBRegressor, convert_xgboost)):
    shapes = calculate_linear_regressor_output_shapes
    skl2onnx.update_registered_converter(kind, kind.__name__, shapes, converter)


@pytest.fixture
def convert(tmp_path):
    def run(*steps, regressor="ridge", rows=CARS):
        columns = make_column_transformer(*steps, sparse_threshold=0)
        model = make_pipeline(columns, REGRESSORS[regressor]()).fit(rows, MPG)
        graph = skl2onnx.to_onnx(model, rows[:1], target_opset={"": 17, "ai.onnx.ml": 3})
        onnx.save(graph, tmp_path / "m.onnx")
        return model, tmp_path / "m.onnx"

    return run


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_a_pipeline_with_scalers_and_one_hot_encoders(
    importer, convert, assert_served, tmp_path, regressor
):
    # XGBoost splits exactly at training values, and skl2onnx's float32 scaler rounds some across.
    scaler = "passthrough" if regressor == "xgboost" else StandardScaler()
    model, path = convert(
        (scaler, ["weight"]),
        (scaler, ["Model Year"]),
        (OneHotEncoder(handle_unknown="ignore"), ["origin", "fuel"]),
        (OneHotEncoder(handle_unknown="ignore"), ["cylinders"]),
        regressor=regressor,
    )
    CARS.assign(mpg=MPG).iloc[:, ::-1].to_csv(tmp_path / "cars.csv", index=False)
    record = importer(path, "--table", tmp_path / "cars.csv", "--target", "mpg")
    assert {f["name"]: f.get("levels") for f in record["features"]} == {
        "weight": None,
        "Model Year": None,
        "origin": ["Côte d'Ivoire", "Japan", "USA"],
        "fuel": ["USA", "diesel", "petrol"],
        "cylinders": ["4", "6", "8"],
    }
    assert record["metrics"]["table"]["r2"] == pytest.approx(model.score(CARS, MPG), abs=1e-4)
    assert b"Japan" not in importer.store.open("m", 1).graph()
    assert_served(record, NEW, model.predict(NEW))
    assert '"Mars" was not seen' in str(importer.answers(NEW).warnings[0])


@pytest.mark.parametrize("regressor", ["lightgbm", "xgboost"])
def test_trees_straight_from_onnxmltools_keep_their_missing_values(
    importer, assert_served, tmp_path, regressor
):
    rows = CARS[["weight", "cylinders"]].astype(np.float32)
    rows.iloc[::5, 0] = np.nan
    model = REGRESSORS[regressor]().fit(rows.to_numpy(), MPG)
    convert = getattr(onnxmltools, f"convert_{regressor}")
    onnx.save(convert(model, initial_types=[("x", FloatTensorType([None, 2]))]), tmp_path / "m")
    record = importer(tmp_path / "m", "--features", "weight,cylinders")
    sent = rows.astype(object).where(rows.notna(), None)
    assert_served(record, sent, model.predict(rows.to_numpy()))
    (tmp_path / "scaling.json").write_text('{"target": {"scale": 2}, "features": {"mean": 1}}')
    importer(tmp_path / "m", "--scaling", tmp_path / "scaling.json")
    assert importer.predict(rows + 1) == pytest.approx(2 * model.predict(rows.to_numpy()), 1e-5)


def test_only_the_columns_that_are_read_are_features_and_only_imputed_ones_take_null(
    importer, convert
):
    rows = CARS.assign(height=CARS.weight / 2, origin=CARS.origin.mask(CARS.index % 9 == 0, ""))
    fill = SimpleImputer(missing_values="", strategy="constant", fill_value="unknown")
    model, path = convert(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["weight"]),
        ("passthrough", ["height"]),
        (make_pipeline(fill, OneHotEncoder(drop="first")), ["origin"]),
        (OrdinalEncoder(), ["fuel"]),
        rows=rows,
    )
    nullable = {f["name"]: f["nullable"] for f in importer(path)["features"]}
    assert nullable == {"weight": True, "origin": True, "fuel": False, "height": False}
    rows.loc[:5, "weight"] = np.nan
    sent = rows[[*nullable]].replace("", None)
    assert importer.answers(sent).predictions == pytest.approx(model.predict(rows), abs=1e-3)


def test_an_encoder_that_refuses_new_levels_does_not_fail_a_batch(importer, convert):
    model, path = convert((OneHotEncoder(), ["origin"]))
    importer(path, "--features", "land")
    answer = importer.answers({"land": ["Japan", "Mars"]})
    expected = [model.predict(CARS.assign(origin="Japan"))[0], model[-1].intercept_]
    assert answer.predictions == pytest.approx(expected, abs=1e-4)
    assert [warning.row for warning in answer.warnings] == [1]


def test_an_integer_that_is_also_a_quantity_stays_a_number(importer, convert):
    encoder = OneHotEncoder(handle_unknown="ignore")
    model, path = convert((encoder, ["cylinders"]), (StandardScaler(), ["cylinders"]))
    assert [feature["kind"] for feature in importer(path)["features"]] == ["number"]
    assert importer.answers(NEW).predictions == pytest.approx(model.predict(NEW), abs=1e-4)
    with pytest.raises(InvalidInput, match="above the limit"):
        importer.answers({"cylinders": 1e30})


def test_free_text_is_refused(importer, convert, tmp_path):
    importer.refuses("Tokenizer", convert((TfidfVectorizer(), "fuel"))[1])
    text = """<ir_version: 9, opset_import: ["": 17]> g (string[N] x) => (float[N] y) {
        lower = StringNormalizer<case_change_action="LOWER">(x) y = Cast<to=1>(lower)
    }"""
    onnx.save(parser.parse_model(text), tmp_path / "m.onnx")
    importer.refuses("only as categories", tmp_path / "m.onnx")


def test_flat_inputs_flags_and_a_category_mapper(importer, tmp_path):
    text = """<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 1]>
    g (string[N] features, bool[N] sold) => (float[N] y) {
        code = ai.onnx.ml.CategoryMapper<cats_strings=["b", "a"], cats_int64s=[10, 20]>(features)
        left = Cast<to=1>(code) right = Cast<to=1>(sold) y = Add(left, right)
    }"""
    onnx.save(parser.parse_model(text), tmp_path / "m.onnx")
    importer(tmp_path / "m.onnx")
    rows = {"features": ["a", "b", "c"], "sold": [True, False, False]}
    assert importer.answers(rows).predictions.tolist() == [21, 10, -1]


def test_scaling_that_was_done_outside_the_model(importer, assert_served, tmp_path):
    rows = pd.DataFrame({"time": 1.7e9 + CARS.weight.astype(float), "size": CARS.cylinders})
    inputs, target = StandardScaler().fit(rows), StandardScaler().fit(MPG[:, None])
    scaled = inputs.transform(rows).astype(np.float32)
    model = Ridge().fit(scaled, target.transform(MPG[:, None]))
    onnx.save(skl2onnx.to_onnx(model, scaled[:1]), path := tmp_path / "m.onnx")
    expected = target.inverse_transform(model.predict(scaled).reshape(-1, 1))
    as_lists = {
        key: {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist()}
        for key, scaler in (("features", inputs), ("target", target))
    }
    by_name = {key: dict(zip(rows, v, strict=True)) for key, v in as_lists["features"].items()}
    file, options = tmp_path / "scaling.json", ("--features", "time,size", "--scaling")
    for content, message in [
        (pickle.dumps(inputs), "A pickled scaler is never read"),
        (b'{"inputs": {}}', "inputs: a scaling is JSON"),
        (b'{"features": {"mean": [NaN, 1]}}', "features.mean: .* finite numbers"),
        (b'{"features": {"mean": [1, 2, 3]}}', "needs 2 numbers, but has 3"),
        (b'{"features": {"mean": {"sise": 1}}}', 'did you mean "size"'),
        (b'{"features": {"scale": [1, 0]}}', 'the scale of "size" is 0'),
    ]:
        file.write_bytes(content)
        importer.refuses(message, path, *options, file)
    for scaling in (as_lists, as_lists | {"features": by_name}):
        file.write_text(json.dumps(scaling))
        assert_served(importer(path, *options, file), rows, expected)
