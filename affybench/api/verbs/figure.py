"""``figure``: draw the figures of the report for a journal."""

from collections.abc import Iterable
from dataclasses import replace
from typing import overload

lazy import pandas as pd
lazy from matplotlib.figure import Figure

from affybench.api.declaration import declare_verb
from affybench.model.arguments import to_list
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError, validate_names
from affybench.model.interface import format_option
from affybench.options.declaration import Option, reject_unused_options
from affybench.options.results import RESULTS, FigureOptions, SelectionOptions
from affybench.options.types import DisplayNames, Names, PathLike, ResultSources
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.outputs import OutputFile
lazy from affybench.api.result_loading import load_results, parse_display_names
lazy from affybench.model.results import DatasetResult
lazy from affybench.render.charts.dataset import build_dataset_charts
lazy from affybench.render.charts.export import (
    FIGURE_FORMATS,
    MAX_PANELS,
    compose_figure,
    save_figure,
)
lazy from affybench.render.charts.figures import FIGURES
lazy from affybench.render.charts.specification import Chart, Dimension
lazy from affybench.render.charts.styles import assign_styles
lazy from affybench.render.pages.report import order_methods
lazy from affybench.results.verdict import compute_verdicts

FIGURE_LACKS_METHODS = DiagnosticType(
    "figure_lacks_methods",
    Severity.WARNING,
    "{figure} on {dataset} has no data for {methods:list}.",
)
FIGURE_NOT_SELECTED = DiagnosticType(
    "figure_not_selected",
    Severity.ERROR,
    "{@figure} is required to draw.",
    "Choose from {available:list30}.",
)
FIGURE_WITHOUT_DATA = DiagnosticType(
    "figure_without_data",
    Severity.ERROR,
    "{figure} has no data for these methods and data sets.",
    "These figures have: {available:list30}.",
)
SELECTION_WITHOUT_DATA = DiagnosticType(
    "selection_without_data",
    Severity.ERROR,
    "there are no data in {figures:list} for {names:list}.",
    "Change {option:option}.",
)
TOO_MANY_PANELS = DiagnosticType(
    "too_many_panels", Severity.ERROR, "that is {count} panels, and a figure holds {limit}."
)
INVALID_WIDTH = DiagnosticType(
    "invalid_width",
    Severity.ERROR,
    '{@width} must be {names:list}, or 50 to 300 millimetres, not "{width}".',
)

_WIDTHS_MM = {"single": 85.0, "one-and-a-half": 120.0, "double": 178.0}
_DEFAULT_DPI = 600

type Panel = tuple[DatasetResult, Chart]


@overload
def figure(*results: ResultSources, dataset: Names | None = None) -> pd.DataFrame: ...
@overload
def figure(
    *results: ResultSources,
    figure: Names,
    out: PathLike | None = None,
    dataset: Names | None = None,
    methods: Names | None = None,
    names: DisplayNames = (),
    width: str | float | None = None,
    columns: int | None = None,
    x_limits: tuple[float, float] | None = None,
    y_limits: tuple[float, float] | None = None,
    dpi: int | None = None,
) -> Figure: ...
@declare_verb(
    SelectionOptions,
    FigureOptions,
    results=RESULTS,
    figure=Option(
        "The figures to draw, each with a lettered panel for each data set. Omit it to list them.",
        "ID",
        is_repeatable=True,
    ),
    out=Option("The .pdf, .svg or .png file to write.", "FILE"),
    dataset=Option(
        "The data sets to draw. Default: all that have the figure.", "NAME", is_repeatable=True
    ),
)
def figure(
    *results: ResultSources,
    figure: Names | None = None,
    out: PathLike | None = None,
    dataset: Names | None = None,
    methods: Names | None = None,
    names: DisplayNames = (),
    width: str | float | None = None,
    columns: int | None = None,
    x_limits: tuple[float, float] | None = None,
    y_limits: tuple[float, float] | None = None,
    dpi: int | None = None,
) -> Figure | pd.DataFrame:
    """Export figures of the report as PDF, SVG or PNG at a journal's width, or list them.

    {parameters}

    Returns
    -------
    matplotlib.figure.Figure
        Or, with no ``figure``, a table of each choice's ``dataset``, ``figure`` and ``title``.

    Examples
    --------
    >>> scores = affybench.run("sim-hgu95a", methods=["rma", "mas5"], quick=True)
    >>> drawn = affybench.figure(scores, figure=["roc_all", "roc_fc2"], out="roc.pdf")
    >>> len(drawn.axes)
    2
    """
    options = FigureOptions(
        width=width, columns=columns, x_limits=x_limits, y_limits=y_limits, dpi=dpi
    )
    loaded = load_results(results)
    datasets = {each.name: each for each in loaded.datasets}
    selection = SelectionOptions(
        datasets=tuple(validate_names("data set", to_list(dataset), datasets)),
        methods=tuple(validate_names("method", to_list(methods), loaded.methods)),
        names=parse_display_names(names, [*loaded.methods, *datasets]),
    )
    styles = assign_styles(selection.methods or order_methods(loaded, compute_verdicts(loaded)))
    available = [
        (datasets[name], chart)
        for name in selection.datasets or datasets
        for chart in build_dataset_charts(loaded, datasets[name], styles).values()
    ]
    ids = validate_names("figure", to_list(figure), (each.plot.id for each in FIGURES))
    if not ids:
        if out or options.find_set_options() or selection.find_set_options("methods", "names"):
            raise InputError(FIGURE_NOT_SELECTED(available=_list_figure_ids(available)))
        rows = [(each.name, chart.plot.id, chart.plot.title) for each, chart in available]
        return pd.DataFrame(rows, columns=["dataset", "figure", "title"])

    if out is None:
        reject_unused_options(options.find_set_options("dpi"), f"without {format_option('out')}.")
    output = (
        None
        if out is None
        else OutputFile.validate(out, suffixes=[f".{each}" for each in FIGURE_FORMATS])
    )
    charts = [
        _customise_chart(panel, selection, options)
        for panel in _select_panels(available, ids, selection)
    ]
    default_width = "single" if len(charts) == 1 else "double"
    width_mm = _parse_width(default_width if width is None else width)
    drawing = compose_figure(charts, width_mm=width_mm, columns=columns)
    if output:
        save_figure(drawing, output.path, dpi or _DEFAULT_DPI)
    return drawing


def _list_figure_ids(panels: Iterable[Panel]) -> list[str]:
    return list(dict.fromkeys(chart.plot.id for _, chart in panels))


def _select_panels(
    available: list[Panel], ids: list[str], selection: SelectionOptions
) -> list[Panel]:
    """Return the panels of the figures ``ids``. Whatever was requested by name must be drawn."""
    panels = [(each, chart) for id in ids for each, chart in available if chart.plot.id == id]
    for id in ids:
        if id not in _list_figure_ids(panels):
            raise InputError(FIGURE_WITHOUT_DATA(figure=id, available=_list_figure_ids(available)))
    drawn_datasets = {dataset.name for dataset, _ in panels}
    drawn_methods = {series.name for _, chart in panels for series in chart.series}
    for option, names, drawn in (
        ("dataset", selection.datasets, drawn_datasets),
        ("methods", selection.methods, drawn_methods),
    ):
        if missing := [name for name in names if name not in drawn]:
            raise InputError(SELECTION_WITHOUT_DATA(figures=ids, names=missing, option=option))
    if len(panels) > MAX_PANELS:
        raise InputError(TOO_MANY_PANELS(count=len(panels), limit=MAX_PANELS))
    for dataset, chart in panels:
        drawn = {series.name for series in chart.series}
        # A series with no name belongs to the data set, so the chart needs no method.
        if "" not in drawn and (
            missing := [name for name in selection.methods if name not in drawn]
        ):
            emit_diagnostic(
                FIGURE_LACKS_METHODS(figure=chart.plot.id, dataset=dataset.name, methods=missing)
            )
    return panels


def _customise_chart(panel: Panel, selection: SelectionOptions, options: FigureOptions) -> Chart:
    """Apply the display names, the choice of methods and the axis limits."""
    (dataset, chart), names, has_selection = panel, selection.names, bool(selection.methods)
    series = [
        replace(
            each,
            name=names.get(each.name, each.name),
            label=names.get(each.label, each.label),
            # A control that is requested by name must fit the axes like any other method.
            affects_limits=each.affects_limits or has_selection,
        )
        for each in chart.series
        # Published points describe the whole field, and would crowd a selection.
        if not (has_selection and each.name and each.style.method_index is None)
    ]
    title = f"{chart.plot.title}, {names.get(dataset.name, dataset.name)}"
    plot = replace(chart.plot, title=f"{title} (simulated)" if dataset.simulated else title)
    limits: dict[Dimension, tuple[float, float] | None] = {
        "x": options.x_limits,
        "y": options.y_limits,
    }
    return replace(
        chart,
        plot=plot,
        series=series,
        limits={axis: ends for axis, ends in limits.items() if ends is not None},
    )


def _parse_width(width: str | float) -> float:
    try:
        width_mm = _WIDTHS_MM.get(str(width)) or float(str(width).removesuffix("mm"))
    except ValueError:
        width_mm = 0
    if not 50 <= width_mm <= 300:
        raise InputError(INVALID_WIDTH(names=_WIDTHS_MM, width=width))
    return width_mm
