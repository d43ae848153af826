"""A chart's data and geometry. `plot.html.jinja` draws it as SVG that stretches to any width."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from mlpserve.charts.axis import Axis
from mlpserve.features.encoded import Matrix

# Overlapping dots darken only if they are in different SVG paths, so a scatter uses several.
_SCATTER_PATHS = 8
_FEW_DOTS = 150  # A scatter of at most this many points gets larger dots.

Tone = Literal["main", "second", "ink", "guide", "bad"]  # Each is a colour class in page.css.


@dataclass(frozen=True)
class Marker:
    """A circle that is drawn on one point of a series."""

    tooltip: str
    hollow: bool = False


@dataclass(frozen=True)
class Series:
    """The points `x`, `y`, drawn as a scatter, a line or a filled polygon."""

    shape: Literal["dots", "line", "area"]
    tone: Tone
    x: Matrix
    y: Matrix
    label: str = ""  # A series with a label is listed in the legend.
    pale: bool = False  # A pale line is also dashed.
    markers: Sequence[Marker] = ()  # There are none, or one for each point.


@dataclass(frozen=True)
class Chart:
    VIEW_BOX: ClassVar = 1000  # Paths are drawn in a square of this side.

    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    @classmethod
    def of(cls, title: str, caption: str, x: str, y: str, series: Sequence[Series]) -> Self:
        """Make a chart whose axes, titled `x` and `y`, span its series."""
        axes = Axis.over(x, *(s.x for s in series)), Axis.over(y, *(s.y for s in series))
        return cls(title, caption, *axes, series)

    def paths(self) -> Iterator[tuple[str, str]]:
        """Yield the CSS classes and the `d` attribute of each SVG path."""
        for series in self.series:
            finite = self._positions(series)[np.isfinite(series.x) & np.isfinite(series.y)]
            points = [f"{x} {y}" for x, y in np.rint(finite * self.VIEW_BOX).astype(int)]
            classes = f"{series.shape} {series.tone}" + " pale" * series.pale
            if series.shape == "dots":
                classes += " few" * (len(points) <= _FEW_DOTS)
                for start in range(min(len(points), _SCATTER_PATHS)):
                    yield classes, "".join(f"M{point}h0" for point in points[start::_SCATTER_PATHS])
            elif points:
                yield classes, f"M{'L'.join(points)}h0"

    def markers(self, series: Series) -> Iterator[tuple[Marker, list[float]]]:
        """Pair each marker of a series with its position, in percent."""
        return zip(series.markers, (100 * self._positions(series)).round(2).tolist(), strict=False)

    def _positions(self, series: Series) -> Matrix:
        """Return `[points, 2]`: the distances from the left and from the top, from 0 to 1."""
        return np.column_stack([self.x.fraction(series.x), 1 - self.y.fraction(series.y)])
