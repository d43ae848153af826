import pickle

import numpy as np
import pytest

from mlpserve_loadtests.traffic.tally import LatencyHistogram


def test_percentiles_of_merged_histograms_are_exact_to_three_digits():
    seconds = np.random.default_rng(0).lognormal(-2, 1.5, 20_000)
    merged, other = LatencyHistogram(), LatencyHistogram()
    assert merged.milliseconds([50]) == {}
    for at, one in enumerate(seconds):
        (merged if at % 2 else other).record(one)
    merged.add(pickle.loads(pickle.dumps(other)))
    wanted = [50, 90, 99, 100]
    exact = np.percentile(seconds * 1000, wanted, method="inverted_cdf")
    assert len(merged) == 20_000
    assert [*merged.milliseconds(wanted).values()] == pytest.approx(exact, rel=1e-3)
