import numpy as np
import pytest

from mlpserve.bundles.profile import Histogram
from mlpserve.features.kinds import Category
from mlpserve.features.kinds.base import decile_edges
from mlpserve.serving.monitoring.drift import MIN_ROWS, THRESHOLD, stability_index

MANY = Category(name="town", levels=tuple(f"town {i}" for i in range(500)))
SOURCES = {
    "normal": (None, lambda rng, n: rng.normal(size=n)),
    "offset": (None, lambda rng, n: 1e9 + rng.normal(size=n)),
    "mostly-zero": (None, lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.05)),
    "binary": (None, lambda rng, n: (rng.random(n) < 0.3) * 1.0),
    "many-levels": (MANY, lambda rng, n: rng.integers(500, size=n) * 1.0),
}


def score(histogram, values):
    return stability_index(histogram.counts, histogram.count(values))


@pytest.mark.parametrize(("feature", "draw"), SOURCES.values(), ids=SOURCES)
def test_quiet_on_the_same_source_and_loud_on_a_changed_one(feature, draw):
    rng = np.random.default_rng(0)
    training = draw(rng, 400)
    histogram = Histogram.of(
        training, feature.histogram_edges(training) if feature else decile_edges(training)
    )
    assert max(score(histogram, draw(rng, MIN_ROWS)) for _ in range(50)) < THRESHOLD
    recent = draw(rng, MIN_ROWS)
    assert score(histogram, recent + 2 * training.std()) > THRESHOLD
    assert score(histogram, np.where(rng.random(MIN_ROWS) < 0.2, np.nan, recent)) > THRESHOLD


def test_rounding_to_float32_is_not_drift():
    values = np.random.default_rng(0).choice([0.1, 0.3, 0.7], 1000)
    assert score(Histogram.of(values, decile_edges(values)), values.astype(np.float32)) == 0


def test_a_change_in_a_skewed_flag_is_seen():
    training = (np.arange(1000) < 960) * 1.0
    assert (
        score(Histogram.of(training, decile_edges(training)), (np.arange(1000) < 500) * 1.0)
        > THRESHOLD
    )
