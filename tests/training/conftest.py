import numpy as np
import polars as pl
import pytest

import mlpserve

OFFSET = 1e9


@pytest.fixture(scope="session")
def awkward():
    """Unsorted names, large offsets, gaps, a constant and two kinds of category."""
    random, rows = np.random.default_rng(0), 400
    zeta, alpha, gap = random.normal(size=(3, rows))
    town, code = random.integers(3, size=(2, rows))
    signal = 2 * zeta - alpha + 0.5 * gap + np.array([0, 3, -3])[town] + np.array([1, -1, 0])[code]
    columns = {
        "zeta": OFFSET + zeta,
        "town": np.array(["Oslo", "Bergen", "Bodø"])[town],
        "alpha": alpha,
        "flat": np.zeros(rows),
        "code": np.array([10, 20, 70])[code],
        "gap": np.where(random.random(rows) < 0.1, np.nan, gap),
        "y": OFFSET + signal + 0.2 * random.normal(size=rows),
    }
    return pl.DataFrame(columns, nan_to_null=True)


@pytest.fixture(scope="session")
def awkward_recipe():
    return {
        "data": {"target": "y", "categories": ["code"]},
        "network": {"layers": [{"units": 16, "activation": "tanh"}]},
        "fitting": {"epochs": 60, "rate": 0.01},
        "serving": {"optional": ["alpha", "town"], "limits": {"alpha": {"maximum": 50}}},
    }


@pytest.fixture(scope="session")
def network(awkward, awkward_recipe, tmp_path_factory):
    """A recipe's network, trained on `awkward`."""
    models = tmp_path_factory.mktemp("models")
    return mlpserve.train(awkward, recipe=awkward_recipe, name="awkward", models=models)
