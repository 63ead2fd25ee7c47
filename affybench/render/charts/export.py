"""Export charts as image files: a figure of lettered panels, or a correlation heatmap."""

import math
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase
from textwrap import fill

import numpy as np
from matplotlib.figure import Figure, FigureBase

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.types import Bools, Floats
from affybench.render.charts.layers import Mark, Raster
from affybench.render.charts.matplotlib_backend import Panel, create_legend_handle, use_style
from affybench.render.charts.scales import CHARACTER_WIDTH, Axis
from affybench.render.charts.specification import Chart, Plot, Series, abbreviate_name
from affybench.render.charts.styles import DARK_GREY, ColourScale
from affybench.render.escaping import replace_control_characters
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.paths import write_atomically

FIGURE_TOO_TALL = DiagnosticType(
    "figure_too_tall",
    Severity.WARNING,
    "The figure is {height_mm:.0f} mm tall, which exceeds a page ({page_height_mm} mm).",
    "Select fewer figures, data sets or methods, or increase {@columns}.",
)

MAX_PANELS = len(ascii_lowercase)
_FONT_SIZE = 8
_MM_PER_INCH = 25.4
_PAGE_HEIGHT_MM = 240
# Lengths in inches.
_EM = _FONT_SIZE / 72
_MIN_CHART_WIDTH, _MIN_PANEL_WIDTH = 2.2, 1.4
# Dates are omitted so that exports are reproducible.
_METADATA: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
    "png": {},
}
FIGURE_FORMATS = tuple(_METADATA)
# With more arrays than this, only the flagged ones are named.
_MAX_NAMED_ARRAYS = 100


def compose_figure(charts: list[Chart], *, width_mm: float, columns: int | None = None) -> Figure:
    """Draw ``charts`` in a grid. Their titles are shown only if there are several."""
    width = width_mm / _MM_PER_INCH
    if columns is None:
        has_panels = any(chart.plot.layout == "panels" for chart in charts)
        # Three columns would leave too little width for the labels of points.
        max_columns = 1 if has_panels else min(int(width / _MIN_CHART_WIDTH), 2)
        columns = _count_columns(len(charts), max_columns)
    columns = min(columns, len(charts))
    chart_width = width / columns
    row_heights = [
        max(_compute_height(chart, chart_width) for chart in charts[start : start + columns])
        for start in range(0, len(charts), columns)
    ]
    legend = _merge_legends(charts)
    entry_width = (4.2 + 0.55 * max(map(len, legend), default=0)) * _EM
    legend_columns = _count_columns(len(legend), int(width / entry_width))
    height = sum(row_heights) + math.ceil(len(legend) / legend_columns) * 1.4 * _EM
    if (height_mm := height * _MM_PER_INCH) > _PAGE_HEIGHT_MM:
        emit_diagnostic(FIGURE_TOO_TALL(height_mm=height_mm, page_height_mm=_PAGE_HEIGHT_MM))
    with use_style(_FONT_SIZE):
        figure = Figure((width, height), layout="constrained")
        grid = figure.add_gridspec(len(row_heights), columns, height_ratios=row_heights)
        panels = []
        for index, chart in enumerate(charts):
            subfigure = figure.add_subfigure(grid[divmod(index, columns)], frameon=False)
            if chart.plot.layout == "panels":
                panels += _draw_panels(subfigure, chart, chart_width)
            else:
                panels.append(_draw_overlay(subfigure, chart))
            if len(charts) > 1:
                line_length = int(chart_width / _EM / CHARACTER_WIDTH)
                heading = fill(f"({ascii_lowercase[index]}) {chart.plot.title}", line_length)
                subfigure.suptitle(heading, x=0.02, ha="left", size=_FONT_SIZE)
            elif chart.simulated:
                note = "simulated data"
                subfigure.suptitle(note, x=0.99, ha="right", color=DARK_GREY, size="small")
        if legend:
            _draw_legend(figure, legend, legend_columns)
        # Ticks and labels depend on the size that the layout gives each panel.
        figure.draw_without_rendering()
        for panel in panels:
            panel.update_ticks()
            panel.draw_labels()
    return figure


def save_figure(figure: Figure, path: Path, dpi: int) -> None:
    """Write ``figure`` atomically, in the format that the suffix of ``path`` names."""
    file_format = path.suffix[1:].lower()
    with use_style(_FONT_SIZE), write_atomically(path, follow_symlinks=True) as temporary_path:
        metadata = _METADATA.get(file_format)
        figure.savefig(temporary_path, format=file_format, dpi=dpi, metadata=metadata)


def _draw_overlay(figure: FigureBase, chart: Chart) -> Panel:
    """Draw all the series of ``chart`` on one new pair of axes."""
    panel = Panel(figure.add_subplot(), chart, chart.create_scale("x"), chart.create_scale("y"))
    panel.draw_series(chart.series)
    return panel


def _draw_panels(figure: FigureBase, chart: Chart, width: float) -> list[Panel]:
    count, columns = len(chart.series), _count_panel_columns(chart, width)
    grid = figure.add_gridspec(math.ceil(count / columns), columns)
    panels = []
    for index, (x, y) in enumerate(chart.create_panel_scales()):
        series, axes = chart.series[index], figure.add_subplot(grid[divmod(index, columns)])
        panels.append(Panel(axes, chart, x, y))
        panels[-1].draw_series([series])
        axes.set(xlabel="", ylabel="")
        axes.set_title(series.name, size=_FONT_SIZE)
        axes.tick_params(
            labelleft=not y.axis.is_shared or index % columns == 0,
            labelbottom=not x.axis.is_shared or index + columns >= count,
        )
    figure.supxlabel(panels[0].x.label, size=_FONT_SIZE)
    figure.supylabel(panels[0].y.label, size=_FONT_SIZE)
    return panels


def _count_columns(item_count: int, max_columns: int) -> int:
    """Return the fewest columns that need no more rows than ``max_columns`` do."""
    return math.ceil(item_count / math.ceil(item_count / max(max_columns, 1))) if item_count else 1


def _count_panel_columns(chart: Chart, width: float) -> int:
    return _count_columns(len(chart.series), int(width / _MIN_PANEL_WIDTH))


def _compute_height(chart: Chart, width: float) -> float:
    if chart.plot.layout != "panels":
        return min(0.8 * width, 4.2) + 0.25
    columns = _count_panel_columns(chart, width)
    return math.ceil(len(chart.series) / columns) * min(0.85 * width / columns, 3) + 0.45


def _merge_legends(charts: list[Chart]) -> dict[str, Mark]:
    """Return the methods' lines, then the other entries, lettered unless every chart has them."""
    legend = {
        series.name: Mark("line", np.empty(0), np.empty(0), series.style)
        for chart in charts
        for series in chart.list_legend_series()
    }
    letters: dict[str, list[str]] = {}
    marks: dict[str, Mark] = {}
    for letter, chart in zip(ascii_lowercase, charts, strict=False):
        for label, mark in chart.create_legend().items():
            letters.setdefault(label, []).append(letter)
            marks[label] = mark
    for label, mark in marks.items():
        suffix = f" ({', '.join(letters[label])})" if len(letters[label]) < len(charts) else ""
        legend[label + suffix] = mark
    return legend


def _draw_legend(figure: Figure, entries: dict[str, Mark], columns: int) -> None:
    legend = figure.legend(
        [create_legend_handle(mark) for mark in entries.values()],
        ["placeholder"] * len(entries),
        loc="outside lower center",
        ncols=columns,
        fontsize=0.9 * _FONT_SIZE,
        handlelength=2.8,
        columnspacing=1,
    )
    # Set afterwards, because Matplotlib may drop a label that starts with "_".
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set_text(label)


def write_heatmap(out: Path, arrays: list[str], correlations: Floats, flagged: Bools) -> None:
    """Write ``correlations`` to the image file ``out``, and highlight the ``flagged`` arrays."""
    chart = _build_heatmap_chart(arrays, correlations, flagged)
    label_length = max(map(len, (chart.plot.x.ticks or {}).values()), default=0)
    inches = 3.5 + 0.11 * min(len(arrays), _MAX_NAMED_ARRAYS) + 0.06 * label_length
    with use_style(9):
        figure = Figure((inches + 0.9, inches), layout="constrained")
        _draw_overlay(figure, chart).axes.set_title(chart.plot.title)
    save_figure(figure, out, dpi=150)


def _build_heatmap_chart(arrays: list[str], correlations: Floats, flagged: Bools) -> Chart:
    values = np.where(np.eye(len(arrays), dtype=bool), np.nan, correlations)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
    edges = (-0.5, len(arrays) - 0.5)
    axis = Axis(
        limits=edges,
        ticks={
            index: "▶ " * bool(flagged[index])
            + abbreviate_name(replace_control_characters(arrays[index]), 12, 17)
            for index in np.flatnonzero(flagged | (len(arrays) <= _MAX_NAMED_ARRAYS)).tolist()
        },
        keeps_all_ticks=True,
        flagged_ticks=tuple(np.flatnonzero(flagged).tolist()),
    )
    title = "Correlation between arrays" + "; ▶ is unlike all the others" * bool(flagged.any())
    scale = ColourScale(("#000000", "#ffffff"), low, high, "Pearson correlation of log₂ values")
    y_axis = replace(axis, is_reversed=True)
    plot = Plot("correlations", title, "", axis, y_axis, (Raster(),), colour_scale=scale)
    return Chart(plot, [Series({"x": np.array(edges), "y": np.array(edges), "values": values})])
