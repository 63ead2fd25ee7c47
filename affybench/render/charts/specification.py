"""The chart specification: a ``Chart`` is a declared ``Plot`` with its ``Series`` of data.

Its marks, scales, legend and label positions are computed here, for both back ends.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import numpy as np
lazy from scipy.optimize import isotonic_regression

from affybench.model.types import Bools, Floats
from affybench.render.charts.layers import Curve, Layer, Line, Mark
from affybench.render.charts.scales import CHARACTER_WIDTH, Axis, Scale
from affybench.render.charts.styles import DARK_GREY, ColourScale, SeriesStyle

type Dimension = Literal["x", "y"]

_GUIDE_STYLE = SeriesStyle(DARK_GREY, dashes=(5, 4))
# Candidate directions. None is vertical, since such a leader line resembles an error bar.
_ANGLES = np.radians([0, 180, 30, -30, 150, -150, 60, -60, 120, -120])
# Lengths in em.
_DISTANCES = (0.7, 1.5, 2.4, 3.4, 4.6, 6, 8)
_POINT_RADIUS, _HALF_HEIGHT, _LINE_HEIGHT, _COLUMN_OFFSET = 0.45, 0.58, 1.08, 1.8
# The cost of 1 em² of overlap, in em of distance from the point.
_OVERLAP_COST = 50


@dataclass(frozen=True)
class Plot:
    """The declaration of a chart, independent of the data."""

    id: str
    title: str
    caption: str
    x: Axis
    y: Axis
    layers: tuple[Layer, ...] = (Line(),)
    _: KW_ONLY
    layout: Literal["overlay", "panels", "rows"] = "overlay"
    """All series on one pair of axes, a panel for each, or a row for each.

    Series i of a chart of rows lies at y = i, and ``y.ticks`` names it.
    """
    has_diagonal: bool = False
    """Whether y = x is a guide, in addition to those of the axes."""
    guide_label: str = "ideal"
    """The guides' entry in the legend. If empty, they have none."""
    label_placement: Literal["nearest", "column"] = "nearest"
    """Each series' label at the nearest free position, or all in a column to the right."""
    colour_scale: ColourScale | None = None
    """Required by a ``Raster`` layer."""
    size: tuple[int, int] = (400, 270)
    """The width and height of an overlay on a page, in pixels."""


@dataclass(frozen=True, eq=False)
class Series:
    """The data of one method, one array or one group of points."""

    curve: Curve
    style: SeriesStyle = SeriesStyle()  # noqa: RUF009
    name: str = ""
    _: KW_ONLY
    layers: tuple[Layer, ...] = ()
    """Overrides the layers of the plot."""
    label: str = ""
    """Text to draw beside its last point: its name, or an abbreviation."""
    is_flagged: bool = False
    is_collapsed: bool = False
    """Whether a page hides its row until the reader expands the chart."""
    affects_limits: bool = True


@dataclass(frozen=True, eq=False)
class Chart:
    """Everything that a back end draws. The first of ``series`` is drawn in front."""

    plot: Plot
    series: Sequence[Series]
    _: KW_ONLY
    simulated: bool = False
    legend: Mapping[str, Mark] = frozendict()
    """Legend entries in addition to those of the layers."""
    limits: Mapping[Dimension, tuple[float, float]] = frozendict()
    """Limits set by the user. Points beyond them are omitted, and not drawn on the edge."""

    @cached_property
    def marks(self) -> dict[Series, list[Mark]]:
        """The marks of each series, from back to front."""
        return {series: self._create_marks(series) for series in self.series}

    def _create_marks(self, series: Series) -> list[Mark]:
        marks = [
            mark
            for layer in series.layers or self.plot.layers
            for mark in layer.create_marks(series.curve, layer.style or series.style)
        ]
        return [self._apply_limits(mark) for mark in marks] if self.limits else marks

    def _apply_limits(self, mark: Mark) -> Mark:
        if mark.kind not in ("scatter", "symbols"):
            return mark
        is_inside: Bools = np.ones(mark.x.shape, dtype=np.bool_)
        for dimension, (low, high) in self.limits.items():
            values = mark.x if dimension == "x" else mark.y
            is_inside &= (low <= values) & (values <= high)
        return mark._replace(x=mark.x[is_inside], y=mark.y[is_inside])

    def create_guides(self, x: Scale, y: Scale) -> list[Mark]:
        """Return the dashed reference lines, across the whole of the scales ``x`` and ``y``."""
        lines = [
            *(((value, value), y.ends) for value in self.plot.x.guides),
            *((x.ends, (value, value)) for value in self.plot.y.guides),
            *([(x.ends, x.ends)] if self.plot.has_diagonal else []),
        ]
        return [
            Mark("line", np.array(xs), np.array(ys), _GUIDE_STYLE, 0.5, label=self.plot.guide_label)
            for xs, ys in lines
        ]

    def list_legend_series(self) -> list[Series]:
        """Return the methods that only the legend identifies: those with no label or panel."""
        return [
            series
            for series in self.series
            if self.plot.layout == "overlay"
            and series.style.method_index is not None
            and not series.label
        ]

    def create_legend(self) -> dict[str, Mark]:
        """Return an example of each labelled mark. One that all methods share is black."""
        legend = dict(self.legend)
        for series in self.series:
            for mark in self.marks[series]:
                if mark.label and mark.label not in legend:
                    is_shared = series.style.method_index is not None and (
                        mark.style.colour == series.style.colour
                    )
                    colour = "#000" if is_shared else mark.style.colour
                    legend[mark.label] = mark._replace(style=mark.style._replace(colour=colour))
        legend |= {mark.label: mark for mark in self.create_guides(Scale(0, 1), Scale(0, 1))}
        return {label: mark for label, mark in legend.items() if label}

    def create_scale(self, dimension: Dimension, visible: Sequence[Series] | None = None) -> Scale:
        """Return the scale that fits the ``visible`` series. Default: all of them."""
        axis = self.plot.x if dimension == "x" else self.plot.y
        if dimension in self.limits:
            return Scale(*self.limits[dimension], axis)
        low, high = self._compute_range(dimension, visible or self.series)
        low, high = min([low, *axis.guides]), max([high, *axis.guides])
        fixed_low, fixed_high = axis.limits
        if fixed_low is not None:
            low = fixed_low
        scale = Scale(low, high, axis)
        start, end = scale.transform([low, high])
        padding = axis.padding * (end - start) if high - low > 1e-6 else 0.5
        low, high = scale.invert_transform([start - padding, end + padding]).tolist()
        return Scale(
            low if fixed_low is None else fixed_low,
            high if fixed_high is None else fixed_high,
            axis,
        )

    def create_panel_scales(self) -> list[tuple[Scale, Scale]]:
        """Return the x and y scale of each series' panel."""
        x, y = self.create_scale("x"), self.create_scale("y")
        return [
            (
                x if x.axis.is_shared else self.create_scale("x", [series]),
                y if y.axis.is_shared else self.create_scale("y", [series]),
            )
            for series in self.series
        ]

    def _compute_range(
        self, dimension: Dimension, visible: Sequence[Series]
    ) -> tuple[float, float]:
        included = [series for series in visible if series.affects_limits] or visible
        is_panels = self.plot.layout == "panels"
        groups = [[series] for series in included] if is_panels else [included]
        extents = [self._collect_extent(dimension, group) for group in groups]
        ranges = np.array([(each.min(), each.max()) for each in extents if each.size])
        if not ranges.size:
            return 1, 1
        # Panels share their limits, so one outlying panel must not compress all the others.
        median_low, median_high = np.median(ranges, axis=0)
        tolerance = 0.35 * (median_high - median_low)
        return (
            float(max(ranges.min(), median_low - tolerance)),
            float(min(ranges.max(), median_high + tolerance)),
        )

    def _collect_extent(self, dimension: Dimension, group: Sequence[Series]) -> Floats:
        index = "xy".index(dimension)
        extents = [
            layer.get_extent(series.curve)[index]
            for series in group
            for layer in series.layers or self.plot.layers
        ]
        values = np.concatenate(extents, axis=None)
        return np.compress(np.isfinite(values), values)


@dataclass(frozen=True)
class Label:
    """The position of a label, in em from the top left corner of the axes."""

    position: Floats
    alignment: Literal["middle", "start"]
    leader: Floats | None
    """The two ends of its leader line, shape (2, 2). None if it is adjacent to its point."""


def abbreviate_name(name: str, head_length: int, tail_length: int) -> str:
    """Replace all but the head and tail of ``name`` by an ellipsis, if that shortens it."""
    if len(name) <= head_length + tail_length + 1:
        return name
    return f"{name[:head_length]}…{name[len(name) - tail_length :]}"


def place_labels(chart: Chart, x: Scale, y: Scale, size: Floats) -> dict[Series, Label]:
    """Place the label of each series that has one, in axes of ``size`` (width, height) em."""
    anchors = {
        series: np.array([x.normalise(mark.x[-1]), 1 - y.normalise(mark.y[-1])]) * size
        for series in chart.series
        if series.label and (mark := chart.marks[series][-1]).x.size
    }
    if not anchors:
        return {}
    points = np.array(list(anchors.values()))
    if chart.plot.label_placement == "column":
        labels = _place_in_column(points, size)
    else:
        labels = _place_nearest(points, [series.label for series in anchors], size)
    return dict(zip(anchors, labels, strict=True))


def _place_nearest(points: Floats, texts: list[str], size: Floats) -> Iterator[Label]:
    """Greedily take the nearest position that overlaps no point, earlier label or edge."""
    directions = np.tile(np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), (len(_DISTANCES), 1))
    distances = np.repeat(_DISTANCES, len(_ANGLES))
    offsets = directions * distances[:, None]
    outward = np.column_stack([np.sign(directions[:, 0].round(6)), directions[:, 1]])
    centres, half_sizes = points, np.full_like(points, _POINT_RADIUS)
    for point, text in zip(points, texts, strict=True):
        half_size = np.array([CHARACTER_WIDTH / 2 * len(text), _HALF_HEIGHT])
        candidates = point + offsets + half_size * outward
        gaps = abs(candidates[:, None] - centres)
        overlap = np.maximum(half_size + half_sizes - gaps, 0).prod(axis=2).sum(axis=1)
        overflow = np.maximum(abs(candidates - size / 2) + half_size - size / 2, 0).sum(axis=1)
        best = int(np.argmin(_OVERLAP_COST * (overlap + overflow) + distances))
        centres = np.vstack([centres, candidates[best]])
        half_sizes = np.vstack([half_sizes, half_size])
        leader = np.array([point, point + offsets[best]]) if distances[best] > 1 else None
        yield Label(candidates[best], "middle", leader)


def _place_in_column(points: Floats, size: Floats) -> Iterator[Label]:
    """Stack the labels to the right of ``points``, in order and with the least displacement."""
    order = np.argsort(points[:, 1])
    offsets = _LINE_HEIGHT * np.arange(len(points))
    fitted = isotonic_regression(points[order, 1] - offsets).x
    heights = np.empty(len(points))
    heights[order] = fitted.clip(0.5, size[1] - 0.5 - offsets[-1]) + offsets
    for point, height in zip(points, heights, strict=True):
        position = np.array([point[0] + _COLUMN_OFFSET, height])
        yield Label(position, "start", np.array([point, position - [0.2, 0]]))
