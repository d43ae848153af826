"""The default model's architecture and hyperparameters, from the table's size and the preset."""

import math
from dataclasses import dataclass, replace

from mlpserve_training.recipe.sections import Preset

_LARGE_ROWS = 50_000  # Above this, one wide variant does better for its time than several narrow.
_AMPLE_ROWS = 5_000  # Above this, noise matters less, so weight decay and L1 thresholds shrink.
_TOTAL_SEGMENTS = 400  # for all columns together


@dataclass(frozen=True)
class Hyperparameters:
    """One member's learning rates and regularisation."""

    rate: float
    decay: float  # the weight decay of its kernels
    cosine_rate: float  # the rate of the embedding's first cosine, as a multiple of `rate`
    falloff: float  # The nth cosine learns `n ** -falloff` times as fast as the first.
    threshold: float  # the L1 soft threshold on the cosines' coefficients, as a share of their rate
    # The gradient clips each error at this multiple of the batch's RMSE, as Huber's loss would.
    # That steadies the fit but misses the mean of skewed noise, so one variant must not clip.
    clip: float = math.inf


@dataclass(frozen=True)
class Architecture:
    units: tuple[int, ...]  # in each hidden layer
    segments: int  # in each of a number's piecewise-linear curves
    curves: int  # for each column


@dataclass(frozen=True)
class EnsembleConfig:
    """The ensemble has one member for each variant and fold."""

    architecture: Architecture
    variants: dict[str, Hyperparameters]
    folds: int
    steps: int
    batch: int
    epochs: int  # The steps are divided into this many runs, each followed by validation.


def ensemble_config(rows: int, columns: int, preset: Preset, timed: bool = False) -> EnsembleConfig:
    segments = max(min(rows // 12, _TOTAL_SEGMENTS // columns, 45), 4)
    large = rows > _LARGE_ROWS
    layers = Architecture((128 if large else 64,) * 3, segments, curves=4 if columns <= 64 else 2)
    steps = max(min(round((10 if large else 18) * rows**0.5), 10_000), 800)
    # No one variant suits a noisy target, a smooth one and one with fine detail.
    variants = {
        "regularised": Hyperparameters(
            0.015, min(0.5 * (_AMPLE_ROWS / rows) ** 0.5, 1.3), 1, 1, 0.3
        ),
        "smooth": _relaxed(Hyperparameters(0.013, 0.4, 3, 1.5, 0.03, clip=2), rows),
        "detailed": _relaxed(Hyperparameters(0.02, 0.25, 6, 0.4, 0.15, clip=2), rows),
    }
    general = {"general": _relaxed(Hyperparameters(0.02, 0.4, 3, 0.8, 0.2), rows)}
    if preset == "fast":
        narrow = replace(layers, units=(48, 48), segments=min(segments, 24))
        return EnsembleConfig(narrow, general, 5, max(steps // 3, 320), 256, 16)
    batch = 512 if large else 256
    if preset == "best":
        folds = 5 if large else 10
        return EnsembleConfig(_widened(layers), variants, folds, steps * 3 // 2, batch, 48)
    if timed:  # Forward validation uses the time that this variant would take.
        del variants["smooth"]
    return EnsembleConfig(layers, general if large else variants, 5, steps, batch, 40)


def trial_config(rows: int, columns: int, preset: Preset) -> EnsembleConfig:
    """Configure forward validation, which fits one quick network for each choice and origin."""
    full, fast = ensemble_config(rows, columns, preset), ensemble_config(rows, columns, "fast")
    halved = replace(full, variants=fast.variants, steps=full.steps // 2, epochs=16)
    return fast if preset == "fast" else halved


def student_config(rows: int, teacher: EnsembleConfig, teacher_mse: float) -> EnsembleConfig:
    """Configure distillation. The labels hold no noise, so there is almost no weight decay.

    The more accurate the teacher is, the more closely, and so the longer, the student must learn.
    """
    steps = min(max(round(550 / (teacher_mse + 1e-9) ** 0.5), 800), 2200)
    steps = max(steps, teacher.steps if rows > _LARGE_ROWS else 0)
    variants = {"student": Hyperparameters(0.012, 0.03, 2, 0.8, 0)}
    return EnsembleConfig(_widened(teacher.architecture), variants, 1, steps, 512, 4)


def _widened(layers: Architecture) -> Architecture:
    return replace(layers, units=(layers.units[0] * 3 // 2,) * 3)


def _relaxed(base: Hyperparameters, rows: int) -> Hyperparameters:
    factor = min(_AMPLE_ROWS / rows, 1) ** 0.35
    return replace(base, decay=base.decay * factor, threshold=base.threshold * factor)
