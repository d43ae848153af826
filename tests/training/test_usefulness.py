"""Models that would be useless: constant, worse than a line, or no better than the mean."""

import numpy as np
import polars as pl
import pytest

import mlpserve
from mlpserve.bundles import rollout
from mlpserve.bundles.store import Store
from mlpserve.errors import InputWarning, ModelNotFound
from mlpserve_training.evaluation.verdict import beats_the_mean
from tests.support.servers import Server, eventually


def test_a_table_of_categories_alone_is_learnt(tmp_path):
    random = np.random.default_rng(0)
    plan, region = random.integers(4, size=(2, 400))
    fee = 10 * plan + 20 * ((plan + region) % 2) + random.normal(0, 0.5, 400)  # beyond any line
    frame = pl.DataFrame(
        {"plan": [f"p{n}" for n in plan], "region": [*map("nsew".__getitem__, region)]}
    )
    trained = mlpserve.train(frame.with_columns(fee=fee), "fee", preset="fast", models=tmp_path)
    assert trained.metrics["test"]["r2"] > 0.99


def test_a_nearly_linear_table_is_fitted_as_well_as_by_a_line(tmp_path):
    random = np.random.default_rng(1)
    x, firm = random.normal(size=(150, 4)), random.integers(3, size=150)
    y = x @ [3, -2, 1, 0.5] + firm + random.normal(0, 0.5, 150)
    frame = pl.DataFrame(x).with_columns(firm=pl.Series(np.array([*"abc"])[firm]), y=y)
    trained = mlpserve.train(frame, "y", preset="fast", models=tmp_path)
    assert trained.metrics["test"]["rmse"] < 1.05 * trained.metrics["baselines"]["linear"]["rmse"]


def test_a_first_version_no_better_than_the_mean_waits_to_be_promoted(tmp_path, cli):
    pl.DataFrame(np.random.default_rng(2).normal(size=(300, 3)), [*"xzy"]).write_csv(
        tmp_path / "t.csv"
    )
    done = cli("train", "t.csv", "--target", "y", "--preset", "fast", cwd=tmp_path)
    assert "not live, since it is no better than the mean" in done.stdout
    assert "mlpserve models promote t 1" in done.stdout
    models, row = tmp_path / "models", {"x": 0, "z": 0}
    with pytest.raises(ModelNotFound, match='no version of "t" is live'):
        mlpserve.load("t", models)
    with Server(models) as server:
        assert "none has been promoted" in server.predict("t", [row]).json()["error"]
        assert server.predict("t/versions/1", [row]).status == 200
        rollout.promote(Store(models), "t", 1)
        eventually(lambda: server.predict("t", [row]).status == 200)


def test_the_true_mean_of_a_target_that_is_mostly_zeros_is_useful_and_noise_is_not():
    random, found = np.random.default_rng(0), []
    for _ in range(40):
        risk = 0.15 * random.random(3000) ** 3
        claims = (random.random(3000) < risk) * random.lognormal(0, 1, 3000)
        truth, noise = risk * np.exp(0.5), claims[:2400].mean() + random.normal(0, 0.01, 3000)
        parts = [[*zip(np.split(claims, [2400]), np.split(guess, [2400]), strict=True)]
                 for guess in (truth, noise)]  # fmt: skip
        found.append([beats_the_mean(part, claims[:2400].mean()) for part in parts])
    useful, lucky = np.mean(found, axis=0)
    assert (useful >= 0.95, lucky <= 0.05) == (True, True)


def test_an_answer_that_an_inferred_bound_cuts_draws_a_warning(tmp_path):
    random = np.random.default_rng(3)
    x = random.uniform(0, 10, (400, 3))
    frame = pl.DataFrame(x, [*"abc"]).with_columns(y=np.maximum(x.sum(axis=1) - 12, 0))
    trained = mlpserve.train(frame, "y", preset="fast", test_fraction=0, models=tmp_path)
    assert [(bound.side, bound.reached) for bound in trained.bounds] == [
        ("lowest", True),
        ("highest", False),
    ]
    model = mlpserve.load(trained)
    assert model.predict(frame).min() == 0  # as for many training rows, so with no warning
    far = model.predict_detailed([[99, 99, 99]])
    assert far.predictions[0] == trained.bounds[1].value
    assert "cut off" in far.warnings[-1].message
    with pytest.warns(InputWarning):
        model.predict([[99, 99, 99]])
