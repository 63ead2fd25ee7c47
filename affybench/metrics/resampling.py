"""Resampling over spikes, arrays and probe sets, from which the intervals are computed.

A *weighting* is a vector of array weights. Weighting 0 is the full data, and each further one
deletes one array (a jackknife). A metric is evaluated once for each *row* of a
``ResamplingWeights``, which combines a weighting with a bootstrap resample of the spikes:

1. Row 0 is the full data, and gives the score.
2. The next rows are the jackknife weightings.
3. The next rows are the bootstrap resamples.
4. The last rows are *crossed*: they both delete an array and resample the spikes.

A metric that does not depend on the spikes has only the first two kinds of row, and supplies its
influence function over the probe sets. docs/uncertainty.md gives the rationale and the coverage.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from affybench.model.design import group_indices
from affybench.model.types import Floats, Ints

type InfluenceFunction = Callable[[], Floats]
"""Returns each leading probe set's influence: a value whose mean varies as the metric does.

If it returns weightings × probe sets, the variance shared with the jackknife is counted once.
"""

DEFAULT_RESAMPLE_COUNT = 500
MIN_ARRAYS = 6
MIN_SPIKES = 6
# More probe sets than this are resampled in random batches, which bounds the size of the weights.
_MAX_BATCHES = 200
# Deleting more arrays than this adds time and no accuracy.
_MAX_DELETED_ARRAYS = 72
# A metric that depends on two or three spikes is undefined in the resamples that lack them all.
_MAX_UNDEFINED_FRACTION = 0.05
_CROSSED_ROW_TARGET = 100
# A few spikes estimate the shared variance poorly, so part of the jackknife variance is retained.
_MAX_SHARED_VARIANCE_FRACTION = 0.75


class RandomBatches:
    """A random assignment of names to batches, which is independent of the order of the names."""

    def __init__(self, names: Sequence[str], rng: np.random.Generator) -> None:
        self.count = min(len(names), _MAX_BATCHES)
        self.is_batched = len(names) > _MAX_BATCHES
        self.batch_indices = np.empty(len(names), dtype=np.int64)
        self.batch_indices[np.argsort(names)] = rng.permutation(len(names)) % max(self.count, 1)
        self._order = np.argsort(self.batch_indices, kind="stable")
        self._starts = np.searchsorted(self.batch_indices[self._order], np.arange(self.count))

    def sum_columns(self, table: Floats) -> Floats:
        """Sum the columns of ``table``, one for each name, by batch."""
        if not self.is_batched:
            return table[:, self._order]
        return np.add.reduceat(table[:, self._order], self._starts, axis=1)


class ResamplingPlan:
    """The random numbers of one data set, common to all methods and metrics."""

    def __init__(
        self,
        arrays: Sequence[str],
        spikes: Sequence[str],
        probe_sets: Sequence[str],
        seed: int,
        resample_count: int,
    ) -> None:
        array_rng, spike_rng, probe_set_rng = np.random.default_rng(seed).spawn(3)
        self.resample_count = count = resample_count
        self._tail_areas = array_rng.permutation((np.arange(count) + 0.5) / max(count, 1))
        self._array_normals = np.empty((count, len(arrays)))
        self._array_normals[:, np.argsort(arrays)] = array_rng.standard_normal((count, len(arrays)))

        self.spike_batches = RandomBatches(spikes, spike_rng)
        batch_count = self.spike_batches.count
        self.batch_counts = np.ones((1 + count, batch_count))
        if batch_count:
            probabilities = np.full(batch_count, 1 / batch_count)
            self.batch_counts[1:] = spike_rng.multinomial(batch_count, probabilities, count)

        batches = self._probe_set_batches = RandomBatches(
            probe_sets if count else (), probe_set_rng
        )
        self._probe_set_normals = probe_set_rng.standard_normal((count, batches.count))
        self._student_factor_cache: dict[int, Floats] = {}
        self._weights_cache: dict[Hashable, ResamplingWeights] = {}

    def sample_probe_set_errors(self, influence: Floats) -> Floats:
        """Return, for each resample, the error in the mean of ``influence`` over probe sets."""
        batches = self._probe_set_batches
        centred = (influence - influence.mean()) / len(influence)
        batch_sums = np.bincount(batches.batch_indices[: len(centred)], centred, batches.count)
        return self._probe_set_normals @ batch_sums

    @cached_property
    def spike_counts(self) -> Ints:
        """(1 + resamples) × spikes: each spike's multiplicity. Row 0 is the full data."""
        counts = self.batch_counts[:, self.spike_batches.batch_indices]
        return np.ascontiguousarray(counts, dtype=np.int64)

    @cached_property
    def max_resample_size(self) -> int:
        """The largest number of spikes in any resample."""
        return int(self.spike_counts.sum(axis=1).max())

    def get_between_weights(self, labels: Mapping[int, Hashable]) -> ResamplingWeights:
        """Return the weights for a metric of the arrays that ``labels`` maps to replicate groups.

        Each group is a stratum, and the unreplicated arrays together form another.
        """
        strata = _group_arrays(labels)
        strata.append([stratum[0] for stratum in strata if len(stratum) == 1])
        return self._get_weights([stratum for stratum in strata if len(stratum) > 1], labels)

    def get_within_weights(self, labels: Mapping[int, Hashable]) -> ResamplingWeights:
        """Return the weights for a metric of within-group SDs. Groups of two are kept whole."""
        strata = [stratum for stratum in _group_arrays(labels) if len(stratum) > 2]
        return self._get_weights(strata, labels)

    def get_bootstrap_weights(self) -> ResamplingWeights:
        """Return the weights for a result that cannot be recomputed after deleting an array."""
        has_intervals = self.resample_count > 0 and self._array_normals.shape[1] >= MIN_ARRAYS
        return replace(self._get_weights([], {}), has_intervals=has_intervals)

    def get_student_factors(self, df: int) -> Floats:
        """Return the factors that turn normal resamples into Student's t with ``df``."""
        if df not in self._student_factor_cache:
            self._student_factor_cache[df] = np.sqrt(df / chdtri(df, self._tail_areas))
        return self._student_factor_cache[df]

    def _get_weights(
        self, strata: list[list[int]], labels: Mapping[int, Hashable]
    ) -> ResamplingWeights:
        key = tuple(map(tuple, strata)), tuple(labels)
        if key not in self._weights_cache:
            self._weights_cache[key] = self._create_jackknife(strata, list(labels))
        return self._weights_cache[key]

    def _create_jackknife(self, strata: list[list[int]], arrays: list[int]) -> ResamplingWeights:
        stratified_count = sum(map(len, strata))
        minimum_count = max(MIN_ARRAYS, len(arrays) / 2)
        has_intervals = self.resample_count > 0 and stratified_count >= minimum_count
        samples = self._sample_deletions(strata) if has_intervals else []
        deleted = np.array([array for sample, _ in samples for array in sample], dtype=np.int64)
        weights = np.zeros((1 + len(deleted), self._array_normals.shape[1]))
        weights[:, arrays] = 1
        contrasts = np.zeros((len(deleted), len(deleted)))
        sampled_count, start = sum(len(stratum) for _, stratum in samples), 0
        for sample, stratum in samples:
            size, sample_size = len(stratum), len(sample)
            rows = slice(start, start + sample_size)
            weights[1:][rows, stratum] = size / (size - 1)
            variance = (size - 1) ** 2 / size / (sample_size - 1) * stratified_count / sampled_count
            contrasts[rows, rows] = (np.eye(sample_size) - 1 / sample_size) * np.sqrt(variance)
            start += sample_size
        weights[np.arange(1, len(weights)), deleted] = 0
        multipliers = self._array_normals[:, deleted]
        if has_intervals:
            multipliers *= self.get_student_factors(len(deleted) - len(samples))[:, None]
        return ResamplingWeights(self, weights, deleted, contrasts, multipliers, has_intervals)

    def _sample_deletions(self, strata: list[list[int]]) -> list[tuple[list[int], list[int]]]:
        """Return pairs of the arrays to delete and their stratum. A large design is subsampled."""
        if sum(map(len, strata)) <= _MAX_DELETED_ARRAYS:
            return [(stratum, stratum) for stratum in strata]
        sort_keys = self._array_normals[0].tolist()
        size = max(3, _MAX_DELETED_ARRAYS // len(strata))
        shuffled = [sorted(stratum, key=sort_keys.__getitem__) for stratum in strata]
        shuffled.sort(key=lambda stratum: sum(sort_keys[array] for array in stratum) % 1)
        return [(stratum[:size], stratum) for stratum in shuffled[: _MAX_DELETED_ARRAYS // size]]


def _group_arrays(labels: Mapping[int, Hashable]) -> list[list[int]]:
    arrays = list(labels)
    return [[arrays[i] for i in indices] for indices in group_indices(labels.values()).values()]


@dataclass(frozen=True, eq=False)
class ResamplingWeights:
    plan: ResamplingPlan
    array_weights: Floats
    """Weightings × arrays. Weighting 1 + i deletes ``deleted_arrays[i]`` and scales its stratum."""
    deleted_arrays: Ints
    contrasts: Floats
    """Maps the leave-one-out values to deviations whose squares sum to the jackknife variance."""
    multipliers: Floats
    """Resamples × deleted arrays: the random coefficients of those deviations."""
    has_intervals: bool

    @cached_property
    def row_indices(self) -> tuple[Ints, Ints]:
        """For each row, the index of its weighting and the index of its resample of the spikes."""
        weightings, deleted_count = np.arange(len(self.array_weights)), len(self.deleted_arrays)
        resamples = np.arange(1, 1 + self.plan.resample_count * self.has_intervals)
        crossed = resamples[
            : math.ceil(_CROSSED_ROW_TARGET / deleted_count) if deleted_count else 0
        ]
        return (
            np.hstack(
                [weightings, np.zeros_like(resamples), np.tile(weightings[1:], len(crossed))]
            ),
            np.hstack([np.zeros_like(weightings), resamples, np.repeat(crossed, deleted_count)]),
        )

    @property
    def row_weightings(self) -> Ints:
        return self.row_indices[0]

    @cached_property
    def row_spike_counts(self) -> NDArray[np.int32]:
        """Spikes × rows: the multiplicity of the spike in the row."""
        return np.ascontiguousarray(self.plan.spike_counts[self.row_indices[1]].T, dtype=np.int32)

    @cached_property
    def with_all_arrays(self) -> ResamplingWeights:
        """The same rows, in which the arrays that these weights ignore have the weight 1."""
        weights = self.array_weights
        return replace(self, array_weights=np.where(weights[0] > 0, weights, 1.0))

    def compute_pair_weights(self, pairs: Ints) -> Floats:
        """Return weightings × pairs."""
        return self.array_weights[:, pairs[:, 0]] * self.array_weights[:, pairs[:, 1]]

    def sum_spikes(self, table: Floats) -> Floats:
        """Sum ``table`` (weightings × spikes) over the resampled spikes of each row."""
        sums, counts = self.plan.spike_batches.sum_columns(table), self.plan.batch_counts
        if not self.has_intervals:
            return np.asarray(sums.sum(axis=1))
        crossed_row_count = len(self.row_weightings) - len(sums) - self.plan.resample_count
        by_weighting = counts[: 1 + crossed_row_count // max(len(sums) - 1, 1)] @ sums.T
        return np.concatenate([by_weighting[0], counts[1:] @ sums[0], by_weighting[1:, 1:].ravel()])

    def expand_to_rows(self, values: Floats) -> Floats:
        """Expand one value per weighting to one per row, as ``sum_spikes`` returns."""
        return values[self.row_weightings]

    def compute_resamples(
        self, values: Floats, influence: InfluenceFunction | None = None, is_fit: bool = False
    ) -> Floats | None:
        """Turn a metric's ``values`` by row into resamples, or None if the design is too small.

        The noise of one spike on one array enters both the bootstrap and the jackknife. It is
        subtracted from the latter (Cameron, Gelbach and Miller 2011, JBES 29:238) unless
        ``is_fit``: the regression lines of two similar methods can differ by array effects alone.
        """
        plan, bootstrap_start = self.plan, 1 + len(self.deleted_arrays)
        estimate, jackknifed = values[0], values[1:bootstrap_start]
        bootstrapped = values[bootstrap_start : bootstrap_start + plan.resample_count]
        crossed = values[bootstrap_start + plan.resample_count :]
        if not self.has_intervals or not np.isfinite(jackknifed).all():
            return None
        deviations = self.contrasts @ (jackknifed - estimate)
        variance = deviations @ deviations
        if not is_fit and len(crossed) and variance:
            interactions = (crossed.reshape(-1, len(jackknifed)) - jackknifed) @ self.contrasts
            squares = np.einsum("ij,ij->i", interactions, interactions)
            squares = squares[np.isfinite(squares)]
            shared_fraction = squares.sum() / max(len(squares), 1) / variance
            limit = 1.0 if plan.spike_batches.is_batched else _MAX_SHARED_VARIANCE_FRACTION
            deviations *= math.sqrt(1 - min(shared_fraction, limit))
        influences = None if influence is None else np.atleast_2d(influence())
        if influences is not None and len(influences) > 1 and variance:
            interactions = self.contrasts @ (influences[1:] - influences[0])
            shared_fraction = interactions.var(axis=1).sum() / interactions.shape[1] / variance
            deviations *= math.sqrt(1 - min(shared_fraction, 1.0))
        resamples: Floats = estimate + self.multipliers @ deviations
        if influences is not None:
            resamples += plan.sample_probe_set_errors(influences[0])
        if len(bootstrapped):
            spike_count, is_defined = plan.spike_batches.count, np.isfinite(bootstrapped)
            if spike_count < MIN_SPIKES or is_defined.mean() < 1 - _MAX_UNDEFINED_FRACTION:
                return None
            errors = _compute_bootstrap_errors(bootstrapped[is_defined], spike_count)
            # A rank statistic's bootstrap is already wide: it also moves spikes within the design.
            if is_fit:
                errors = errors * plan.get_student_factors(spike_count - 1)[is_defined]
            resamples[is_defined] += errors
        return resamples


def _compute_bootstrap_errors(values: Floats, spike_count: int) -> Floats:
    """Correct the percentile interval for bias, for the divisor n, and for skewness.

    One unresponsive spike causes a long tail, which a sample without one cannot show. The last
    term turns the percentile's Cornish-Fisher expansion into that of the bootstrap t (Hall 1988,
    Ann. Stat. 16:927).
    """
    count = len(values)
    centred: Floats = values - values.sum() / count
    sd = math.sqrt(centred @ centred / count)
    if sd < 1e-12:
        return centred
    z = centred / sd
    squares = z * z
    skewness = min(max(float(squares @ z) / count, -1.0), 1.0)
    corrected_sd = sd * math.sqrt(spike_count / (spike_count - 1))
    return np.asarray(corrected_sd * (z + skewness / 6 * (squares + 2)))


def widen_near_bounds(resamples: Floats, upper_bound: float, trial_count: int) -> Floats:
    """Widen the ``resamples`` of a proportion that is at or near 0 or ``upper_bound``.

    If no trial succeeds, or all do, the resamples are constant. Each quantile is therefore kept
    at least as far from the bound as the mid-P limit for 0 successes in ``trial_count``
    (Lancaster 1961, JASA 56:223). The order is preserved, so that methods remain paired.
    """
    margins = upper_bound * _compute_mid_p_limits(len(resamples), trial_count)
    if margins[0] <= resamples.min() and resamples.max() <= upper_bound - margins[0]:
        return resamples
    # Rounding error must not decide the order of equal resamples.
    order = np.argsort(resamples.round(9), kind="stable")
    widened = np.empty_like(resamples)
    widened[order] = np.minimum(np.maximum(resamples[order], margins[::-1]), upper_bound - margins)
    return widened


@lru_cache(maxsize=8)
def _compute_mid_p_limits(resample_count: int, trial_count: int) -> Floats:
    tail_areas = (np.arange(resample_count) + 0.5) / resample_count
    return np.asarray(1 - np.minimum(2 * tail_areas, 1) ** (1 / trial_count))
