"""The charts of one data set: the declared figures, bound to its stored results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from affybench.model.errors import create_unknown_name_error
from affybench.model.results import Assessment, BenchmarkResult, DatasetResult
from affybench.model.types import Floats
from affybench.render.charts.figures import CURVE_IDS, FIGURES, ReportFigure
from affybench.render.charts.layers import Curve, Line
from affybench.render.charts.scales import Axis
from affybench.render.charts.specification import Chart, Plot, Series
from affybench.render.charts.styles import GREY, LIGHT_GREY, SeriesStyle
from affybench.results.ranking import compute_score_interval, has_score


def build_dataset_charts(
    results: BenchmarkResult, dataset: DatasetResult, styles: Mapping[str, SeriesStyle]
) -> dict[str, Chart]:
    """Return a chart of the methods in ``styles`` for each figure id that has data."""
    for assessment in dataset.get_assessments().values():
        for id in assessment.curves.keys() - CURVE_IDS:
            raise create_unknown_name_error("figure", id, CURVE_IDS)
    charts: dict[str, Chart] = {}
    for figure in FIGURES:
        plot = figure.plot
        if plot.id in charts or (figure.kinds and dataset.kind not in figure.kinds):
            continue
        if series := _collect_series(figure, results, dataset, styles):
            if figure.scores:
                x, y = (results.metrics[id].label for id in figure.scores)
                plot = replace(plot, x=replace(plot.x, label=x), y=replace(plot.y, label=y))
            charts[plot.id] = Chart(plot, series, simulated=dataset.simulated)
    return charts


def _collect_series(
    figure: ReportFigure,
    results: BenchmarkResult,
    dataset: DatasetResult,
    styles: Mapping[str, SeriesStyle],
) -> list[Series]:
    if figure.plot.id in dataset.curves:
        return [Series(dataset.curves[figure.plot.id])]
    scored = dataset.get_assessments()
    methods = [(name, style, scored[name]) for name, style in styles.items() if name in scored]
    if figure.scores is None:
        return [
            # A control is wrong by design, so its curve may leave the axes.
            Series(curve, style, name, affects_limits=results.methods[name].kind != "control")
            for name, style, assessment in methods
            if (curve := assessment.curves.get(figure.curve_id))
        ]
    published = [
        (f"{name} (published)", SeriesStyle(LIGHT_GREY), Assessment(scores))
        for name, scores in dataset.published.items()
        if name not in scored
    ]
    series = [
        Series(estimates, style, name, label=name)
        for name, style, assessment in methods + published
        if (estimates := _get_estimates(assessment, figure.scores))
    ]
    # Published scores are context for the methods that were run, and never a chart alone.
    return series if any(each.name in scored for each in series) else []


def _get_estimates(assessment: Assessment, metric_ids: tuple[str, str]) -> Curve | None:
    """Return two scores with their intervals, as the ``Estimate`` layer takes them."""
    if not all(has_score(assessment, id) for id in metric_ids):
        return None
    return {
        name: np.array(
            [assessment.scores[id], *(compute_score_interval(assessment, id) or (np.nan, np.nan))]
        )
        for name, id in zip("xy", metric_ids, strict=True)
    }


def build_probe_set_chart(
    name: str,
    caption: str,
    x_label: str,
    categories: Sequence[str],
    values: Mapping[str | None, Floats],
    styles: Mapping[str, SeriesStyle],
    *,
    simulated: bool,
) -> Chart:
    """Return the chart of one probe set, with ``categories`` on the x axis.

    ``values`` holds each method's values, and under None the raw probes × categories.
    """
    x = np.arange(len(categories), dtype=np.float64)
    series = [
        Series({"x": x, "y": y}, styles[method], method) for method, y in values.items() if method
    ]
    if None in values:
        layer = Line("one probe, raw", size=0.45, opacity=0.6)
        series.append(Series({"x": x, "y": values[None]}, SeriesStyle(GREY), layers=(layer,)))
    x_axis = Axis(x_label, ticks=dict(enumerate(categories)))
    y_axis = Axis("log₂ intensity or expression")
    plot = Plot("probes", name, caption, x_axis, y_axis, size=(480, 290))
    return Chart(plot, series, simulated=simulated)
