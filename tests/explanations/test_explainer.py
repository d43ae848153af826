import csv
import io
import itertools

import numpy as np
import pytest
from onnx import helper

import mlpserve
from mlpserve.bundles.profile import Histogram, Profile
from mlpserve.explanations.background import background_rows
from mlpserve.explanations.explainer import Explainer
from mlpserve.features.kinds import Category, Number
from mlpserve.features.schema import Schema
from mlpserve.inference.predictor import Predictor
from tests.support import bundles


def curved(models, width):
    """A model in which all of the features interact."""
    schema = Schema(features=tuple(Number(name=f"x{at}", seen=(-1, 1)) for at in range(width)))
    random = np.random.default_rng(1)
    nodes = [
        helper.make_node("MatMul", ["features", "first"], ["sums"]),
        helper.make_node("Softplus", ["sums"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "second"], ["prediction"]),
    ]
    weights = {"first": random.normal(size=(width, 6)), "second": random.normal(size=(6, 1))}
    weights = {name: values.astype(np.float32) for name, values in weights.items()}
    graph = bundles.graph_of(nodes, weights, width, dtype=1)
    return Predictor(bundles.publish(models, "curved", schema, graph=graph))


def by_definition(predictor, background, row):
    """The mean gain from each feature, over every size of coalition that it can join."""
    width = len(row)
    worth = {
        members: predictor.run(np.where(members, row, background))[0].mean()
        for members in itertools.product([False, True], repeat=width)
    }
    values = []
    for at in range(width):
        gains = [[] for _ in range(width)]
        for members in (members for members in worth if not members[at]):
            joined = (*members[:at], True, *members[at + 1 :])
            gains[sum(members)].append(worth[joined] - worth[members])
        values.append(np.mean([*map(np.mean, gains)]))
    return values


@pytest.mark.parametrize(("width", "tolerance"), [(1, 1e-6), (2, 1e-6), (8, 1e-6), (10, 0.01)])
def test_contributions_are_shapley_values(tmp_path, width, tolerance):
    predictor = curved(tmp_path, width)
    explainer = Explainer(predictor)
    rows = np.random.default_rng(2).uniform(-1, 1, (200, width))
    rows[1, ::2], rows[2] = explainer.background[5, ::2], explainer.background[7]  # ties save work
    predictions = predictor.run(rows)[0]
    found = explainer.contributions(rows[:3], predictions[:3], threads=2)
    expected = [by_definition(predictor, explainer.background, row) for row in rows[:3]]
    assert np.abs(found - expected).max() < tolerance * predictions.std()
    assert found.sum(axis=1) == pytest.approx(predictions[:3] - explainer.baseline, abs=1e-9)
    alone = Explainer(predictor).contributions(rows[2:3], predictions[2:])
    assert alone[0].tolist() == found[2].tolist()


def test_the_background_follows_the_profile_with_values_that_a_feature_can_take(tmp_path):
    schema = Schema(
        features=(
            Number(name="flag", seen=(0, 1), flag=True),
            Number(name="income", seen=(0, 1e9), nullable=True),
            Category(name="site", levels=("a", "b", "c")),
        )
    )
    histograms = {
        "flag": Histogram(edges=(0.5,), counts=(75, 25, 0)),
        "income": Histogram(edges=(10, 30), counts=(25, 25, 25, 25)),
        "site": Histogram(edges=(-0.5, 0.5, 1.5), counts=(0, 50, 0, 50, 0)),
    }
    profile = Profile(features=histograms, prediction=histograms["flag"])
    manifest = bundles.publish(tmp_path, "m", schema).manifest
    columns = np.sort(background_rows(manifest.model_copy(update={"profile": profile}), 4).T)
    np.testing.assert_equal(columns, [[0, 0, 0, 1], [0, 20, 40, np.nan], [0, 0, 2, 2]])


def test_python_and_the_command_explain_alike(cli, models, tmp_path):
    row = {"speed": 20, "site": "West end", "at": "2026-03-02T09:00", "density": 1.5}
    found = mlpserve.load("mixed", models).explain(row)
    (contributions,) = found.contributions
    assert [*contributions] == [*row]
    assert contributions["speed"] == pytest.approx(20 - 12.5, abs=0.5)
    assert sum(contributions.values()) == pytest.approx(found.predictions[0] - found.baseline)
    table = tmp_path / "rows.csv"
    table.write_text(
        "speed,site,at,density\n-1,North,2026-03-02T09:00,1\n20,West end,2026-03-02T09:00,1.5\n"
    )
    done = cli("predict", "mixed", table, "--models", models, "--explain", "--keep-going")
    bad, good = csv.DictReader(io.StringIO(done.stdout))
    assert bad["error"] and bad["baseline"] == bad["contribution_speed"] == ""
    assert float(good["baseline"]) == found.baseline
    assert {name: float(good[f"contribution_{name}"]) for name in row} == contributions
