"""The page of ``affybench qc``, and its summary for the terminal."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from markupsafe import Markup

from affybench import __version__
from affybench.model.design import group_indices
from affybench.model.diagnostics import Diagnostic, format_name_list
from affybench.model.interface import format_option
from affybench.model.quality import STATISTICS, Flag, Quality
from affybench.model.types import Bools
from affybench.render.charts.quality import (
    MAX_LABELLED_ARRAYS,
    MAX_LEVELS,
    QualityCharts,
    find_flagged,
    select_colourings,
)
from affybench.render.charts.specification import abbreviate_name
from affybench.render.formatting import join_names
from affybench.render.pages import render_page
from affybench.render.tables.model import Cell, Column, Row, Table

# Identifies a page that affybench wrote, and may therefore overwrite.
QUALITY_PAGE_MARKER = 'data-page="affybench qc"'

_MAX_LABEL_LENGTH = 16


@dataclass(frozen=True, eq=False)
class QualityReport:
    """The quality statistics of the study ``name``, with the flags of each array that has any."""

    name: str
    quality: Quality
    flags: Mapping[str, Sequence[Flag]]
    notes: Sequence[Diagnostic]
    annotation: pd.DataFrame
    """The columns of the sample sheet as text, with a row per array."""
    excluded: Sequence[str] = ()

    @property
    def title(self) -> str:
        return f"Array quality: {self.name}" + " (simulated)" * self.quality.simulated

    def format_conclusion(self) -> str:
        count = len(self.quality.arrays)
        if count == 1:
            return "One array has nothing to be compared with. Give qc all of a study's arrays."
        if not self.flags and "nuse_median" in self.quality.omitted_statistics:
            return f"The main checks could not be made on these {count:,} arrays. See why below."
        if not self.flags:
            return f"None of the {count:,} arrays stands out as doubtful."
        verb = "needs" if len(self.flags) == 1 else "need"
        return f"{len(self.flags):,} of the {count:,} arrays {verb} a closer look."

    def format_exclude_option(self) -> str:
        """Return the option that excludes the flagged arrays, and those already excluded."""
        return format_option("exclude", [*self.excluded, *self.flags])

    def describe_omissions(self) -> list[str]:
        """Return the statistics and sections that are unavailable, in a text for each reason."""
        labels: dict[str, list[str]] = {}
        for id, statistic in STATISTICS.items():
            if id in self.quality.omitted_statistics:
                labels.setdefault(str(self.quality.omitted_statistics[id]), []).append(
                    statistic.label
                )
        if self.quality.components is None:
            labels["They need the probe-level model, and at least three arrays."] = [
                "Principal components"
            ]
        if not any(self.quality.scan_dates):
            labels["The arrays do not say when they were scanned."] = ["Scan dates"]
        return [f"{join_names(names)}. {reason}" for reason, names in labels.items()]

    def find_flagged(self, *statistics: str) -> Bools:
        """Return which arrays are flagged by one of ``statistics``. Default: by any."""
        return find_flagged(self.quality.arrays, self.flags, *statistics)


def format_quality_summary(report: QualityReport) -> str:
    """Return the conclusion, the flags and the omissions as plain text."""
    lines = [report.title, report.format_conclusion()]
    for name, flags in report.flags.items():
        lines += ["", name, *(f"  {flag.reason}" for flag in flags)]
    if report.flags:
        lines += [
            "",
            "Look at each on the page first. To exclude them, add:",
            report.format_exclude_option(),
        ]
    if omissions := report.describe_omissions():
        lines += ["", *(f"Unavailable: {text}" for text in omissions)]
    return "\n".join(lines)


def render_quality_page(report: QualityReport) -> str:
    quality, names, flagged = (
        report.quality,
        _abbreviate_array_names(report.quality.arrays),
        report.find_flagged(),
    )
    charts = QualityCharts(quality, report.flags, names)
    colourings, uncoloured = select_colourings(quality, report.annotation)
    component_charts = list(charts.build_component_charts(colourings))
    return render_page(
        "quality.html.j2",
        title=report.title,
        marker=QUALITY_PAGE_MARKER,
        report=report,
        quality=quality,
        version=__version__,
        flagged=flagged,
        array_table=_build_array_table(report, with_components=bool(component_charts)),
        statistic_charts=list(charts.build_statistic_charts()),
        component_charts=component_charts,
        uncoloured=format_name_list(uncoloured),
        degradation_chart=charts.build_degradation_chart(),
        date_table=_build_date_table(report, names) if any(quality.scan_dates) else None,
        images=charts.encode_residual_images(),
        has_many_arrays=len(names) > MAX_LABELLED_ARRAYS,
        max_levels=MAX_LEVELS,
    )


def _build_array_table(report: QualityReport, *, with_components: bool) -> Table:
    """Return each array's statistics, with those that flag it highlighted."""
    quality = report.quality
    headings, cells = {}, {}
    for id, statistic in STATISTICS.items():
        if id in quality.statistics:
            headings[id] = statistic.label
            cells[id] = [
                Cell(statistic.format_value(value), value, css_class="flag" if is_flagged else "")
                for value, is_flagged in zip(
                    quality.statistics[id], report.find_flagged(id), strict=True
                )
            ]
    if with_components and quality.components is not None:
        for number, values in enumerate(quality.components.T, 1):
            id = f"component_{number}"
            headings[id] = f"PCA {number}"
            cells[id] = [Cell(f"{value:.1f}".replace("-", "−"), value) for value in values]
    flagged_label = Markup('<b class="flagged">{}</b>')
    rows = [
        Row(
            name,
            {id: column[index] for id, column in cells.items()},
            label_html=flagged_label.format(name) if name in report.flags else None,
        )
        for index, name in enumerate(quality.arrays)
    ]
    columns = {id: Column(heading, sort_order="ascending") for id, heading in headings.items()}
    return Table("Array", columns, rows)


def _build_date_table(report: QualityReport, short_names: Sequence[str]) -> Table:
    """Return the arrays of each scan date, in date order."""
    spans = [
        Markup('<span class="{}" title="{}">{}</span>').format(
            "flagged" if name in report.flags else "", name, short_name
        )
        for name, short_name in zip(report.quality.arrays, short_names, strict=True)
    ]
    dates = group_indices(report.quality.scan_dates)
    rows = []
    for date in sorted(dates, key=lambda date: (date is None, str(date))):
        arrays = Markup(", ").join(spans[index] for index in dates[date])
        cells = {
            "count": Cell(str(len(dates[date]))),
            "arrays": Cell(html=arrays, css_class="wraps"),
        }
        rows.append(Row(str(date or "Unknown"), cells))
    return Table("Date", {"count": Column("Count"), "arrays": Column("Arrays", is_text=True)}, rows)


def _abbreviate_array_names(names: Sequence[str]) -> list[str]:
    """Return distinct chart labels: ``names`` without common first and last words, truncated."""
    if max(map(len, names)) <= _MAX_LABEL_LENGTH or len(names) == 1:
        return list(names)
    words = [re.split(r"(?=[_ .-])", name) for name in names]
    for end in (0, -1):
        while all(len(each) > 1 and each[end] == words[0][end] for each in words):
            for each in words:
                del each[end]
    trimmed = ["".join(each).strip("_ .-") for each in words]
    for head in (_MAX_LABEL_LENGTH - 1, 0, _MAX_LABEL_LENGTH // 2):
        tail = _MAX_LABEL_LENGTH - 1 - head
        labels = [abbreviate_name(name, head, tail) for name in trimmed]
        if len(set(labels)) == len(labels):
            return labels
    return list(names)
