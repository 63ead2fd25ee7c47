"""Every drawn curve is the statistic that its caption names.

Each oracle computes its curve independently from the method's matrix. It is selected by a pattern
on the caption, so a curve with the wrong caption fails.
"""

import re
from dataclasses import dataclass
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial import KDTree
from sklearn.metrics import roc_curve

import affybench
from affybench.api.result_loading import load_results
from affybench.data.dataset_registry import load_dataset
from affybench.metrics.t_tests import SampleMoments, TwoSampleTests
from affybench.model.design import group_indices
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe
from affybench.render.charts.dataset import build_dataset_charts
from affybench.render.charts.figures import FIGURES
from affybench.render.charts.styles import assign_styles
from affybench.render.charts.svg_backend import render_chart

DATASETS = ["sim-hgu95a", "sim-dilution", "sim-dense"]
METHODS = ["plm", "lad-treatment"]
QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]
FALSE_POSITIVES = np.arange(101)
ORACLES = {}

pytestmark = pytest.mark.filterwarnings("ignore::affybench.ResultWarning")


@dataclass
class Case:
    """One method on one data set. Its tables are probe sets × arrays."""

    name: str
    method: str
    scores: dict

    def __post_init__(self):
        self.design = design = load_dataset(self.name, quick=True).design
        arrays = affybench.open_arrays(self.name, quick=True)
        expression = run_recipe(load_recipe(self.method), arrays, design.get_replicates())
        self.all = pd.DataFrame(expression.values, expression.probe_sets)
        self.se, self.extras = expression.se, expression.extras
        changed = [name for name, ratio in design.fold_changes.items() if ratio != 1]
        self.spike_names = list(design.spikes) or changed
        self.is_spike = self.all.index.isin(self.spike_names)
        self.nulls = self.all[~self.is_spike].to_numpy()
        self.spikes = self.all.loc[self.spike_names].to_numpy()
        self.groups = [list(arrays) for arrays in group_indices(design.groups).values()]

    def compute_ratios(self, pairs):
        values = self.all.to_numpy()
        return [values[:, later] - values[:, earlier] for earlier, later in pairs]

    def apply_test(self, test):
        values = self.all.to_numpy().T
        return [test(values[list(one)], values[list(two)]) for one, two in self.design.comparisons]

    def compute_spike_ratios(self, pairs):
        """Each spike's concentrations and reported log ratio, in each pair."""
        earlier, later = np.transpose(pairs)
        levels, values = self.design.concentrations, self.spikes.T
        return levels[earlier], levels[later], values[later] - values[earlier]

    def compute_corrected_means(self):
        """A dilution's, as tissues × amounts × probe sets."""
        labels = group_indices(zip(self.design.tissues, self.design.amounts, strict=True))
        means = np.array(
            [self.all.iloc[:, list(labels[key])].mean(axis=1) for key in sorted(labels)]
        )
        means = means.reshape(2, 6, -1)
        controls = means[:, :, self.is_spike].mean(axis=2, keepdims=True)
        return means - controls + controls.mean(axis=1, keepdims=True)


def register_oracle(*captions):
    """Register a check for the figures whose caption matches any of these patterns."""

    def register(check):
        ORACLES.update(dict.fromkeys(captions, check))
        return check

    return register


def assert_close(drawn, expected, tolerance=1e-4):
    np.testing.assert_allclose(drawn, expected, atol=tolerance)


def assert_same_points(curve, x, y, names="xy"):
    """The scatter is the expected points, or at least 3,000 of them."""
    drawn = np.column_stack([curve[name] for name in names])
    expected = np.column_stack([np.ravel(x), np.ravel(y)])
    assert len(drawn) >= min(len(expected), 3000)
    assert KDTree(expected).query(drawn)[0].max() < 1e-4


def assert_binned_means(curve, x, y):
    order = np.argsort(x, axis=None)
    edges = np.arange(1, len(curve["x"])) * order.size // len(curve["x"])
    for name, values in (("x", x), ("y", y)):
        assert_close(
            curve[name], [part.mean() for part in np.split(np.ravel(values)[order], edges)]
        )


def compute_moderated_p(first, second):
    """The moderated t itself is tested against limma elsewhere."""
    samples = (
        SampleMoments(len(x), x.mean(axis=0), x.std(axis=0, ddof=1)) for x in (first, second)
    )
    statistic = TwoSampleTests(*samples).compute_moderated_t()
    return 2 * stats.t.sf(np.abs(statistic.t), statistic.df)


def compute_ranking_statistics(case, caption):
    """Each comparison's ranking, by the statistic that the caption names."""
    if "over its standard error" in caption or "standardised" in caption:
        return case.extras["standardised_log_ratio"].T
    if "pooled log-ratio" in caption:
        return case.extras["log_ratio"].T
    if "moderated t" in caption:
        return np.log(case.apply_test(compute_moderated_p))
    if "Student's t" in caption or "Welch's t" in caption:
        pooled = "Student's t" in caption
        return np.log(
            case.apply_test(lambda *sides: stats.ttest_ind(*sides, equal_var=pooled).pvalue)
        )
    if "between the two groups" in caption:
        return case.apply_test(lambda first, second: second.mean(axis=0) - first.mean(axis=0))
    return case.compute_ratios(
        case.design.twofold_pairs if "two-fold pairs" in caption else case.design.pairs
    )


@register_oracle("^ROC: (all|two-fold|Student|Welch|moderated|pooled|standardised)")
def check_average_roc(case, curve, caption):
    order = np.argsort(-np.nan_to_num(np.abs(compute_ranking_statistics(case, caption))), axis=1)
    true = case.is_spike[order].cumsum(axis=1).mean(axis=0)
    false = np.arange(1, len(true) + 1) - true
    expected = np.interp(FALSE_POSITIVES, np.r_[0, false.round(6)], np.r_[0, true / true[-1]])
    assert_close(curve["x"], FALSE_POSITIVES)
    assert_close(curve["y"], expected, 1e-3)


@register_oracle("^Whole ROC")
def check_whole_roc(case, curve, caption):
    (strength,) = np.nan_to_num(np.abs(compute_ranking_statistics(case, caption)))
    false, true, _ = roc_curve(case.is_spike, strength.round(9), drop_intermediate=False)
    # Where the curve rises straight up, either end of the rise is right.
    assert (curve["y"] >= np.interp(curve["x"] - 1e-6, false, true) - 1e-6).all()
    assert (curve["y"] <= np.interp(curve["x"] + 1e-6, false, true) + 1e-6).all()


@register_oracle("^ROC: (low|medium|high)")
def check_roc_by_concentration(case, curve, caption):
    ranges = {"up to 4 pM": (0, 4), "4 to 64 pM": (4, 64), "from 64 pM": (64, np.inf)}
    ((start, end),) = (ends for words, ends in ranges.items() if words in caption)
    pairs = [pair for pair in case.design.pairs if set(pair) <= set(case.design.core)]
    null_curve = np.median(np.sort(np.array(case.compute_ratios(pairs))[:, ~case.is_spike]), axis=0)
    before, after, ratio = case.compute_spike_ratios(pairs)
    low, high = np.minimum(before, after), np.maximum(before, after)
    sizes = np.abs(ratio[(low > 0) & (high <= 2 * low) & (low >= start) & (high <= end)])
    false = (np.abs(null_curve) >= sizes[:, None]).sum(axis=1)
    assert_close(curve["y"], [(false <= min(limit, 99)).mean() for limit in FALSE_POSITIVES])


@register_oracle("moderated t's discoveries")
def check_false_discoveries(case, curve, _):
    adjusted = stats.false_discovery_control(case.apply_test(compute_moderated_p)[0])
    assert_close(
        curve["y"], [(~case.is_spike[adjusted <= cut_off]).mean() for cut_off in curve["x"]]
    )


@register_oracle("^MA plots Log ratio")
def check_ma(case, curve, caption):
    values = case.all.to_numpy().T
    if "groups' means" in caption:
        first, second = (
            values[list(side)].mean(axis=0)[None] for side in case.design.comparisons[0]
        )
    else:
        pairs = case.design.pairs[case.design.pairs[:, 0] == 0][:13]
        first, second = values[pairs.T]
    a, m = (first + second) / 2, second - first
    assert_same_points(curve, a[:, ~case.is_spike], m[:, ~case.is_spike], "am")
    assert_same_points(curve, a[:, case.is_spike], m[:, case.is_spike], ["spike_a", "spike_m"])


@register_oracle("spikes' mean at each concentration", "^Each spike against")
def check_concentration(case, curve, _):
    levels, values = case.design.concentrations, case.spikes.T
    steps = np.unique(levels)[1:]
    assert_close(curve["line_x"], np.log2(steps))
    assert_close(curve["line_y"], [values[levels == step].mean() for step in steps])
    assert_same_points(curve, np.log2(levels[levels > 0]), values[levels > 0])


@register_oracle("rise from the next lower concentration, on the core arrays")
def check_local_slopes(case, curve, _):
    core = list(case.design.core)
    levels, values = case.design.concentrations[core], case.spikes.T[core]
    assert_close(curve["x"], np.log2(np.unique(levels)[1:]))
    assert_close(curve["y"], np.diff([values[levels == step].mean() for step in np.unique(levels)]))


@register_oracle("^Reported against true fold change", "^Fold change at low concentrations")
def check_fold_change(case, curve, caption):
    if case.design.kind == "two-group":
        (reported,) = compute_ranking_statistics(case, "between the two groups")
        true = np.log2([case.design.fold_changes[name] for name in case.all.index])
        return assert_same_points(curve, true[case.is_spike], reported[case.is_spike])
    before, after, ratio = case.compute_spike_ratios(case.design.pairs)
    top = 2 if "2 pM or less" in caption else np.inf
    used = (before * after > 0) & (np.maximum(before, after) <= top)
    return assert_same_points(curve, np.log2(after[used] / before[used]), ratio[used])


@register_oracle("mean SD of the nulls across the core arrays")
def check_null_sd(case, curve, _):
    values = case.nulls[:, list(case.design.core)]
    assert_binned_means(curve, values.mean(axis=1), values.std(axis=1, ddof=1))


def summarise_groups(case, table, summary):
    return np.array([summary(table.iloc[:, group]) for group in case.groups if len(group) > 1])


@register_oracle("mean SD of a probe set within a group of replicates")
def check_replicate_sd(case, curve, _):
    means = summarise_groups(case, case.all, lambda table: table.mean(axis=1))
    assert_binned_means(
        curve, means, summarise_groups(case, case.all, lambda table: table.std(axis=1))
    )


@register_oracle("^Stated against observed")
def check_standard_errors(case, curve, _):
    observed = summarise_groups(case, case.all, lambda table: table.std(axis=1))
    stated = summarise_groups(
        case, pd.DataFrame(case.se), lambda table: (table**2).mean(axis=1) ** 0.5
    )
    assert_same_points(curve, np.log2(observed), np.log2(stated))


@register_oracle("^Dilution slopes")
def check_dilution_slopes(case, curve, _):
    means, amounts = case.compute_corrected_means(), np.log2(np.unique(case.design.amounts))
    assert_binned_means(
        curve, means.mean(axis=1), [np.polyfit(amounts, tissue, 1)[0] for tissue in means]
    )


@register_oracle("lowest and highest amounts")
def check_dilution_fold_changes(case, curve, _):
    ratios = np.diff(case.compute_corrected_means(), axis=0)[0]
    assert_same_points(curve, ratios[0], ratios[-1])


@register_oracle("differences from the probe sets' medians")
def check_relative_expression(case, curve, _):
    differences = case.all.sub(case.all.median(axis=1), axis=0)
    assert_close(curve["quantiles"], differences.quantile(QUANTILES).T)


@register_oracle("PM intensities, before any method")
def check_intensities(case, curve, _):
    arrays = affybench.open_arrays(case.name, quick=True)
    pm = [arrays.read(index)[arrays.chip.pm] for index in range(len(arrays.names))]
    assert_close(
        curve["quantiles"], np.log2(np.quantile(pm, QUANTILES, axis=1, method="nearest").T), 0.01
    )


@register_oracle("^Agreement by brightness")
def check_agreement(case, curve, _):
    """The score itself is tested against the reference table elsewhere."""
    assert (np.diff(curve["x"]) > 0).all()
    assert len(curve["y"]) == 10
    assert_close(curve["y"].mean(), case.scores["split_half"], 1e-3)
    assert_close(
        np.average(curve["y"][:4], weights=[3, 3, 3, 1]), case.scores["split_half_dim"], 0.02
    )


@register_oracle("^Accuracy against precision")
def check_trade_off(case, curve, caption):
    for axis, label in zip("xy", caption.split(" | ")[1:], strict=True):
        assert curve[axis][0] == case.scores[label]


@cache
def get_results():
    scores = affybench.run(DATASETS, METHODS, quick=True)
    halves = affybench.run("sim-dense", "plm", quick=True, split_half=True)
    merged = load_results([scores])
    merged.datasets[-1].entries["plm"] = load_results([halves]).datasets[0].entries["plm"]
    return merged


def build_charts(results, dataset):
    return build_dataset_charts(results, dataset, assign_styles(results.methods))


@pytest.mark.parametrize("index", range(len(DATASETS)), ids=DATASETS)
def test_every_curve_matches_the_oracle_of_its_caption(index):
    dataset, metrics = get_results().datasets[index], get_results().metrics
    cases = {}
    for method, assessment in dataset.get_assessments().items():
        labelled = {
            metrics[id].label: assessment.scores[id] for id in metrics.keys() & assessment.scores
        }
        cases[method] = Case(dataset.name, method, assessment.scores | labelled)
    for chart in build_charts(get_results(), dataset).values():
        plot = chart.plot
        caption = f"{plot.title} {plot.caption} | {plot.x.label} | {plot.y.label}"
        (check,) = (check for pattern, check in ORACLES.items() if re.search(pattern, caption))
        for series in chart.series:
            check(cases[series.name or "plm"], series.curve, caption)


def test_every_figure_is_checked():
    """This also finds a figure declared with a mistyped curve or score, which is never drawn."""
    checked = {
        id for dataset in get_results().datasets for id in build_charts(get_results(), dataset)
    }
    other_tracks = {"error_by_rate", "imputed", "dye_trend", "slide_ma"}
    assert checked | other_tracks == {figure.plot.id for figure in FIGURES}
    assert {id for figure in FIGURES for id in figure.scores or ()} <= get_results().metrics.keys()


def test_the_other_tracks_curves_give_their_scores():
    imputation = load_results([affybench.run(track="imputation", methods="row-mean", quick=True)])
    for dataset in imputation.datasets:
        (scores,) = (each.scores for each in dataset.get_assessments().values())
        curves = {
            id: chart.series[0].curve for id, chart in build_charts(imputation, dataset).items()
        }
        rates, errors = curves["error_by_rate"].values()
        assert_close(errors, [scores[f"lrmse_{rate}"] for rate in rates])
        hidden, imputed = curves["imputed"].values()
        assert np.sqrt(np.mean((hidden - imputed) ** 2)) == pytest.approx(
            scores["lrmse_5"], rel=0.1
        )

    two_colour = load_results(
        [affybench.run(track="two-colour", methods=["none", "lowess"], quick=True)]
    )
    charts = build_charts(two_colour, two_colour.datasets[0])
    for trend, slide in zip(charts["dye_trend"].series, charts["slide_ma"].series, strict=True):
        score = two_colour.datasets[0].get_assessments()[trend.name].scores["dye_bias"]
        assert np.sqrt(np.mean(trend.curve["y"] ** 2)) == pytest.approx(score, rel=0.05)
        x, y, line_x, line_y = slide.curve.values()
        assert abs(np.median(y - np.interp(x, line_x, line_y))) < 0.05


def parse_svg(chart):
    return ElementTree.fromstring(f"<div>{render_chart(chart)}</div>").find(".//svg")


def convert_to_data(svg, side, positions, root):
    """Convert pixel ``positions`` to data values, by the tick labels of the axis ``side``."""
    ticks = svg.find(f"g[@class='{side}-ticks']")
    values = np.array([float(tick.text.replace("−", "-")) for tick in ticks])
    line = np.polyfit([float(tick.get(side)) for tick in ticks], values**0.5 if root else values, 1)
    return np.polyval(line, positions) ** (2 if root else 1)


@pytest.mark.parametrize("id", ["roc_all", "sd_mean", "local_slopes"])
def test_svg_line_matches_its_data_and_axes(id):
    chart = build_charts(get_results(), get_results().datasets[0])[id]
    svg, (series,) = parse_svg(chart), chart.series
    path = svg.find("g[@data-method]/path").get("d")
    points = np.array(re.findall(r"[ML](\S+) ([^ML]+)", path), dtype=float).T
    x = convert_to_data(svg, "x", points[0], False)
    y = convert_to_data(svg, "y", points[1], chart.plot.y.transform == "sqrt")
    # The path omits points that lie on a straight segment, so each vertex is matched to a point.
    indices = np.abs(x[:, None] - series.curve["x"]).argmin(axis=1)
    assert_close(x, series.curve["x"][indices], 0.002 * np.abs(series.curve["x"]).max())
    interpolated = np.interp(series.curve["x"], series.curve["x"][indices], y)
    assert_close(interpolated, series.curve["y"], 0.002 * np.abs(series.curve["y"]).max())


def test_svg_scatter_draws_exactly_the_pixels_of_its_points():
    chart = build_charts(get_results(), get_results().datasets[0])["fold_change"]
    svg, (series,) = parse_svg(chart), chart.series
    x = y = 0
    pixels = []
    for move in re.findall(r"m(-?\d+) (-?\d+)h(\d+)", svg.find("path[@class='dots']").get("d")):
        dx, dy, length = map(int, move)
        x, y = x + dx + length, y + dy
        pixels += [(column, y) for column in range(x - length, x + 1)]
    # Readings are compared in pixels, where rounding moves a point by a half at most.
    per_pixel = [np.ptp(convert_to_data(svg, side, [0, 1], False)) for side in "xy"]
    drawn = np.array(
        [
            convert_to_data(svg, side, at, False)
            for side, at in zip("xy", np.transpose(pixels), strict=True)
        ]
    )
    data = np.array([series.curve[side] for side in "xy"])
    gaps = np.abs(drawn[:, :, None] - data[:, None]) / np.reshape(per_pixel, (2, 1, 1))
    assert gaps.max(axis=0).min(axis=0).max() < 0.6
    assert gaps.max(axis=0).min(axis=1).max() < 0.6
