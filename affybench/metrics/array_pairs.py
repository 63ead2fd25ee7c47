"""A spike-in's metrics over pairs of arrays (Cope et al. 2004, Bioinformatics 20:323).

The number of pairs is quadratic in the number of arrays, so they are processed in blocks. Each
accumulator sums its statistics over the blocks, and then scores the sums. M is the log2 ratio of a
pair's later array to its earlier one.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from affybench.metrics.assessment_builder import (
    MAX_ACCURACY_LOG_RATIO,
    UNMET_REQUIREMENTS,
    AssessmentBuilder,
    compute_accuracy,
    create_omission_reason,
    subsample_points,
)
from affybench.metrics.registry import FALSE_POSITIVE_LIMITS
from affybench.metrics.resampling import ResamplingPlan
from affybench.metrics.roc import MAX_FALSE_POSITIVES, TOO_FEW_NULLS, AverageRoc, SpikeRanks
from affybench.metrics.summary_statistics import (
    DECIMALS,
    EPSILON,
    compute_line_sums,
    estimate_sparsity,
    fit_pooled_line,
    interpolate_quantiles,
    locate_quantiles,
)
from affybench.model.design import Design
from affybench.model.types import Bools, Floats, Ints
from affybench.runtime.jit import kernel
from affybench.runtime.parallel import split_range

TWOFOLD_THRESHOLD = 1 - EPSILON
PAIRS_PER_BLOCK = 2048
_SPIKE_VALUES_PER_BLOCK = 200_000
# This many log ratios fit in the CPU cache.
_SORT_CHUNK_SIZE = 100_000

NO_SMALL_FOLD_CHANGES = create_omission_reason(
    "no_small_fold_changes",
    "No spike is present on both arrays of a pair and changes by four-fold or less.",
)
TOO_FEW_FOLD_CHANGES = create_omission_reason(
    "too_few_fold_changes", "The spikes that it uses do not show two different fold changes."
)


def get_tail_length(null_count: int) -> int:
    return min(null_count, max(MAX_FALSE_POSITIVES, null_count // 100 + 2))


def get_curve_ranks(null_count: int) -> Ints:
    """Return the ranks of the null curve that metrics read: tails and quartiles, symmetrically."""
    if not null_count:
        return np.empty(0, dtype=np.int64)
    quartile_ranks = locate_quantiles(null_count, [0.25, 0.75])[:2]
    ranks = np.hstack([np.arange(get_tail_length(null_count)), *quartile_ranks])
    return np.union1d(ranks, null_count - 1 - ranks)


class PairSelection:
    """The subset ``mask`` of the ``pairs``, with the resampling weights of its arrays."""

    def __init__(self, pairs: Ints, mask: Bools, design: Design, plan: ResamplingPlan) -> None:
        self.pairs, self.mask = pairs, mask
        arrays = np.unique(pairs[mask]).tolist()
        self.weights = plan.get_between_weights({array: design.groups[array] for array in arrays})
        self.weight_sums = np.zeros(len(self.weights.array_weights))
        for block in split_range(len(pairs), PAIRS_PER_BLOCK):
            self.weight_sums += self.weights.compute_pair_weights(pairs[block]) @ mask[block]

    def compute_fractions(self, block: slice) -> Floats:
        """Return the weights, as weightings × pairs, normalised to sum to 1 over all blocks."""
        pair_weights = self.weights.compute_pair_weights(self.pairs[block])
        return pair_weights * self.mask[block] / self.weight_sums[:, None]

    @cached_property
    def max_weight_shift(self) -> float:
        """The largest total variation distance of any weighting from the full data."""
        shifts = np.zeros(len(self.weight_sums))
        for block in split_range(len(self.pairs), PAIRS_PER_BLOCK):
            fractions = self.compute_fractions(block)
            shifts += np.abs(fractions - fractions[0]).sum(axis=1) / 2
        return float(np.nan_to_num(shifts).max())


@dataclass(frozen=True)
class PairIndex:
    """All the pairs that any metric uses. They are shuffled if there are several blocks."""

    pairs: Ints
    blocks: list[slice]
    all: PairSelection
    twofold: PairSelection | None
    core: PairSelection | None


@lru_cache(maxsize=1)
def create_pair_index(design: Design, plan: ResamplingPlan) -> PairIndex:
    strides = np.array([len(design.arrays), 1])
    codes = np.union1d(design.pairs @ strides, design.twofold_pairs @ strides)
    block_size = min(PAIRS_PER_BLOCK, max(1, _SPIKE_VALUES_PER_BLOCK // len(design.spikes)))
    if len(codes) > block_size:
        # The streaming medians of the null curve assume a random order.
        codes = np.random.default_rng(0).permutation(codes)
    pairs = np.column_stack(np.divmod(codes, len(design.arrays)))

    def select_pairs(subset: Ints) -> PairSelection:
        return PairSelection(pairs, np.isin(codes, subset @ strides), design, plan)

    core_pairs = design.pairs[design.get_core_pair_mask()]
    return PairIndex(
        pairs=pairs,
        blocks=split_range(len(pairs), block_size),
        all=select_pairs(design.pairs),
        twofold=select_pairs(design.twofold_pairs) if len(design.twofold_pairs) else None,
        core=select_pairs(core_pairs) if len(core_pairs) else None,
    )


@dataclass(frozen=True)
class NullStatistics:
    """The statistics of each pair that need the nulls' sorted M."""

    spike_ranks: SpikeRanks
    false_positive_counts: Floats
    """The number of nulls that change two-fold or more."""
    quantiles: Floats
    """At the probabilities 100 / nulls, 0.25, 0.75 and 1 − 100 / nulls."""
    sparsities: Floats
    """At the same probabilities."""
    curve_values: Floats
    """At the ranks of ``get_curve_ranks``."""


class PairTable:
    """One block of pairs. ``values`` is arrays × (nulls, then spikes)."""

    def __init__(
        self, values: Floats, null_count: int, design: Design, pairs: Ints, block: slice
    ) -> None:
        self._values, self._null_count = values, null_count
        self.block, self.pairs = block, pairs[block]
        earlier, later = self.pairs.T
        spikes = values[:, null_count : null_count + len(design.spikes)]
        # These are pairs × spikes.
        self.m: Floats = spikes[later] - spikes[earlier]
        self.abs_m = np.abs(self.m).round(DECIMALS)
        self.earlier_pm, self.later_pm = (
            design.concentrations[earlier],
            design.concentrations[later],
        )

    @cached_property
    def true_ratios(self) -> Floats:
        """The true M: ±inf if a spike is absent on one array, and NaN if on both."""
        return np.asarray(np.log2(self.later_pm / self.earlier_pm))

    @cached_property
    def null_statistics(self) -> NullStatistics:
        null_count, pair_count, abs_m = self._null_count, len(self.pairs), self.abs_m
        earlier, later = self.pairs.T
        # A null is above a spike, or tied with it, if its |M| rounds to more, or to the same.
        twofold = np.full((pair_count, 1), TWOFOLD_THRESHOLD)
        thresholds = np.hstack([abs_m + EPSILON / 2, abs_m - EPSILON / 2, twofold])
        counts = np.zeros(thresholds.shape, dtype=np.int64)
        curve_ranks = get_curve_ranks(null_count)
        quantiles, sparsities = np.full((2, pair_count, 4), np.nan)
        curve_values = np.empty((pair_count, len(curve_ranks)))
        if null_count:
            tail_area = min(MAX_FALSE_POSITIVES / null_count, 0.25)
            probabilities = [tail_area, 0.25, 0.75, 1 - tail_area]
            for chunk in split_range(pair_count, max(1, _SORT_CHUNK_SIZE // null_count)):
                ratios = np.ascontiguousarray(self._values[later[chunk], :null_count])
                ratios -= self._values[earlier[chunk], :null_count]
                ratios.sort(axis=1)
                _count_exceedances(ratios, thresholds[chunk], counts[chunk])
                quantiles[chunk] = interpolate_quantiles(ratios, probabilities)
                sparsities[chunk] = estimate_sparsity(ratios, probabilities)
                curve_values[chunk] = ratios[:, curve_ranks]
        above, at_least = np.hsplit(counts[:, :-1], 2)
        ranks = SpikeRanks(self.earlier_pm != self.later_pm, abs_m, above, at_least - above)
        false_positive_counts = np.where(null_count, counts[:, -1], np.nan)
        return NullStatistics(ranks, false_positive_counts, quantiles, sparsities, curve_values)

    def compute_range_influence(self, fractions: Floats, lower: int, upper: int) -> Floats:
        """Return each null's influence on the mean range between two columns of ``quantiles``."""
        statistics = self.null_statistics
        quantiles, weights = statistics.quantiles.T, fractions * statistics.sparsities.T
        return self._sum_tails(quantiles[lower], quantiles[upper], weights[lower], weights[upper])

    def sum_exceedances(self, fractions: Floats, threshold: float) -> Floats:
        """For each null, sum the ``fractions`` of the pairs in which |M| exceeds ``threshold``."""
        thresholds = np.full(len(fractions), threshold)
        return self._sum_tails(-thresholds, thresholds, fractions, fractions)

    def _sum_tails(
        self, lower: Floats, upper: Floats, lower_weights: Floats, upper_weights: Floats
    ) -> Floats:
        """For each null, sum the weights of the pairs with M ≤ ``lower`` or M > ``upper``."""
        totals = np.zeros(self._null_count)
        tails = np.column_stack([lower, upper, lower_weights, upper_weights])
        _add_tail_weights(self._values, self.pairs, tails, totals)
        return totals


@kernel
def _count_exceedances(ordered: Floats, thresholds: Floats, counts: Ints) -> None:
    """Count the values of each sorted row whose magnitude reaches each threshold, by bisection."""
    length = ordered.shape[1]
    first_step = 1
    while 2 * first_step <= length:
        first_step *= 2
    for row in range(len(ordered)):
        values = ordered[row]
        for column in range(thresholds.shape[1]):
            threshold = thresholds[row, column]
            low = high = 0
            step = first_step if max(-values[0], values[-1]) >= threshold else 0
            while step:
                if low + step <= length and values[low + step - 1] <= -threshold:
                    low += step
                if high + step <= length and values[length - high - step] >= threshold:
                    high += step
                step //= 2
            counts[row, column] = min(low + high, length)


@kernel
def _add_tail_weights(values: Floats, pairs: Ints, tails: Floats, totals: Floats) -> None:
    for pair in range(len(pairs)):
        earlier, later = values[pairs[pair, 0]], values[pairs[pair, 1]]
        lower, upper, lower_weight, upper_weight = tails[pair]
        if lower_weight or upper_weight:
            for null in range(len(totals)):
                m = later[null] - earlier[null]
                lower_term = lower_weight if m <= lower else 0.0
                totals[null] += lower_term + (upper_weight if m > upper else 0.0)


class _PairAccumulator:
    """``add_block`` takes a table and the result of ``selection.compute_fractions`` for it."""

    def __init__(self, selection: PairSelection, null_count: int) -> None:
        self.selection, self._weights, self._null_count = selection, selection.weights, null_count
        self._sums: dict[str, Any] = defaultdict(float)


class DetectionAccumulator(_PairAccumulator):
    """The AUCs of ranking by |M|, and the true and false positives at two-fold."""

    def __init__(self, selection: PairSelection, null_count: int) -> None:
        super().__init__(selection, null_count)
        self.roc = AverageRoc(selection.weights, null_count)

    def add_block(self, table: PairTable, fractions: Floats) -> None:
        sums, ranks = self._sums, table.null_statistics.spike_ranks
        self.roc.add_comparisons(ranks, fractions)
        sums["positives"] += fractions @ ranks.is_positive
        sums["sensitivity"] += fractions @ ranks.compute_step_sensitivity()
        sums["tp"] += fractions @ (ranks.is_positive & (np.abs(table.m) >= TWOFOLD_THRESHOLD))
        sums["fp"] += fractions @ table.null_statistics.false_positive_counts
        if self._weights.has_intervals:
            rates = table.sum_exceedances(fractions[0], TWOFOLD_THRESHOLD)
            sums["fp_influence"] += self._null_count * rates

    def add_scores(self, builder: AssessmentBuilder, prefix: str) -> None:
        sums, weights = self._sums, self._weights
        for limit in FALSE_POSITIVE_LIMITS:
            self.roc.add_auc(builder, f"{prefix}auc_fp{limit}", limit)
        positives, step_auc_id = weights.sum_spikes(sums["positives"]), f"{prefix}step_auc_fp100"
        if self._null_count > MAX_FALSE_POSITIVES:
            step_auc = weights.sum_spikes(sums["sensitivity"]) / positives
            builder.add_score(step_auc_id, step_auc, weights)
        else:
            builder.omit_metrics(TOO_FEW_NULLS(minimum=MAX_FALSE_POSITIVES + 1), step_auc_id)
        reason, influence = UNMET_REQUIREMENTS["nulls"], np.asarray(sums["fp_influence"])
        builder.add_score(f"{prefix}afp", sums["fp"], weights, reason, influence=influence.copy)
        true_positives = weights.sum_spikes(sums["tp"])
        builder.add_score(f"{prefix}atp", true_positives, weights, ideal=positives[0])


class NullRangeAccumulator(_PairAccumulator):
    """Mean interquantile ranges of the nulls' M."""

    def __init__(self, selection: PairSelection, null_count: int, both_directions: bool) -> None:
        super().__init__(selection, null_count)
        # The ranges that each metric averages, as column indices of ``NullStatistics.quantiles``.
        self._ranges = {"iqr": [(1, 2)]}
        if null_count > 4 * MAX_FALSE_POSITIVES:
            self._ranges["affycomp_iqr"] = [(0, 1), (2, 3)] if both_directions else [(0, 1)]

    def add_block(self, table: PairTable, fractions: Floats) -> None:
        quantiles = (fractions @ table.null_statistics.quantiles).T
        for id, ranges in self._ranges.items():
            for lower, upper in ranges:
                self._sums[id] += (quantiles[upper] - quantiles[lower]) / len(ranges)
                if self._weights.has_intervals:
                    influence = table.compute_range_influence(fractions[0], lower, upper)
                    self._sums[f"{id}_influence"] += influence / len(ranges)

    def add_scores(self, builder: AssessmentBuilder) -> None:
        for id in self._ranges:
            reason, influence = (
                UNMET_REQUIREMENTS["nulls"],
                np.asarray(self._sums[f"{id}_influence"]),
            )
            builder.add_score(id, self._sums[id], self._weights, reason, influence=influence.copy)
        if "affycomp_iqr" not in self._ranges:
            builder.omit_metrics(TOO_FEW_NULLS(minimum=4 * MAX_FALSE_POSITIVES + 1), "affycomp_iqr")


class FoldChangeAccumulator(_PairAccumulator):
    """The accuracy of the spikes' M, and its regression on the true M."""

    def __init__(self, selection: PairSelection, null_count: int, both_directions: bool) -> None:
        super().__init__(selection, null_count)
        self._both_directions = both_directions
        # The figures show the first block, which is all the pairs or a random sample of them.
        self._points: dict[str, tuple[Floats, Floats]] = {}

    def add_block(self, table: PairTable, fractions: Floats) -> None:
        sums, true = self._sums, table.true_ratios
        is_changed = np.isfinite(true) & (true != 0) & (fractions[0] > 0)[:, None]
        is_moderate = is_changed & (np.abs(true) <= MAX_ACCURACY_LOG_RATIO)
        sums["error_squares"] += fractions @ np.where(is_moderate, (table.m - true) ** 2, 0)
        sums["true_squares"] += fractions @ np.where(is_moderate, true**2, 0)
        is_low = is_changed & (np.maximum(table.earlier_pm, table.later_pm) <= 2)
        for suffix, mask in (("", is_changed), ("_low", is_low)):
            sums[f"line{suffix}"] += np.array(compute_line_sums(true, table.m, mask, fractions))
            self._points.setdefault(suffix, (true[mask], table.m[mask]))

    def add_scores(self, builder: AssessmentBuilder) -> None:
        weights = self._weights
        squares = (weights.sum_spikes(self._sums[key]) for key in ("error_squares", "true_squares"))
        builder.add_score("accuracy", compute_accuracy(*squares), weights, NO_SMALL_FOLD_CHANGES)
        for suffix, (x, y) in self._points.items():
            sums = list(self._sums[f"line{suffix}"])
            if self._both_directions:
                # The reversed pairs cancel the sums of x and y.
                sums[1] = sums[2] = np.zeros_like(sums[0])
                x, y = np.append(x, -x), np.append(y, -y)
            slope = fit_pooled_line(sums, weights).slope
            builder.add_score(f"fc_slope{suffix}", slope, weights, TOO_FEW_FOLD_CHANGES)
            builder.add_curve(f"fold_change{suffix}", **subsample_points(10_000, x=x, y=y))
