"""ROC curves, from the rank of each positive among the nulls. Ties are averaged.

Probe sets are ranked by decreasing *key*, such as the absolute log ratio or −ln p.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from affybench.metrics.assessment_builder import AssessmentBuilder
from affybench.metrics.resampling import ResamplingPlan, ResamplingWeights
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.types import Bools, Floats, Ints
from affybench.runtime.jit import kernel

MAX_FALSE_POSITIVES = 100
FALSE_POSITIVE_COUNTS = np.arange(MAX_FALSE_POSITIVES + 1)

TOO_FEW_NULLS = DiagnosticType(
    "too_few_nulls", Severity.INFO, "It needs at least {minimum} probe sets that do not change."
)


def get_ranking_depth(plan: ResamplingPlan) -> int:
    """Return the largest rank that the partial ROC curve of any resample can reach."""
    return MAX_FALSE_POSITIVES + 1 + plan.max_resample_size


@dataclass(frozen=True)
class SpikeRanks:
    """Tables of comparisons × spikes. ``keys`` are rounded, so that ties are exact."""

    is_positive: Bools
    keys: Floats
    nulls_above: Ints
    nulls_tied: Ints

    @classmethod
    def from_keys(cls, is_positive: Bools, sorted_null_keys: Floats, spike_keys: Floats) -> Self:
        comparisons = list(zip(sorted_null_keys, spike_keys, strict=True))
        at_most, below = (
            np.array([nulls.searchsorted(spikes, side) for nulls, spikes in comparisons])
            for side in ("right", "left")
        )
        return cls(is_positive, spike_keys, sorted_null_keys.shape[1] - at_most, at_most - below)

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.vstack([getattr(block, name) for block in blocks]) for name in names))

    def compute_step_sensitivity(self) -> Floats:
        """Return the fraction of the cutoffs at 0 to 100 false positives that a positive passes."""
        most_passed = np.maximum(len(FALSE_POSITIVE_COUNTS) - self.nulls_above, 0)
        passing_ranks = np.minimum(self.nulls_tied + 1, most_passed)
        passed = passing_ranks * (most_passed - (passing_ranks - 1) / 2) / (self.nulls_tied + 1)
        return np.where(self.is_positive, passed / len(FALSE_POSITIVE_COUNTS), 0.0)


class AverageRoc:
    """TP(k), the number of positives among the first k probe sets, averaged over comparisons.

    Cope et al. (2004), Bioinformatics 20:323. Add all comparisons before computing an area.
    """

    def __init__(self, weights: ResamplingWeights, null_count: int) -> None:
        self._weights, self._null_count = weights, null_count
        row_count, depth = len(weights.row_weightings), get_ranking_depth(weights.plan)
        # Weighted sums over comparisons: TP(k) as k × rows, and TP(k) of a perfect ranking.
        self._tp_sums, self._ideal_tp_sums = np.zeros((depth, row_count)), np.zeros(depth)
        self._positive_sums = np.zeros(row_count)
        self._weight_sums = np.zeros(len(weights.array_weights))

    def add_comparisons(self, ranks: SpikeRanks, comparison_weights: Floats) -> None:
        """``comparison_weights`` is weightings × comparisons."""
        totals = comparison_weights.sum(axis=1)
        used = np.flatnonzero(comparison_weights.any(axis=0))
        fractions = comparison_weights[:, used] / np.where(totals > 0, totals, 1)[:, None]
        is_positive = ranks.is_positive[used]
        keys = np.where(is_positive, -ranks.keys[used], np.nan)
        order = np.argsort(keys, axis=1)
        indices = np.arange(len(used))[:, None], order
        keys, above, tied = keys[indices], ranks.nulls_above[used], ranks.nulls_tied[used]
        ends_tie = np.ones_like(is_positive)
        ends_tie[:, :-1] = keys[:, 1:] != keys[:, :-1]
        ranked = np.stack([order, above[indices], tied[indices], ends_tie], axis=2)

        lengths, (depth, row_count) = is_positive.sum(axis=1), self._tp_sums.shape
        tp, positives = np.zeros((depth + 1, row_count)), np.zeros(row_count)
        weightings, counts = self._weights.row_weightings, self._weights.row_spike_counts
        _add_differences(ranked, lengths, fractions.T.copy(), weightings, counts, tp, positives)
        _accumulate_twice(tp)
        self._tp_sums += tp[:-1] * totals[weightings]
        self._positive_sums += positives * totals[weightings]
        ideal_tp = np.minimum(np.arange(1, depth + 1), lengths[:, None])
        self._ideal_tp_sums += totals[0] * fractions[0] @ ideal_tp
        self._weight_sums += totals

    @cached_property
    def _mean_tp(self) -> Floats:
        return self._tp_sums / self._weights.expand_to_rows(self._weight_sums)

    def compute_auc(self, fp_limit: int = MAX_FALSE_POSITIVES) -> tuple[Floats, float]:
        """Return the area in each row, and that of a perfect ranking. NaN with too few nulls."""
        if self._null_count < fp_limit:
            return np.array([np.nan]), np.nan
        positives = self._positive_sums / self._weights.expand_to_rows(self._weight_sums)
        ideal = _average_tp((self._ideal_tp_sums / self._weight_sums[0])[:, None], fp_limit)[0]
        return _average_tp(self._mean_tp, fp_limit) / positives, float(ideal / positives[0])

    def add_auc(
        self, builder: AssessmentBuilder, id: str, fp_limit: int = MAX_FALSE_POSITIVES
    ) -> None:
        area, ideal = self.compute_auc(fp_limit)
        builder.add_score(id, area, self._weights, TOO_FEW_NULLS(minimum=fp_limit), ideal)

    def add_normalised_auc(self, builder: AssessmentBuilder, id: str) -> None:
        area, ideal = self.compute_auc()
        reason = TOO_FEW_NULLS(minimum=MAX_FALSE_POSITIVES)
        builder.add_score(id, area / ideal, self._weights, reason)

    def add_curve(self, builder: AssessmentBuilder, id: str) -> None:
        x = FALSE_POSITIVE_COUNTS[: self._null_count + 1]
        tp = self._mean_tp[:, 0]
        fp = np.maximum.accumulate(np.append(0, (np.arange(1, len(tp) + 1) - tp).round(6)))
        sensitivity = tp * self._weight_sums[0] / self._positive_sums[0]
        builder.add_curve(id, x=x, y=np.interp(x, fp, np.append(0, sensitivity)))


@kernel
def _add_differences(
    ranked: Ints,
    lengths: Ints,
    weights: Floats,
    weightings: Ints,
    spike_counts: NDArray[np.int32],
    differences: Floats,
    positives: Floats,
) -> None:
    """Add the second differences of TP(k), which is linear across each run of tied probe sets.

    ``ranked`` lists the positives of each comparison in rank order. An entry holds the spike
    index, the numbers of nulls above it and tied with it, and whether it ends a run of ties.
    """
    depth, row_count = len(differences) - 1, len(weightings)
    weight = np.empty(row_count)
    passed, run_length = np.empty(row_count, np.int32), np.zeros(row_count, np.int32)
    for comparison in range(len(ranked)):
        for row in range(row_count):
            weight[row], passed[row] = weights[comparison, weightings[row]], 0
        for index in range(lengths[comparison]):
            spike, above, tied, ends_tie = ranked[comparison, index]
            for row in range(row_count):
                run_length[row] += spike_counts[spike, row]
            if not ends_tie:
                continue
            for row in range(row_count if above < depth else 0):
                start = min(above + passed[row], depth)
                slope = weight[row] * run_length[row] / max(run_length[row] + tied, 1)
                differences[start, row] += slope
                differences[min(start + run_length[row] + tied, depth), row] -= slope
            for row in range(row_count):
                passed[row] += run_length[row]
                run_length[row] = 0
        for row in range(row_count):
            positives[row] += weight[row] * passed[row]


@kernel
def _accumulate_twice(table: Floats) -> None:
    for _ in range(2):
        for k in range(1, len(table)):
            for row in range(table.shape[1]):
                table[k, row] += table[k - 1, row]


@kernel
def _average_tp(tp: Floats, fp_limit: int) -> Floats:
    """Return each row's mean TP(k), over the k with fewer than ``fp_limit`` false positives."""
    totals, counts = np.zeros(tp.shape[1]), np.zeros(tp.shape[1])
    for k in range(len(tp)):
        for row in range(tp.shape[1]):
            is_within_limit = k + 1 - tp[k, row] < fp_limit - 1e-7
            totals[row] += tp[k, row] if is_within_limit else 0.0
            counts[row] += is_within_limit
    return totals / counts


def compute_placements(keys: Floats, is_positive: Bools, is_null: Bools) -> Floats:
    """Return the fraction of the other class against which each probe set is ranked correctly.

    The mean over either class is the full AUC. DeLong et al. (1988), Biometrics 44:837.
    """
    key_table = np.ascontiguousarray(np.atleast_2d(keys))
    placements = np.empty(key_table.shape)
    _fill_placements(key_table, np.argsort(key_table), is_positive, is_null, placements)
    return placements.reshape(keys.shape)


@kernel
def _fill_placements(
    key_table: Floats, orders: Ints, is_positive: Bools, is_null: Bools, placements: Floats
) -> None:
    positive_count, null_count = is_positive.sum(), is_null.sum()
    for row in range(len(key_table)):
        keys, order = key_table[row], orders[row]
        start = positives_below = nulls_below = 0
        while start < len(order):
            end, tied_positives, tied_nulls = start + 1, 0, 0
            while end < len(order) and keys[order[end]] == keys[order[start]]:
                end += 1
            for rank in range(start, end):
                tied_positives += is_positive[order[rank]]
                tied_nulls += is_null[order[rank]]
            positive_value = (nulls_below + tied_nulls / 2) / null_count
            null_value = 1 - (positives_below + tied_positives / 2) / positive_count
            for rank in range(start, end):
                column = order[rank]
                placements[row, column] = positive_value if is_positive[column] else null_value
            start = end
            positives_below += tied_positives
            nulls_below += tied_nulls


def compute_full_auc(
    keys: Floats, is_positive: Bools, is_null: Bools, weights: ResamplingWeights
) -> Floats:
    """Return the area under the full ROC curve in each row. ``keys`` is weightings × probe sets."""
    placements = compute_placements(keys, is_positive, is_null)
    positive_mean, null_mean = (
        weights.sum_spikes(placements * mask)
        / weights.sum_spikes(np.broadcast_to(mask * 1.0, placements.shape))
        for mask in (is_positive, is_null)
    )
    return positive_mean + null_mean - weights.expand_to_rows(positive_mean)


def add_full_roc_curve(
    builder: AssessmentBuilder, id: str, keys: Floats, is_positive: Bools
) -> None:
    order = np.argsort(-keys)
    ordered = keys[order]
    ends_tie = np.append(ordered[1:] != ordered[:-1], True)
    fp_rate, tp_rate = (
        np.append(0, mask[order].cumsum()[ends_tie]) / mask.sum()
        for mask in (~is_positive, is_positive)
    )
    # Quadratic spacing resolves the low false positive rates, where the curves differ.
    x = np.linspace(0, 1, 201) ** 2
    builder.add_curve(id, x=x, y=np.interp(x, fp_rate, tp_rate))
