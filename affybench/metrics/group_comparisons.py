"""Metrics that compare two groups of arrays.

They cover a spike-in's two-fold comparisons of experiments (Zhou and Rocke 2005), the two-group
design, and measures that pool replicates and so give only a log ratio for each comparison.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from affybench.metrics.assessment_builder import (
    UNMET_REQUIREMENTS,
    AssessmentBuilder,
    add_ma_plot,
    compute_accuracy,
    subsample_points,
)
from affybench.metrics.breakdown import store_two_group_breakdown
from affybench.metrics.replicates import compute_precision
from affybench.metrics.resampling import ResamplingPlan, ResamplingWeights
from affybench.metrics.roc import (
    AverageRoc,
    SpikeRanks,
    add_full_roc_curve,
    compute_full_auc,
    get_ranking_depth,
)
from affybench.metrics.summary_statistics import (
    DECIMALS,
    LineFit,
    compute_group_moments,
    flush_to_zero,
)
from affybench.metrics.t_tests import SampleMoments, TStatistic, TwoSampleTests
from affybench.model.design import Comparison, Design, group_indices
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.types import Bools, Extras, Floats, Ints
from affybench.runtime.parallel import split_range

_FDR = 0.05
_PLOTTED_FDRS = np.array([0.001, 0.005, *np.arange(1, 21) / 100, *np.arange(5, 11) / 20])
_TEST_NAMES = ("t", "welch", "moderated_t")
# Comparisons are tested in blocks of about this many probe sets, which fit in the CPU cache.
_BLOCK_SIZE = 30_000
# By metric id: the extra that it ranks by, and the suffix of its figure ids.
_POOLED_METRICS = {
    "log_ratio_auc": ("log_ratio", "log_ratio"),
    "standardised_auc": ("standardised_log_ratio", "standardised"),
}

UNREPLICATED_COMPARISONS_OMITTED = DiagnosticType(
    "unreplicated_comparisons_omitted",
    Severity.INFO,
    "Each test uses only the comparisons that have enough replicates for it.",
)
INTERVALS_IGNORE_ARRAYS = DiagnosticType(
    "intervals_ignore_arrays",
    Severity.INFO,
    "The method pools replicates, so its intervals resample probe sets but not arrays.",
)
POOLED_EXTRA_MISSING = DiagnosticType(
    "pooled_extra_missing", Severity.INFO, 'The method gives no "{extra}".'
)


@dataclass(frozen=True)
class _JackknifeComparisons:
    comparisons: list[Comparison]
    """The original comparisons, followed by a copy of each without each of its deleted arrays."""
    weights: ResamplingWeights
    comparison_weights: Floats
    """Weightings × comparisons: 1 if the weighting uses the comparison, and otherwise 0."""

    def iterate_tests(self, values: Floats) -> Iterator[tuple[Ints, TwoSampleTests]]:
        """Yield the indices and tests of each block of comparisons with the same group sizes."""
        by_size = group_indices((len(first), len(second)) for first, second in self.comparisons)
        for indices in map(np.array, by_size.values()):
            for block in split_range(len(indices), max(1, _BLOCK_SIZE // values.shape[1])):
                sides = zip(*(self.comparisons[index] for index in indices[block]), strict=True)
                first, second = (
                    SampleMoments(len(groups[0]), *compute_group_moments(values, groups))
                    for groups in sides
                )
                yield indices[block], TwoSampleTests(first, second)


@lru_cache(maxsize=1)
def _create_jackknife_comparisons(
    originals: tuple[Comparison, ...], plan: ResamplingPlan
) -> _JackknifeComparisons:
    sides = [side for comparison in originals for side in comparison]
    weights = plan.get_within_weights({array: side for side in sides for array in side})
    comparisons = list(originals)
    indices = np.tile(np.arange(len(originals)), (len(weights.array_weights), 1))
    for weighting, deleted in enumerate(weights.deleted_arrays.tolist(), start=1):
        for index, original in enumerate(originals):
            first, second = (tuple(each for each in side if each != deleted) for side in original)
            if (first, second) != original:
                indices[weighting, index] = len(comparisons)
                comparisons.append((first, second))
    comparison_weights = np.zeros((len(indices), len(comparisons)))
    np.put_along_axis(comparison_weights, indices, 1.0, axis=1)
    return _JackknifeComparisons(comparisons, weights, comparison_weights)


def _get_positive_mask(design: Design, comparisons: Sequence[Comparison]) -> Bools:
    """Return comparisons × spikes: whether the concentration differs."""
    concentrations = design.concentrations
    return np.array([concentrations[a[0]] != concentrations[b[0]] for a, b in comparisons])


def _score_discoveries(
    builder: AssessmentBuilder,
    weights: ResamplingWeights,
    tp: Floats,
    fp: Floats,
    positives: Floats,
) -> None:
    builder.add_score("bh_power", tp / positives, weights)
    builder.add_score("bh_fdp", np.where(fp > 0, fp / (tp + fp), 0.0), weights)


def score_spike_in_tests(
    builder: AssessmentBuilder,
    values: Floats,
    null_count: int,
    design: Design,
    plan: ResamplingPlan,
) -> None:
    """``values`` is arrays × (nulls, spikes, excluded probe sets)."""
    replicated = tuple(each for each in design.comparisons if sum(map(len, each)) > 2)
    if not replicated:
        return
    jackknife = _create_jackknife_comparisons(replicated, plan)
    weights, comparison_weights = jackknife.weights, jackknife.comparison_weights
    is_positive = _get_positive_mask(design, jackknife.comparisons)
    spikes = slice(null_count, null_count + len(design.spikes))

    # By test: the comparison indices and the spikes' ranks of each block.
    blocks: dict[str, list[tuple[Ints, SpikeRanks]]] = {}
    is_scale_dependent = False
    tp, fp = np.zeros(is_positive.shape), np.zeros(len(is_positive))
    for indices, tests in jackknife.iterate_tests(values):
        statistics = tests.compute_all()
        for name, statistic in statistics.items():
            if name == "scale_free" and statistic is statistics["moderated_t"]:
                _, ranks = blocks["moderated_t"][-1]
            else:
                is_scale_dependent |= name == "scale_free"
                depth = get_ranking_depth(plan)
                keys = statistic.compute_top_significance(depth, null_count, spikes)
                ranks = SpikeRanks.from_keys(is_positive[indices], *keys)
            blocks.setdefault(name, []).append((indices, ranks))
        is_tested = np.zeros(tests.difference.shape, dtype=np.bool_)
        is_tested[:, :null_count], is_tested[:, spikes] = True, is_positive[indices]
        is_discovery = statistics["moderated_t"].find_discoveries(is_tested, _FDR)
        tp[indices], fp[indices] = is_discovery[:, spikes], is_discovery[:, :null_count].sum(axis=1)

    def create_roc(name: str) -> AverageRoc:
        indices, ranks = zip(*blocks[name], strict=True)
        roc = AverageRoc(weights, null_count)
        roc.add_comparisons(
            SpikeRanks.concatenate(ranks), comparison_weights[:, np.hstack(indices)]
        )
        return roc

    rocs = {name: create_roc(name) for name in _TEST_NAMES if name in blocks}
    for name, roc in rocs.items():
        roc.add_auc(builder, f"{name}_auc")
        roc.add_curve(builder, f"roc_{name}")
    if "welch" not in rocs:
        builder.omit_metrics(UNMET_REQUIREMENTS["replicated comparisons"], "welch_auc")
    scale_free = create_roc("scale_free") if is_scale_dependent else rocs["moderated_t"]
    scale_free.add_normalised_auc(builder, "detection_t")
    tp, positives = (weights.sum_spikes(comparison_weights @ table) for table in (tp, is_positive))
    fp = weights.expand_to_rows(comparison_weights @ fp)
    _score_discoveries(builder, weights, tp, fp, positives)
    if any(min(map(len, comparison)) < 2 for comparison in design.comparisons):
        builder.add_note(UNREPLICATED_COMPARISONS_OMITTED())


def score_two_groups(
    builder: AssessmentBuilder,
    values: Floats,
    true_ratios: Floats,
    design: Design,
    plan: ResamplingPlan,
    floor: float,
) -> None:
    """``values`` is arrays × (nulls, changed, excluded probe sets).

    ``true_ratios`` holds the true log2 ratios of the first two, which are resampled as spikes.
    """
    comparison = design.comparisons[0]
    jackknife = _create_jackknife_comparisons((comparison,), plan)
    weights, scored = jackknife.weights, slice(len(true_ratios))
    # These tables are weightings × scored probe sets.
    log_ratios, sds, discoveries = np.zeros((3, len(jackknife.comparisons), len(true_ratios)))
    significances: dict[str, Floats] = {}
    full_data_t = None
    for indices, tests in jackknife.iterate_tests(values):
        log_ratios[indices] = tests.difference[:, scored]
        sds[indices] = np.sqrt(tests.variance[:, scored])
        statistics = tests.compute_all()
        for name, statistic in statistics.items():
            table = significances.setdefault(name, np.empty_like(log_ratios))
            if name == "scale_free" and statistic is statistics["moderated_t"]:
                table[indices] = significances["moderated_t"][indices]
            else:
                table[indices] = statistic.compute_significance()[:, scored]
        if moderated := statistics.get("moderated_t"):
            moderated = TStatistic(moderated.t[:, scored], moderated.df)
            discoveries[indices] = moderated.find_discoveries(np.True_, _FDR)
            full_data_t = full_data_t or TStatistic(moderated.t[0], moderated.df[0])

    is_changed, abs_ratios = true_ratios != 0, np.abs(log_ratios).round(DECIMALS)
    _score_fold_change_ranking(builder, abs_ratios, true_ratios, weights)
    if significances:
        _score_test_ranking(builder, significances, discoveries, is_changed, weights)
    is_above_floor = values[[*comparison[0], *comparison[1]], scored].min(axis=0) > floor
    _score_response(builder, log_ratios, true_ratios, weights, sds, is_above_floor)
    if not builder.store_curves:
        return
    control, treated = (values[list(side)].mean(axis=0, keepdims=True) for side in comparison)
    add_ma_plot(builder, control, treated, int(np.sum(~is_changed)), true_ratios[None, is_changed])
    add_full_roc_curve(builder, "roc_full_fc", abs_ratios[0], is_changed)
    is_discovery = discoveries[0] > 0 if full_data_t else None
    store_two_group_breakdown(builder, values, true_ratios, log_ratios[0], is_discovery)
    if full_data_t:
        add_full_roc_curve(builder, "roc_full", significances["moderated_t"][0], is_changed)
        by_fdr = full_data_t.find_discoveries(np.True_, _PLOTTED_FDRS[:, None])
        proportions = by_fdr[:, ~is_changed].sum(axis=1) / np.maximum(by_fdr.sum(axis=1), 1)
        builder.add_curve("fdr", x=_PLOTTED_FDRS, y=proportions)


def _score_fold_change_ranking(
    builder: AssessmentBuilder, abs_ratios: Floats, true_ratios: Floats, weights: ResamplingWeights
) -> None:
    is_changed = true_ratios != 0
    auc = compute_full_auc(abs_ratios, is_changed, ~is_changed, weights)
    builder.add_score("full_auc_fc", auc, weights)
    builder.add_score("detection_fc", 2 * auc - 1, weights)
    true_sizes = np.abs(true_ratios).round(DECIMALS)
    is_small = is_changed & (true_sizes <= np.quantile(true_sizes[is_changed], 0.5, method="lower"))
    auc = compute_full_auc(abs_ratios, is_small, ~is_changed, weights)
    builder.add_score("detection_small", 2 * auc - 1, weights)


def _score_test_ranking(
    builder: AssessmentBuilder,
    significances: dict[str, Floats],
    discoveries: Floats,
    is_changed: Bools,
    weights: ResamplingWeights,
) -> None:
    aucs = {}
    for name in _TEST_NAMES:
        if name in significances:
            aucs[name] = compute_full_auc(significances[name], is_changed, ~is_changed, weights)
            builder.add_score(f"full_auc_{name}", aucs[name], weights)
        else:
            builder.omit_metrics(UNMET_REQUIREMENTS["replicated comparisons"], f"full_auc_{name}")
    auc = aucs["moderated_t"]
    if not np.array_equal(significances["scale_free"], significances["moderated_t"]):
        auc = compute_full_auc(significances["scale_free"], is_changed, ~is_changed, weights)
    builder.add_score("detection_t", 2 * auc - 1, weights)
    positives = np.ones_like(discoveries) * is_changed
    tables = (discoveries * is_changed, discoveries * ~is_changed, positives)
    _score_discoveries(builder, weights, *map(weights.sum_spikes, tables))


def _score_response(
    builder: AssessmentBuilder,
    log_ratios: Floats,
    true_ratios: Floats,
    weights: ResamplingWeights,
    sds: Floats,
    is_above_floor: Bools,
) -> None:
    x, y = np.broadcast_to(true_ratios, log_ratios.shape), log_ratios
    is_changed, sum_spikes = x != 0, weights.sum_spikes
    fit = LineFit.from_sums(*map(sum_spikes, (np.ones_like(x), x, y, x * x, x * y, y * y)))
    builder.add_score("fc_slope", fit.slope, weights)
    accuracy = compute_accuracy(sum_spikes((y - x) ** 2 * is_changed), sum_spikes(x * x))
    builder.add_score("accuracy", accuracy, weights)
    points = subsample_points(10_000, x=true_ratios[is_changed[0]], y=y[0, is_changed[0]])
    builder.add_curve("fold_change", **points)

    # Only the changed probe sets count, so flattening the nulls raises neither score. The
    # precision uses each probe set's own slope, so shrinking a probe set does not raise it.
    null_mean = log_ratios[:, true_ratios == 0].mean(axis=1, keepdims=True)
    y = flush_to_zero(log_ratios - null_mean) * is_changed
    fit_through_origin = LineFit(*map(sum_spikes, (x * x, x * y, y * y)))
    builder.add_score("linearity", fit_through_origin.signed_r2, weights)
    if weights.array_weights[0].sum() > 2:
        precisions = compute_precision(np.where(is_changed, y / x, 0.0), sds)
        total = sum_spikes(np.minimum(precisions, is_above_floor))
        builder.add_score("precision", total / sum_spikes(is_changed * 1.0), weights)


def score_pooled_log_ratios(
    builder: AssessmentBuilder,
    extras: Extras,
    rows: Ints,
    null_count: int,
    design: Design,
    plan: ResamplingPlan,
) -> None:
    """``extras`` are probe sets × comparisons. ``rows`` selects the nulls, then the changed."""
    weights = plan.get_bootstrap_weights()
    for id, (extra, suffix) in _POOLED_METRICS.items():
        if not design.comparisons:
            builder.omit_metrics(UNMET_REQUIREMENTS["comparisons"], id)
            continue
        if extra not in extras:
            builder.omit_metrics(POOLED_EXTRA_MISSING(extra=extra), id)
            continue
        keys = np.abs(extras[extra][rows].T).round(DECIMALS)
        # NaN is 0 / 0, from a probe set whose log ratio and standard error are both 0.
        keys[np.isnan(keys)] = 0
        if design.kind == "two-group":
            is_changed = np.arange(len(rows)) >= null_count
            auc = compute_full_auc(keys[:1], is_changed, ~is_changed, weights)
            builder.add_score(id, auc, weights, ideal=1.0)
            add_full_roc_curve(builder, f"roc_full_{suffix}", keys[0], is_changed)
        else:
            is_positive = _get_positive_mask(design, design.comparisons)
            null_keys, spike_keys = np.sort(keys[:, :null_count]), keys[:, null_count:]
            ranks = SpikeRanks.from_keys(is_positive, null_keys, spike_keys)
            roc = AverageRoc(weights, null_count)
            roc.add_comparisons(ranks, np.ones((1, len(keys))))
            roc.add_auc(builder, id)
            roc.add_curve(builder, f"roc_{suffix}")
    if builder.assessment.resamples:
        builder.add_note(INTERVALS_IGNORE_ARRAYS())
