import numpy as np
import pytest

from mlpserve.base.formatting import figure
from mlpserve.features.encoded import UNSEEN
from mlpserve.features.kinds import Category, Number, Time
from mlpserve_training.evaluation import baselines
from mlpserve_training.evaluation.baselines import Baseline, fit_baselines
from mlpserve_training.evaluation.verdict import verdict
from tests.training.datasets import dataset_of


def fit(x, y, features=None, **options):
    dataset = dataset_of(x, y, features, **options)
    return {b.name: b for b in fit_baselines(dataset, dataset.train, dataset.test)}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_mean_and_linear_match_numpy_fitted_on_training_rows_alone(random):
    x = random.normal(size=(200, 5))
    y = x @ [1, 2, 3, 4, 5] + random.normal(size=200)
    y[150:] += 50
    found = fit(x, y)
    terms = np.c_[x, np.ones(200)]
    weights = np.linalg.lstsq(terms[:150], y[:150])[0]
    assert list(found) == ["mean", "linear", "gradient boosting"]
    assert found["mean"].scores["mae"] == pytest.approx(np.abs(y[150:] - y[:150].mean()).mean())
    assert found["linear"].scores["mae"] == pytest.approx(
        np.abs(terms[150:] @ weights - y[150:]).mean()
    )
    assert found["gradient boosting"].rmse > 40


def test_polynomial_recovers_a_cubic_at_a_large_offset(random):
    x = random.uniform(-2, 2, size=(300, 1))
    found = fit(x + 1e9, 1e9 + x[:, 0] ** 3 - x[:, 0])
    assert found["polynomial"].rmse < 1e-3
    assert found["gradient boosting"].rmse < found["linear"].rmse / 2


def test_categories_are_not_numbers_and_gaps_carry_meaning(random):
    level, number = random.integers(3, size=400), random.normal(size=400)
    gap = random.random(400) < 0.2
    y = np.array([0, 10, 1])[level] + np.where(gap, 7, number)
    x = np.c_[level, np.where(gap, np.nan, number), np.ones(400), np.full(400, np.nan)]
    features = [Category(name="c", levels=("a", "b", "c")), *(Number(name=n) for n in "xyz")]
    found = fit(x, y, features)
    assert found["linear"].rmse < 1e-4
    assert found["gradient boosting"].rmse < 0.5


def test_many_levels_with_unseen_and_missing_ones(random):
    level = random.integers(400, size=2000).astype(float)
    y = level % 7
    level[-2:] = UNSEEN, np.nan
    found = fit(level[:, None], y, [Category(name="c", levels=tuple(map(str, range(400))))])
    assert found["linear"].rmse < found["mean"].rmse / 3
    assert np.isfinite(found["gradient boosting"].rmse)


def test_calendar_parts_and_angles_wrap(random):
    seconds, angle = random.uniform(1.6e9, 1.7e9, 300), random.uniform(0, 360, 300)
    y = np.sin(seconds / 86_400 * 2 * np.pi) + np.cos(np.radians(angle))
    features = [Time(name="at", parts=("hour", "weekday")), Number(name="heading")]
    assert fit(np.c_[seconds, angle], y, features, angles={"heading": 360})["linear"].rmse < 1e-4


@pytest.mark.parametrize("rows", [3, 8])
def test_a_handful_of_rows(random, rows):
    x = random.normal(size=(rows, 1))
    assert fit(x, 2 * x[:, 0])["linear"].rmse < 1e-4


def test_a_large_table_is_sampled_and_says_so(random, monkeypatch):
    monkeypatch.setattr(baselines, "MAX_CELLS", 500)
    x = random.normal(size=(400, 5))
    assert "on 100 of the 300 rows" in fit(x, x[:, 0])["linear"].method


def test_no_held_rows_give_no_baselines_and_no_verdict(random):
    assert fit(random.normal(size=(20, 1)), random.normal(size=20), test=0) == {}
    assert verdict(1.0, ()).outcome == "unknown"


@pytest.mark.parametrize(
    ("rmse", "outcome", "words"),
    [
        (1.0, "wins", "test RMSE 1.000 against 2.000 for the best, linear (50% lower)"),
        (1.99, "level", "level with the best baseline, linear"),
        (2.01, "level", "level with the best baseline, linear"),
        (3.0, "loses", "loses to the linear baseline"),
        (9.95, "useless", "no better than always answering the mean"),
    ],
)
def test_verdict(rmse, outcome, words):
    errors = {"mean": 10.0, "linear": 2.0, "polynomial": None}
    found = verdict(rmse, [Baseline(name, "", {"rmse": error}) for name, error in errors.items()])
    assert found.outcome == outcome
    assert words in found.sentence


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (4.12749, "4.127"),
        (-54321.7, "-54,322"),
        (0.0174, "0.01740"),
        (3e-9, "3.000e-09"),
        (None, "n/a"),
    ],
)
def test_figure(value, text):
    assert figure(value) == text
