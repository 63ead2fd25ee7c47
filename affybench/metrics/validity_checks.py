"""Validity checks, which detect a method that raises its scores by distorting the data.

Each check is an estimate with a standard error over probe sets. A method is excluded from the
ranking only if it is significantly past the limit, so neither the seed nor the resamples matter.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import fdtri, stdtrit

from affybench.metrics.assessment_builder import (
    VALUES_CONSTANT,
    AssessmentBuilder,
    create_omission_reason,
)
from affybench.metrics.registry import METRICS
from affybench.metrics.replicates import GroupMoments
from affybench.metrics.resampling import ResamplingPlan
from affybench.metrics.summary_statistics import (
    EPSILON,
    compute_group_moments,
    compute_quantile_influence,
    flush_to_zero,
)
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.types import Bools, Floats, Ints
from affybench.numerics.order_statistics import compute_median

# The probability that a method exactly at a limit is excluded.
_SIGNIFICANCE_LEVEL = 0.001
_FALSE_ALARM_P = 1e-4
_MIN_SAMPLE_SIZE = 3
# Below this value of "unchanged_noise", nulls with mutually independent noise count as flattened.
_INDEPENDENT_NOISE_LIMIT = 0.65
_MIN_EXCESS_CORRELATION = 0.02
_MIN_PROBE_SETS_FOR_CORRELATION = 100

# The template of an exclusion reason is a clause that follows the method's name.
USES_REPLICATE_LABELS = DiagnosticType(
    "uses_replicate_labels",
    Severity.WARNING,
    "is told which arrays are replicates, and that gives part of the answer away",
)
FALSE_POSITIVES_INFLATED = DiagnosticType(
    "false_positives_inflated",
    Severity.WARNING,
    "makes {value:.0%} of the unchanged genes look changed, so its p-values are wrong",
)
REPLICATE_VARIATION_REMOVED = DiagnosticType(
    "replicate_variation_removed",
    Severity.WARNING,
    "hides differences between replicates (it keeps {value:.0%}), so changes look too sure",
)
CHANGED_GENES_SMOOTHED = DiagnosticType(
    "changed_genes_smoothed",
    Severity.WARNING,
    "smooths its hits (to {value:.0%} of other genes' noise), so they look too sure",
)
SMALL_CHANGES_SHRUNK = DiagnosticType(
    "small_changes_shrunk",
    Severity.WARNING,
    "shrinks small changes (to {value:.0%} of how it shows large ones), so real ones get lost",
)
UNCHANGED_GENES_FLATTENED = DiagnosticType(
    "unchanged_genes_flattened",
    Severity.WARNING,
    "flattens quiet genes (to {value:.0%} of the spikes' noise), so changes get lost",
)
# By the metric id of the failed check.
EXCLUSION_REASONS = {
    "false_alarms": FALSE_POSITIVES_INFLATED,
    "variation_kept": REPLICATE_VARIATION_REMOVED,
    "variation_kept_unchanged": REPLICATE_VARIATION_REMOVED,
    "changed_noise": CHANGED_GENES_SMOOTHED,
    "small_response": SMALL_CHANGES_SHRUNK,
    "small_response_rare": SMALL_CHANGES_SHRUNK,
    "small_response_abundant": SMALL_CHANGES_SHRUNK,
    "small_change_slope": SMALL_CHANGES_SHRUNK,
    "unchanged_noise": UNCHANGED_GENES_FLATTENED,
}

TOO_FEW_REPLICATE_GROUPS = create_omission_reason(
    "too_few_replicate_groups", "It needs two groups of replicates."
)
NO_BRIGHT_VARYING_PROBE_SETS = create_omission_reason(
    "no_bright_varying_probe_sets", "It needs bright probe sets of both kinds that vary."
)
SPIKES_WITHOUT_NOISE = create_omission_reason(
    "spikes_without_noise", "The spikes show no noise to compare with."
)
TOO_FEW_CHANGE_SIZES = create_omission_reason(
    "too_few_change_sizes",
    "It needs true changes of several sizes, and a response to the large ones.",
)


@dataclass(frozen=True)
class Estimate:
    value: float
    errors: Floats
    """Each probe set's contribution to the error. Their squares sum to the variance."""
    sample_size: int
    """The smallest number of probe sets behind any factor of the estimate."""

    @classmethod
    def from_ratio(
        cls, numerators: Floats, denominators: Floats, columns: Ints, column_count: int
    ) -> Self:
        """Estimate a ratio of sums, whose terms are the ``columns`` of ``column_count``."""
        total = np.float64(denominators.sum())
        errors = np.zeros(column_count)
        errors[columns] = (numerators - numerators.sum() / total * denominators) / total
        return cls(float(numerators.sum() / total), errors, len(columns))

    @classmethod
    def from_median(cls, table: Floats, columns: Ints) -> Self:
        influence = compute_quantile_influence(table[:, columns], 0.5)
        errors = np.zeros(table.shape[1])
        errors[columns] = (influence - influence.mean()) / len(columns)
        return cls(compute_median(table[:, columns]), errors, len(columns))

    def __truediv__(self, other: Estimate) -> Estimate:
        denominator = np.float64(other.value)
        errors = (self.errors - self.value / denominator * other.errors) / denominator
        sample_size = min(self.sample_size, other.sample_size)
        return Estimate(float(self.value / denominator), errors, sample_size)

    @property
    def margin(self) -> float:
        """The one-sided margin of error, from Student's t."""
        size = self.sample_size
        if size < _MIN_SAMPLE_SIZE:
            return np.inf
        standard_error = np.sqrt(self.errors @ self.errors * size / (size - 1))
        return float(standard_error * stdtrit(size - 1, 1 - _SIGNIFICANCE_LEVEL))

    @property
    def is_significantly_positive(self) -> bool:
        return self.value - self.margin > EPSILON


class ValidityRecorder:
    """Records each check as a metric, and an exclusion reason for each failed check."""

    def __init__(self, builder: AssessmentBuilder, plan: ResamplingPlan) -> None:
        self.builder = builder
        self._weights = plan.get_bootstrap_weights()

    def add_check(
        self,
        id: str,
        estimate: Estimate | None,
        undefined_reason: Diagnostic,
        can_exclude: bool = True,
    ) -> None:
        if estimate is None or not np.isfinite(estimate.value):
            self.builder.omit_metrics(undefined_reason, id)
            return
        weights = self._weights if estimate.sample_size >= _MIN_SAMPLE_SIZE else None
        influence = estimate.errors * len(estimate.errors)
        self.builder.add_score(id, np.array([estimate.value]), weights, influence=influence.copy)
        metric = METRICS[id]
        assert metric.limit is not None
        excess = estimate.value - metric.limit
        if can_exclude and (excess if metric.better == "lower" else -excess) > estimate.margin:
            self.exclude_method(id)

    def exclude_method(self, id: str) -> None:
        """Add the exclusion reason of check ``id``, unless another check has given it."""
        assessment, reason_type = self.builder.assessment, EXCLUSION_REASONS[id]
        if all(reason.code != reason_type.code for reason in assessment.exclusion_reasons):
            assessment.exclusion_reasons.append(reason_type(value=max(assessment.scores[id], 0.0)))


def check_false_alarms(recorder: ValidityRecorder, null_moments: GroupMoments) -> None:
    """Record the fraction of nulls for which a one-way F-test of the groups is significant."""
    sizes, means, sds = null_moments.sizes, null_moments.means, null_moments.sds
    if not means.size:
        return
    if len(sizes) < 2:
        recorder.builder.omit_metrics(TOO_FEW_REPLICATE_GROUPS, "false_alarms")
        return
    df = len(sizes) - 1, sizes.sum() - len(sizes)
    between = sizes @ (means - sizes @ means / sizes.sum()) ** 2 / df[0]
    within = (sizes - 1) @ sds**2 / df[1]
    # SDs below EPSILON were flushed to 0, and rounding error in the means must not be significant.
    is_significant = between > fdtri(*df, 1 - _FALSE_ALARM_P) * np.maximum(within, EPSILON**2)
    count = len(is_significant)
    alarms = is_significant.astype(float)
    rate = Estimate.from_ratio(alarms, np.ones(count), np.arange(count), count)
    recorder.add_check("false_alarms", rate, VALUES_CONSTANT)


def _get_bright_mask(means: Floats, null_count: int) -> Bools:
    """Select probe sets from the nulls' upper quartile up, which a floor does not affect."""
    levels = means.mean(axis=0)
    return np.asarray(levels >= np.quantile(levels[:null_count], 0.75) - EPSILON)


def check_changed_noise(recorder: ValidityRecorder, moments: GroupMoments, null_count: int) -> None:
    """Record the median SD of bright changed probe sets, divided by that of bright nulls."""
    if not moments.sizes.size or not null_count:
        return
    bright = np.flatnonzero(_get_bright_mask(moments.means, null_count))
    ratio = None
    if bright[-1] >= null_count:
        changed_sd = Estimate.from_median(moments.sds, bright[bright >= null_count])
        ratio = changed_sd / Estimate.from_median(moments.sds, bright[bright < null_count])
    recorder.add_check("changed_noise", ratio, NO_BRIGHT_VARYING_PROBE_SETS)


def check_unchanged_noise(
    recorder: ValidityRecorder,
    values: Floats,
    moments: GroupMoments,
    null_count: int,
    unreplicated_spike_sd: float,
) -> None:
    """Record the median SD of bright nulls, divided by that of the spikes.

    ``values`` is arrays × (nulls, then spikes). ``unreplicated_spike_sd`` is the denominator if
    there are no replicates.
    """
    if not null_count:
        return
    column_count = values.shape[1]
    if moments.sizes.size:
        means, sds = moments.means, moments.sds
        spike_sd = Estimate.from_median(sds, np.arange(null_count, column_count))
    else:
        means, sds = compute_group_moments(values, [range(len(values))])
        spike_sd = Estimate(unreplicated_spike_sd, np.zeros(column_count), 0)
    bright = np.flatnonzero(_get_bright_mask(means, null_count)[:null_count])
    ratio = Estimate.from_median(sds, bright) / spike_sd
    # The margin is ignored: it is wide with few spikes, and no valid measure nears this limit.
    recorder.add_check("unchanged_noise", ratio, SPIKES_WITHOUT_NOISE, can_exclude=False)
    limit = METRICS["unchanged_noise"].limit
    assert limit is not None
    if ratio.value < limit or (
        ratio.value < _INDEPENDENT_NOISE_LIMIT and _is_independent_noise(values[:, bright])
    ):
        recorder.exclude_method("unchanged_noise")


def _is_independent_noise(values: Floats) -> bool:
    """Return True if the columns of ``values`` are uncorrelated, which real probe sets never are.

    Under independence, the mean squared correlation of two columns is 1 / df.
    """
    centred = values - values.mean(axis=0)
    norms = np.sqrt(np.einsum("ij,ij->j", centred, centred))
    unit_vectors = centred[:, norms > EPSILON] / norms[norms > EPSILON]
    df, count = len(values) - 1, unit_vectors.shape[1]
    if df < _MIN_SAMPLE_SIZE or count < _MIN_PROBE_SETS_FOR_CORRELATION:
        return False
    mean_r2 = (np.sum((unit_vectors @ unit_vectors.T) ** 2) - count) / count / (count - 1)
    return bool(df * mean_r2 - 1 < _MIN_EXCESS_CORRELATION)


def check_small_change_slope(
    recorder: ValidityRecorder, log_ratios: Floats, true_ratios: Floats
) -> None:
    """Record the slope of the smallest third of the changes, divided by that of the largest."""

    def estimate_slope(columns: Ints) -> Estimate:
        # With an intercept, since normalisation shifts all ratios if most changes have one sign.
        x, y = (side[columns] - side[columns].mean() for side in (true_ratios, log_ratios))
        x = flush_to_zero(x)
        return Estimate.from_ratio(x * y, x**2, columns, len(true_ratios))

    changed = np.flatnonzero(true_ratios)
    sizes = np.abs(true_ratios[changed])
    lower, upper = np.quantile(sizes, [1 / 3, 2 / 3])
    ratio = None
    if upper > lower + EPSILON:
        small = estimate_slope(changed[sizes <= lower + EPSILON])
        large = estimate_slope(changed[sizes >= upper - EPSILON])
        ratio = small / large if large.is_significantly_positive else None
    recorder.add_check("small_change_slope", ratio, TOO_FEW_CHANGE_SIZES)
