"""Replicate groups under the jackknife, and their metrics: SD, correlation, SEs and precision."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from affybench.metrics.assessment_builder import (
    AssessmentBuilder,
    compute_binned_means,
    create_omission_reason,
    subsample_points,
)
from affybench.metrics.resampling import ResamplingPlan
from affybench.metrics.summary_statistics import (
    EPSILON,
    LineFit,
    compute_correlation_influence,
    compute_group_moments,
    compute_quantile_influence,
)
from affybench.model.design import group_indices
from affybench.model.types import Bools, Floats, Ints
from affybench.runtime.jit import kernel

NO_STANDARD_ERRORS = create_omission_reason(
    "no_standard_errors", "The method states no standard errors."
)
STANDARD_ERRORS_CONSTANT = create_omission_reason(
    "standard_errors_constant", "The stated errors or the SDs are 0 or do not vary."
)
NO_SLOPE_OR_SPIKE_REPLICATES = create_omission_reason(
    "no_slope_or_spike_replicates", "It needs a slope, and replicates of the spikes."
)


@dataclass(frozen=True)
class GroupMoments:
    """Means and SDs, as subsets × probe sets. ``sizes``, ``means`` and ``sds`` are by group."""

    sizes: Floats
    subset_means: Floats
    subset_sds: Floats

    @property
    def means(self) -> Floats:
        return self.subset_means[: len(self.sizes)]

    @property
    def sds(self) -> Floats:
        return self.subset_sds[: len(self.sizes)]

    def truncate_columns(self, count: int) -> Self:
        means, sds = self.subset_means[:, :count], self.subset_sds[:, :count]
        return replace(self, subset_means=means, subset_sds=sds)


class ReplicateGroups:
    """The replicate groups of at least ``min_size`` arrays, and the weights of those arrays.

    The *subsets* are the groups, followed by one for each deleted array: its group without it.
    """

    def __init__(self, labels: Sequence[Hashable], plan: ResamplingPlan, min_size: int = 2) -> None:
        groups = group_indices(labels).values()
        self.members = [list(arrays) for arrays in groups if len(arrays) >= min_size]
        group_of = {array: group for group, arrays in enumerate(self.members) for array in arrays}
        self.weights = plan.get_within_weights(group_of)
        deleted, count = self.weights.deleted_arrays.tolist(), len(self.members)
        # The group of each deleted array.
        self.reduced_groups: Ints = np.array([group_of[array] for array in deleted], dtype=np.int64)
        self._subsets = self.members + [
            [other for other in self.members[group_of[array]] if other != array]
            for array in deleted
        ]
        self.subset_groups = np.append(np.arange(count), self.reduced_groups)
        # Weightings × subsets: 1 if the weighting uses the subset, and otherwise 0.
        self.subset_weights = np.zeros((1 + len(deleted), len(self._subsets)))
        self.subset_weights[:, :count] = 1
        self.subset_weights[np.arange(1, 1 + len(deleted)), self.reduced_groups] = 0
        self.subset_weights[1:, count:] = np.eye(len(deleted))

    def compute_moments(self, values: Floats) -> GroupMoments:
        sizes = np.array([len(arrays) for arrays in self.members], dtype=np.float64)
        return GroupMoments(sizes, *compute_group_moments(values, self._subsets))

    def compute_contrast(self, table: Floats, coefficients: Floats) -> Floats:
        """Apply group ``coefficients`` to ``table`` (subsets × columns), in each weighting."""
        count = len(self.members)
        sums = np.tile(coefficients @ table[:count], (len(self.subset_weights), 1))
        affected = np.flatnonzero(coefficients[self.reduced_groups])
        groups = self.reduced_groups[affected]
        sums[1 + affected] += coefficients[groups, None] * (table[count + affected] - table[groups])
        return sums

    def compute_quantiles(self, table: Floats, probabilities: Sequence[float]) -> Floats:
        """Return weightings × quantiles of the finite values in ``table`` (subsets × columns)."""
        rows = np.sort(table, axis=1)
        pooled = np.sort(table[: len(self.members)], axis=None)
        quantiles = np.empty((len(self.subset_weights), len(probabilities)))
        _fill_quantiles(pooled, rows, self.reduced_groups, np.array(probabilities), quantiles)
        return quantiles


@kernel
def _fill_quantiles(
    pooled: Floats, rows: Floats, reduced_groups: Ints, probabilities: Floats, quantiles: Floats
) -> None:
    """Compute quantiles of ``pooled`` with one row replaced. All are sorted; inf is missing."""
    group_count = len(rows) - len(reduced_groups)
    for weighting in range(len(quantiles)):
        old = rows[reduced_groups[weighting - 1]] if weighting else rows[0]
        new = rows[group_count + weighting - 1] if weighting else rows[0]
        count = _count_at_most(pooled, old, new, np.finfo(np.float64).max)
        for column in range(len(probabilities)):
            position = probabilities[column] * (count - 1)
            rank = int(position)
            below = _find_order_statistic(pooled, old, new, rank)
            above = _find_order_statistic(pooled, old, new, min(rank + 1, count - 1))
            quantiles[weighting, column] = (
                below + (above - below) * (position - rank) if count else np.nan
            )


@kernel
def _find_order_statistic(pooled: Floats, old: Floats, new: Floats, rank: int) -> float:
    """Return the value at ``rank`` in ``pooled``, after ``new`` replaces ``old``."""
    value = np.inf
    for candidates in (pooled, new):
        start, stop = 0, len(candidates)
        while start < stop:
            middle = (start + stop) // 2
            if _count_at_most(pooled, old, new, candidates[middle]) > rank:
                value = min(value, candidates[middle])
                stop = middle
            else:
                start = middle + 1
    return value


@kernel
def _count_at_most(pooled: Floats, old: Floats, new: Floats, value: float) -> int:
    count = np.searchsorted(pooled, value, side="right") - np.searchsorted(old, value, side="right")
    return int(count + np.searchsorted(new, value, side="right"))


def score_replicates(
    builder: AssessmentBuilder,
    values: Floats,
    moments: GroupMoments,
    groups: ReplicateGroups,
    is_dilution: bool,
) -> None:
    """Score the SD and correlation of replicates. ``values`` is arrays × probe sets."""
    if not groups.members:
        return
    weights, probe_set_count = groups.weights, values.shape[1]
    median_sd = groups.compute_quantiles(moments.subset_sds, [0.5])[:, 0]
    sd_influence = partial(compute_quantile_influence, moments.sds, 0.5)
    builder.add_score("replicate_sd_median", median_sd, weights, influence=sd_influence)
    if is_dilution:
        builder.add_score("dilution_sd_median", median_sd, weights, influence=sd_influence)
    if builder.store_curves and "sd_mean" not in builder.assessment.curves:
        builder.add_curve("sd_mean", **compute_binned_means(moments.means, moments.sds))

    z_scores = values - values.mean(axis=1, keepdims=True)
    sds = np.sqrt(np.einsum("ij,ij->i", z_scores, z_scores) / probe_set_count)
    z_scores /= np.where(sds < EPSILON, np.nan, sds)[:, None]
    correlations = [
        (arrays, z_scores[arrays] @ z_scores[arrays].T / probe_set_count)
        for arrays in groups.members
    ]

    def sum_over_pairs(power: int) -> Floats:
        total = np.zeros(len(weights.array_weights))
        for arrays, r in correlations:
            array_weights = weights.array_weights[:, arrays]
            total += np.einsum("ij,ij->i", array_weights @ np.triu(r**power, 1), array_weights)
        return total

    def compute_influence(power: int) -> Floats:
        total = np.zeros(probe_set_count)
        for arrays, r in correlations:
            # The term of a pair is z z′ − r (z² + z′²) / 2, which is 0 on the diagonal.
            z, gradient = z_scores[arrays], power * r ** (power - 1)
            total += np.einsum("ij,ij->j", gradient @ z, z) - (gradient * r).sum(axis=1) @ z**2
        return np.asarray(total / 2 / pair_counts[0])

    pair_counts = sum_over_pairs(0)
    powers = {"replicate_correlation": 1} | ({"dilution_r2": 2} if is_dilution else {})
    for id, power in powers.items():
        mean = sum_over_pairs(power) / pair_counts
        builder.add_score(id, mean, weights, influence=partial(compute_influence, power))


def score_standard_errors(
    builder: AssessmentBuilder, se: Floats | None, moments: GroupMoments, groups: ReplicateGroups
) -> None:
    """Compare the stated standard errors with the SDs of replicates, where both are positive."""
    if se is None:
        builder.omit_metrics(NO_STANDARD_ERRORS, "se_log_ratio_iqr", "se_correlation")
    if se is None or not groups.members:
        return
    squares = groups.compute_moments(se**2).subset_means
    mask = (moments.subset_sds > 0) & (squares > 0) & np.isfinite(squares)
    observed = np.log2(np.where(mask, moments.subset_sds, 1.0))
    stated = np.log2(np.where(mask, squares, 1.0)) / 2
    log_ratios = np.where(mask, stated - observed, np.inf)
    lower, upper = groups.compute_quantiles(log_ratios, [0.25, 0.75]).T
    # Centring avoids cancellation in the sums of squares.
    x, y = (np.where(mask, side - side.sum() / mask.sum(), 0.0) for side in (stated, observed))
    sums = [table.sum(axis=1) for table in (mask, x, y)]
    sums += [np.vecdot(x, x), np.vecdot(x, y), np.vecdot(y, y)]
    fit = LineFit.from_sums(*(groups.subset_weights @ total for total in sums))

    group_rows = slice(len(groups.members))
    mask = mask[group_rows]
    stated, observed = stated[group_rows][mask], observed[group_rows][mask]
    builder.add_curve("se", **subsample_points(5_000, x=observed, y=stated))

    def sum_by_probe_set(compute_influence: Callable[[Floats, Floats], Floats]) -> Floats:
        influence = compute_influence(stated, observed)
        totals = np.bincount(np.nonzero(mask)[1], influence - influence.mean(), mask.shape[1])
        return np.asarray(totals * mask.shape[1] / len(influence))

    for id, score, compute_influence in (
        ("se_log_ratio_iqr", upper - lower, _compute_iqr_influence),
        ("se_correlation", fit.correlation, compute_correlation_influence),
    ):
        influence = partial(sum_by_probe_set, compute_influence)
        builder.add_score(id, score, groups.weights, STANDARD_ERRORS_CONSTANT, influence=influence)


def _compute_iqr_influence(stated: Floats, observed: Floats) -> Floats:
    ratios = (stated - observed)[None]
    return compute_quantile_influence(ratios, 0.75) - compute_quantile_influence(ratios, 0.25)


def compute_precision(slope: Floats, sd: Floats) -> Floats:
    """Return slope / (|slope| + sd), which is invariant to scaling, and 0 for a slope of 0."""
    return np.where(slope == 0, 0.0, slope / (np.abs(slope) + sd))


def score_precision(
    builder: AssessmentBuilder,
    spikes: Floats,
    is_present: Bools,
    slope: Floats,
    groups: ReplicateGroups,
    floor: float,
) -> None:
    """Average the precision over groups and spikes. A group with a value at ``floor`` scores 0.

    ``spikes`` and ``is_present`` are arrays × spikes, and ``slope`` has one value for each row.
    """
    if not groups.members:
        return
    weights, counts = groups.weights, groups.weights.row_spike_counts
    is_counted = is_present[[arrays[0] for arrays in groups.members]]
    is_above_floor = np.array([(spikes[arrays] > floor).all(axis=0) for arrays in groups.members])
    is_valid = (is_counted & is_above_floor)[groups.subset_groups]
    sds = np.where(is_valid, groups.compute_moments(spikes).subset_sds, np.inf)
    totals = _sum_precision(slope, sds, groups.subset_weights, weights.row_weightings, counts)
    precision = totals / (is_counted.sum(axis=0) @ counts)
    builder.add_score("precision", precision, weights, NO_SLOPE_OR_SPIKE_REPLICATES)


@kernel
def _sum_precision(
    slope: Floats, sds: Floats, subset_weights: Floats, weightings: Ints, counts: NDArray[np.int32]
) -> Floats:
    """Return, for each row, the sum of ``compute_precision`` over its subsets and spikes."""
    totals = np.zeros(len(slope))
    for row in range(len(slope)):
        for subset in range(len(sds) if slope[row] != 0 else 0):
            if subset_weights[weightings[row], subset]:
                for spike in range(sds.shape[1]):
                    denominator = abs(slope[row]) + sds[subset, spike]
                    totals[row] += counts[spike, row] * slope[row] / denominator
    return totals
