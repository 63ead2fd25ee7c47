"""Layers, which convert the named arrays of a curve to marks, the primitives of the back ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from affybench.model.types import Bools, Floats
from affybench.render.charts.styles import TEXT_COLOUR, SeriesStyle

type Curve = Mapping[str, NDArray[Any]]
type Coordinates = tuple[NDArray[Any], NDArray[Any]]


class Mark(NamedTuple):
    """A graphical primitive, in data coordinates.

    ======= ==============================================================================
    line    Joins the points. NaN starts a new segment.
    scatter Small dots, possibly many thousands. Those beyond the axes are drawn on the edge.
    symbols A ``marker`` at each point, also drawn on the edge if beyond the axes.
    boxes   Rectangles centred on ``x``. The two rows of ``y`` are their bottoms and tops.
    raster  The matrix ``values``. ``x`` and ``y`` are the outer edges of its columns and rows.
    ======= ==============================================================================
    """

    kind: Literal["line", "scatter", "symbols", "boxes", "raster"]
    x: NDArray[Any]
    y: NDArray[Any]
    style: SeriesStyle = SeriesStyle()
    size: float = 1.0
    """Relative to the default line width or marker size. For boxes, the width in units of x."""
    opacity: float = 1.0
    label: str = ""
    """Its entry in the legend, if it has one."""
    values: Floats | None = None


@dataclass(frozen=True)
class Layer(ABC):
    """Draws the arrays ``x`` and ``y`` of a curve. ``label`` is its entry in the legend."""

    label: str = ""
    x: str = "x"
    y: str = "y"
    _: KW_ONLY
    size: float = 1.0
    opacity: float = 1.0
    style: SeriesStyle | None = None
    """Overrides the style of the series."""

    def get_extent(self, curve: Curve) -> Coordinates:
        """Return the x and y values that the limits of the axes must include."""
        return curve[self.x], curve[self.y]

    @abstractmethod
    def create_marks(self, curve: Curve, style: SeriesStyle) -> list[Mark]:
        """Return the marks of ``curve``, from back to front."""


@dataclass(frozen=True, kw_only=True)
class Line(Layer):
    """A line, or one line for each row if ``y`` is a matrix."""

    marker_limit: int = 3
    """A single line of at most this many points also gets markers."""

    @override
    def create_marks(self, curve: Curve, style: SeriesStyle) -> list[Mark]:
        x, y = curve[self.x], curve[self.y]
        has_markers = y.ndim == 1 and x.size <= self.marker_limit
        if y.ndim == 2:
            x = np.tile(np.append(x, np.nan), len(y))
            y = np.column_stack([y, np.full(len(y), np.nan)]).ravel()
        line = Mark("line", x, y, style, self.size, self.opacity, self.label)
        return [line, Mark("symbols", x, y, style)] if has_markers else [line]


@dataclass(frozen=True, kw_only=True)
class Symbols(Layer):
    """A marker at each point."""

    where: Callable[[Curve], Bools] | None = None
    """Selects the points to draw. Default: all."""
    marker: str = ""
    """Overrides the marker of the style."""

    @override
    def get_extent(self, curve: Curve) -> Coordinates:
        return self._select_points(curve)

    @override
    def create_marks(self, curve: Curve, style: SeriesStyle) -> list[Mark]:
        x, y = self._select_points(curve)
        style = style._replace(marker=self.marker) if self.marker else style
        return [Mark("symbols", x, y, style, self.size, self.opacity, self.label)] if x.size else []

    def _select_points(self, curve: Curve) -> Coordinates:
        selection = self.where(curve) if self.where else slice(None)
        return curve[self.x][selection], curve[self.y][selection]


@dataclass(frozen=True, kw_only=True)
class Scatter(Symbols):
    """A dot at each point. Size and opacity decrease with the number of points."""

    trim: float = 0.0
    """The fraction of points at each end that the limits of the axes may exclude."""

    @override
    def get_extent(self, curve: Curve) -> Coordinates:
        x, y = self._select_points(curve)
        count = int(self.trim * x.size)
        return (np.sort(x)[count:-count], np.sort(y)[count:-count]) if count else (x, y)

    @override
    def create_marks(self, curve: Curve, style: SeriesStyle) -> list[Mark]:
        x, y = self._select_points(curve)
        if not x.size:
            return []
        size, opacity = min(max(2.1 / x.size**0.22, 0.3), 0.7), 0.8 if x.size < 300 else 0.45
        return [Mark("scatter", x, y, SeriesStyle(style.colour), size, opacity, self.label)]


class Estimate(Layer):
    """A point with error bars. ``x`` and ``y`` each hold a value and its interval's two ends."""

    @override
    def create_marks(self, curve: Curve, style: SeriesStyle) -> list[Mark]:
        x, y = curve[self.x], curve[self.y]
        point = Mark("symbols", x[:1], y[:1], style, 1.3)
        if np.isnan([x[1], y[1]]).all():
            return [point]
        bar_x = np.array([x[1], x[2], np.nan, x[0], x[0]])
        bar_y = np.array([y[0], y[0], np.nan, y[1], y[2]])
        return [Mark("line", bar_x, bar_y, style._replace(dashes=()), 0.6, 0.5, self.label), point]


class Boxes(Layer):
    """A box at x = 1, 2, … for each row of ``quantiles``: its 5, 25, 50, 75 and 95% quantiles."""

    @override
    def get_extent(self, curve: Curve) -> Coordinates:
        return np.array([0.5, len(curve["quantiles"]) + 0.5]), curve["quantiles"]

    @override
    def create_marks(self, curve: Curve, style: SeriesStyle) -> list[Mark]:
        quantiles = curve["quantiles"]
        x = np.arange(1.0, len(quantiles) + 1)
        # Gaps between hundreds of boxes would cause aliasing.
        width = 0.7 if len(quantiles) <= 100 else 1.0
        median_x = (x[:, None] + [-width / 2, width / 2, np.nan]).ravel()
        median_y = np.repeat(quantiles[:, 2], 3)
        return [
            Mark("boxes", x, quantiles[:, [0, 4]].T, style, width, 0.25, "middle 90%"),
            Mark("boxes", x, quantiles[:, [1, 3]].T, style, width, 0.8, "middle half"),
            Mark("line", median_x, median_y, SeriesStyle(TEXT_COLOUR), 0.6, label="median"),
        ]


class HorizontalBox(Layer):
    """One box at the height ``y``. ``x`` holds its 5, 25, 50, 75 and 95% quantiles."""

    @override
    def create_marks(self, curve: Curve, style: SeriesStyle) -> list[Mark]:
        x, y = curve[self.x], curve[self.y].repeat(2)
        return [
            Mark("line", x[::4], y, style, 0.6),
            Mark("line", x[1::2], y, style, 5, 0.4),
            Mark("symbols", x[2:3], y[:1], style),
        ]


class Histogram(Layer):
    """Bars of the counts ``y`` between the evenly spaced bin edges ``x``."""

    @override
    def create_marks(self, curve: Curve, style: SeriesStyle) -> list[Mark]:
        edges, counts = curve[self.x], curve[self.y]
        width = float(edges[1] - edges[0])
        spans = np.array([np.zeros(len(counts)), counts])
        return [
            Mark("boxes", edges[:-1] + width / 2, spans, style, width, self.opacity, self.label)
        ]


class Raster(Layer):
    """The matrix ``values`` in the plot's colour scale, between the outer edges ``x`` and ``y``."""

    @override
    def create_marks(self, curve: Curve, style: SeriesStyle) -> list[Mark]:
        return [Mark("raster", curve[self.x], curve[self.y], values=curve["values"])]
