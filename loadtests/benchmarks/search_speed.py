"""Time the abalone grid: `mlpserve search` against a loop over Keras's `fit`.

    python loadtests/benchmarks/search_speed.py PATH/abalone.data

Both sides train the same networks on the same rows, then score them on the validation rows, in
one process with TensorFlow already loaded. The search's time includes tracing and compiling.
The Keras loop takes many minutes, so a random sample of its candidates is timed and scaled up.
Exits 1 if the search is not 100 times faster.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mlpserve.base.cores import usable_cores
from mlpserve_training.backend import keras
from mlpserve_training.fitting.single_network import NetworkFitter
from mlpserve_training.search.plan import Search, plan_search
from mlpserve_training.search.ranking import Leaderboard
from mlpserve_training.search.running import Run
from mlpserve_training.search.space import Candidate

RECIPE = Path(__file__).parents[2] / "models/abalone/search.toml"
REQUIRED = 100


def stacked(search: Search) -> tuple[float, Leaderboard]:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        board = Run(search, Path(folder)).finish()
        return time.perf_counter() - began, board


def with_keras(trial: NetworkFitter, candidate: Candidate, epochs: int) -> tuple[float, float]:
    """Seconds, and the validation RMSE. Keras is spared validating after each epoch."""
    inputs, (fitted, held) = np.asarray(trial.encoder.expand(trial.inputs)), trial.fold
    began = time.perf_counter()
    layers = map(keras.layers.Dense, candidate.widths, candidate.activations)
    model = keras.Sequential([keras.Input(inputs.shape[1:]), *layers, keras.layers.Dense(1)])
    model.compile(keras.optimizers.RMSprop(candidate.rate), "mse")
    batch = trial.recipe.fitting.batch_size
    model.fit(inputs[fitted], trial.target[fitted], batch, epochs, verbose=0)
    errors = np.asarray(model(inputs[held]))[:, 0] - trial.target[held]
    return time.perf_counter() - began, float(np.sqrt(np.mean(errors**2)))


def whole_command(table: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "mlpserve", "search", table, "--recipe", RECIPE]
        began = time.perf_counter()
        subprocess.run([*map(str, command), "--models", folder], check=True, capture_output=True)
        return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="each is a search and a Keras fit")
    arguments = parser.parse_args()
    search = plan_search(arguments.table, RECIPE)
    trial, count = NetworkFitter(*search.training_data), len(search.candidates)
    with_keras(trial, search.candidates[0], epochs=1)  # what Keras does only once
    ours, theirs = [], []
    print("| Search, s | Keras's candidate | Its fit, s | Its RMSE: Keras | Its RMSE: search |")
    print("|---|---|---|---|---|")
    for candidate in random.Random(0).sample(search.candidates, arguments.rounds):
        seconds, board = stacked(search)
        alone, rmse = with_keras(trial, candidate, trial.recipe.fitting.epochs)
        entry = next(entry for entry in board.entries if entry.candidate == candidate)
        scores = f"{rmse:.3f} | {entry.scores['rmse']:.3f}"
        print(f"| {seconds:.2f} | {candidate.layers} | {alone:.2f} | {scores} |", flush=True)
        ours.append(seconds)
        theirs.append(alone)
    loop, median = count * statistics.mean(theirs), statistics.median(ours)
    print(f"\nSearch of {count} candidates on {usable_cores()} cores: {median:.2f} s, the median.")
    print(f"Keras loop, scaled up from {len(theirs)} candidates: {loop:.0f} s.")
    print(f"Ratio: {loop / median:.0f}x", flush=True)
    print(
        f"The whole command, from start-up to publishing: {whole_command(arguments.table):.1f} s."
    )
    return int(loop / median < REQUIRED)


if __name__ == "__main__":
    sys.exit(main())
