"""The page of a least absolute deviations (LAD) analysis, with its table and charts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from affybench import __version__
from affybench.analyses.lad import (
    MAX_SENSITIVITY_PROBES,
    OUTLIER_CUTOFFS,
    LadAnalysis,
    ObservationKey,
    ProbeSetFit,
)
from affybench.render.charts.layers import Histogram, Line, Raster, Scatter, Symbols
from affybench.render.charts.scales import Axis
from affybench.render.charts.specification import Chart, Plot, Series, abbreviate_name
from affybench.render.charts.styles import (
    DARK_GREY,
    DIVERGING_COLOURS,
    GREY,
    HIGHLIGHT_COLOUR,
    PALETTE,
    TEXT_COLOUR,
    ColourScale,
    SeriesStyle,
)
from affybench.render.pages import render_page
from affybench.render.tables.model import Cell, Column, Row, Table

_LISTED_COUNT = 25
# The heading and the format specification of each column.
_COLUMNS = {
    "rank": ("Rank", ",.0f"),
    "mean": ("Mean", "z.2f"),
    "log_ratio": ("Log-ratio", "z.4f"),
    "polish_log_ratio": ("by median polish", "z.4f"),
    "se": ("Standard error", ".4f"),
    "standardised_log_ratio": ("Standardised", "z.1f"),
    "influence_bound": ("Influence bound", ".3f"),
    "sae": ("Sum of absolute errors", ".4f"),
    "polish_sae": ("by median polish", ".4f"),
    "outlier_ratio_0.3": ("Residuals beyond 0.3", ".0%"),
    "outlier_ratio_0.5": ("beyond 0.5", ".0%"),
}
type _Variable = tuple[Axis, pd.Series]
type _Size = tuple[int, int]

_SMALL, _MEDIUM, _LARGE = (310, 250), (400, 290), (540, 380)
_MEAN = Axis("Mean log2 expression")
_INFLUENCE_BOUND = Axis("1 / f(0)")
_SPIKES = Symbols(size=0.85, style=SeriesStyle(HIGHLIGHT_COLOUR))
_HISTOGRAM = Histogram(style=SeriesStyle(GREY), opacity=0.6)


def render_lad_page(
    analysis: LadAnalysis, probe_sets: Sequence[str] = (), *, simulated: bool = False
) -> str:
    """Return the page, with a section on each of ``probe_sets``. Default: four strong ones."""
    table = analysis.table
    concentrations = table.filter(like="concentration_")
    is_spike = concentrations.notna().any(axis=1)
    strength = table[["standardised_log_ratio", "log_ratio"]].abs()
    ranked = table.loc[strength.sort_values(list(strength.columns), ascending=False).index]
    ranked.insert(0, "rank", range(1, len(ranked) + 1))
    listed = ranked[(ranked["rank"] <= _LISTED_COUNT) | is_spike[ranked.index]]
    excess = (table.polish_sae / table.sae - 1).where(table.sae > 1e-9, 0).clip(lower=0)

    return render_page(
        "lad.html.j2",
        title=f"LAD: {analysis.treatments[1]} against {analysis.treatments[0]}",
        simulated=simulated,
        version=__version__,
        analysis=analysis,
        spike_count=int(is_spike.sum()),
        missing_se_count=int(table.se.isna().sum()),
        excess=excess,
        polish_difference=(table.polish_log_ratio - table.log_ratio).abs(),
        probe_set_table=_build_probe_set_table(
            listed, analysis.treatments, has_spikes=bool(is_spike.any())
        ),
        charts=_build_overview_charts(analysis, is_spike, excess),
        details=[_build_detail(analysis, name) for name in probe_sets or _select_featured(ranked)],
        cutoffs=OUTLIER_CUTOFFS,
    )


def _build_probe_set_table(
    listed: pd.DataFrame, treatments: Sequence[str], *, has_spikes: bool
) -> Table:
    layout = dict(_COLUMNS)
    if has_spikes:
        layout["concentration_first"] = f"pM in {treatments[0]}", "g"
        layout["concentration_second"] = f"pM in {treatments[1]}", "g"
    rows = []
    for name, record in zip(listed.index, listed.to_dict("records"), strict=True):
        cells = {
            id: Cell(format(record[id], format_spec).replace("-", "−"), record[id])
            for id, (_, format_spec) in layout.items()
            if not math.isnan(record[id])
        }
        rows.append(Row(name, cells))
    columns = {id: Column(heading, sort_order="ascending") for id, (heading, _) in layout.items()}
    return Table("Probe set", columns, rows)


def _select_featured(ranked: pd.DataFrame) -> list[str]:
    """Return the top two of ``ranked``, and two more listed ones with the most outliers."""
    strong = ranked[ranked.probes <= MAX_SENSITIVITY_PROBES].head(_LISTED_COUNT)
    discordant = strong.iloc[2:].nlargest(2, f"outlier_ratio_{OUTLIER_CUTOFFS[0]}")
    return [*strong.index[:2], *discordant.index]


def _build_detail(analysis: LadAnalysis, name: str) -> dict[str, Any]:
    """Return the template's values for the section on the probe set ``name``."""
    fit = analysis.probe_set(name)
    bounds = fit.sensitivity_bounds()
    pair_bounds = bounds.iloc[1]
    worst_pair = (
        pair_bounds.highest_at
        if pair_bounds.highest >= -pair_bounds.lowest
        else pair_bounds.lowest_at
    )
    return {
        "name": name,
        "row": analysis.table.loc[name],
        "bounds": bounds,
        "charts": _build_probe_set_charts(fit, *worst_pair),
    }


def _build_overview_charts(
    analysis: LadAnalysis, is_spike: pd.Series, polish_excess: pd.Series
) -> dict[str, Chart]:
    """Return the charts of all probe sets, by id.

    ``polish_excess`` is the fraction by which median polish exceeds the least sum of errors.
    """
    table = analysis.table
    mean, ratio, bound = table["mean"], table.log_ratio, table.influence_bound
    standardised = table.standardised_log_ratio

    def build_scatter(
        id: str, title: str, caption: str, x: _Variable, y: _Variable, size: _Size = _MEDIUM
    ) -> Chart:
        (x_axis, xs), (y_axis, ys) = x, y
        is_known = xs.notna() & ys.notna()
        spikes, others = (
            {"x": xs[rows].to_numpy(float), "y": ys[rows].to_numpy(float)}
            for rows in (is_known & is_spike, is_known & ~is_spike)
        )
        plot = Plot(id, title, caption, x_axis, y_axis, (Scatter(),), guide_label="", size=size)
        return Chart(
            plot, [Series(spikes, layers=(_SPIKES,)), Series(others, SeriesStyle(DARK_GREY))]
        )

    concentrations = table.filter(like="concentration_")
    log_concentrations = concentrations.where(concentrations > 0).apply(np.log2)
    observation_count = int(table.probes.median()) * len(analysis.log_pm)
    charts = [
        build_scatter(
            "ma",
            "MA plot",
            "Each probe set's log-ratio against its mean. Far from zero, the axis may be "
            "logarithmic.",
            (_MEAN, mean),
            (_create_ratio_axis("Log-ratio", ratio), ratio),
            _LARGE,
        ),
        build_scatter(
            "standardised",
            "After standardising",
            "Each log-ratio divided by its standard error.",
            (_MEAN, mean),
            (_create_ratio_axis("Log-ratio / standard error", standardised), standardised),
            _LARGE,
        ),
        build_scatter(
            "bound_mean",
            "By expression",
            "Lower is more accurate.",
            (_MEAN, mean),
            (_INFLUENCE_BOUND, bound),
        ),
        build_scatter(
            "bound_ratio",
            "By log-ratio",
            "Probes may disagree on the size of a change.",
            (Axis("Log-ratio"), ratio),
            (_INFLUENCE_BOUND, bound),
        ),
        build_scatter(
            "bound_concentration",
            "By concentration",
            "The spikes present in both treatments.",
            (Axis("Mean log2 concentration (pM)"), log_concentrations.mean(axis=1, skipna=False)),
            (_INFLUENCE_BOUND, bound),
        ),
        build_scatter(
            "polish_sae",
            "Sum of absolute errors",
            "After up to 30 sweeps.",
            (_MEAN, mean),
            (Axis("Excess over the minimum (%)"), 100 * polish_excess),
        ),
        build_scatter(
            "polish_ratio",
            "Log-ratio",
            "Equally good fits can differ.",
            (_MEAN, mean),
            (Axis("Median polish − LAD"), table.polish_log_ratio - ratio),
        ),
        *(
            _build_outlier_histogram(table, cutoff, is_spike, observation_count)
            for cutoff in OUTLIER_CUTOFFS
        ),
    ]
    return {chart.plot.id: chart for chart in charts}


def _create_ratio_axis(label: str, ratios: pd.Series) -> Axis:
    """Return an axis that is linear over 99% of ``ratios``, and logarithmic if the rest need it."""
    axis, magnitudes = Axis(label, guides=(0,)), ratios.abs().dropna()
    if magnitudes.empty:
        return axis
    threshold = float(10 ** np.ceil(np.log10(max(float(magnitudes.quantile(0.99)), 0.1))))
    if magnitudes.max() <= 2 * threshold:
        return axis
    return replace(axis, transform="symlog", linear_threshold=threshold)


def _build_outlier_histogram(
    table: pd.DataFrame, cutoff: float, is_spike: pd.Series, observation_count: int
) -> Chart:
    """Return a histogram of the other probe sets' outlier ratios, with a point for each spike."""
    id = f"outlier_ratio_{cutoff}"
    # Ratios are multiples of 1 / observation_count, so a bin spans a whole number of those.
    ratios, step = 100 * table[id], 100 / observation_count
    width = max(round(2.5 / step), 1) * step
    edges = np.arange(0, ratios.max() + 2 * width, width) - step / 2
    counts = np.histogram(ratios[~is_spike], edges)[0]
    heights = np.linspace(0.05, 0.5, is_spike.sum()) * max(int(counts.max()), 1)
    plot = Plot(
        id,
        f"Beyond {cutoff}",
        "The fraction of each probe set's residuals."
        + " A dot's height means nothing." * bool(is_spike.any()),
        Axis(f"Residuals beyond ±{cutoff} (%)"),
        Axis("Probe sets", limits=(0, None), is_integer=True),
        (_HISTOGRAM,),
        size=_MEDIUM,
    )
    spikes = Series({"x": ratios[is_spike].to_numpy(), "y": heights}, layers=(_SPIKES,))
    return Chart(plot, [spikes, Series({"x": edges, "y": counts})])


def _build_probe_set_charts(
    fit: ProbeSetFit, first: ObservationKey, second: ObservationKey
) -> list[Chart]:
    """Return the charts of one probe set. The surface varies ``first`` and ``second``."""
    return [
        _build_residual_histogram(fit),
        _build_residual_heatmap(fit),
        _build_sensitivity_curves(fit),
        _build_sensitivity_surface(fit, first, second),
    ]


def _build_residual_histogram(fit: ProbeSetFit) -> Chart:
    residuals = fit.residuals.to_numpy()
    limit = max(np.abs(residuals).max(), 0.6)
    counts, edges = np.histogram(residuals, 31, (-limit, limit))
    cutoffs = tuple(sign * cutoff for cutoff in OUTLIER_CUTOFFS for sign in (-1, 1))
    plot = Plot(
        "residual_histogram",
        "Residuals",
        "Dashed lines mark the outlier cut-offs.",
        Axis("Residual (log2)", guides=cutoffs),
        Axis("Observations", limits=(0, None), is_integer=True),
        (_HISTOGRAM,),
        guide_label="",
        size=_SMALL,
    )
    return Chart(plot, [Series({"x": edges, "y": counts})])


def _build_residual_heatmap(fit: ProbeSetFit) -> Chart:
    probe_count, array_count = fit.residuals.shape
    boundary = int((fit.pair.treatment == 0).sum())
    x, y = (0, array_count), (0.5, probe_count + 0.5)
    centres = boundary / 2, (boundary + array_count) / 2
    ticks = dict(zip(centres, map(_abbreviate_treatment, fit.treatments), strict=True))
    plot = Plot(
        "residual_heatmap",
        "Residuals by probe and array",
        "Colours stop at ±1.",
        Axis("Arrays", limits=x, ticks=ticks, keeps_all_ticks=True),
        Axis("Probe", limits=y, is_reversed=True, is_integer=True),
        (Raster(),),
        colour_scale=ColourScale(DIVERGING_COLOURS, -1, 1),
        size=_SMALL,
    )
    separator = Series(
        {"x": np.full(2, boundary), "y": np.array(y)},
        SeriesStyle(TEXT_COLOUR),
        layers=(Line(size=0.6, marker_limit=0),),
    )
    residuals = Series({"x": np.array(x), "y": np.array(y), "values": fit.residuals.to_numpy()})
    return Chart(plot, [separator, residuals])


def _build_sensitivity_curves(fit: ProbeSetFit) -> Chart:
    curves = fit.sensitivity()
    plot = Plot(
        "sensitivity_curves",
        "One added observation",
        "A curve for each probe in each treatment.",
        Axis("Added log2 intensity"),
        Axis("Change in the log-ratio"),
        size=_SMALL,
    )
    series = [
        Series(
            {"x": curves.index.to_numpy(), "y": curves[treatment].to_numpy().T},
            SeriesStyle(colour),
            treatment,
            layers=(Line(treatment, size=0.6, opacity=0.7),),
        )
        for treatment, colour in zip(fit.treatments, (PALETTE[0], PALETTE[2]), strict=True)
    ]
    return Chart(plot, series)


def _build_sensitivity_surface(
    fit: ProbeSetFit, first: ObservationKey, second: ObservationKey
) -> Chart:
    surface = fit.sensitivity_surface(first, second)
    low, high = surface.index[[0, -1]]
    changes = surface.to_numpy().T
    limit = max(float(np.abs(changes).max()), 0.001)
    x, y = (
        Axis(f"Added to {_abbreviate_treatment(treatment)}, probe {probe}", limits=(low, high))
        for treatment, probe in (first, second)
    )
    plot = Plot(
        "sensitivity_surface",
        "Two added observations",
        "The change, where two can do most.",
        x,
        y,
        (Raster(),),
        colour_scale=ColourScale(DIVERGING_COLOURS, -limit, limit),
        size=_SMALL,
    )
    edges = np.array([low, high])
    return Chart(plot, [Series({"x": edges, "y": edges, "values": changes})])


def _abbreviate_treatment(name: str) -> str:
    return abbreviate_name(name, 6, 7)
