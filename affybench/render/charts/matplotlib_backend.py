"""The back end for papers: charts on Matplotlib axes."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedFormatter, FixedLocator

from affybench.model.types import Floats
from affybench.render.charts.layers import Mark
from affybench.render.charts.scales import Scale
from affybench.render.charts.specification import Chart, Series, place_labels
from affybench.render.charts.styles import (
    DARK_GREY,
    GRID_COLOUR,
    HIGHLIGHT_COLOUR,
    LIGHT_GREY,
    TEXT_COLOUR,
)

# Larger scatters are rasterised in vector formats.
_MAX_VECTOR_POINTS = 2000
_RC_PARAMS: dict[str, Any] = {
    # Users' names must not be parsed as formulas.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "affybench",
    "pdf.fonttype": 42,
    "text.color": TEXT_COLOUR,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.edgecolor": LIGHT_GREY,
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": GRID_COLOUR,
    "xtick.color": DARK_GREY,
    "ytick.color": DARK_GREY,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
}


def use_style(font_size: float) -> AbstractContextManager[None]:
    """Replace the user's rcParams by ours, with sizes in proportion to ``font_size`` (points)."""
    sizes = {
        "font.size": font_size,
        "lines.linewidth": font_size / 7,
        "lines.markersize": font_size / 2,
        "axes.linewidth": font_size / 14,
        "grid.linewidth": font_size / 14,
        "xtick.major.pad": font_size / 2,
        "ytick.major.pad": font_size / 2.5,
    }
    return matplotlib.style.context(["default", _RC_PARAMS | sizes])


@dataclass(frozen=True)
class Panel:
    """One pair of axes of a chart. Call ``draw_labels`` after the figure's layout is final."""

    axes: Axes
    chart: Chart
    x: Scale
    y: Scale

    def draw_series(self, visible: Sequence[Series]) -> None:
        """Draw the axes, the guides and the ``visible`` series."""
        for scale, set_scale in ((self.x, self.axes.set_xscale), (self.y, self.axes.set_yscale)):
            if scale.axis.transform != "linear":
                set_scale("function", functions=(scale.transform, scale.invert_transform))
        self.axes.set(xlim=self.x.ends, ylim=self.y.ends, xlabel=self.x.label, ylabel=self.y.label)
        self.update_ticks()
        for guide in self.chart.create_guides(self.x, self.y):
            self._draw_mark(guide)
        for series in reversed(visible):
            for mark in self.chart.marks[series]:
                self._draw_mark(mark, "" if mark.label else series.name)

    def update_ticks(self) -> None:
        """Set the ticks that fit the current size of the axes."""
        width, height = self._measure_size(rcParams["font.size"])
        for axis, scale, ticks, rotation in (
            (self.axes.xaxis, self.x, self.x.compute_ticks(width), 90),
            (self.axes.yaxis, self.y, self.y.compute_ticks(height, is_vertical=True), 0),
        ):
            axis.set_major_locator(FixedLocator(list(ticks)))
            axis.set_major_formatter(FixedFormatter(list(ticks.values())))
            if scale.axis.keeps_all_ticks:
                for value, text in zip(ticks, axis.get_ticklabels(), strict=True):
                    text.set(rotation=rotation, size=0.78 * rcParams["font.size"])
                    if value in scale.axis.flagged_ticks:
                        text.set(color=HIGHLIGHT_COLOUR, weight="bold")

    def draw_labels(self) -> None:
        """Draw the labels of the series, and their leader lines."""
        font_size = 0.85 * rcParams["font.size"]
        size = self._measure_size(font_size)
        options: dict[str, Any] = {"transform": self.axes.transAxes, "in_layout": False}
        for series, label in place_labels(self.chart, self.x, self.y, size).items():
            if label.leader is not None:
                xs, ys = (label.leader / size).T
                leader = Line2D(xs, 1 - ys, color=LIGHT_GREY, linewidth=font_size / 16, **options)
                self.axes.add_line(leader)
            x, y = label.position / size
            self.axes.text(x, 1 - y, series.label, **options).set(
                size=font_size,
                color=HIGHLIGHT_COLOUR if series.is_flagged else TEXT_COLOUR,
                horizontalalignment="left" if label.alignment == "start" else "center",
                verticalalignment="center_baseline",
            )

    def _measure_size(self, font_size: float) -> Floats:
        """Return the width and height of the axes, in em."""
        pixels_per_em = font_size * self.axes.figure.dpi / 72
        return np.array([length / pixels_per_em for length in self.axes.bbox.size])

    def _draw_mark(self, mark: Mark, name: str = "") -> None:
        if mark.kind == "raster":
            self._draw_raster(mark)
        elif mark.kind == "boxes":
            bottom, top = mark.y
            colour = mark.style.colour
            self.axes.bar(mark.x, top - bottom, mark.size, bottom, color=colour, alpha=mark.opacity)
        else:
            line = _create_line(mark)
            line.set(label=name or None, data=(mark.x, mark.y))
            if mark.kind != "line":
                x, y = self.x, self.y
                line.set_data(mark.x.clip(x.low, x.high), mark.y.clip(y.low, y.high))
                is_large = mark.x.size > _MAX_VECTOR_POINTS
                line.set(rasterized=is_large, clip_on=False, in_layout=False)
            self.axes.add_line(line)

    def _draw_raster(self, mark: Mark) -> None:
        scale = self.chart.plot.colour_scale
        assert mark.values is not None
        assert scale is not None
        image = self.axes.imshow(
            mark.values,
            LinearSegmentedColormap.from_list("", scale.colours),
            vmin=scale.low,
            vmax=scale.high,
            extent=(mark.x[0], mark.x[1], mark.y[0], mark.y[1]),
            origin="lower",
            aspect="equal" if np.array_equal(mark.x, mark.y) else "auto",
            interpolation="nearest",
        )
        self.axes.grid(False)
        self.axes.spines[:].set_visible(True)
        self.axes.figure.colorbar(image, shrink=0.6, label=scale.label)


def _create_line(mark: Mark) -> Line2D:
    """Return an artist with the style of ``mark``, and no data."""
    style = mark.style
    line = Line2D([], [], color=style.colour, alpha=mark.opacity)
    if mark.kind == "line":
        line.set(linewidth=mark.size * line.get_linewidth(), linestyle=(0, style.dashes))
    else:
        line.set(linestyle="", marker=style.marker, markersize=mark.size * line.get_markersize())
        line.set(**({"markeredgewidth": 0} if style.is_filled else {"fillstyle": "none"}))
    return line


def create_legend_handle(mark: Mark) -> Artist:
    """Return the artist that represents ``mark`` in a legend."""
    if mark.kind == "boxes":
        return Patch(color=mark.style.colour, alpha=mark.opacity, linewidth=0)
    line = _create_line(mark)
    line.set_markersize(rcParams["lines.markersize"])
    return line
