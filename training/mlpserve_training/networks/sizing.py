"""The default model's shape and length of training, from the table's size and the preset."""

import math
from dataclasses import dataclass, replace

from mlpserve_training.recipe.sections import Preset

# With more rows than this, one wide style does better for its time than several narrow ones.
_LARGE = 50_000
# With more rows than this, noise has less pull, so decay and thresholds ease off.
_AMPLE = 5_000
_RAMPS = 400  # for all columns together


@dataclass(frozen=True)
class Style:
    """How freely a member may bend."""

    rate: float
    decay: float  # of its kernels
    curve_rate: float  # times its rate
    falloff: float  # the nth wave moves `n ** -falloff` times as fast as the first
    threshold: float  # how steady a wave's gradient must be for the wave to grow
    # An error pulls no harder beyond this many times the batch's root mean square. That steadies
    # the fit but misses the mean of skewed noise, so validation must have a plain style to pick.
    clip: float = math.inf


@dataclass(frozen=True)
class Design:
    units: tuple[int, ...]
    pieces: int  # of a number's curves
    curves: int  # for each column


@dataclass(frozen=True)
class Size:
    design: Design
    styles: dict[str, Style]
    folds: int
    steps: int
    batch: int
    epochs: int  # stretches of steps, each followed by validation


def size(rows: int, columns: int, preset: Preset, timed: bool = False) -> Size:
    pieces = max(min(rows // 12, _RAMPS // columns, 45), 4)
    large = rows > _LARGE
    design = Design((128 if large else 64,) * 3, pieces, curves=4 if columns <= 64 else 2)
    steps = max(min(round((10 if large else 18) * rows**0.5), 10_000), 800)
    # No one style suits a noisy target, a smooth one and one with fine detail.
    styles = {
        "stiff": Style(0.015, min(0.5 * (_AMPLE / rows) ** 0.5, 1.3), 1, 1, 0.3),
        "supple": _eased(Style(0.013, 0.4, 3, 1.5, 0.03, clip=2), rows),
        "detailed": _eased(Style(0.02, 0.25, 6, 0.4, 0.15, clip=2), rows),
    }
    between = {"general": _eased(Style(0.02, 0.4, 3, 0.8, 0.2), rows)}
    if preset == "fast":
        narrow = replace(design, units=(48, 48), pieces=min(pieces, 24))
        return Size(narrow, between, 5, max(steps // 3, 320), 256, 16)
    batch = 512 if large else 256
    if preset == "best":
        wide = replace(design, units=(design.units[0] * 3 // 2,) * 3)
        return Size(wide, styles, 5 if large else 10, steps * 3 // 2, batch, 48)
    if timed:  # forward validation takes the time of the middle style
        del styles["supple"]
    return Size(design, between if large else styles, 5, steps, batch, 40)


def trial_size(rows: int, columns: int, preset: Preset) -> Size:
    """For forward validation, which fits one quick network for each choice and origin."""
    full, fast = size(rows, columns, preset), size(rows, columns, "fast")
    return (
        fast
        if preset == "fast"
        else replace(full, styles=fast.styles, steps=full.steps // 2, epochs=16)
    )


def student_size(rows: int, teacher: Size, error: float) -> Size:
    """The student's labels hold no noise, so it needs next to no decay.

    The smaller the teacher's squared `error`, the more closely and the longer it must learn.
    """
    steps = min(max(round(550 / (error + 1e-9) ** 0.5), 800), 2200)
    steps = max(steps, teacher.steps if rows > _LARGE else 0)
    design = replace(teacher.design, units=(teacher.design.units[0] * 3 // 2,) * 3)
    return Size(design, {"student": Style(0.012, 0.03, 2, 0.8, 0)}, 1, steps, 512, 4)


def _eased(style: Style, rows: int) -> Style:
    factor = min(_AMPLE / rows, 1) ** 0.35
    return replace(style, decay=style.decay * factor, threshold=style.threshold * factor)
