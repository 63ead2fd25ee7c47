"""Normalisation by smoothing splines: dChip's invariant set, and qspline."""

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_average_ranks
from affybench.numerics.splines import Piecewise, fit_natural_spline, fit_smoothing_spline
from affybench.runtime.jit import kernel
from affybench.steps.contract import Fit, Learned, OneArray, Scale, Study, step
from affybench.steps.normalisation.curve_fitting import (
    Cells,
    CurveFunction,
    Intensities,
    apply_curves,
    compute_logs,
    fit_curves,
    get_curve_needs,
)
from affybench.steps.step_data import sum_vectors

TOO_FEW_INVARIANT = DiagnosticType(
    "too_few_invariant_probes",
    Severity.ERROR,
    "fewer than 2 probes have similar ranks on an array and on the baseline.",
)
CONSTANT_INTENSITIES = DiagnosticType(
    "constant_intensities",
    Severity.ERROR,
    "the {probes} of an array all have the same intensity, so no curve can be fitted.",
)

# The largest rank difference of an invariant probe, as a fraction of the set's size, at the lowest
# and at the highest intensity.
_LOW_RANK_TOLERANCE, _HIGH_RANK_TOLERANCE = 0.003, 0.007
# The invariant set has converged once an iteration drops no more probes than this.
_MAX_FINAL_DROPPED = 50

# qspline's number of staggered splines, and the smallest shift in rank between them.
_SPLINE_COUNT = 5
_MIN_SHIFT = 5


def _apply_invariant_set(array: OneArray, learned: Learned, *, cells: Cells) -> None:
    apply_curves(array, learned, cells, _fit_invariant_set_curve)


@step(
    "normalise",
    "invariant-set",
    takes=tuple(Scale),
    needs=get_curve_needs,
    apply=_apply_invariant_set,
    freezes=True,
)
def fit_invariant_set(study: Study, *, cells: Cells = "separate") -> Fit:
    """Map each array onto the one with the median mean PM, through rank-invariant probes.

    The map is the inverse of a smoothing spline of the array on the baseline, fitted to those
    probes. Results stay within the baseline's range. Li and Wong (2001), Genome Biology
    2:research0032; Schadt et al. (2001), Journal of Cellular Biochemistry 84(S37):120.
    """
    # affy selects a separate baseline for the MMs, which can make most PM − MM negative.
    baseline_index = Intensities(study, ("pm",)).find_baseline()

    def fit_baseline(intensities: Intensities) -> Fit:
        baseline = intensities.get_array(baseline_index).copy()
        return Fit({"baseline": baseline, "ranks": compute_average_ranks(baseline)})

    return fit_curves(study, cells, fit_baseline)


def _fit_invariant_set_curve(values: Floats, learned: Learned) -> CurveFunction:
    baseline = learned["baseline"]
    if np.array_equal(values, baseline):
        return lambda row: row
    invariant = _select_invariant_probes(
        compute_average_ranks(values), learned["ranks"].copy(), np.arange(len(values))
    )
    if len(invariant) < 2:
        raise Unsupported(TOO_FEW_INVARIANT())
    targets, fitted = fit_smoothing_spline(baseline[invariant], values[invariant])
    if len(targets) < 2 or np.ptp(values[invariant]) == 0:
        raise Unsupported(CONSTANT_INTENSITIES(probes="rank-invariant probes"))
    fitted, first_indices = np.unique(fitted, return_index=True)
    return Piecewise.from_points(fitted, targets[first_indices])


@kernel
def _select_invariant_probes(ranks: Floats, baseline_ranks: Floats, probes: Ints) -> Ints:
    """Filter the three arguments in place, with tolerances that start tenfold and decrease.

    As in affy, ranks are not recomputed, and the slope of the limit is measured from the final
    ``_LOW_RANK_TOLERANCE``.
    """
    size, multiplier = len(probes), 10.0
    while True:
        intercept = multiplier * _LOW_RANK_TOLERANCE * size
        slope = (multiplier * _HIGH_RANK_TOLERANCE - _LOW_RANK_TOLERANCE) / 2
        kept_count = 0
        for i in range(size):
            rank, baseline_rank = ranks[i], baseline_ranks[i]
            ranks[kept_count] = rank
            baseline_ranks[kept_count] = baseline_rank
            probes[kept_count] = probes[i]
            kept_count += abs(rank - baseline_rank) < intercept + slope * (rank + baseline_rank)
        if size - kept_count <= _MAX_FINAL_DROPPED:
            return probes[:kept_count]
        size = kept_count
        if multiplier > 1:
            multiplier *= 0.9


def _apply_qspline(array: OneArray, learned: Learned, *, cells: Cells) -> None:
    apply_curves(array, learned, cells, _fit_qspline_curve)


@step("normalise", "qspline", needs=get_curve_needs, apply=_apply_qspline, freezes=True)
def fit_qspline(study: Study, *, cells: Cells = "separate") -> Fit:
    """Map each array's quantiles onto those of the probes' geometric means, by cubic splines.

    Five splines, through staggered sets of quantiles, are averaged. They can be negative, so
    results are floored at half the smallest geometric mean. Workman et al. (2002), Genome Biology
    3:research0048.
    """
    return fit_curves(study, cells, _fit_qspline_target)


def _fit_qspline_target(intensities: Intensities) -> Fit:
    mean_log = sum_vectors(intensities.map_arrays(compute_logs)) / len(intensities)
    return Fit({"target": np.sort(np.exp(mean_log))})


def _fit_qspline_curve(values: Floats, learned: Learned) -> CurveFunction:
    ascending, target = np.sort(values), learned["target"]
    staggered = _get_staggered_ranks(len(target))
    mean_spline = _average_splines(
        [_fit_quantile_spline(ascending[ranks], target[ranks]) for ranks in staggered]
    )
    return lambda row: np.maximum(mean_spline(row), target[0] / 2)


def _get_staggered_ranks(count: int) -> list[Ints]:
    """Return every thousandth rank, or at least 100 ranks, and copies shifted downwards."""
    point_count = min(max(round(count / 1000), 100), count)
    ranks = np.maximum(np.arange(1, point_count + 1) / point_count * count, 1).astype(np.int64)
    shift, copy_count = round(ranks[0] / _SPLINE_COUNT), _SPLINE_COUNT
    if shift <= _MIN_SHIFT:
        shift, copy_count = _MIN_SHIFT, max(round(ranks[0] / _MIN_SHIFT), 1)
    return [ranks - 1 - copy * shift for copy in range(copy_count)]


def _fit_quantile_spline(quantiles: Floats, targets: Floats) -> Piecewise:
    distinct, smoothed = fit_smoothing_spline(quantiles, targets, spar=0)
    if len(distinct) < 2:
        raise Unsupported(CONSTANT_INTENSITIES(probes="sampled quantiles"))
    return fit_natural_spline(distinct, smoothed)


def _average_splines(splines: list[Piecewise]) -> Piecewise:
    knots = np.unique(np.concatenate([spline.starts for spline in splines]))
    heights = np.mean([spline(knots) for spline in splines], axis=0)
    slopes = np.mean([spline.evaluate_slope(knots) for spline in splines], axis=0)
    return Piecewise.from_slopes(knots, heights, slopes)
