"""The one training loop, for a recipe's network, an ensemble's members and a search's candidates.

Networks are stacked on a leading axis and never mix: each gets the gradient it would get alone.
A whole epoch, with its validation, is one call of one compiled function.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import tf
from mlpserve_training.data.split import MAX_HELD_ROWS, Fold, Indices, thin
from mlpserve_training.fitting.optimisers import Optimiser, muon_direction, soft_threshold
from mlpserve_training.networks.encoding import Floats
from mlpserve_training.networks.stack import Stack

Progress = Callable[[float], None]  # It receives the share of the work that is done.
# A loss maps outputs `[members, rows, outputs]` and the target `[1 or members, rows]` to
# `[members, rows]`.
Loss = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class FitSettings:
    loss: Loss
    optimiser: Optimiser
    rates: Sequence[float]  # one for all members, or one each
    batch_size: int
    epochs: int
    seed: int
    # The schedule maps the share of training that is done to a factor on the rates.
    schedule: Callable[[Matrix], Matrix] = np.ones_like
    # If set, an epoch is this many full batches of reshuffled rows, instead of one pass.
    steps: int | None = None
    patience: int | None = None
    keep_best: bool = True
    # If above 0, a moving average of the weights, with this decay per epoch, is validated and kept.
    ema_decay: float = 0
    # This many consecutive members choose their epoch by their mean loss, which is less noisy.
    group_size: int = 1
    # From this epoch on, stop once every member's best epoch lies in the first third of the run.
    early_stop_after: float = math.inf
    max_held_rows: int = MAX_HELD_ROWS  # A fold's held-out rows are thinned to this many.
    deadline: float = math.inf  # by `time.monotonic`; the schedule is compressed to end by then


@dataclass(frozen=True)
class Fit:
    weights: list[Floats]  # from the kept epochs, each [members, ...]
    train_loss: Matrix  # [epochs, members]
    held_loss: Matrix  # [epochs, members]; 0 with no held rows
    kept_epochs: NDArray[np.int64]  # [members], counting from 1
    held_rows: list[Indices]  # for each fold, the held rows that were used
    held_outputs: list[Floats]  # for each member, [held rows, outputs] from the kept weights
    diverged: NDArray[np.bool_]  # [members]
    cut_short: bool  # by the deadline


def fit(
    stack: Stack,
    inputs: Floats,
    target: Floats,
    folds: Sequence[Fold],
    settings: FitSettings,
    progress: Progress | None = None,
    row_weights: Matrix | None = None,
) -> Fit:
    """Train every member on `inputs`, `[rows, columns]`.

    `folds` holds one fold for each member, or a single fold, in which case they share batches.
    """
    random = np.random.default_rng(settings.seed)
    held_rows = [thin(held, settings.max_held_rows) for _, held in folds]
    validates = all(map(len, held_rows))
    state = _State(stack, inputs, target, _padded(held_rows), settings, row_weights)
    members = len(stack.weights[0].start)
    rates = np.broadcast_to(np.array(settings.rates, np.float32), members).copy()
    best, kept = np.full(members, np.inf), np.zeros(members, dtype=np.int64)
    best_epoch, diverged = kept.copy(), np.zeros(members, dtype=bool)
    history, done, cut_short = [], 0.0, False
    stride = 1 / settings.epochs
    for epoch, batches in enumerate(_epochs([rows for rows, _ in folds], settings, random), 1):
        began = time.monotonic()
        factors = settings.schedule(done + stride * (np.arange(len(batches)) + 0.5) / len(batches))
        losses = state.run_epoch(batches, np.outer(factors, rates))
        history.append(losses)
        running = rates > 0
        diverged |= running & ~np.isfinite(losses).all(axis=0)
        group = settings.group_size
        group_loss = losses[1].reshape(-1, group).mean(axis=1).repeat(group)
        improved = running & (group_loss < best)
        best[improved], best_epoch[improved] = group_loss[improved], epoch
        keeping = improved if settings.keep_best and validates else running
        kept[keeping] = epoch
        state.keep(keeping)
        rates[diverged | (epoch - best_epoch >= (settings.patience or math.inf))] = 0
        done += stride
        overfitted = epoch >= max(settings.early_stop_after, 3 * best_epoch.max())
        finished = done > 1 - 1e-9 or overfitted or not rates.any()
        if progress:
            progress(1 if finished else done)
        if finished:
            break
        now = time.monotonic()
        # The first epoch includes compiling, so it says little about the next.
        affordable = (settings.deadline - now) / (now - began if epoch > 1 else 1e-9)
        cut_short |= affordable < (1 - done) * settings.epochs
        if affordable < 1:
            break
        stride = min(max(1 / settings.epochs, (1 - done) / affordable), 1 - done)
    *weights, outputs = state.kept
    sizes = np.broadcast_to([len(rows) for rows in held_rows], members)
    curves = np.array(history, dtype=np.float64)
    held_outputs = [found[:size] for found, size in zip(outputs, sizes, strict=True)]
    return Fit(
        weights, curves[:, 0], curves[:, 1], kept, held_rows, held_outputs, diverged, cut_short
    )


def stage(progress: Progress | None, start: float, end: float) -> Progress | None:
    """Report the progress of a stage that runs from one share of the whole work to another."""
    return progress and (lambda share: progress(start + share * (end - start)))


def _padded(groups: Sequence[Indices], size: int = 1) -> NDArray[np.int32]:
    """Stack row indices as `[groups, at least size]`, padded with -1."""
    padded = np.full((len(groups), max(size, *map(len, groups))), -1, dtype=np.int32)
    for line, rows in zip(padded, groups, strict=True):
        line[: len(rows)] = rows
    return padded


def _epochs(
    groups: Sequence[Indices], settings: FitSettings, random: np.random.Generator
) -> Iterator[NDArray[np.int32]]:
    """Yield each epoch's row indices, as `[steps, groups, batch]`."""
    most = max(map(len, groups))
    batch = min(settings.batch_size, most)
    size = (settings.steps or math.ceil(most / batch)) * batch
    waiting = [rows[:0] for rows in groups]
    while True:
        for index, rows in enumerate(groups):
            passes = -((len(waiting[index]) - size) // len(rows)) if settings.steps else 1
            if passes > 0:
                fresh = random.permuted(np.tile(rows, (passes, 1)), axis=1).ravel()
                waiting[index] = np.concatenate([waiting[index], fresh])
        chosen = _padded([rows[:size] for rows in waiting], size)
        waiting = [rows[size:] for rows in waiting]
        yield chosen.reshape(len(groups), -1, batch).swapaxes(0, 1)


class _State:
    """The weights on the device, and the compiled functions that change them."""

    def __init__(
        self,
        stack: Stack,
        inputs: Floats,
        target: Floats,
        held: NDArray[np.int32],
        settings: FitSettings,
        row_weights: Matrix | None,
    ) -> None:
        self._stack, self._settings = stack, settings
        self._data = tf.constant(inputs), tf.constant(target), tf.constant(held)
        self._row_weights = None if row_weights is None else tf.Variable(np.float32(row_weights))
        self._weights = [tf.Variable(weight.start) for weight in stack.weights]
        self._slots = [
            [tf.Variable(np.zeros_like(weight.start)) for _ in range(settings.optimiser.slots)]
            for weight in stack.weights
        ]
        averaged = [tf.Variable(weight.start) for weight in stack.weights if settings.ema_decay]
        self._validated = averaged or self._weights
        self._step = tf.Variable(0.0)
        self._epoch = tf.function(self._train, jit_compile=True, autograph=False)
        self._outputs: Any = None
        self.kept: list[Floats] = []

    def run_epoch(self, batches: NDArray[np.int32], rates: Matrix) -> Floats:
        """Train at `rates`, `[steps, members]`. Return train and held losses, `[2, members]`."""
        losses, self._outputs = self._epoch(*self._data, batches, rates.astype(np.float32))
        return np.asarray(losses)

    def keep(self, members: NDArray[np.bool_]) -> None:
        """Checkpoint these members' weights and held-out outputs."""
        if members.any() or not self.kept:
            current = [np.asarray(tensor.numpy()) for tensor in (*self._validated, self._outputs)]
            for kept, now in zip(self.kept, current, strict=False):
                kept[members] = now[members]
            self.kept = self.kept or current

    def _train(self, inputs: Any, target: Any, held: Any, batches: Any, rates: Any) -> Any:
        def measure(weights: Sequence[Any], rows: Any, seed: Any | None) -> tuple[Any, Any, Any]:
            """Return each member's summed loss, its number of rows and its outputs."""
            real, rows = rows >= 0, tf.maximum(rows, 0)
            outputs = self._stack.forward(weights, tf.gather(inputs, rows), seed)
            losses = tf.where(real, self._settings.loss(outputs, tf.gather(target, rows)), 0.0)
            if self._row_weights is not None:
                losses *= tf.gather(self._row_weights, rows)
            count = tf.maximum(tf.reduce_sum(tf.cast(real, tf.float32), axis=1), 1.0)
            return tf.reduce_sum(losses, axis=1), count, outputs

        def step(index: Any, total: Any) -> tuple[Any, Any]:
            number = self._step.assign_add(1.0)
            seed = tf.stack([self._settings.seed % 2**31, tf.cast(number, tf.int32)])
            weights = [tf.convert_to_tensor(weight) for weight in self._weights]
            with tf.GradientTape() as tape:
                tape.watch(weights)
                summed, count, _ = measure(weights, batches[index], seed)
                loss = summed / count
            self._update(tape.gradient(loss, weights), rates[index], number)
            return index + 1, total + summed

        steps, members = rates.shape
        _, total = tf.while_loop(lambda index, _: index < steps, step, (0, tf.zeros(members)))
        trained = tf.reduce_sum(tf.cast(batches >= 0, tf.float32), axis=(0, 2))
        if decay := self._settings.ema_decay:
            share = (1 - decay) / (1 - decay ** (self._step / steps))
            for average, weight in zip(self._validated, self._weights, strict=True):
                average.assign_add(share * (weight - average))
        summed, count, outputs = measure(self._validated, held, None)
        return tf.stack([total / trained, summed / count]), outputs

    def _update(self, gradients: Sequence[Any], rates: Any, number: Any) -> None:
        optimiser = self._settings.optimiser
        for weight, variable, slots, gradient in zip(
            self._stack.weights, self._weights, self._slots, gradients, strict=True
        ):
            rule = muon_direction if weight.muon else optimiser.direction
            direction = rule(tf.convert_to_tensor(gradient), slots, number)
            if optimiser.weight_decay:
                direction += optimiser.weight_decay * weight.decay * variable
            rate = tf.reshape(rates, [-1] + [1] * (weight.start.ndim - 1)) * weight.rate
            moved = variable - rate * direction
            if weight.threshold is not None:
                moved = soft_threshold(moved, rate * weight.threshold)
            variable.assign(moved)
