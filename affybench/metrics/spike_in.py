"""Score a spike-in: a few probe sets at known concentrations, among many nulls.

``values`` is arrays × (nulls, spikes, excluded probe sets), and ``spikes`` is arrays × spikes.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from affybench.metrics.array_pairs import (
    DetectionAccumulator,
    FoldChangeAccumulator,
    NullRangeAccumulator,
    PairTable,
    create_pair_index,
)
from affybench.metrics.assessment_builder import (
    AssessmentBuilder,
    add_ma_plot,
    compute_binned_means,
    create_omission_reason,
    subsample_points,
)
from affybench.metrics.breakdown import SpikeBreakdown
from affybench.metrics.group_comparisons import score_spike_in_tests
from affybench.metrics.null_curve import NullCurveAccumulator
from affybench.metrics.registry import LOCAL_SLOPE_PREFIX
from affybench.metrics.replicates import ReplicateGroups, score_precision
from affybench.metrics.resampling import ResamplingPlan, ResamplingWeights
from affybench.metrics.summary_statistics import (
    EPSILON,
    LineFit,
    compute_line_sums,
    compute_quantile_influence,
    fit_parallel_lines,
    fit_pooled_line,
    flush_to_zero,
    interpolate_quantiles,
)
from affybench.model.design import Design
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.types import Bools, Floats

_MAX_LOCAL_SLOPE_LEVELS = 40
_MAX_MA_PAIRS = 13
# The rest of the spikes' residual SD about straight lines is attributed to curvature.
_NOISE_FRACTION_OF_RESIDUAL = 0.1
_STRATA_PM = {"low": (0, 2), "med": (4, 32), "high": (64, np.inf)}
_SD_PROBABILITIES = {"sd_q25": 0.25, "sd_median": 0.5, "sd_q75": 0.75, "sd_q99": 0.99}

TOO_FEW_ARRAYS_FOR_SD = create_omission_reason("too_few_arrays_for_sd", "It needs two arrays.")
TOO_FEW_CONCENTRATIONS = create_omission_reason(
    "too_few_concentrations", "It needs spikes at two or more concentrations above 0."
)
NO_SPIKE_WITH_TWO_CONCENTRATIONS = create_omission_reason(
    "no_spike_with_two_concentrations", "No spike has two or more concentrations above 0."
)
TOO_FEW_CONCENTRATIONS_IN_RANGE = create_omission_reason(
    "too_few_concentrations_in_range", "It needs spikes at two or more concentrations in its range."
)
LOCAL_SLOPES_OMITTED = DiagnosticType(
    "local_slopes_omitted",
    Severity.INFO,
    "Local slopes are omitted, as there are over {limit} concentrations.",
)


def score_spike_in(
    builder: AssessmentBuilder,
    values: Floats,
    null_count: int,
    design: Design,
    groups: ReplicateGroups,
    floor: float,
) -> None:
    plan = groups.weights.plan
    spikes = values[:, null_count : null_count + len(design.spikes)]
    core_arrays = design.core or range(len(design.arrays))
    core_weights = plan.get_between_weights({array: design.groups[array] for array in core_arrays})

    _score_signal(builder, spikes, design, plan)
    _score_by_concentration(builder, spikes, design, core_weights)
    _score_null_sds(builder, values[:, :null_count], core_weights)
    _score_pairs(builder, values, null_count, design, plan)
    score_spike_in_tests(builder, values, null_count, design, plan)

    # Values at a floor would steepen the slope, and so inflate the precision of the others.
    weights = groups.weights.with_all_arrays
    sums = _compute_signal_sums(spikes, design, spikes > floor, weights)
    fit, df = fit_parallel_lines([sums], weights)
    slope = fit.shrink_slope(df)
    if floor > -np.inf and "linearity" in builder.assessment.scores:
        slope = np.nan_to_num(slope)
    score_precision(builder, spikes, design.concentrations > 0, slope, groups, floor)


def estimate_unreplicated_sd(spikes: Floats, design: Design) -> float:
    """Estimate the spikes' noise from their residuals about parallel lines; 0 if there are none."""
    is_present, x = design.concentrations > 0, np.log2(design.concentrations)
    fits = LineFit.from_sums(*compute_line_sums(x, spikes, is_present, np.ones((1, len(spikes)))))
    xx, xy, yy = (sums[np.isfinite(fits.xx)].sum() for sums in (fits.xx, fits.xy, fits.yy))
    df = (is_present.sum(axis=0) - 1) @ np.isfinite(fits.xx[0]) - 1
    residual_squares = yy - xy**2 / xx
    if df <= 0 or not residual_squares > EPSILON * yy:
        return 0.0
    return _NOISE_FRACTION_OF_RESIDUAL * float(np.sqrt(residual_squares / df))


def _compute_signal_sums(
    spikes: Floats, design: Design, mask: Bools, weights: ResamplingWeights
) -> list[Floats]:
    x, mask = np.log2(design.concentrations), mask & (design.concentrations > 0)
    return compute_line_sums(x, spikes - spikes.mean(), mask, weights.array_weights)


def _score_signal(
    builder: AssessmentBuilder, spikes: Floats, design: Design, plan: ResamplingPlan
) -> None:
    """Regress the spikes' log2 expression on their log2 concentration."""
    is_present = design.concentrations > 0
    weights = plan.get_between_weights(dict(enumerate(design.groups)))
    sums = _compute_signal_sums(spikes, design, is_present, weights)
    fit = fit_pooled_line(sums, weights)
    builder.add_score("signal_slope", fit.slope, weights, TOO_FEW_CONCENTRATIONS)
    builder.add_score("signal_r2", fit.r2, weights, TOO_FEW_CONCENTRATIONS)
    fit, _ = fit_parallel_lines([sums], weights)
    builder.add_score("linearity", fit.signed_r2, weights, NO_SPIKE_WITH_TWO_CONCENTRATIONS)

    spike_fits = LineFit.from_sums(*sums)
    fit_counts = weights.sum_spikes(np.isfinite(spike_fits.slope) * 1.0)
    for id, table in (("gene_slope_mean", spike_fits.slope), ("gene_r2_mean", spike_fits.r2)):
        mean = weights.sum_spikes(np.nan_to_num(table)) / fit_counts
        builder.add_score(id, mean, weights, NO_SPIKE_WITH_TWO_CONCENTRATIONS)

    x, y = np.log2(design.concentrations[is_present]), spikes[is_present]
    levels, level_indices = np.unique(x, return_inverse=True)
    means = np.bincount(level_indices, y) / np.bincount(level_indices)
    points = subsample_points(5_000, x=x, y=y)
    builder.add_curve("concentration", **points, line_x=levels, line_y=means)


def _score_by_concentration(
    builder: AssessmentBuilder, spikes: Floats, design: Design, weights: ResamplingWeights
) -> None:
    """Score the stratified and local slopes of Irizarry, Wu and Jaffee (2006)."""
    concentrations, centred = design.concentrations, spikes - spikes.mean()
    for name, (start, end) in _STRATA_PM.items():
        mask = (concentrations >= start) & (concentrations <= end)
        fit = fit_pooled_line(_compute_signal_sums(spikes, design, mask, weights), weights)
        builder.add_score(f"slope_{name}", fit.slope, weights, TOO_FEW_CONCENTRATIONS_IN_RANGE)
        builder.add_score(f"r2_{name}", fit.r2, weights, TOO_FEW_CONCENTRATIONS_IN_RANGE)

    levels = np.unique(concentrations[weights.array_weights[0] > 0])
    if len(levels) > _MAX_LOCAL_SLOPE_LEVELS:
        builder.add_note(LOCAL_SLOPES_OMITTED(limit=_MAX_LOCAL_SLOPE_LEVELS))
        return
    means = [
        weights.sum_spikes(weights.array_weights @ (centred * mask))
        / weights.sum_spikes(weights.array_weights @ mask)
        for mask in (concentrations == level for level in levels)
    ]
    slopes = np.diff(means, axis=0)
    for lower, upper, slope in zip(levels, levels[1:], slopes, strict=False):
        # The step up from 0 has no finite log ratio. By convention, it counts as a doubling.
        ideal = np.log2(upper / lower) if lower else 1.0
        builder.add_score(f"{LOCAL_SLOPE_PREFIX}{upper:.12g}", slope, weights, ideal=ideal)
    builder.add_curve("local_slopes", x=np.log2(levels[1:]), y=slopes[:, 0])


def _score_null_sds(builder: AssessmentBuilder, nulls: Floats, weights: ResamplingWeights) -> None:
    is_used = weights.array_weights[0] > 0
    count = int(is_used.sum())
    if not nulls.size:
        return
    if count < 2:
        builder.omit_metrics(TOO_FEW_ARRAYS_FOR_SD, *_SD_PROBABILITIES)
        return
    means = nulls[is_used].mean(axis=0)
    centred, array_weights = nulls[is_used] - means, weights.array_weights[:, is_used]
    squares = array_weights @ centred**2 - (array_weights @ centred) ** 2 / count
    sds = flush_to_zero(np.sqrt(np.maximum(squares, 0) / (count - 1)))
    if builder.store_curves:
        builder.add_curve("sd_mean", **compute_binned_means(means, sds[0]))
    ordered = np.sort(sds, axis=1)
    for id, probability in _SD_PROBABILITIES.items():
        # The jackknife overestimates the variance of a quantile unless that is smoothed.
        offsets = np.linspace(-1, 1, 21) * min(probability, 1 - probability) / 4
        neighbours = interpolate_quantiles(ordered, probability + offsets)
        deviations = (neighbours - neighbours[0]).mean(axis=1)
        quantile = interpolate_quantiles(ordered[0], probability) + deviations
        influence = partial(compute_quantile_influence, sds[:1], probability)
        builder.add_score(id, quantile, weights, influence=influence)


def _score_pairs(
    builder: AssessmentBuilder,
    values: Floats,
    null_count: int,
    design: Design,
    plan: ResamplingPlan,
) -> None:
    if not len(design.pairs):
        return
    index, both_directions = create_pair_index(design, plan), design.both_directions

    def iterate_tables() -> Iterator[PairTable]:
        return (PairTable(values, null_count, design, index.pairs, block) for block in index.blocks)

    detection = DetectionAccumulator(index.all, null_count)
    null_ranges = NullRangeAccumulator(index.all, null_count, both_directions)
    fold_changes = FoldChangeAccumulator(index.all, null_count, both_directions)
    breakdown = SpikeBreakdown(values, null_count, design) if builder.store_curves else None
    twofold = index.twofold and DetectionAccumulator(index.twofold, null_count)
    null_curve = None
    if index.core and null_count:
        null_curve = NullCurveAccumulator(index.core, null_count, both_directions)

    for table in iterate_tables():
        fractions = index.all.compute_fractions(table.block)
        for accumulator in (detection, null_ranges, fold_changes):
            accumulator.add_block(table, fractions)
        if breakdown:
            breakdown.add_block(table, fractions[0])
        for optional in (twofold, null_curve):
            if optional:
                optional.add_block(table, optional.selection.compute_fractions(table.block))

    detection.add_scores(builder, "")
    detection.roc.add_normalised_auc(builder, "detection_fc")
    detection.roc.add_curve(builder, "roc_all")
    null_ranges.add_scores(builder)
    fold_changes.add_scores(builder)
    if twofold:
        twofold.add_scores(builder, "fc2_")
        twofold.roc.add_curve(builder, "roc_fc2")
    if null_curve:
        null_curve.add_scores(builder, iterate_tables)
    if breakdown:
        breakdown.store_tables(builder)
        # The pairs of the first array span the range of fold changes.
        first = index.pairs[:, 0].min()
        later = np.sort(index.pairs[index.pairs[:, 0] == first, 1])[:_MAX_MA_PAIRS]
        earlier = np.full(len(later), first)
        true_ratios = np.log2(design.concentrations[later] / design.concentrations[first])
        add_ma_plot(builder, values[earlier], values[later], null_count, true_ratios)
