"""Explanations against shap's exact explainer, on the same model and background rows."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mlpserve
from mlpserve.bundles.store import Store
from mlpserve.explanations.explainer import Explainer
from mlpserve.inference.predictor import Predictor

# The number of features, and how many rows are explained.
CASES = ((3, 200), (5, 100), (8, 40), (10, 20), (13, 12))


def against_shap(folder: Path) -> Iterator[str]:
    for width, count in CASES:
        rows = np.random.default_rng(width).uniform(-2, 2, (2000 + count, width))
        yield f"{width} features: {_compare(_trained(folder, rows[:2000]), rows, count)}"


def _trained(folder: Path, rows: np.ndarray) -> Predictor:
    """The default model, on a target in which two and three features interact."""
    import polars as pl

    store, name = Store(folder), f"x{rows.shape[1]}"
    if not store.versions(name):
        target = rows.sum(axis=1) + np.sin(rows[:, 0] * rows[:, 1]) + rows[:, -3:].prod(axis=1) / 2
        table = pl.DataFrame(rows).with_columns(y=target)
        mlpserve.train(table, "y", name=name, models=folder, preset="fast")
    return Predictor(store.open(name, 1))


def _compare(predictor: Predictor, rows: np.ndarray, count: int) -> str:
    import shap

    ours, predictions = Explainer(predictor), predictor.run(rows)[0]
    theirs = shap.explainers.Exact(lambda mixed: predictor.run(mixed)[0], ours.background)
    theirs(rows[:1], silent=True)  # numba compiles
    rows, seconds = rows[-count:], []
    for _ in range(3):
        times = [time.perf_counter()]
        found = ours.contributions(rows, predictor.run(rows)[0])
        times.append(time.perf_counter())
        exact = theirs(rows, silent=True).values
        seconds.append(np.diff([*times, time.perf_counter()]))
    own, other = np.min(seconds, axis=0) / count * 1000
    worst = np.abs(found - exact).max() / predictions.std()
    return (
        f"the largest difference is {worst:.3%} of the predictions' standard deviation; "
        f"{own:.2f} ms a row against shap's {other:.2f} ms ({other / own:.1f}x)"
    )
