"""The default model's embedding: each column passes through a few learned, piecewise-linear curves.

A curve is a sum of ramps, `clip((x - knot) / gap, 0, 1)`, so numbers, categories and gaps all
become one product and one clip in the graph. Beyond its last knot a curve is flat, which is what
keeps a wild input from giving a wild answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpserve.schema import UNSEEN, Matrix
from mlpserve_training.backend import tf
from mlpserve_training.encoding import MISSING_LEVEL, Floats

_LEVELS_AT_ONCE = 32
# A level with this many rows moves half as freely as a common one.
_RARE_ROWS = 10
# Closer knots, relative to their size, would magnify float32's rounding.
_LEAST_GAP = 2e-3


@dataclass(frozen=True)
class Shapes:
    """What the curves of one column are made of, as values at its knots."""

    column: int
    knots: Matrix  # [knots], rising
    start: Matrix  # [knots]; the first curve starts as this, and the others as zero
    shapes: Matrix  # [knots, shapes]; a curve adds a learned amount of each


def number_shapes(column: int, values: Matrix, pieces: int, decay: float) -> Shapes:
    """Waves over the ranks of robustly scaled `values`; the nth has the height `n ** -decay`."""
    distinct, counts = np.unique(values, return_counts=True)
    squashed = _squash(distinct)
    rank = (np.cumsum(counts) - counts / 2) / len(values)
    # Mostly by rank, but a sparse tail gets knots too.
    place = 3 * rank + squashed / (np.ptp(squashed) or 1)
    chosen = np.arange(len(distinct))
    if len(distinct) > pieces + 1:
        wanted = np.linspace(place[0], place[-1], pieces + 1)
        chosen = np.unique(np.interp(wanted, place, chosen).round().astype(int))
    kept = [distinct[0]]
    for knot in distinct[chosen[1:]]:
        if knot - kept[-1] > _LEAST_GAP * max(abs(knot), 0.01):
            kept.append(knot)
    knots = np.array(kept if len(kept) > 1 else [kept[0], kept[0] + max(abs(kept[0]), 1)])
    order = np.arange(1, len(knots))
    waves = np.cos(np.pi * np.outer(np.linspace(0, 1, len(knots)), order)) * order**-decay
    table = np.column_stack([_squash(knots), waves])
    # One more knot on each side carries on the trend of the outer quarter of the range.
    reach = np.ptp(np.quantile(values, [0.01, 0.99])) or np.ptp(knots)
    reach = max(reach, 10 * _LEAST_GAP * np.abs(knots).max())
    inner = np.array(
        [np.interp(knots[[0, -1]] + [reach / 4, -reach / 4], knots, c) for c in table.T]
    )
    before, after = table[[0, -1]] + 4 * (table[[0, -1]] - inner.T)
    table = np.vstack([before, table, after])
    knots = np.concatenate([[knots[0] - reach], knots, [knots[-1] + reach]])
    return Shapes(column, knots, table[:, 0], table)


def category_shapes(column: int, codes: Matrix) -> list[Shapes]:
    """One shape for each level, centred so that a level with no rows gets the average one's zero."""
    levels, counts = np.unique(codes, return_counts=True)
    found = []
    for at in range(0, len(levels), _LEVELS_AT_ONCE):
        own, rows = levels[at : at + _LEVELS_AT_ONCE], counts[at : at + _LEVELS_AT_ONCE]
        between = np.arange(max(own[0] - 1, 0), min(own[-1] + 1, levels[-1]) + 1)
        knots = np.unique([MISSING_LEVEL, UNSEEN, 0, *between])
        shapes = (knots[:, None] == own) - rows / len(codes)
        shapes[~np.isin(knots, levels)] = 0
        found.append(Shapes(column, knots, 0 * knots, shapes * rows / (rows + _RARE_ROWS)))
    return found


class Bank:
    """Columns' shapes, padded to one size so that all their curves are one batched product."""

    def __init__(self, columns: Sequence[Shapes], curves: int) -> None:
        self._columns, self._curves = columns, curves
        ramps = max(len(column.knots) for column in columns) - 1
        shapes = max(column.shapes.shape[1] for column in columns)
        self.size = len(columns), curves, shapes  # of one member's weights
        self.width = len(columns) * curves
        # A first ramp that is always 1 holds a curve's value at its first knot.
        self._low = np.full((len(columns), ramps + 1, 1), -1, np.float32)
        self._slope = np.zeros_like(self._low)
        self._rises = np.zeros((len(columns), shapes, ramps + 1), np.float32)
        self._start = np.zeros((len(columns), curves, ramps + 1), np.float32)
        for at, column in enumerate(columns):
            knots, count = column.shapes.shape
            self._slope[at, 1:knots, 0] = 1 / np.diff(column.knots)
            self._low[at, 1:knots, 0] = column.knots[:-1] / np.diff(column.knots)
            self._rises[at, :count, :knots] = np.diff(column.shapes, axis=0, prepend=0).T
            self._start[at, 0, :knots] = np.diff(column.start, prepend=0)

    def forward(self, amounts: Any, inputs: Any) -> Any:
        """`[members, all columns, rows]` to `[members, width, rows]`."""
        values = tf.gather(inputs, [column.column for column in self._columns], axis=1)
        ramps = tf.clip_by_value(values[:, :, None] * self._slope - self._low, 0, 1)
        rises = self._start + tf.einsum("mcds,csr->mcdr", amounts, self._rises)
        return tf.reshape(rises @ ramps, [amounts.shape[0], self.width, -1])

    def ramps(self, columns: int) -> tuple[Floats, Floats]:
        """The kernel `[columns, ramps]` and bias that give every real ramp, before the clip."""
        real = self._slope[..., 0] > 0
        sources = np.array([column.column for column in self._columns])[real.nonzero()[0]]
        kernel = np.zeros((columns, len(sources)), np.float32)
        kernel[sources, np.arange(len(sources))] = self._slope[real, 0]
        return kernel, -self._low[real, 0]

    def through(self, amounts: Floats, kernel: Floats) -> tuple[Floats, Floats]:
        """One member's curves followed by `kernel`, `[width, units]`, as one layer on the ramps."""
        rises = self._start + amounts @ self._rises
        merged = rises.swapaxes(1, 2) @ kernel.reshape(len(rises), self._curves, -1)
        return merged[self._slope[..., 0] > 0], merged[:, 0].sum(axis=0)


def _squash(values: Matrix) -> Matrix:
    """Unchanged up to 1.5, and logarithmic beyond, up to about 5."""
    beyond = np.log1p(np.maximum(np.abs(values) - 1.5, 0))
    squashed: Matrix = np.clip(values, -1.5, 1.5) + np.sign(values) * 4 * np.tanh(beyond / 4)
    return squashed
