"""How often `degraded` is wrong, how soon it is right, and what recalibration achieves."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator

from mlpserve.bundles.store import Store
from mlpserve.features.encoded import Matrix
from mlpserve.inference.predictor import Predictor
from mlpserve.records.degradation import MIN_ROWS, Expected, degradation
from mlpserve.scoring.answers import Answers
from mlpserve.scoring.comparison import measured
from mlpserve_training.recalibration.pipeline import recalibrate
from tests.support import bundles

STREAMS, STEADY_ROWS = 200, 3000


def _correlated(random: Generator, count: int) -> Matrix:
    """An AR(1) series whose neighbours have a correlation of 0.5."""
    weights = 0.5 ** np.arange(40) * 0.75**0.5
    return np.convolve(random.normal(size=count + 39), weights, "valid")


# Each has a mean of 0 and a standard deviation of 1.
NOISES: dict[str, Callable[[Generator, int], Matrix]] = {
    "normal": lambda random, count: random.normal(size=count),
    "heavy-tailed": lambda random, count: random.standard_t(3, count) / 3**0.5,
    "skewed": lambda random, count: (random.lognormal(size=count) - 1.6487) / 2.1612,
    "correlated": _correlated,
}


def detection(folder: Path) -> Iterator[str]:
    """Each stream is tested after every 100 steady rows, and every 10 once it has shifted."""
    for name, noise in NOISES.items():
        outcomes = [_stream(noise, seed) for seed in range(STREAMS)]
        delays = [delay for _, delay in outcomes]
        yield (
            f"{name} errors: {sum(false for false, _ in outcomes)} of {STREAMS} steady streams "
            f"were ever degraded; a shift took {np.median(delays):.0f} rows in the median, "
            f"{np.quantile(delays, 0.95, method='higher'):.0f} at the 95th percentile and "
            f"{max(delays):.0f} at most"
        )


def _stream(noise: Callable[[Generator, int], Matrix], seed: int) -> tuple[bool, float]:
    """As in training, what is expected comes from a limited test set: 100 or 1,000 rows."""
    random, rows = np.random.default_rng(seed), (100, 1000)[seed % 2]
    reach, test = np.quantile(np.abs(noise(random, rows)), 0.9), np.abs(noise(random, rows))
    rmse, held = float(np.sqrt(np.mean(test**2))), float(np.mean(test <= reach))
    expected = Expected("test", rows, rmse, float(test.mean()), held, 0.9)
    errors = noise(random, STEADY_ROWS + 1000)
    errors[STEADY_ROWS:] += random.choice([-1, 1])

    def degraded(count: int) -> bool:
        return bool(degradation(errors[:count], np.abs(errors[:count]) <= reach, expected))

    false = any(map(degraded, range(MIN_ROWS, STEADY_ROWS, 100)))
    return false, next((n for n in range(10, 1001, 10) if degraded(STEADY_ROWS + n)), np.inf)


def coverage(folder: Path) -> Iterator[str]:
    """It recalibrates on 2,000 steady rows and 1,000 changed ones, and scores 10,000 more."""
    changes: dict[str, Callable[[Matrix, Matrix], Matrix]] = {
        "a shift of one standard deviation": lambda truth, noise: truth + noise + 1,
        "a rise of 20%": lambda truth, noise: 1.2 * (truth + noise),
        "twice the noise": lambda truth, noise: truth + 2 * noise,
    }
    parents = [bundles.publish(folder, "m", intervals=intervals) for intervals in (False, True)]
    predictors = [*map(Predictor, parents)]
    for name, change in changes.items():
        found = []
        for seed in range(40):
            random, parent = np.random.default_rng(seed), predictors[seed // 4 % 2]
            rows = random.uniform([0, 1, 0], [25, 2, 10], (13_000, 3))
            truth, noise = bundles.linear(rows), [*NOISES.values()][seed % 4](random, len(rows))
            actual = np.where(np.arange(len(rows)) < 2000, truth + noise, change(truth, noise))
            answers = Answers([parent.run(rows[:3000])], actual[:3000], None, [])
            done = recalibrate(parent.bundle, answers, Store(folder), None, find_change=True)
            later = Predictor(done.bundle).run(rows[3000:])
            found.append(measured(later, actual[3000:])["coverage"])
        yield f"{name}: later coverage of {min(found):.1%} to {max(found):.1%} in {len(found)} runs"
