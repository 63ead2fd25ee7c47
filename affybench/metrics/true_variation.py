"""Validity checks that use the true amount of each transcript in each simulated sample.

The true amounts vary slightly between replicates, and between the groups of a null. A valid measure
responds to this variation as it does to the designed changes. Each response is a regression slope
on the truth, so added noise cannot increase it.
"""

import numpy as np

from affybench.metrics.assessment_builder import create_omission_reason
from affybench.metrics.resampling import MIN_SPIKES
from affybench.metrics.validity_checks import Estimate, ValidityRecorder
from affybench.model.design import Design, group_indices
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.types import Bools, Floats, Ints

# The concentrations from which a transcript is above the background, and far above it.
_DETECTABLE_PM, _ABUNDANT_PM = 1.0, 16.0
_MIN_NULLS = 10
# From this value of "unchanged_noise" up, shrinking the abundant nulls improves no score.
_UNCHANGED_NOISE_LIMIT = 0.85

NO_RESPONSE_TO_GROUPS = create_omission_reason(
    "no_response_to_groups",
    "The method shows no clear response to true differences between groups.",
)
NO_COMPARABLE_NULLS = create_omission_reason(
    "no_comparable_nulls",
    "It needs a clear response to changes, and unchanged genes that are as abundant.",
)
SIMULATED_SAMPLES_MISMATCH = DiagnosticType(
    "simulated_samples_mismatch",
    Severity.INFO,
    "Its values do not follow the differences between these simulated samples.",
    "If they were made from arrays of another {@seed}, score them with that seed.",
)


class TrueVariation:
    """The true log2 amounts, decomposed into within-group and between-group deviations.

    In the methods, ``within`` and ``between`` are each probe set's inner products of its centred
    values with these two deviations.
    """

    def __init__(self, amounts: Floats, null_count: int, design: Design) -> None:
        """``amounts`` is arrays × (nulls, then changed probe sets), in pM."""
        self._null_count, self._design, self._column_count = null_count, design, amounts.shape[1]
        # Normalisation removes the total RNA of a dilution, so it is divided out.
        total_rna = np.array(design.amounts or 1.0).reshape(-1, 1)
        is_present = (amounts > 0) & (total_rna > 0)
        logs = np.log2(np.where(is_present, amounts / total_rna, 1.0))
        means = np.empty_like(logs)
        for arrays in map(list, group_indices(design.groups).values()):
            means[arrays] = logs[arrays].mean(axis=0)
        self._levels = np.exp2(logs.mean(axis=0))
        self._within, self._between = logs - means, means - logs.mean(axis=0)
        self._within_squares = np.einsum("ij,ij->j", self._within, self._within)
        self._between_squares = np.einsum("ij,ij->j", self._between, self._between)
        self._is_usable = is_present.all(axis=0) & (self._between_squares > 0)
        self._is_null = np.arange(self._column_count) < null_count
        if design.kind == "spike-in":
            self._spikes = _SpikeSlopes(design.concentrations, self._within[:, null_count:] ** 2)

    def run_checks(self, recorder: ValidityRecorder, values: Floats) -> None:
        """``values`` has the shape of ``amounts``."""
        centred = values - values.mean(axis=0)
        spikes = centred[:, self._null_count :]
        within = np.einsum("ij,ij->j", centred, self._within)
        between = np.einsum("ij,ij->j", centred, self._between)
        kind, groups = self._design.kind, self._design.groups
        if len(set(groups)) < len(groups):
            self._check_retention(recorder, within, between, spikes)
        if kind == "two-group":
            response = self._compare_with_changed(between)
            recorder.add_check("small_response", response, NO_COMPARABLE_NULLS)
        elif kind == "spike-in" and self._null_count:
            slopes = self._spikes.compute_step_slopes(spikes)
            rare = self._compare_with_spikes(between, slopes, _DETECTABLE_PM, _ABUNDANT_PM)
            recorder.add_check("small_response_rare", rare, NO_COMPARABLE_NULLS)
            abundant = self._compare_with_spikes(between, slopes, _ABUNDANT_PM, np.inf)
            noise_ratio = recorder.builder.assessment.scores.get("unchanged_noise", 0.0)
            can_exclude = noise_ratio < _UNCHANGED_NOISE_LIMIT
            recorder.add_check(
                "small_response_abundant", abundant, NO_COMPARABLE_NULLS, can_exclude
            )

    def _check_retention(
        self, recorder: ValidityRecorder, within: Floats, between: Floats, spikes: Floats
    ) -> None:
        kind = self._design.kind
        null_retention = self._estimate_retention(within, between, self._is_null)
        if kind == "spike-in":
            retention = self._estimate_spike_retention(within, spikes)
        elif kind == "dilution":
            # Its nulls are all the genes but the controls, and they differ between the tissues.
            retention = null_retention
        else:
            retention = self._estimate_retention(within, between, ~self._is_null)
        recorder.add_check("variation_kept", retention, NO_RESPONSE_TO_GROUPS)
        if kind != "dilution" and self._null_count:
            recorder.add_check("variation_kept_unchanged", null_retention, NO_RESPONSE_TO_GROUPS)
        if retention and abs(retention.value) < retention.margin < 0.5:
            recorder.builder.add_note(SIMULATED_SAMPLES_MISMATCH())

    def _estimate_ratio(self, numerators: Floats, denominators: Floats, columns: Ints) -> Estimate:
        return Estimate.from_ratio(numerators, denominators, columns, self._column_count)

    def _estimate_retention(self, within: Floats, between: Floats, mask: Bools) -> Estimate | None:
        """Divide the within-group slope by the between-group slope, over the genes in ``mask``.

        Both slopes weight the genes alike, so the ratio is invariant to scaling single genes.
        """
        genes = np.flatnonzero(mask & self._is_usable & (self._within_squares > 0))
        weights = self._between_squares[genes]
        if not self._estimate_ratio(between[genes], weights, genes).is_significantly_positive:
            return None
        slopes = within[genes] / self._within_squares[genes]
        return self._estimate_ratio(weights * slopes, between[genes], genes)

    def _estimate_spike_retention(self, within: Floats, spikes: Floats) -> Estimate | None:
        """Divide the within-group slope by the spikes' local slopes at the same concentrations."""
        varying = self._spikes.varying_indices
        expected = self._spikes.compute_expected_products(spikes)[varying]
        columns = self._null_count + varying
        expected_slope = self._estimate_ratio(expected, self._within_squares[columns], columns)
        if not expected_slope.is_significantly_positive:
            return None
        return self._estimate_ratio(within[columns], expected, columns)

    def _standardise_sums(self, between: Floats, genes: Ints) -> tuple[Floats, Floats]:
        """Return the between-group products and squares, divided by each gene's total squares."""
        total = self._within_squares[genes] + self._between_squares[genes]
        return between[genes] / total, self._between_squares[genes] / total

    def _compare_with_changed(self, between: Floats) -> Estimate | None:
        """Divide the between-group slope of the nulls by that of the changed probe sets."""
        is_detectable = self._is_usable & (self._levels >= _DETECTABLE_PM)
        nulls = np.flatnonzero(is_detectable & self._is_null)
        changed = np.flatnonzero(is_detectable & ~self._is_null)
        slope = self._estimate_ratio(between[changed], self._between_squares[changed], changed)
        if len(nulls) < _MIN_NULLS or not slope.is_significantly_positive:
            return None
        return self._estimate_ratio(*self._standardise_sums(between, nulls), nulls) / slope

    def _compare_with_spikes(
        self, between: Floats, step_slopes: Floats, min_level: float, max_level: float
    ) -> Estimate | None:
        """Divide the between-group slope of the nulls by the spikes' slope at the same levels."""
        step_indices = np.searchsorted(self._spikes.levels, self._levels) - 1
        has_step = np.isfinite(step_slopes)
        spike_counts = has_step.sum(axis=0)
        is_covered = np.isin(step_indices, np.flatnonzero(spike_counts >= MIN_SPIKES))
        is_in_range = (self._levels >= min_level) & (self._levels < max_level)
        nulls = np.flatnonzero(self._is_usable & self._is_null & is_covered & is_in_range)
        if len(nulls) < _MIN_NULLS:
            return None
        products, squares = self._standardise_sums(between, nulls)
        totals = np.bincount(step_indices[nulls], squares, step_slopes.shape[1])
        weights = totals / np.maximum(spike_counts, 1)
        spikes = np.arange(self._null_count, self._column_count)
        slope = self._estimate_ratio(
            np.nan_to_num(step_slopes) @ weights, has_step @ weights, spikes
        )
        if not slope.is_significantly_positive:
            return None
        return self._estimate_ratio(products, squares, nulls) / slope


class _SpikeSlopes:
    """Each spike's local slopes on log2 concentration, as linear functions of its values."""

    def __init__(self, concentrations: Floats, within_squares: Floats) -> None:
        """Both arguments are arrays × spikes."""
        self.levels = np.unique(concentrations[concentrations > 0])
        array_count, spike_count = concentrations.shape
        step_count = max(len(self.levels) - 1, 0)
        self._step_weights = np.full((spike_count, step_count, array_count), np.nan)
        self._product_weights = np.zeros((spike_count, array_count))
        for spike, amounts in enumerate(concentrations.T):
            levels = np.unique(amounts[amounts > 0])
            if len(levels) < 2:
                continue
            is_at_level = amounts == levels[:, None]
            means = is_at_level / is_at_level.sum(axis=1, keepdims=True)
            gradient = np.gradient(means, np.log2(levels), axis=0)
            self._product_weights[spike] = is_at_level @ within_squares[:, spike] @ gradient
            slopes = np.diff(means, axis=0) / np.diff(np.log2(levels))[:, None]
            is_spanned = (self.levels[:-1] >= levels[0]) & (self.levels[1:] <= levels[-1])
            steps = np.searchsorted(levels, self.levels[1:][is_spanned]) - 1
            self._step_weights[spike, is_spanned] = slopes[steps]
        self.varying_indices = np.flatnonzero(self._product_weights.any(axis=1))

    def compute_step_slopes(self, spikes: Floats) -> Floats:
        """Return spikes × steps between ``levels``; NaN outside a spike's range."""
        return np.asarray(np.einsum("sla,as->sl", self._step_weights, spikes))

    def compute_expected_products(self, spikes: Floats) -> Floats:
        """Return the within-group inner products that the local slopes predict."""
        return np.asarray(np.einsum("sa,as->s", self._product_weights, spikes))
