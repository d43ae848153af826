"""The default model's embedding: each column passes through a few learned piecewise-linear curves.

A column is first given its piecewise-linear encoding, `clip((x - knot) / spacing, 0, 1)` for each
knot, and a curve is a weighted sum of those terms. Numbers, categories and missing-value flags
therefore share the same few graph nodes. A curve is flat beyond its outer knots, so an extreme
input cannot give an extreme prediction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpserve.features.encoded import UNSEEN, Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.networks.encoding import MISSING_LEVEL, Floats, take

ops = keras.ops

_RARE_ROWS = 10  # A level with this many rows learns half as fast as a common one.
_MIN_SPACING = 2e-3  # Knots any closer, relative to their size, would magnify float32's rounding.


@dataclass(frozen=True)
class Basis:
    """The basis functions of one column's curves, as values at its knots."""

    column: int
    knots: Matrix  # [knots], ascending
    initial: Matrix  # [knots, 2]; the first two curves start as this, and the others as zero
    functions: Matrix  # [knots, functions]; a curve learns a coefficient for each
    numeric: bool  # The functions are cosines of rising frequency, and otherwise level indicators.

    @property
    def linear_terms(self) -> Matrix:
        """Return the column's terms in a linear model, `[knots, terms]`."""
        return self.knots[:, None] if self.numeric else self.functions


def number_basis(column: int, values: Matrix, segments: int) -> Basis:
    """Return a cosine basis for robustly scaled `values`. Curves start as the value and rank."""
    distinct, counts = np.unique(values, return_counts=True)
    squashed = _squash(distinct)
    rank = (np.cumsum(counts) - counts / 2) / len(values)
    # Knots are spaced mostly by rank, and partly by value so that a sparse tail gets some too.
    position = 3 * rank + squashed / (np.ptp(squashed) or 1)
    chosen = np.arange(len(distinct))
    if len(distinct) > segments + 1:
        wanted = np.linspace(position[0], position[-1], segments + 1)
        chosen = np.unique(np.interp(wanted, position, chosen).round().astype(int))
    kept = [distinct[0]]
    for knot in distinct[chosen[1:]]:
        if knot - kept[-1] > _MIN_SPACING * max(abs(knot), 0.01):
            kept.append(knot)
    knots = np.array(kept if len(kept) > 1 else [kept[0], kept[0] + max(abs(kept[0]), 1)])
    along = np.linspace(0, 1, len(knots))
    cosines = np.cos(np.pi * np.outer(along, np.arange(1, len(knots))))
    table = np.column_stack([_squash(knots), 3 * along - 1.5, cosines])
    # An extra knot, one range out on each side, extrapolates the slope of the outer quarter.
    span = np.ptp(np.quantile(values, [0.01, 0.99])) or np.ptp(knots)
    span = max(span, 10 * _MIN_SPACING * np.abs(knots).max())
    inner = np.array([np.interp(knots[[0, -1]] + [span / 4, -span / 4], knots, c) for c in table.T])
    before, after = table[[0, -1]] + 4 * (table[[0, -1]] - inner.T)
    table = np.vstack([before, table, after])
    knots = np.concatenate([[knots[0] - span], knots, [knots[-1] + span]])
    return Basis(column, knots, table[:, :2], table[:, 2:], numeric=True)


def category_bases(column: int, codes: Matrix, max_levels: int) -> list[Basis]:
    """Return bases of level indicators, centred so that an unseen level gets the average."""
    levels, counts = np.unique(codes, return_counts=True)
    bases = []
    for at in range(0, len(levels), max_levels):
        own, rows = levels[at : at + max_levels], counts[at : at + max_levels]
        between = np.arange(max(own[0] - 1, 0), min(own[-1] + 1, levels[-1]) + 1)
        knots = np.unique([MISSING_LEVEL, UNSEEN, 0, *between])
        indicators = (knots[:, None] == own) - rows / len(codes)
        indicators[~np.isin(knots, levels)] = 0
        indicators *= rows / (rows + _RARE_ROWS)
        bases.append(Basis(column, knots, np.zeros((len(knots), 2)), indicators, numeric=False))
    return bases


class Embedding:
    """All bases, padded to one size so that their curves are one batched matrix product.

    A curve is its initial shape times a scale, plus a weighted sum of its basis functions. `scales`
    is `[members, bases, curves, 1]`, and `coefficients` is `[members, bases, curves, functions]`.
    """

    def __init__(self, bases: Sequence[Basis], curves: int) -> None:
        self.bases, self._columns = bases, [basis.column for basis in bases]
        max_knots = max(len(basis.knots) for basis in bases)
        counts = [basis.functions.shape[1] for basis in bases]
        self.shape = len(bases), curves, max(counts)  # of one member's coefficients
        self.parameters = curves * sum(counts)  # in one member, without the padding
        self.encoded_width, self.width = len(bases) * max_knots, len(bases) * curves
        self.numeric = np.array([basis.numeric for basis in bases])[:, None, None]
        # The encoding's first term is always 1, and its weight is a curve's value at its first
        # knot. Each later weight is the curve's step from one knot to the next.
        self._offset = np.full((len(bases), 1, max_knots), -1, np.float32)
        self._slope = np.zeros_like(self._offset)
        self._steps = np.zeros((len(bases), max(counts), max_knots), np.float32)
        self._initial = np.zeros((len(bases), curves, max_knots), np.float32)
        for at, basis in enumerate(bases):
            knots, count = basis.functions.shape
            self._slope[at, 0, 1:knots] = 1 / np.diff(basis.knots)
            self._offset[at, 0, 1:knots] = basis.knots[:-1] / np.diff(basis.knots)
            self._steps[at, :count, :knots] = np.diff(basis.functions, axis=0, prepend=0).T
            self._initial[at, :2, :knots] = np.diff(basis.initial, axis=0, prepend=0).T

    def forward(self, scales: Any, coefficients: Any, inputs: Any) -> Any:
        """Embed `[1 or members, rows, columns]` as `[members, rows, width]`, for training."""
        values = tf.gather(tf.transpose(inputs, [0, 2, 1]), self._columns, axis=1)[:, :, None]
        slope, offset = self._slope.swapaxes(1, 2), self._offset.swapaxes(1, 2)
        encoded = tf.clip_by_value(values * slope - offset, 0, 1)
        steps = scales * self._initial + tf.einsum("mces,csr->mcer", coefficients, self._steps)
        flat = tf.reshape(steps @ encoded, [coefficients.shape[0], self.width, -1])
        return tf.transpose(flat, [0, 2, 1])

    def encode(self, inputs: Any) -> Any:
        """Encode `[rows, columns]` as `[1, bases, rows, knots]`, in Keras layers for export."""
        shape = (1, len(self.bases), -1, 1)
        values = ops.reshape(ops.transpose(take(inputs, self._columns)), shape)
        return ops.clip(ops.subtract(ops.multiply(values, self._slope), self._offset), 0.0, 1.0)

    def sum_curves(self, encoded: Any, curves: Sequence[Matrix], head: Floats) -> Any:
        """Sum one curve for each basis, given at its knots, and multiply by `head`, `[outputs]`."""
        steps = np.zeros((len(curves), self._offset.shape[-1], 1), np.float32)
        for own, curve in zip(steps, curves, strict=True):
            own[: len(curve), 0] = np.diff(curve, prepend=0)
        return ops.sum(batched_dense(encoded, steps * head, "line"), axis=(0, 1))

    def to_keras(self, scales: Floats, coefficients: Floats, encoded: Any) -> Any:
        """Map the result of `encode` to `[1, members, rows, width]`, in Keras layers."""
        members, bases, curves, _ = coefficients.shape
        steps = (scales * self._initial + coefficients @ self._steps).transpose(1, 3, 0, 2)
        values = batched_dense(encoded, steps.reshape(bases, -1, members * curves), "curves")
        by_member = ops.transpose(ops.reshape(values, (bases, -1, members, curves)), (2, 1, 0, 3))
        return ops.reshape(by_member, (1, members, -1, self.width))


def batched_dense(values: Any, kernels: Floats, name: str) -> Any:
    """Apply a Keras layer that multiplies `[1, n, rows, inputs]` by `[n, inputs, units]`.

    Keras runs this equation, unlike the one without the leading 1, as a plain matrix product.
    """
    shape, equation = (len(kernels), None, kernels.shape[2]), "abcd,abde->abce"
    layer = keras.layers.EinsumDense(equation, shape, kernel_initializer="zeros", name=name)
    result = layer(values)
    layer.set_weights([kernels[None]])
    return result


def _squash(values: Matrix) -> Matrix:
    """Clip softly: values within ±1.5 are unchanged, and others grow logarithmically to about 5."""
    excess = np.log1p(np.maximum(np.abs(values) - 1.5, 0))
    return np.asarray(np.clip(values, -1.5, 1.5) + np.sign(values) * 4 * np.tanh(excess / 4))
