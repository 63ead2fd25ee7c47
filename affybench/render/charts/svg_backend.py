"""The back end for pages: charts as inline SVG, styled by ``reports/style.css``.

A report has about 400 panels, for which Matplotlib's SVG is too slow and too large.
Lengths are in pixels, and all text is escaped.
"""

import base64
import io
from dataclasses import dataclass
from functools import cache

import numpy as np
from markupsafe import Markup, escape
lazy from PIL import Image

from affybench.model.diagnostics import format_count
from affybench.model.types import Bools, Floats, Ints
from affybench.render.charts.layers import Mark
from affybench.render.charts.scales import CHARACTER_WIDTH, Scale, format_number
from affybench.render.charts.specification import Chart, Label, Series, place_labels
from affybench.render.charts.styles import ColourScale, SeriesStyle

_PANEL_SIZE = (260, 205)
_MIN_MARGIN_LEFT, _MARGIN_BOTTOM, _MARGIN_RIGHT, _MARGIN_TOP = 52, 40, 14, 8
_COLOUR_BAR_MARGIN = 54
_FONT_SIZE, _LABEL_FONT_SIZE = 12, 11
# The narrowest that the axis of a row becomes, in em.
_ROW_LENGTH = 15
_LINE_WIDTH, _MARKER_SIZE = 1.7, 6
# The vertices of the polygonal markers, relative to their centre, for a radius of 1.
_MARKER_VERTICES = {
    "s": [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    "^": [(0, -1.2), (1.1, 0.8), (-1.1, 0.8)],
    "v": [(0, 1.2), (1.1, -0.8), (-1.1, -0.8)],
    "D": [(0, -1.25), (1.25, 0), (0, 1.25), (-1.25, 0)],
}
# Shorter lines are not worth simplifying.
_MIN_SIMPLIFIED_POINTS = 50
_MISSING_RGB = b"\xdd\xdd\xdd"


@dataclass(frozen=True)
class _Viewport:
    """The area inside the axes. Its origin is the top left corner."""

    x: Scale
    y: Scale
    width: int
    height: int
    colour_scale: ColourScale | None = None
    margin_left: int = 0

    def project(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Convert data coordinates to pixels."""
        return self.x.normalise(x) * self.width, (1 - self.y.normalise(y)) * self.height

    def project_clamped(self, mark: Mark) -> tuple[Floats, Floats]:
        """Convert the points of ``mark`` to pixels inside the viewport, omitting NaN."""
        x, y = self.project(mark.x, mark.y)
        is_known = ~np.isnan(x + y)
        return x[is_known].clip(0, self.width), y[is_known].clip(0, self.height)


_SAMPLE_VIEWPORT = _Viewport(Scale(0, 1), Scale(0, 1), 26, 12)


def render_chart(chart: Chart) -> Markup:
    """Return ``chart`` and its legend as HTML."""
    renderers = {"overlay": _render_overlay, "panels": _render_panels, "rows": _render_rows}
    return Markup(renderers[chart.plot.layout](chart) + _render_legend(chart))


@cache
def render_line_sample(style: SeriesStyle) -> Markup:
    """Return a short line in ``style``, to put beside the name of a method."""
    return Markup(_render_sample(Mark("line", np.empty(0), np.empty(0), style)))


def _render_sample(mark: Mark) -> str:
    centre = np.array([0.5])
    if mark.kind == "line":
        sample = mark._replace(x=np.array([0, 1]), y=centre.repeat(2))
    elif mark.kind == "boxes":
        sample = mark._replace(x=centre, y=np.array([[0.1], [0.9]]), size=0.5)
    else:
        sample = mark._replace(kind="symbols", x=centre, y=centre, size=1.1)
    return f'<svg class="sample" aria-hidden="true">{_render_mark(sample, _SAMPLE_VIEWPORT)}</svg>'


def _render_legend(chart: Chart) -> str:
    entries = [
        f"<span{_format_switch(series)}>"
        f"{render_line_sample(series.style)}{escape(series.name)}</span>"
        for series in chart.list_legend_series()
    ] + [
        f"<span>{_render_sample(mark)}{escape(label)}</span>"
        for label, mark in chart.create_legend().items()
    ]
    return f'<div class="legend">{"".join(entries)}</div>' if entries else ""


def _format_switch(series: Series) -> str:
    """Return the attribute by which the page's script finds the elements of a method."""
    index = series.style.method_index
    return "" if index is None else f' data-method="{index}"'


def _render_overlay(chart: Chart) -> str:
    x, y = chart.create_scale("x"), chart.create_scale("y")
    viewport = _create_viewport(chart, x, y, chart.plot.size)
    size = np.array([viewport.width, viewport.height]) / _LABEL_FONT_SIZE
    labels = place_labels(chart, x, y, size)
    elements = [_render_axes(chart, viewport)]
    for series in reversed(chart.series):
        switch = _format_switch(series)
        tooltip = f"<title>{escape(series.name)}</title>" if series.name and not switch else ""
        marks = _render_marks(chart.marks[series], viewport)
        label = _render_label(series, labels[series]) if series in labels else ""
        content = tooltip + marks + label
        elements.append(f"<g{switch}>{content}</g>" if switch or tooltip else content)
    return _render_root(viewport, chart.plot.size, chart.plot.title, "".join(elements))


def _render_panels(chart: Chart) -> str:
    panels = []
    previous_scales = None
    for series, scales in zip(chart.series, chart.create_panel_scales(), strict=True):
        if scales != previous_scales:
            viewport = _create_viewport(chart, *scales, _PANEL_SIZE)
            axes, previous_scales = _render_axes(chart, viewport), scales
        content = axes + _render_marks(chart.marks[series], viewport)
        svg = _render_root(viewport, _PANEL_SIZE, f"{chart.plot.title}: {series.name}", content)
        panels.append(f"<div{_format_switch(series)}>{escape(series.name)}{svg}</div>")
    return f'<div class="panels">{"".join(panels)}</div>'


def _create_viewport(chart: Chart, x: Scale, y: Scale, size: tuple[int, int]) -> _Viewport:
    """Subtract the margins from ``size``. The left one grows to fit the longest tick label."""
    height = size[1] - _MARGIN_BOTTOM - _MARGIN_TOP
    ticks = y.compute_ticks(height / _FONT_SIZE, is_vertical=True)
    tick_width = max(map(len, ticks.values()), default=0) * CHARACTER_WIDTH * _LABEL_FONT_SIZE
    left = max(_MIN_MARGIN_LEFT, round(tick_width + 2 * _FONT_SIZE))
    right = _MARGIN_RIGHT + (_COLOUR_BAR_MARGIN if chart.plot.colour_scale else 0)
    return _Viewport(x, y, size[0] - left - right, height, chart.plot.colour_scale, left)


def _render_root(viewport: _Viewport, size: tuple[int, int], title: str, content: str) -> str:
    view_box = f"{-viewport.margin_left} {-_MARGIN_TOP} {size[0]} {size[1]}"
    attributes = f'viewBox="{view_box}" role="img" aria-label="{escape(title)}"'
    return f'<svg class="plot" {attributes}>{content}</svg>'


def _render_marks(marks: list[Mark], viewport: _Viewport) -> str:
    return "".join(_render_mark(mark, viewport) for mark in marks)


def _render_axes(chart: Chart, viewport: _Viewport) -> str:
    """Return the grid, the axes with their ticks and labels, the guides and any colour bar."""
    x, y, width, height = viewport.x, viewport.y, viewport.width, viewport.height
    grid, x_ticks, y_ticks = [], [], []
    for value, text in x.compute_ticks(width / _FONT_SIZE).items():
        position = x.normalise(value) * width
        grid.append(f"M{position:.1f} 0V{height}")
        x_ticks.append(f'<text x="{position:.1f}" y="{height + 12}">{escape(text)}</text>')
    for value, text in y.compute_ticks(height / _FONT_SIZE, is_vertical=True).items():
        position = (1 - y.normalise(value)) * height
        grid.append(f"M0 {position:.1f}H{width}")
        y_ticks.append(f'<text x="-5" y="{position:.1f}">{escape(text)}</text>')
    rotation = f"translate({8 - viewport.margin_left} {height / 2})rotate(-90)"
    return (
        f'<path class="grid" d="{"".join(grid)}"/><path class="frame" d="M0 0V{height}H{width}"/>'
        f'<g class="x-ticks">{"".join(x_ticks)}</g><g class="y-ticks">{"".join(y_ticks)}</g>'
        f'<text x="{width / 2}" y="{height + 30}">{escape(x.label)}</text>'
        f'<text transform="{rotation}">{escape(y.label)}</text>'
        + _render_marks(chart.create_guides(x, y), viewport)
        + (_render_colour_bar(viewport.colour_scale, viewport) if viewport.colour_scale else "")
    )


def _render_colour_bar(scale: ColourScale, viewport: _Viewport) -> str:
    edges = np.array([0, 1])
    gradient = Mark("raster", edges, edges, values=np.linspace(scale.low, scale.high, 64)[:, None])
    bar = _render_mark(gradient, _Viewport(Scale(0, 1), Scale(0, 1), 9, viewport.height, scale))
    ticks = "".join(
        f'<text x="13" y="{index * viewport.height / 2}">{format_number(value, ".2g")}</text>'
        for index, value in enumerate([scale.high, (scale.low + scale.high) / 2, scale.low])
    )
    return f'<g class="colour-bar" transform="translate({viewport.width + 6})">{bar}{ticks}</g>'


def _render_label(series: Series, label: Label) -> str:
    x, y = label.position * _LABEL_FONT_SIZE
    classes = "label" + " start" * (label.alignment == "start") + " flagged" * series.is_flagged
    text = f'<text class="{classes}" x="{x:.1f}" y="{y:.1f}">{escape(series.label)}</text>'
    if label.leader is None:
        return text
    ends = " ".join(f"{value:.1f}" for value in label.leader.ravel() * _LABEL_FONT_SIZE)
    return f'<path class="leader" d="M{ends}"/>{text}'


def _render_rows(chart: Chart) -> str:
    """Return a row of HTML for each series, with its name, its marks and its value.

    Positions are percentages, so the rows fit any width without scaling their text. If some rows
    are collapsed, a rug plot of all the values comes first.
    """
    scale = chart.create_scale("x")
    guides = "".join(
        f'<line class="guide" x1="{position}" x2="{position}" y2="100%"/>'
        for position in _format_positions(scale, np.array(scale.axis.guides))
    )
    visible: list[str] = []
    collapsed: list[str] = []
    values = []
    names = chart.plot.y.ticks or {}
    for row, series in enumerate(chart.series):
        marks = chart.marks[series]
        values.append(float(marks[-1].x[-1]))
        content = guides + "".join(_render_row_mark(mark, scale) for mark in marks)
        (collapsed if series.is_collapsed else visible).append(
            f"<p{' class="flagged"' * series.is_flagged}>"
            f'<span title="{escape(series.name)}">{escape(names[row])}</span>'
            f'<svg aria-hidden="true" color="{series.style.colour}">{content}</svg>'
            f"<span>{escape(scale.axis.format_value(values[-1]))}</span></p>"
        )
    axis = _render_axis_row(
        "".join(
            f'<text x="{scale.normalise(value):.1%}" y="75%">{escape(text)}</text>'
            for value, text in scale.compute_ticks(_ROW_LENGTH).items()
        )
    )
    if not collapsed:
        return f'<div class="rows">{"".join(visible)}{axis}</div>'
    rug = "".join(
        f'<line class="rug" x1="{position}" x2="{position}" y1="15%" y2="85%"/>'
        for position in dict.fromkeys(_format_positions(scale, np.array(values)))
    )
    heading = f"All {format_count(len(values), chart.plot.y.label.lower())}"
    return (
        f'<div class="rows">{_render_axis_row(guides + rug, heading)}{"".join(visible)}{axis}'
        f"<details><summary>The other {len(collapsed)}</summary>"
        f"{''.join(collapsed)}{axis}</details></div>"
    )


def _render_axis_row(content: str, heading: str = "") -> str:
    svg = f'<svg aria-hidden="true">{content}</svg>'
    return f'<p class="axis"><span>{escape(heading)}</span>{svg}<span></span></p>'


def _render_row_mark(mark: Mark, scale: Scale) -> str:
    """Return a single point as a circle, or a horizontal line."""
    positions = _format_positions(scale, mark.x)
    if mark.kind == "symbols":
        return f'<circle cx="{positions[0]}" cy="50%" r="{mark.size * _MARKER_SIZE / 2:g}"/>'
    return (
        f'<line x1="{positions[0]}" x2="{positions[-1]}" y1="50%" y2="50%" '
        f'stroke-width="{mark.size * _LINE_WIDTH / _FONT_SIZE:.2f}em"{_format_opacity(mark)}/>'
    )


def _format_positions(scale: Scale, values: Floats) -> list[str]:
    return [f"{position:.1%}" for position in scale.normalise(values).tolist()]


def _render_mark(mark: Mark, viewport: _Viewport) -> str:
    """Return the SVG elements of ``mark``."""
    match mark.kind:
        case "line":
            return _render_line(mark, viewport)
        case "scatter":
            return _render_scatter(mark, viewport)
        case "symbols":
            outline = _format_marker(mark.style.marker, mark.size * _MARKER_SIZE / 2)
            centres = zip(*viewport.project_clamped(mark), strict=True)
            return _render_shape("".join(f"M{x:.1f} {y:.1f}{outline}" for x, y in centres), mark)
        case "boxes":
            return _render_boxes(mark, viewport)
        case "raster":
            return _render_raster(mark, viewport)


def _format_opacity(mark: Mark) -> str:
    return f' opacity="{mark.opacity}"' if mark.opacity < 1 else ""


def _render_shape(path: str, mark: Mark) -> str:
    paint = "fill" if mark.style.is_filled else 'fill="none" stroke'
    return f'<path d="{path}" {paint}="{mark.style.colour}"{_format_opacity(mark)}/>'


@cache
def _format_marker(marker: str, radius: float) -> str:
    """Return the path commands that outline ``marker`` around the current point."""
    if marker == "o":
        arc = f"a{radius:.1f} {radius:.1f} 0 1 0"
        return f"m{-radius:.1f} 0{arc} {2 * radius:.1f} 0{arc} {-2 * radius:.1f} 0"
    steps = np.diff([(0, 0), *_MARKER_VERTICES[marker]], axis=0) * radius
    return "m" + " ".join(f"{step:.1f}" for step in steps.ravel()) + "z"


def _render_boxes(mark: Mark, viewport: _Viewport) -> str:
    lefts, spans = viewport.project(mark.x - mark.size / 2, mark.y)
    width = mark.size / (viewport.x.high - viewport.x.low) * viewport.width
    boxes = zip(lefts, *spans.clip(0, viewport.height), strict=True)
    path = "".join(f"M{x:.2f} {y:.1f}V{top:.1f}h{width:.2f}V{y:.1f}" for x, y, top in boxes)
    return _render_shape(path, mark)


def _render_line(mark: Mark, viewport: _Viewport) -> str:
    x, y = viewport.project(mark.x, mark.y)
    if x.size >= _MIN_SIMPLIFIED_POINTS:
        is_vertex = _find_vertices(x, y)
        x, y = x[is_vertex], y[is_vertex]
    is_finite = np.isfinite(x + y)
    is_joined = np.append(False, is_finite[:-1])[is_finite]
    x, y = x[is_finite], y[is_finite]
    points = zip(is_joined.tolist(), x.round(1).tolist(), y.round(1).tolist(), strict=True)
    path = "".join(f"{'L' if joined else 'M'}{x:g} {y:g}" for joined, x, y in points)
    width = mark.size * _LINE_WIDTH
    stroke = f'stroke="{mark.style.colour}" stroke-width="{width:.2g}"'
    if dashes := " ".join(f"{length * width:.1f}" for length in mark.style.dashes):
        stroke += f' stroke-dasharray="{dashes}"'
    line = f'<path class="line" d="{path}" {stroke}{_format_opacity(mark)}/>'
    if ((x < -1) | (x > viewport.width + 1) | (y < -1) | (y > viewport.height + 1)).any():
        # A nested svg element clips its content.
        return f'<svg width="{viewport.width}" height="{viewport.height}">{line}</svg>'
    return line


def _find_vertices(x: Floats, y: Floats) -> Bools:
    """Return False for each point that lies midway between its two neighbours."""
    with np.errstate(invalid="ignore"):
        is_midpoint = np.hypot(np.diff(x, 2), np.diff(y, 2)) < 1e-4
    return np.concatenate([[True], ~is_midpoint, [True]])


def _render_scatter(mark: Mark, viewport: _Viewport) -> str:
    """Round the points to pixels, and draw a pixel once, twice or three times by its count."""
    x, y = (values.round().astype(np.int64) for values in viewport.project_clamped(mark))
    # An unused column keeps a run of pixels from continuing into the next row.
    stride = viewport.width + 2
    pixels, counts = np.unique(y * stride + x, return_counts=True)
    stroke = f'stroke="{mark.style.colour}" stroke-width="{mark.size * _MARKER_SIZE:.1f}"'
    return "".join(
        f'<path class="dots" d="{_encode_runs(selected, stride)}" {stroke}{_format_opacity(mark)}/>'
        for min_count in (1, 3, 10)
        if (selected := pixels[counts >= min_count]).size
    )


def _encode_runs(pixels: Ints, stride: int) -> str:
    """Run-length encode sorted pixel indices as a path with one stroke for each run."""
    breaks = np.flatnonzero(np.diff(pixels) > 1)
    starts, ends = pixels[np.append(0, breaks + 1)], pixels[np.append(breaks, -1)]
    previous = np.append(0, ends[:-1])
    moves = [starts % stride - previous % stride, starts // stride - previous // stride]
    runs = np.column_stack([*moves, ends - starts])
    return "m%d %dh%d" * len(runs) % tuple(runs.ravel().tolist())


def _render_raster(mark: Mark, viewport: _Viewport) -> str:
    assert mark.values is not None
    assert viewport.colour_scale is not None
    x, y = viewport.project(mark.x, mark.y)
    values = mark.values[:: 1 if y[0] < y[1] else -1, :: 1 if x[0] < x[1] else -1]
    return (
        f'<image x="{x.min():.1f}" y="{y.min():.1f}" width="{np.ptp(x):.1f}" '
        f'height="{np.ptp(y):.1f}" preserveAspectRatio="none" '
        f'href="{encode_image(values, viewport.colour_scale)}"/>'
    )


def encode_image(values: Floats, scale: ColourScale, level_count: int = 255) -> str:
    """Return the data URL of a PNG of ``values`` in ``level_count`` colours. NaN is grey."""
    fractions = ((values - scale.low) / (scale.high - scale.low)).clip(0, 1)
    levels = np.nan_to_num(np.round(fractions * (level_count - 1)), nan=level_count)
    image = Image.fromarray(levels.astype(np.uint8))
    palette = scale.compute_colours(np.linspace(scale.low, scale.high, level_count))
    image.putpalette(palette.tobytes() + _MISSING_RGB)
    stream = io.BytesIO()
    image.save(stream, "png")
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
