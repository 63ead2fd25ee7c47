"""Score a dilution series: the same tissues at several amounts of RNA (Cope et al. 2004).

The spikes are the controls, and the nulls are all the other probe sets.
"""

from functools import partial
from itertools import combinations

import numpy as np

from affybench.metrics.assessment_builder import (
    AssessmentBuilder,
    compute_accuracy,
    compute_binned_means,
    create_omission_reason,
    subsample_points,
)
from affybench.metrics.replicates import ReplicateGroups, score_precision
from affybench.metrics.resampling import ResamplingPlan, ResamplingWeights
from affybench.metrics.summary_statistics import (
    EPSILON,
    LineFit,
    compute_correlation_influence,
    compute_line_sums,
    compute_quantile_influence,
    correlate_rows,
    fit_parallel_lines,
)
from affybench.model.design import Design
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.types import Floats
from affybench.numerics.order_statistics import compute_median

FOLD_CHANGES_UNCORRECTED = DiagnosticType(
    "fold_changes_uncorrected",
    Severity.INFO,
    "The design has no control spikes, so fold changes are not corrected.",
)
TOO_FEW_AMOUNTS = create_omission_reason("too_few_amounts", "No tissue has two or more amounts.")
TOO_FEW_SHARED_AMOUNTS = create_omission_reason(
    "too_few_shared_amounts", "It needs two tissues that have two or more amounts in common."
)
FOLD_CHANGES_CONSTANT = create_omission_reason(
    "fold_changes_constant", "The fold changes do not vary."
)
ONLY_CONTROL_PROBE_SETS = create_omission_reason(
    "only_control_probe_sets", "Every probe set is a control."
)


class _DilutionSeries:
    """The means of each tissue at each amount, for every subset of ``groups``."""

    def __init__(
        self, values: Floats, null_count: int, design: Design, plan: ResamplingPlan
    ) -> None:
        labels = list(zip(design.tissues, design.amounts, strict=True))
        self.groups = ReplicateGroups(labels, plan, min_size=1)
        self.means, self.null_count = self.groups.compute_moments(values).subset_means, null_count
        by_name: dict[str, dict[float, int]] = {name: {} for name in sorted(set(design.tissues))}
        for group, arrays in enumerate(self.groups.members):
            tissue, amount = labels[arrays[0]]
            by_name[tissue][amount] = group
        # For each tissue, the group index by amount.
        self.tissues = list(by_name.values())
        # Row i holds the coefficients that select group i.
        self.indicators = np.eye(len(self.groups.members))

    def compute_corrected_contrast(self, coefficients: Floats) -> Floats:
        """Return a contrast of the group means, as weightings × probe sets.

        Normalisation is first undone, by making the controls equal in all the groups of a tissue.
        """
        sums = self.groups.compute_contrast(self.means, coefficients)
        controls = self.means[:, self.null_count :]
        if controls.size:
            centred = coefficients.copy()
            for tissue in self.tissues:
                groups = list(tissue.values())
                centred[groups] -= centred[groups].mean()
            sums -= self.groups.compute_contrast(controls.mean(axis=1, keepdims=True), centred)
        return sums


def score_dilution(
    builder: AssessmentBuilder,
    values: Floats,
    null_count: int,
    design: Design,
    groups: ReplicateGroups,
    floor: float,
) -> None:
    """``values`` is arrays × (nulls, then controls)."""
    series = _DilutionSeries(values, null_count, design, groups.weights.plan)
    _score_fold_changes(builder, series)
    if not design.spikes:
        builder.add_note(FOLD_CHANGES_UNCORRECTED())
        return
    fit, _ = _fit_control_lines(values, null_count, design, series.groups.weights)
    _score_slopes(builder, series, fit.slope)
    _score_accuracy(builder, series)
    builder.add_score("linearity", fit.signed_r2, series.groups.weights, TOO_FEW_AMOUNTS)

    controls = values[:, null_count:]
    fit, df = _fit_control_lines(values, null_count, design, groups.weights.with_all_arrays)
    is_present = np.ones(controls.shape, dtype=np.bool_)
    score_precision(builder, controls, is_present, fit.shrink_slope(df), groups, floor)


def _score_fold_changes(builder: AssessmentBuilder, series: _DilutionSeries) -> None:
    """Compare the log ratios of each pair of tissues at their lowest and highest common amounts."""
    ids = ("dilution_fc_r2", "dilution_2fold", "dilution_3fold", "consistency")
    scores, influences, indicators = [], [], series.indicators
    for first, second in combinations(series.tissues, 2):
        amounts = (first.keys() & second.keys()) - {0}
        if len(amounts) < 2:
            continue
        low, high = (
            series.compute_corrected_contrast(indicators[second[each]] - indicators[first[each]])
            for each in (min(amounts), max(amounts))
        )
        r, differences = correlate_rows(low, high), np.abs(high - low)
        is_discrepant = np.array([differences > np.log2(fold) + EPSILON for fold in (2, 3)])
        scores.append([r * r, *is_discrepant.sum(axis=2), np.nan_to_num(r * abs(r))])
        r2_influence = np.nan_to_num(2 * r[:, None] * compute_correlation_influence(low, high))
        influences.append([r2_influence[0], *(is_discrepant[:, 0] * low.shape[1]), r2_influence])
        builder.add_curve("dilution_fc", **subsample_points(25_000, x=low[0], y=high[0]))
    if not scores:
        builder.omit_metrics(TOO_FEW_SHARED_AMOUNTS, *ids)
        return
    weights = series.groups.weights
    for id, score, *pair_influences in zip(ids, np.mean(scores, axis=0), *influences, strict=True):
        influence = np.asarray(np.mean(pair_influences, axis=0))
        builder.add_score(id, score, weights, FOLD_CHANGES_CONSTANT, influence=influence.copy)


def _score_slopes(
    builder: AssessmentBuilder, series: _DilutionSeries, control_slope: Floats
) -> None:
    weights, tissue_slopes, levels = series.groups.weights, [], []
    for tissue in series.tissues:
        amounts = [amount for amount in tissue if amount > 0]
        if len(amounts) > 1:
            x = np.log2(amounts) - np.log2(amounts).mean()
            indicators = series.indicators[[tissue[amount] for amount in amounts]]
            tissue_slopes.append(series.compute_corrected_contrast(x / (x @ x) @ indicators))
            levels.append(indicators.mean(axis=0) @ series.means[: len(series.indicators)])
    if not tissue_slopes:
        builder.omit_metrics(TOO_FEW_AMOUNTS, "dilution_slope")
        return
    # Weightings × tissues × probe sets.
    slopes = np.stack(tissue_slopes, axis=1)
    builder.add_curve("dilution_slopes", **compute_binned_means(np.array(levels), slopes[0]))
    medians = np.array([compute_median(table) for table in slopes])
    # Resampling the controls shifts every slope by the change in ``control_slope``.
    slope = weights.expand_to_rows(medians) + control_slope - weights.expand_to_rows(control_slope)
    influence = partial(compute_quantile_influence, slopes[0], 0.5)
    builder.add_score("dilution_slope", slope, weights, TOO_FEW_AMOUNTS, influence=influence)


def _score_accuracy(builder: AssessmentBuilder, series: _DilutionSeries) -> None:
    """Score the nulls' log ratios between every two amounts of one tissue."""
    groups, null_count, indicators = series.groups, series.null_count, series.indicators
    steps = [
        (indicators[tissue[higher]] - indicators[tissue[lower]], np.log2(higher / lower))
        for tissue in series.tissues
        for lower, higher in combinations(sorted(tissue.keys() - {0}), 2)
    ]
    if not steps or not null_count:
        builder.omit_metrics(TOO_FEW_AMOUNTS if null_count else ONLY_CONTROL_PROBE_SETS, "accuracy")
        return
    contrasts, true = (np.array(column) for column in zip(*steps, strict=True))
    means, controls = series.means[:, :null_count], series.means[:, null_count:]

    # The mean squared error is the variance over probe sets, plus the squared bias of their mean.
    averages = means.mean(axis=1, keepdims=True)
    deviations, reduced_deviations = np.vsplit(means - averages, [len(indicators)])
    gram, reduced = contrasts.T @ contrasts, groups.reduced_groups
    gradients, shifts = gram @ deviations, reduced_deviations - deviations[reduced]
    squares = np.einsum("ij,ij->j", gradients, deviations)
    # Deleting an array shifts one group's deviations, which is a rank-one update of ``squares``.
    factors = shifts * gram.diagonal()[reduced, None] + 2 * gradients[reduced]
    variances = squares.mean() + np.append(0, np.einsum("ij,ij->i", shifts, factors)) / null_count

    weights, relative = groups.weights, averages - controls
    sums = [weights.sum_spikes(groups.compute_contrast(relative, each)) for each in contrasts]
    biases = np.array(sums) / controls.shape[1] - true[:, None]
    error_squares = weights.expand_to_rows(variances) + (biases**2).sum(axis=0)
    influence = -(squares + 2 * biases[:, 0] @ contrasts @ deviations) / (true @ true)
    accuracy = compute_accuracy(error_squares, true @ true)
    builder.add_score("accuracy", accuracy, weights, influence=influence.copy)


def _fit_control_lines(
    values: Floats, null_count: int, design: Design, weights: ResamplingWeights
) -> tuple[LineFit, Floats]:
    """Regress the mean probe set, relative to each control, on the log2 amount.

    A control's fraction of the RNA falls as the amount rises. The lines have one slope, and an
    intercept for each control and tissue.
    """
    response = values.mean(axis=1, keepdims=True) - values[:, null_count:]
    amounts = np.broadcast_to(np.array(design.amounts)[:, None], response.shape)
    sums = []
    for tissue in sorted(set(design.tissues)):
        mask = (np.array(design.tissues) == tissue)[:, None] & (amounts > 0)
        sums.append(compute_line_sums(np.log2(amounts), response, mask, weights.array_weights))
    return fit_parallel_lines(sums, weights)
