"""Bundles that release 0.1.0 trained on simulated rows. Every later one must reproduce them.

Never regenerate `format1/` or these answers. A new format gets a fixture of its own.
"""

from pathlib import Path

import numpy as np

import mlpserve

MODELS = Path(__file__).with_name("format1")
ROWS = [
    {"at": "2024-02-01T06:00", "speed": 12.5, "density": 1.2, "site": "Bodø"},
    {"at": "2024-03-03T18:30", "speed": 3, "density": None, "site": "north"},
    {"at": "2025-07-01", "speed": 20, "density": 1.3, "site": "East"},
]
# Prediction, lower and upper.
ANSWERS = [
    [139.88763, 137.47912, 142.39395],
    [63.32713, 60.91228, 65.52658],
    [153.78433, 151.57443, 156.14454],
]


def test_it_loads_and_gives_the_same_answers():
    answer = mlpserve.load("turbine", models=MODELS).predict_detailed(ROWS)
    np.testing.assert_allclose(answer.values.T, ANSWERS, rtol=1e-5)
    assert [(remark.row, remark.feature) for remark in answer.warnings] == [(2, "site")]


def test_its_markers_stay_null():
    rows = [[-200, "North"], [None, "North"], [4, "?"], [4, None]]
    answer = mlpserve.load("marked", models=MODELS).predict_detailed(rows)
    np.testing.assert_allclose(answer.predictions, np.repeat([55.30092, 40.03972], 2), rtol=1e-5)
    assert not answer.warnings
