"""The default model's embedding: each column passes through a few learned, piecewise-linear curves.

A curve is a sum of ramps, `clip((x - knot) / gap, 0, 1)`, so numbers, categories and gaps all
take the same few nodes in the graph. Beyond its last knot a curve is flat, which is what
keeps a wild input from giving a wild answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpserve.features.encoded import UNSEEN, Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.networks.encoding import MISSING_LEVEL, Floats, take

ops = keras.ops

# A level with this many rows moves half as freely as a common one.
_RARE_ROWS = 10
# Closer knots, relative to their size, would magnify float32's rounding.
_LEAST_GAP = 2e-3


@dataclass(frozen=True)
class Shapes:
    """What the curves of one column are made of, as values at its knots."""

    column: int
    knots: Matrix  # [knots], rising
    start: Matrix  # [knots, 2]; the first two curves start as this, and the others as zero
    shapes: Matrix  # [knots, shapes]; a curve adds a learned amount of each
    waves: bool  # whether later shapes are finer

    @property
    def linear(self) -> Matrix:
        """`[knots, terms]`: the column's terms in a linear model."""
        return self.knots[:, None] if self.waves else self.shapes


def number_shapes(column: int, values: Matrix, pieces: int) -> Shapes:
    """For robustly scaled `values`: curves start as the value and its rank, and add waves."""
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
    along = np.linspace(0, 1, len(knots))
    waves = np.cos(np.pi * np.outer(along, np.arange(1, len(knots))))
    table = np.column_stack([_squash(knots), 3 * along - 1.5, waves])
    # One more knot on each side carries on the trend of the outer quarter of the range.
    reach = np.ptp(np.quantile(values, [0.01, 0.99])) or np.ptp(knots)
    reach = max(reach, 10 * _LEAST_GAP * np.abs(knots).max())
    inner = np.array(
        [np.interp(knots[[0, -1]] + [reach / 4, -reach / 4], knots, c) for c in table.T]
    )
    before, after = table[[0, -1]] + 4 * (table[[0, -1]] - inner.T)
    table = np.vstack([before, table, after])
    knots = np.concatenate([[knots[0] - reach], knots, [knots[-1] + reach]])
    return Shapes(column, knots, table[:, :2], table[:, 2:], waves=True)


def category_shapes(column: int, codes: Matrix, at_once: int) -> list[Shapes]:
    """One shape for each level, centred so that an unseen level's zero is the average level."""
    levels, counts = np.unique(codes, return_counts=True)
    found = []
    for at in range(0, len(levels), at_once):
        own, rows = levels[at : at + at_once], counts[at : at + at_once]
        between = np.arange(max(own[0] - 1, 0), min(own[-1] + 1, levels[-1]) + 1)
        knots = np.unique([MISSING_LEVEL, UNSEEN, 0, *between])
        shapes = (knots[:, None] == own) - rows / len(codes)
        shapes[~np.isin(knots, levels)] = 0
        shapes *= rows / (rows + _RARE_ROWS)
        found.append(Shapes(column, knots, np.zeros((len(knots), 2)), shapes, waves=False))
    return found


class Curves:
    """Columns' shapes, padded to one size so that all their curves are one batched product.

    A curve is its start times a gate, `[members, columns, curves, 1]`, plus amounts of its shapes.
    """

    def __init__(self, columns: Sequence[Shapes], each: int) -> None:
        self.columns = columns
        self._sources = [column.column for column in columns]
        ramps = max(len(column.knots) for column in columns)
        shapes = max(column.shapes.shape[1] for column in columns)
        self.size = len(columns), each, shapes  # of one member's amounts
        self.ramps = len(columns) * ramps
        self.width = len(columns) * each
        self.count = sum(each * column.shapes.shape[1] for column in columns)  # without padding
        self.waves = np.array([column.waves for column in columns])[:, None, None]
        # A first ramp that is always 1 holds a curve's value at its first knot.
        self._low = np.full((len(columns), 1, ramps), -1, np.float32)
        self._slope = np.zeros_like(self._low)
        self._rises = np.zeros((len(columns), shapes, ramps), np.float32)
        self._start = np.zeros((len(columns), each, ramps), np.float32)
        for at, column in enumerate(columns):
            knots, count = column.shapes.shape
            self._slope[at, 0, 1:knots] = 1 / np.diff(column.knots)
            self._low[at, 0, 1:knots] = column.knots[:-1] / np.diff(column.knots)
            self._rises[at, :count, :knots] = np.diff(column.shapes, axis=0, prepend=0).T
            self._start[at, :2, :knots] = np.diff(column.start, axis=0, prepend=0).T

    def forward(self, gates: Any, amounts: Any, inputs: Any) -> Any:
        """In training, where each member has its own rows: to `[members, rows, width]`."""
        values = tf.gather(tf.transpose(inputs, [0, 2, 1]), self._sources, axis=1)[:, :, None]
        slope, low = self._slope.swapaxes(1, 2), self._low.swapaxes(1, 2)
        ramps = tf.clip_by_value(values * slope - low, 0, 1)
        rises = gates * self._start + tf.einsum("mces,csr->mcer", amounts, self._rises)
        flat = tf.reshape(rises @ ramps, [amounts.shape[0], self.width, -1])
        return tf.transpose(flat, [0, 2, 1])

    def ramps_of(self, inputs: Any) -> Any:
        """As Keras layers: `[1, columns, rows, ramps]`, which all members share."""
        shape = (1, len(self._sources), -1, 1)
        values = ops.reshape(ops.transpose(take(inputs, self._sources)), shape)
        return ops.clip(ops.subtract(ops.multiply(values, self._slope), self._low), 0.0, 1.0)

    def summed(self, ramps: Any, curves: Sequence[Matrix], head: Floats) -> Any:
        """`[rows, outputs]`: the sum of a curve for each column, given at its knots, by `head`."""
        rises = np.zeros((len(curves), self._low.shape[-1], 1), np.float32)
        for own, curve in zip(rises, curves, strict=True):
            own[: len(curve), 0] = np.diff(curve, prepend=0)
        return ops.sum(side_by_side(ramps, rises * head, "line"), axis=(0, 1))

    def rebuild(self, gates: Floats, amounts: Floats, ramps: Any) -> Any:
        """As Keras layers, from `ramps_of` to `[1, members, rows, width]`."""
        members, columns, each, _ = amounts.shape
        rises = (gates * self._start + amounts @ self._rises).transpose(1, 3, 0, 2)
        curves = side_by_side(ramps, rises.reshape(columns, -1, members * each), "curves")
        apart = ops.transpose(ops.reshape(curves, (columns, -1, members, each)), (2, 1, 0, 3))
        return ops.reshape(apart, (1, members, -1, self.width))


def side_by_side(values: Any, kernels: Floats, name: str) -> Any:
    """A Keras layer that multiplies `[1, n, rows, inputs]` by `[n, inputs, units]`.

    Keras runs this equation, unlike the one without the leading 1, as a plain matrix product.
    """
    count, _, units = kernels.shape
    shape = (count, None, units)
    layer = keras.layers.EinsumDense(
        "abcd,abde->abce", shape, kernel_initializer="zeros", name=name
    )
    result = layer(values)
    layer.set_weights([kernels[None]])
    return result


def _squash(values: Matrix) -> Matrix:
    """Unchanged up to 1.5, and logarithmic beyond, up to about 5."""
    beyond = np.log1p(np.maximum(np.abs(values) - 1.5, 0))
    squashed: Matrix = np.clip(values, -1.5, 1.5) + np.sign(values) * 4 * np.tanh(beyond / 4)
    return squashed
