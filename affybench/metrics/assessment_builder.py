"""Build one method's ``Assessment``: finite scores, reasons for omissions, and figure data."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from affybench.metrics.registry import get_metric
from affybench.metrics.resampling import InfluenceFunction, ResamplingWeights, widen_near_bounds
from affybench.metrics.summary_statistics import EPSILON
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity
from affybench.model.results import Assessment, Metric
from affybench.model.types import Floats

# The largest true log2 ratio that counts towards the accuracy on a spike-in: four-fold.
MAX_ACCURACY_LOG_RATIO = 2 + EPSILON
# With fewer spikes, the interval method "error" is treated as "fit".
_MIN_SPIKES_FOR_PLAIN_INTERVAL = 12
_MAX_BINS = 30
_MIN_POINTS_PER_BIN = 10


def create_omission_reason(code: str, text: str) -> Diagnostic:
    """Return a diagnostic without details that states why a metric has no score."""
    return DiagnosticType(code, Severity.INFO, text)()


VALUES_CONSTANT = create_omission_reason("values_constant", "The values do not vary.")

# By the entry of ``Metric.needs`` that is not met.
UNMET_REQUIREMENTS = {
    requirement: create_omission_reason(code, text)
    for requirement, code, text in (
        ("replicates", "no_replicates", "No array has a replicate."),
        ("nulls", "no_null_probe_sets", "No probe set is known to be unchanged."),
        ("pairs", "no_array_pairs", "No block holds two arrays whose concentrations differ."),
        ("two-fold pairs", "no_twofold_pairs", "No pair of arrays differs two-fold."),
        ("core pairs", "no_core_pairs", "The arrays that it uses form no pair."),
        ("comparisons", "no_comparisons", "No two experiments differ two-fold."),
        (
            "replicated comparisons",
            "no_replicated_comparisons",
            "The groups compared have too few replicates for this test.",
        ),
        (
            "controls",
            "no_control_spikes",
            "It needs control spikes, as normalisation hides the amount of RNA.",
        ),
        (
            "true amounts",
            "no_true_amounts",
            "It needs each sample's true amounts of RNA, which only a simulation has.",
        ),
        # The last two depend on the method and the run, and not on the design.
        ("pooling", "replicates_not_pooled", "The method gives a value for each array."),
        (
            "halves",
            "split_half_not_run",
            "It needs the method to be run on each half of the probes ({@split_half}).",
        ),
    )
}


class AssessmentBuilder:
    """Records scores in ``assessment``, such that each is finite or omitted with a reason.

    ``change_count`` is the number of distinct true changes in the design, and ``probe_sets``
    names the columns of the values that are scored.
    """

    def __init__(
        self, store_curves: bool, change_count: int, probe_sets: Sequence[str] = ()
    ) -> None:
        self._change_count = change_count
        self.assessment = Assessment({})
        self.store_curves = store_curves
        self.probe_sets = probe_sets

    def add_score(
        self,
        id: str,
        values: Floats,
        weights: ResamplingWeights | None,
        undefined_reason: Diagnostic = VALUES_CONSTANT,
        ideal: float | None = None,
        influence: InfluenceFunction | None = None,
    ) -> None:
        """Record the score and resamples of a metric, from its value in each row of ``weights``."""
        score = float(values[0])
        if not math.isfinite(score):
            self.omit_metrics(undefined_reason, id)
            return
        metric = get_metric(id)
        ideal = metric.ideal if ideal is None else ideal
        assert ideal is not None
        lower_bound, upper_bound = _get_bounds(metric, ideal)
        self.assessment.scores[id] = min(max(score, lower_bound), upper_bound) + 0.0
        self.assessment.ideals[id] = float(ideal)
        if weights is None or metric.interval == "none":
            return
        has_few_spikes = weights.plan.spike_batches.count < _MIN_SPIKES_FOR_PLAIN_INTERVAL
        is_fit = metric.interval == "fit" or (metric.interval == "error" and has_few_spikes)
        resamples = weights.compute_resamples(values, influence, is_fit)
        if resamples is not None:
            resamples = np.minimum(np.maximum(resamples, lower_bound), upper_bound)
            if metric.interval == "share":
                resamples = widen_near_bounds(resamples, upper_bound, self._change_count)
            self.assessment.resamples[id] = resamples

    def omit_metrics(self, reason: Diagnostic, *ids: str) -> None:
        self.assessment.omitted_metrics.update(dict.fromkeys(ids, reason))

    def add_note(self, diagnostic: Diagnostic) -> None:
        self.assessment.notes.append(diagnostic)

    def add_curve(self, id: str, **arrays: ArrayLike) -> None:
        """Store the data of figure ``id`` as float32, unless all the ``arrays`` are empty."""
        if self.store_curves:
            data = {name: np.asarray(array, dtype=np.float32) for name, array in arrays.items()}
            if any(array.size for array in data.values()):
                self.assessment.curves[id] = data


def _get_bounds(metric: Metric, ideal: float) -> tuple[float, float]:
    lower_bound = -np.inf if metric.lowest is None else metric.lowest
    if metric.highest == "ideal":
        return lower_bound, ideal
    return lower_bound, np.inf if metric.highest is None else metric.highest


def compute_accuracy(error_squares: Floats, true_squares: Floats) -> Floats:
    """Return 1 − Σ(observed − true)² / Σ true², over the log2 ratios of the true changes."""
    return 1 - error_squares / true_squares


def subsample_points(max_count: int, **columns: Floats) -> dict[str, Floats]:
    """Return at most ``max_count`` evenly spaced points, at the same indices for every method."""
    count = next(iter(columns.values())).size
    indices = np.linspace(0, count - 1, min(count, max_count)).astype(np.int64)
    return {name: column.ravel()[indices] for name, column in columns.items()}


def compute_binned_means(x: Floats, y: Floats) -> dict[str, Floats]:
    """Return the means of ``x`` and ``y`` in equal-frequency bins of ``x``."""
    x, y = subsample_points(50_000, x=x, y=y).values()
    order = np.argsort(x)
    bin_count = max(1, min(_MAX_BINS, len(x) // _MIN_POINTS_PER_BIN))
    starts = np.arange(bin_count) * len(x) // bin_count
    sizes = np.diff(starts, append=len(x))
    return {
        "x": np.add.reduceat(x[order], starts) / sizes,
        "y": np.add.reduceat(y[order], starts) / sizes,
    }


def add_ma_plot(
    builder: AssessmentBuilder, first: Floats, second: Floats, null_count: int, true_ratios: Floats
) -> None:
    """Store an MA plot. ``first`` and ``second`` are comparisons × (nulls, then spikes)."""
    a, m = (first + second) / 2, second - first
    spikes = slice(null_count, null_count + true_ratios.shape[1])
    is_changed = ~np.isnan(true_ratios) & (true_ratios != 0)
    builder.add_curve(
        "ma",
        **subsample_points(15_000, a=a[:, :null_count], m=m[:, :null_count]),
        **subsample_points(
            3_000,
            spike_a=a[:, spikes][is_changed],
            spike_m=m[:, spikes][is_changed],
            spike_nominal=true_ratios[is_changed],
        ),
    )
