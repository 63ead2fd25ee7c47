"""The null curve, and the detection of small changes against it.

At each rank, the null curve is the median over pairs of arrays of the nulls' sorted log ratios.
Irizarry, Wu and Jaffee (2006), Bioinformatics 22:789.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from affybench.metrics.array_pairs import (
    PairSelection,
    PairTable,
    get_curve_ranks,
    get_tail_length,
)
from affybench.metrics.assessment_builder import AssessmentBuilder, create_omission_reason
from affybench.metrics.resampling import ResamplingWeights
from affybench.metrics.roc import FALSE_POSITIVE_COUNTS, MAX_FALSE_POSITIVES, TOO_FEW_NULLS
from affybench.metrics.summary_statistics import DECIMALS, EPSILON, locate_quantiles
from affybench.model.types import Floats, Ints
from affybench.runtime.jit import kernel

# How far a streaming median's rank may drift, in square roots of the number of values.
MAX_MEDIAN_DRIFT = 3.5
_AUC_IDS = ("auc_low", "auc_med", "auc_high", "auc_weighted", "detection_small")
# Each stratum's range in pM, and its weight: about the fraction of genes expressed at that level.
_STRATA = {"low": (0, 4, 0.75), "med": (4, 64, 0.24), "high": (64, np.inf, 0.01)}
_TAIL_AREAS = {"null_q99": 0.01, "null_q999": 0.001}

type TableIterator = Callable[[], Iterable[PairTable]]

NO_TWOFOLD_CHANGE_IN_RANGE = create_omission_reason(
    "no_twofold_change_in_range",
    "No spike in its range of concentrations changes by two-fold or less.",
)
AUC_COMPONENT_MISSING = create_omission_reason(
    "auc_component_missing", "It needs the low, the medium and the high AUC."
)


class NullCurveAccumulator:
    """Computes the curve from the added blocks, and scores the spikes in a second pass."""

    def __init__(self, selection: PairSelection, null_count: int, both_directions: bool) -> None:
        self.selection, self._weights = selection, selection.weights
        self._null_count, self._both_directions = null_count, both_directions
        self._medians = _StreamingMedians(selection, values_per_pair=1 + both_directions)
        self._iqr_influence = np.zeros(null_count)

    def add_block(self, table: PairTable, fractions: Floats) -> None:
        self._update_medians(table)
        if self._weights.has_intervals:
            self._iqr_influence += table.compute_range_influence(fractions[0], 1, 2)

    def _update_medians(self, table: PairTable) -> None:
        selected = np.flatnonzero(self.selection.mask[table.block])
        values = table.null_statistics.curve_values[selected]
        pair_indices = table.block.start + selected
        if self._both_directions:
            # The curve is then antisymmetric, so its lower half suffices.
            half = (values.shape[1] + 1) // 2
            values = np.vstack([values[:, :half], -values[:, ::-1][:, :half]])
            pair_indices = np.tile(pair_indices, 2)
        self._medians.add_values(values.T, pair_indices)

    def _compute_curves(self, iterate_tables: TableIterator) -> Floats:
        """Return weightings × ranks."""
        while (curves := self._medians.compute_medians()) is None:
            self._medians = self._medians.create_wider()
            for table in iterate_tables():
                self._update_medians(table)
        if self._both_directions:
            upper_length = len(get_curve_ranks(self._null_count)) - curves.shape[1]
            curves = np.hstack([curves, -curves[:, :upper_length][:, ::-1]])
        return curves

    def add_scores(self, builder: AssessmentBuilder, iterate_tables: TableIterator) -> None:
        curves, count, weights = (
            self._compute_curves(iterate_tables),
            self._null_count,
            self._weights,
        )
        below, above, weight = locate_quantiles(count, [0.25, 0.75])
        below, above = (np.searchsorted(get_curve_ranks(count), ranks) for ranks in (below, above))
        quartiles = curves[:, below] * (1 - weight) + curves[:, above] * weight
        iqr = quartiles[:, 1] - quartiles[:, 0]
        builder.add_score("null_iqr", iqr, weights, influence=self._iqr_influence.copy)

        # The curve is sorted, so its two tails contain its largest magnitudes.
        largest = np.sort(np.abs(curves), axis=1)[:, -get_tail_length(count) :]
        tail_areas = np.array(list(_TAIL_AREAS.values()))
        below, above, weight = locate_quantiles(count, 1 - tail_areas)
        quantiles = largest[:, below - count] * (1 - weight) + largest[:, above - count] * weight
        # The sparsities of an exponential tail through the two quantiles.
        sparsities = (quantiles[0, 1] - quantiles[0, 0]) / np.log(10) / tail_areas

        rates = np.zeros((len(tail_areas), count))
        small_changes = _SmallChangeAccumulator(largest)
        for table in iterate_tables():
            fractions = self.selection.compute_fractions(table.block)
            if weights.has_intervals:
                rates += [table.sum_exceedances(fractions[0], each) for each in quantiles[0]]
            if count >= MAX_FALSE_POSITIVES:
                small_changes.add_block(table, fractions)
        influences = rates * sparsities[:, None]
        for id, quantile, influence in zip(_TAIL_AREAS, quantiles.T, influences, strict=True):
            builder.add_score(id, quantile, weights, influence=influence.copy)
        if count >= MAX_FALSE_POSITIVES:
            small_changes.add_scores(builder, weights)
        else:
            builder.omit_metrics(TOO_FEW_NULLS(minimum=MAX_FALSE_POSITIVES), *_AUC_IDS)


class _SmallChangeAccumulator:
    """Ranks the changes of at most two-fold among the largest magnitudes of each null curve."""

    def __init__(self, largest: Floats) -> None:
        self._thresholds = largest[:, -MAX_FALSE_POSITIVES:].round(DECIMALS)
        # By stratum: the weights and the weighted AUCs of its changes, each weightings × spikes.
        self._sums: dict[str, Floats] = {}
        # By stratum: the number of changes that exceed exactly 0, 1, …, 100 thresholds.
        self._histograms = {name: np.zeros(len(FALSE_POSITIVE_COUNTS)) for name in _STRATA}

    def add_block(self, table: PairTable, fractions: Floats) -> None:
        low = np.minimum(table.earlier_pm, table.later_pm)
        high = np.maximum(table.earlier_pm, table.later_pm)
        is_small = (low < high) & (high <= 2 * low * (1 + EPSILON)) & (fractions[0] > 0)[:, None]
        for name, (start, end, _) in _STRATA.items():
            pairs, spikes = np.nonzero(is_small & (low >= start) & (high <= end))
            abs_m = table.abs_m[pairs, spikes]
            exceeded = np.array([row.searchsorted(abs_m) for row in self._thresholds])
            aucs = np.where(exceeded > 0, (exceeded + 1) / len(FALSE_POSITIVE_COUNTS), 0.0)
            shape = len(fractions), low.shape[1]
            cells = (np.arange(shape[0])[:, None] * shape[1] + spikes).ravel()
            sums = [
                np.bincount(cells, terms.ravel(), shape[0] * shape[1]).reshape(shape)
                for terms in (fractions[:, pairs], fractions[:, pairs] * aucs)
            ]
            self._sums[name] = self._sums.get(name, 0.0) + np.array(sums)
            self._histograms[name] += np.bincount(exceeded[0], minlength=len(FALSE_POSITIVE_COUNTS))

    def add_scores(self, builder: AssessmentBuilder, weights: ResamplingWeights) -> None:
        weighted_auc = np.zeros(len(weights.row_weightings))
        for name, (_, _, weight) in _STRATA.items():
            total, auc_sum = map(weights.sum_spikes, self._sums[name])
            builder.add_score(f"auc_{name}", auc_sum / total, weights, NO_TWOFOLD_CHANGE_IN_RANGE)
            weighted_auc += weight * auc_sum / total
            if (histogram := self._histograms[name]).any():
                sensitivity = histogram[::-1].cumsum() / histogram.sum()
                indices = np.minimum(FALSE_POSITIVE_COUNTS, MAX_FALSE_POSITIVES - 1)
                builder.add_curve(f"roc_{name}", x=FALSE_POSITIVE_COUNTS, y=sensitivity[indices])
        for id in ("auc_weighted", "detection_small"):
            builder.add_score(id, weighted_auc, weights, AUC_COMPONENT_MISSING)


class _StreamingMedians:
    """Exact weighted medians over pairs, for several rows of values and every weighting.

    The pairs arrive in random order, so each median stays near the middle of the values so far.
    Only a window around that middle is stored, and ``compute_medians`` verifies that it sufficed.
    """

    def __init__(self, selection: PairSelection, values_per_pair: int, scale: int = 1) -> None:
        self._selection, self._values_per_pair, self._scale = selection, values_per_pair, scale
        count = values_per_pair * int(selection.mask.sum())
        half_width = selection.max_weight_shift * count + MAX_MEDIAN_DRIFT * math.sqrt(count)
        self._window_size = 2 * scale * (math.ceil(half_width) + 1)
        # Arrays × weightings. The weight of a value is the product of its two arrays' factors.
        norms = np.sqrt(selection.weight_sums * values_per_pair)
        self._factors = np.ascontiguousarray((selection.weights.array_weights / norms[:, None]).T)
        self._values: list[Floats] = []
        self._pair_indices: list[Ints] = []
        # Rows × weightings: the total weight of the values that were discarded below the window.
        self._weight_below = np.zeros((0, 0))
        self._max_below, self._min_above = np.array(-np.inf), np.array(np.inf)

    def create_wider(self) -> _StreamingMedians:
        """Return an empty instance with four times the window."""
        return _StreamingMedians(self._selection, self._values_per_pair, 4 * self._scale)

    def add_values(self, values: Floats, pair_indices: Ints) -> None:
        """``values`` is rows × pairs, and ``pair_indices`` index ``selection.pairs``."""
        if not self._values:
            self._weight_below = np.zeros((len(values), self._factors.shape[1]))
        self._values.append(values)
        self._pair_indices.append(np.broadcast_to(pair_indices, values.shape))
        if sum(block.shape[1] for block in self._values) > 2 * self._window_size:
            self._trim_to_window()

    def _trim_to_window(self) -> None:
        values = np.hstack(self._values)
        order = values.argsort(axis=1)
        values = np.take_along_axis(values, order, axis=1)
        indices = np.take_along_axis(np.hstack(self._pair_indices), order, axis=1)
        trim_count = max(0, (values.shape[1] - self._window_size) // 2)
        if trim_count:
            discarded = np.ascontiguousarray(indices[:, :trim_count])
            _add_pair_weights(discarded, self._selection.pairs, self._factors, self._weight_below)
            self._max_below = np.maximum(self._max_below, values[:, trim_count - 1])
            self._min_above = np.minimum(self._min_above, values[:, -trim_count])
        window = slice(trim_count, values.shape[1] - trim_count)
        self._values, self._pair_indices = [values[:, window].copy()], [indices[:, window].copy()]

    def compute_medians(self) -> Floats | None:
        """Return weightings × rows, or None if some median is outside the window."""
        self._trim_to_window()
        (values,), (indices,), pairs = self._values, self._pair_indices, self._selection.pairs
        medians = np.full((2, *self._weight_below.shape), np.nan)
        _fill_medians(values, indices, pairs, self._factors, self._weight_below.copy(), medians)
        lower, upper = medians.transpose(0, 2, 1)
        # A weighting that leaves no pair has no median.
        is_empty = (self._selection.weight_sums == 0)[:, None]
        if not (is_empty | ((lower >= self._max_below) & (upper <= self._min_above))).all():
            return None
        return np.where(is_empty, 0.0, (lower + upper) / 2)


@kernel
def _add_pair_weights(pair_indices: Ints, pairs: Ints, factors: Floats, totals: Floats) -> None:
    for row in range(len(pair_indices)):
        total = totals[row]
        for pair in pair_indices[row]:
            first, second = factors[pairs[pair, 0]], factors[pairs[pair, 1]]
            for weighting in range(len(total)):
                total[weighting] += first[weighting] * second[weighting]


@kernel
def _fill_medians(
    ordered: Floats, indices: Ints, pairs: Ints, factors: Floats, totals: Floats, medians: Floats
) -> None:
    """Find the lower and upper medians, which differ only if the cumulative weight equals ½."""
    for row in range(len(ordered)):
        total, lower, upper = totals[row], medians[0, row], medians[1, row]
        for rank in range(ordered.shape[1]):
            pair, value = indices[row, rank], ordered[row, rank]
            first, second = factors[pairs[pair, 0]], factors[pairs[pair, 1]]
            for weighting in range(len(total)):
                start = total[weighting]
                end = total[weighting] = start + first[weighting] * second[weighting]
                crosses = (start < 0.5 - EPSILON) & (end >= 0.5 - EPSILON)
                lower[weighting] = value if crosses else lower[weighting]
                crosses = (start < 0.5 + EPSILON) & (end >= 0.5 + EPSILON)
                upper[weighting] = value if crosses else upper[weighting]
