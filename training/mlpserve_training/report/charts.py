"""The geometry of a chart. `plot.html.jinja` draws it as SVG that stretches to any width."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from mlpserve.charts.axis import Axis
from mlpserve.features.encoded import Matrix

SIDE = 1000  # marks are drawn in a square of this side

# Dots of one path do not darken where they overlap, so a cloud is dealt into several paths.
_LAYERS = 8
_FEW_DOTS = 150

Tone = Literal["main", "second", "ink", "guide"]


@dataclass(frozen=True)
class Series:
    """Points `x`, `y`. An `area` is the polygon that they outline."""

    shape: Literal["dots", "line", "area"]
    tone: Tone
    x: Matrix
    y: Matrix
    label: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    @classmethod
    def of(cls, title: str, caption: str, x: str, y: str, series: Sequence[Series]) -> Self:
        """A chart whose axes just hold its series."""
        across, up = Axis.over(x, *(s.x for s in series)), Axis.over(y, *(s.y for s in series))
        return cls(title, caption, across, up, series)

    @property
    def paths(self) -> list[tuple[str, str]]:
        """Each path's CSS classes and its data."""
        found = []
        for series in self.series:
            drawn = np.isfinite(series.x) & np.isfinite(series.y)
            shares = self.x.share(series.x[drawn]), 1 - self.y.share(series.y[drawn])
            points = [f"{x} {y}" for x, y in np.rint(np.column_stack(shares) * SIDE).astype(int)]
            classes = f"{series.shape} {series.tone}"
            if series.shape != "dots":
                found.append((classes, f"M{'L'.join(points)}h0" if points else ""))
                continue
            classes += " few" if len(points) <= _FEW_DOTS else ""
            layers = (points[at::_LAYERS] for at in range(_LAYERS))
            found += [(classes, "".join(f"M{point}h0" for point in layer)) for layer in layers]
        return [(classes, data) for classes, data in found if data]


def band(x: Matrix, lower: Matrix, upper: Matrix, label: str = "") -> Series:
    return Series("area", "main", np.r_[x, x[::-1]], np.r_[lower, upper[::-1]], label)
