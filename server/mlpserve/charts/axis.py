"""A chart's axis: where each value lies along it, and its ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mlpserve.features.encoded import Matrix

_TICKS = 4
_EXPONENT_FROM = 1e15


@dataclass(frozen=True)
class Axis:
    title: str
    low: float  # On a log axis, `low` and `high` are base-10 logarithms.
    high: float
    log: bool = False
    whole: bool = False  # Only whole numbers get a tick.

    @classmethod
    def over(cls, title: str, *values: Matrix, log: bool = False, whole: bool = False) -> Self:
        """Make an axis that spans the finite values, with a margin at each end."""
        joined = np.concatenate(values)
        joined = joined[np.isfinite(joined)]
        joined = np.log10(joined) if log else joined
        low, high = (float(joined.min()), float(joined.max())) if len(joined) else (0.0, 0.0)
        margin = max((high - low) * 0.04, abs(high) * 1e-13) if high > low else abs(high) / 10 or 1
        return cls(title, low - margin, high + margin, log, whole)

    def fraction(self, values: Matrix) -> Matrix:
        """Return how far along the axis each value lies, from 0 to 1."""
        return ((np.log10(values) if self.log else values) - self.low) / (self.high - self.low)

    @property
    def heading(self) -> str:
        origin = self._origin
        return f"{self.title}, counted from {origin:,.15g}" if origin else self.title

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each tick's position, in percent, and its label."""
        values = self._log_ticks() if self.log else self._even_ticks()
        shown = values if self.log else np.round((values - self._origin) / self._step) * self._step
        positions = np.round(self.fraction(values) * 100, 2).tolist()
        return list(zip(positions, _labels(shown.tolist()), strict=True))

    @property
    def _step(self) -> float:
        least = (self.high - self.low) / (_TICKS + 2)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        return max(step, 1) if self.whole else step

    @property
    def _origin(self) -> float:
        """The offset to subtract from labels that would differ only in their last digits, or 0."""
        # An exponent or leading zeros leave a label room for fewer digits.
        crowded = max(-self.low, self.high) >= _EXPONENT_FROM or self._step < 1e-5
        steps = 20 if crowded else 10_000
        if self.log or abs(self.low) < steps * self._step:
            return 0
        unit = 10.0 ** math.ceil(math.log10(self._step * 10))
        return round(self.low / unit) * unit

    def _even_ticks(self) -> Matrix:
        step = self._step
        steps = np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return steps.astype(np.float64) * step

    def _log_ticks(self) -> Matrix:
        if self.high - self.low < 1:  # Less than a decade may hold no 1, 2 or 5 tick.
            return Axis("", 10**self.low, 10**self.high)._even_ticks()
        powers = np.arange(math.floor(self.low), math.ceil(self.high) + 1)
        factors = [1, 2, 5] if self.high - self.low < 2.2 else [1]
        values = np.outer(10.0**powers, factors).ravel()
        inside: Matrix = values[(self.fraction(values) >= 0) & (self.fraction(values) <= 1)]
        return inside[:: math.ceil(len(inside) / 7)]


def _labels(values: Sequence[float]) -> list[str]:
    largest = max(map(abs, values), default=0)
    units = ((_EXPONENT_FROM, ""), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e4, "k"))
    size, unit = next(((size, unit) for size, unit in units if largest >= size), (1, ""))
    size = {"k": 1e3, "": 1}.get(unit, size)
    smallest = min((abs(value) for value in values if value), default=size)
    if smallest < size / 100 and unit:  # The ticks of a log axis share no unit.
        return [f"{value:.6g}" for value in values]
    return [f"{value / size:.6g}{unit}" if value else "0" for value in values]
