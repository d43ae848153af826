"""Training groups of candidates on this machine."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from functools import partial

import numpy as np

from mlpserve.base.cores import usable_cores
from mlpserve_training.backend import tf
from mlpserve_training.fitting.loop import Progress
from mlpserve_training.fitting.single_network import NetworkFitter
from mlpserve_training.networks.outputs import answers
from mlpserve_training.recipe.sections import Network
from mlpserve_training.search.groups import Group
from mlpserve_training.search.outcome import Outcome
from mlpserve_training.search.plan import Search


@np.errstate(all="ignore")  # A candidate may diverge.
def train_group(
    fitter: NetworkFitter,
    networks: Sequence[Network],
    rates: Sequence[float],
    progress: Progress | None = None,
) -> Outcome:
    """Train one group. Errors are measured after bounds and rules, as a bundle would answer."""
    stack, fit = fitter.fit(networks, rates, progress=progress)
    rows, parameters = fit.held_rows[0], []
    for index in range(len(networks)):
        layers = stack.member(fit.weights, index)
        kernel, bias = layers[0]
        kernel[:], bias[:] = fitter.encoder.average_unseen(kernel, bias)
        parameters.append(sum(array.size for layer in layers for array in layer))
    weights = [tf.constant(weight) for weight in fit.weights]
    scaled = tf.transpose(
        stack.forward(weights, tf.constant(fitter.inputs[None, rows]), None)[..., 0]
    )
    dataset = fitter.dataset
    given = answers(
        fitter.features[rows], scaled, fitter.scale, dataset.schema, fitter.recipe.serving
    )
    errors = (np.asarray(given).T - dataset.train.target[rows]).astype(np.float32)
    errors[fit.diverged] = np.nan
    return Outcome(rows, errors, np.array(parameters), fit.kept_epochs)


def train_locally(
    search: Search, groups: Sequence[Group], progress: Callable[[Group, float], None]
) -> Generator[tuple[Group, Outcome]]:
    """Train one group on each core. Closing the iterator stops each at the end of its epoch."""
    fitter, stopped = NetworkFitter(*search.training_data), threading.Event()

    def advance(group: Group, share: float) -> None:
        if stopped.is_set():
            raise CancelledError
        progress(group, share)

    def train(group: Group) -> tuple[Group, Outcome]:
        return group, train_group(fitter, *search.members(group), partial(advance, group))

    pool = ThreadPoolExecutor(usable_cores())
    try:
        waiting = {pool.submit(train, group) for group in groups}
        while waiting:
            # With polars loaded, Ctrl-C does not end a wait that has no timeout.
            finished, waiting = wait(waiting, 0.2, FIRST_COMPLETED)
            while finished:
                yield finished.pop().result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
