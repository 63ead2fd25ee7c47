"""The report's section that attributes each method's difference from the reference method."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from markupsafe import Markup

from affybench.model.results import BenchmarkResult, DatasetResult
from affybench.model.types import Floats, Ints
from affybench.render.charts.dataset import build_probe_set_chart
from affybench.render.charts.specification import Chart
from affybench.render.charts.styles import SeriesStyle
from affybench.render.formatting import format_percent
from affybench.render.notes import is_user_method
from affybench.render.tables.model import (
    Cell,
    Column,
    Row,
    Table,
    create_number_cell,
    create_score_cell,
)
from affybench.results.ranking import Ranking
from affybench.results.score_attribution import (
    ScoreAttribution,
    attribute_difference,
    decode_names,
    get_method_values,
    get_probe_values,
    get_spike_concentrations,
)

# With more true changes than the maximum, only the largest gains and losses are listed.
_MAX_SPIKE_COUNT, _EXTREME_SPIKE_COUNT = 50, 4
# The number of each method's worst false positives that are listed.
_FALSE_POSITIVE_COUNT = 4
_MAX_ARRAY_COUNT, _MAX_PROBE_COUNT = 60, 40
# A smaller gain or loss is not mentioned in the text.
_MIN_REPORTED_GAIN = 0.0005
# A longer method name is replaced in headings, to keep the table within the page.
_MAX_NAME_LENGTH = 11
_GAIN_COLUMNS = ["found_gain", "accuracy_gain"]


@dataclass(frozen=True, eq=False)
class MethodComparison:
    """The text and tables of one method's comparison with the reference."""

    attribution: ScoreAttribution
    sentences: list[str]
    summary_tables: list[Table]
    probe_set_tables: list[Table]
    """Empty if the results have no scores by probe set."""


@dataclass(frozen=True, eq=False)
class ComparisonSection:
    comparisons: list[MethodComparison]
    charts: dict[str, Chart]
    """The chart of each listed probe set, by element id."""


def build_comparison_section(
    results: BenchmarkResult,
    dataset: DatasetResult,
    ranking: Ranking,
    styles: Mapping[str, SeriesStyle],
    id_prefix: str,
) -> ComparisonSection | None:
    """Compare the user's methods, then the rest in rank order. None if nothing is compared."""
    reference = ranking.reference
    if reference is None:
        return None
    others = [each.method for each in ranking.method_ranks if each.method != reference]
    others.sort(key=lambda name: not is_user_method(results.methods[name]))
    attributions = [attribute_difference(results, dataset, name, reference) for name in others]
    pairs = [(each, _select_rows(each)) for each in attributions if len(each.parts)]
    if not pairs:
        return None
    names = dict.fromkeys(
        name
        for _, listed in pairs
        for name in (*listed.spikes.get("spike", ()), *listed.false_positives.get("probe_set", ()))
    )
    # A probe set's name is arbitrary text, so its element id has a number instead.
    anchors = {name: f"{id_prefix}--probes-{number}" for number, name in enumerate(names, 1)}
    return ComparisonSection(
        [
            _build_method_comparison(results, dataset, each, listed, anchors)
            for each, listed in pairs
        ],
        {id: _build_chart(dataset, name, styles) for name, id in anchors.items()},
    )


def _select_rows(attribution: ScoreAttribution) -> ScoreAttribution:
    """Keep only the spikes and false positives that the page lists."""
    if attribution.spikes.empty:
        return attribution
    spikes = attribution.spikes.sort_values("found_gain", ascending=False, kind="stable")
    if len(spikes) > _MAX_SPIKE_COUNT:
        spikes = pd.concat([spikes.head(_EXTREME_SPIKE_COUNT), spikes.tail(_EXTREME_SPIKE_COUNT)])
    candidates = attribution.false_positives
    worst = [
        row
        for rate in (candidates["rate"].to_numpy(), candidates["reference_rate"].to_numpy())
        for row in np.argsort(-rate, kind="stable")[:_FALSE_POSITIVE_COUNT]
        if rate[row] > 0
    ]
    return replace(
        attribution, spikes=spikes, false_positives=candidates.iloc[list(dict.fromkeys(worst))]
    )


def _build_method_comparison(
    results: BenchmarkResult,
    dataset: DatasetResult,
    attribution: ScoreAttribution,
    listed: ScoreAttribution,
    anchors: Mapping[str, str],
) -> MethodComparison:
    components = _build_component_table(results, attribution)
    if attribution.spikes.empty:
        return MethodComparison(attribution, [], [components], [])
    is_spike_in = dataset.kind == "spike-in"
    is_complete = len(listed.spikes) == len(attribution.spikes)
    levels, brightness, spikes = (
        _build_change_table(listed, frame, label_column, heading)
        for frame, label_column, heading in (
            (listed.concentration, "level", "Concentration" if is_spike_in else "True change"),
            (listed.brightness, "brightness", "Brightness"),
            (
                listed.spikes,
                "spike",
                "Spike" if is_complete else f"Best and worst of {len(attribution.spikes):,}",
            ),
        )
    )
    tables = [
        _link_labels(spikes, anchors),
        _build_null_table(listed, is_spike_in=is_spike_in),
    ]
    if len(listed.false_positives):
        worst = _build_false_positive_table(listed, is_spike_in=is_spike_in)
        tables.append(_link_labels(worst, anchors))
    return MethodComparison(
        listed, list(_describe_gains(attribution)), [components, levels, brightness], tables
    )


def _describe_gains(attribution: ScoreAttribution) -> Iterator[str]:
    levels, spikes = attribution.concentration, attribution.spikes
    for column, task in (("found_gain", "finding"), ("accuracy_gain", "sizing")):
        gains = levels[column].to_numpy()
        clauses = []
        if gains.max() > _MIN_REPORTED_GAIN:
            clauses.append(f"gains most at {levels['level'][gains.argmax()]}")
        if gains.min() < -_MIN_REPORTED_GAIN:
            clauses.append(f"loses most at {levels['level'][gains.argmin()]}")
        if clauses:
            ahead, behind = (int((sign * spikes[column] > 1e-12).sum()) for sign in (1, -1))
            yield (
                f"In {task} changes, {attribution.method} {' and '.join(clauses)}. It is ahead on "
                f"{ahead:,} of the {len(spikes):,} changed probe sets, and behind on {behind:,}."
            )


def _build_chart(dataset: DatasetResult, name: str, styles: Mapping[str, SeriesStyle]) -> Chart:
    """Plot the probes and the methods' values of the probe set ``name``."""
    probes = get_probe_values(dataset, name)
    methods = get_method_values(dataset, name)
    rows: dict[str | None, Floats] = {None: probes[:_MAX_PROBE_COUNT]} if probes is not None else {}
    values = rows | {method: methods[method] for method in styles if method in methods}
    levels = get_spike_concentrations(dataset, name)
    if levels is None:
        arrays = _select_plotted_arrays(next(iter(methods.values())))
        caption = "Each array's values."
        if len(arrays) < len(dataset.arrays):
            caption = f"The values on {len(arrays)} of the arrays, with the highest and lowest."
        if dataset.kind == "two-group":
            groups = np.array(decode_names(dataset.curves["design"]["groups"]))[arrays]
            arrays = arrays[np.argsort(groups, kind="stable")]
            sizes = [f"{count} of “{group}”" for group, count in sorted(Counter(groups).items())]
            caption += f" From the left: {', then '.join(sizes)}."
        plotted = {label: table[..., arrays] for label, table in values.items()}
        x_label = "Array"
        categories = [str(array + 1) for array in arrays]
    else:
        concentrations, step_indices = np.unique(levels, return_inverse=True)
        averaging = np.equal.outer(step_indices, np.arange(len(concentrations))) / np.bincount(
            step_indices
        )
        plotted = {label: table @ averaging for label, table in values.items()}
        caption = "Means over the arrays at each concentration. Each doubling should add 1."
        x_label = "Concentration (pM)"
        categories = [f"{step:g}" for step in concentrations]
    return build_probe_set_chart(
        name, caption, x_label, categories, plotted, styles, simulated=dataset.simulated
    )


def _select_plotted_arrays(values: Floats) -> Ints:
    """Return evenly spaced array indices, and those of the lowest and highest of ``values``."""
    if len(values) <= _MAX_ARRAY_COUNT:
        return np.arange(len(values))
    spaced = np.linspace(0, len(values) - 1, _MAX_ARRAY_COUNT - 2).astype(np.int64)
    return np.union1d(spaced, [values.argmin(), values.argmax()])


def _build_component_table(results: BenchmarkResult, attribution: ScoreAttribution) -> Table:
    """Return both methods' scores, their difference, and its contribution to the overall score."""
    records = attribution.parts.to_dict("records")
    overall = results.metrics[records[0]["metric"]]
    rows = []
    for record in records:
        metric = results.metrics[record["metric"]]
        bounds = None if math.isnan(record["low"]) else (record["low"], record["high"])
        difference = create_score_cell(record["difference"], metric, bounds, signed=True)
        cells = {
            "value": create_score_cell(record["value"], metric),
            "reference_value": create_score_cell(record["reference_value"], metric),
            "difference": replace(difference, text=f"{difference.text} {record['verdict']}"),
        }
        if math.isfinite(record["overall_gain"]):
            cells["gain"] = create_score_cell(record["overall_gain"], overall, signed=True)
        rows.append(Row(metric.label, cells))
    columns = _create_column_pair(attribution, "value")
    columns |= {"difference": Column("Difference"), "gain": Column("Adds to overall")}
    return Table("Score", columns, rows)


def _build_change_table(
    attribution: ScoreAttribution, frame: pd.DataFrame, label_column: str, label_heading: str
) -> Table:
    """Return how both methods detect and size the true changes in each row of ``frame``."""
    columns: dict[str, Column] = {}
    formats: dict[str, str] = {}
    for id, gain_id, group, format_spec in (
        ("found", "found_gain", "Fraction found", ".0%"),
        ("size", "accuracy_gain", "Size reported", "z.2f"),
    ):
        pair = _create_column_pair(attribution, id, group)
        formats |= dict.fromkeys(pair, format_spec)
        columns |= pair | {gain_id: Column("Gain", group=group, css_class="gain")}
    records = frame.to_dict("records")
    gains = (abs(record[id]) for record in records for id in _GAIN_COLUMNS)
    largest_gain = max(filter(math.isfinite, gains), default=0)
    rows = [
        Row(
            record[label_column],
            {id: create_number_cell(record[id], spec) for id, spec in formats.items()}
            | {id: _create_gain_cell(record[id], largest_gain) for id in _GAIN_COLUMNS},
        )
        for record in records
        if record["changes"]
    ]
    return Table(label_heading, columns, rows)


def _build_null_table(attribution: ScoreAttribution, *, is_spike_in: bool) -> Table:
    """Return both methods' false positives and noise among the nulls, by brightness."""
    group = "False positives per pair" if is_spike_in else "False positives"
    counts = _create_column_pair(attribution, "false_positives", group)
    spreads = _create_column_pair(attribution, "null_sd", "Median SD")
    formats = dict.fromkeys(counts, ".3f" if is_spike_in else ".0f") | dict.fromkeys(spreads, ".3f")
    rows = [
        Row(
            record["brightness"],
            {id: create_number_cell(record[id], spec) for id, spec in formats.items()},
        )
        for record in attribution.brightness.to_dict("records")
    ]
    return Table("Nulls", counts | spreads, rows)


def _build_false_positive_table(attribution: ScoreAttribution, *, is_spike_in: bool) -> Table:
    """Return how often each method reports a change in each false-positive probe set."""
    group = "Pairs it misleads" if is_spike_in else "Taken for a change"
    rates = _create_column_pair(attribution, "rate", group)
    format_rate = format_percent if is_spike_in else lambda rate: "yes" if rate else "no"
    rows = [
        Row(
            record["probe_set"],
            {"brightness": Cell(record["brightness"])}
            | {id: Cell(format_rate(record[id])) for id in rates},
        )
        for record in attribution.false_positives.to_dict("records")
    ]
    return Table("Worst false positives", {"brightness": Column("Brightness")} | rates, rows)


def _link_labels(table: Table, anchors: Mapping[str, str]) -> Table:
    """Link each row's label to the element whose id ``anchors`` holds for that label."""
    link = Markup('<a href="#{}">{}</a>')
    rows = [
        replace(row, label_html=link.format(anchors[row.label], row.label)) for row in table.rows
    ]
    return replace(table, rows=rows)


def _create_column_pair(
    attribution: ScoreAttribution, id: str, group: str = ""
) -> dict[str, Column]:
    """Return the columns ``id`` for the method and ``reference_<id>`` for the reference."""
    return {
        prefix + id: Column(name if len(name) <= _MAX_NAME_LENGTH else role, group=group)
        for prefix, name, role in (
            ("", attribution.method, "Method"),
            ("reference_", attribution.reference, "Reference"),
        )
    }


def _create_gain_cell(gain: float, largest_gain: float) -> Cell:
    """Format ``gain`` with a bar whose length is relative to ``largest_gain``."""
    cell = create_number_cell(gain, "+z.4f")
    if not (cell.text and largest_gain):
        return cell
    direction = "up" if gain > 0 else "down"
    return replace(cell, css_style=f"--{direction}:{abs(gain) / largest_gain:.2f}")
