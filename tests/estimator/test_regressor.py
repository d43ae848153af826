import pickle
import subprocess
import sys
import tempfile
import tomllib

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mlpserve
from mlpserve.errors import InputWarning, InvalidInput
from tests.support.docs import ROOT, example, examples

pytestmark = pytest.mark.filterwarnings("ignore::mlpserve.errors.InputWarning")

SMALL = {"network": {"layers": [{"units": 8}]}, "fitting": {"epochs": 30, "rate": 0.03}}
# docs/python.md explains each.
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows change the folds and batches"
}

_random = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "day": pd.date_range("2024-01-01", periods=200).to_numpy()[_random.permutation(200)],
        "shop": _random.choice(["north", "south", "web"], 200),
        "price": _random.uniform(1, 9, 200),
    }
)
SALES["sales"] = 90 - 5 * SALES.price + 20 * (SALES.shop == "web") + _random.normal(size=200)
SALES["sales"] += 15 * (SALES.day.dt.day_of_week > 4)
X, Y = SALES.drop(columns="sales"), SALES.sales


@parametrize_with_checks(
    [mlpserve.Regressor(recipe=SMALL)],
    expected_failed_checks=lambda _: EXCEPTIONS,
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_docs_opening_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SALES.to_csv("sales.csv", index=False)
    exec(examples("docs/python.md", language="python")[0], names := {})
    assert names["model"].name == "sales"


def test_the_docs_list_each_exception():
    page = (ROOT / "docs/python.md").read_text()
    assert {word for word in page.split("`") if word.startswith("check_")} == {
        "check_estimator",
        *EXCEPTIONS,
    }


@pytest.fixture(scope="module")
def docs(tmp_path_factory):
    """The folder in which the page's first example has run, and its variables."""
    folder, scratch, names = tmp_path_factory.mktemp("docs"), tmp_path_factory.mktemp("tmp"), {}
    SALES.to_csv(folder / "sales.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(tempfile, "tempdir", str(scratch))
        for heading in ("scikit-learn", "Evaluating"):
            exec(example("docs/python.md", heading, "python"), names)
    assert sorted(path.name for path in folder.iterdir()) == ["models", "sales.csv"]
    assert [path.name for path in (folder / "models").iterdir()] == ["sales"]
    assert not list(scratch.rglob("*.onnx"))
    return folder, names


def test_a_frame_with_text_and_dates(docs):
    _, names = docs
    assert min(names["scores"]) > 0.9
    kinds = {feature.name: feature.kind for feature in names["regressor"].model_.schema.features}
    assert kinds == {"day": "time", "shop": "category", "price": "number"}
    assert 0.8 < np.mean((names["lower"] <= Y) & (names["upper"] >= Y)) == names["found"].coverage
    assert names["found"].metrics["r2"] == pytest.approx(names["regressor"].score(X, Y))


def test_what_is_published_gives_the_same_answers(docs, tmp_path):
    regressor = pickle.loads(pickle.dumps(docs[1]["regressor"]))
    results = [regressor.publish("m", tmp_path, promote=asked) for asked in (False, False, True)]
    assert [(r.version, r.live) for r in results] == [("1", True), ("2", False), ("3", True)]
    assert (mlpserve.load("m", tmp_path).predict(X) == docs[1]["regressor"].predict(X)).all()
    assert tomllib.loads((results[0].path / "recipe.toml").read_text())["name"] == "m"
    assert repr(results[1]).startswith(f"m:2 (not live) at {tmp_path}/m/2\n  200 rows, 3 features")
    assert "&lt;svg" in results[0]._repr_html_().partition("srcdoc=")[2]
    with pytest.raises(InvalidInput, match="cannot name a model"):
        regressor.publish("../m", tmp_path)


def test_new_rows_may_be_polars_have_gaps_or_be_unusual(docs):
    regressor = docs[1]["regressor"]
    assert (regressor.predict(pl.from_pandas(X)) == regressor.predict(X)).all()
    assert np.isfinite(regressor.predict(X.assign(price=np.nan, shop=None, day=pd.NaT))).all()
    with pytest.warns(InputWarning, match='"moon" was not seen'):
        regressor.predict_interval(X.assign(shop="moon"))
    with pytest.raises(ValueError, match='"free" is not a number'):
        regressor.predict(X.assign(price="free"))


def test_a_search_over_a_pipeline():
    numbers = X[["price"]].assign(web=X.shop == "web", weekend=X.day.dt.day_of_week > 4)
    idle = SMALL | {"fitting": {"epochs": 1, "rate": 1e-6}}
    pipeline = make_pipeline(StandardScaler(), mlpserve.Regressor())
    search = GridSearchCV(pipeline, {"regressor__recipe": [idle, SMALL]}, cv=2).fit(numbers, Y)
    assert search.best_params_ == {"regressor__recipe": SMALL}
    assert search.score(numbers, Y) > 0.9
    with pytest.raises(ValueError, match="has no intervals"):
        search.best_estimator_[-1].predict_interval(numbers.to_numpy(float))


def test_a_gap_that_only_the_held_rows_have():
    rows = X.assign(price=X.price.mask(X.index == 0))
    cv = [(np.arange(50, 200), np.arange(50))]
    regressor = clone(mlpserve.Regressor(recipe=SMALL))
    assert cross_val_score(regressor, rows, Y, cv=cv, error_score="raise") > 0.3


def test_weights_count_and_names_may_clash():
    rows = pl.DataFrame({"target": X.price, "Sample_Weight": X.price**2})
    heavy = np.arange(200) % 2
    regressor = mlpserve.Regressor(recipe=SMALL).fit(rows, 10 * heavy, sample_weight=1 + 98 * heavy)
    assert regressor.model_.schema.names == ("target", "Sample_Weight")
    assert regressor.predict(rows).mean() > 9


def test_without_the_train_extra_it_says_what_to_install():
    code = "import sys; sys.modules['sklearn'] = None\nfrom mlpserve import *\n"
    code += "import mlpserve; mlpserve.Regressor"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert "MissingExtra: this needs the train extra" in done.stderr


def test_a_pickle_predicts_in_another_process_without_tensorflow(docs):
    regressor = docs[1]["regressor"]
    code = "import pickle, sys; regressor, X = pickle.load(sys.stdin.buffer)\n"
    code += "print(regressor.predict(X).sum(), 'tensorflow' in sys.modules)"
    sent = pickle.dumps((regressor, X))
    done = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True, timeout=60)
    assert done.stdout.decode().split() == [str(regressor.predict(X).sum()), "False"], done.stderr
