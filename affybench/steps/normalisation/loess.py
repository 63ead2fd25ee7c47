"""Normalisation by loess curves in the mean log intensity: cyclic loess, and contrasts."""

from functools import partial
from itertools import combinations, pairwise
from typing import Annotated

import numpy as np

from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_average_ranks
from affybench.numerics.smoothing import compute_loess_vertices, fit_loess
from affybench.numerics.splines import Piecewise
from affybench.runtime.parallel import map_parallel
from affybench.steps.contract import Between, CellBlock, Fit, Learned, OneArray, Study, step
from affybench.steps.normalisation.curve_fitting import (
    Cells,
    CurveFunction,
    Intensities,
    apply_curves,
    compute_logs,
    fit_curves,
    get_curve_needs,
    get_min_positive,
    get_plane_parameters,
)
from affybench.steps.step_data import sum_vectors

_SAMPLE_SIZE = 15_000
# The approximate number of values stored for the curves of a pair of arrays.
_VALUES_PER_PAIR = 500

# Contrasts are fitted to a subset of the probes of this size, within the tolerance.
_SUBSET_SIZE, _SUBSET_TOLERANCE = 5_000, 50
_MAX_ITERATIONS = 99


def _apply_cyclic_loess(block: CellBlock, learned: Learned, *, cells: Cells) -> None:
    if not learned:
        return
    values, parameters = block.values, get_plane_parameters(block.plane, learned, cells)
    np.log(np.maximum(values, learned[f"floor_of_{block.plane}"][:, None]), out=values)
    halves, correction = values / 2, np.zeros(values.shape)
    pairs = combinations(range(len(values)), 2)
    for (first, second), (start, stop) in zip(pairs, pairwise(parameters["bounds"]), strict=True):
        curve = Piecewise(parameters["starts"][start:stop], parameters["terms"][start:stop])
        log_ratio = curve(halves[first] + halves[second])
        correction[first] += log_ratio
        correction[second] -= log_ratio
    np.exp(values - correction / len(values), out=values)


@step(
    "normalise",
    "loess",
    needs=get_curve_needs,
    apply=_apply_cyclic_loess,
    holds=lambda count: _SAMPLE_SIZE * count + _VALUES_PER_PAIR * count**2 // 2,
)
def fit_cyclic_loess(
    study: Study, *, span: Annotated[float, Between(0.05, 1)] = 2 / 3, cells: Cells = "separate"
) -> Fit:
    """For every pair of arrays, fit a robust loess of the log-ratio on the mean log intensity.

    Each array is corrected by the sum of its curves divided by the number of arrays. The curves are
    fitted to a deterministic sample of the probes. Bolstad et al. (2003), Bioinformatics 19:185.
    """
    fit = fit_curves(study, cells, partial(_fit_pairwise_curves, span=span))
    if fit.learned:
        floors = study.by_array(
            lambda array: [get_min_positive(row) for row in array.planes() if row.size]
        )
        for plane, lowest in zip(study.tables(), np.array(list(floors)).T, strict=False):
            fit.per_array[f"floor_of_{plane}"] = lowest
    return fit


def _fit_pairwise_curves(intensities: Intensities, span: float) -> Fit:
    # Multiples of the golden ratio are evenly spread, and do not alias with probe set sizes.
    fractions = np.arange(_SAMPLE_SIZE) * (5**0.5 - 1) / 2 % 1
    sample_indices = np.unique((fractions * intensities.cell_count).astype(int))

    def sample_array(values: Floats) -> tuple[Floats, Floats]:
        log_values = compute_logs(values)
        return log_values[sample_indices], np.array([log_values.min(), log_values.max()])

    samples, ranges = zip(*intensities.map_arrays(sample_array), strict=True)

    def fit_pair(pair: tuple[int, int]) -> Piecewise:
        first, second = pair
        level = (samples[first] + samples[second]) / 2
        order = np.argsort(level)
        level, log_ratio = level[order], (samples[first] - samples[second])[None, order]
        vertices = compute_loess_vertices(level, span, *(ranges[first] + ranges[second]) / 2)
        return fit_loess(level, log_ratio, vertices, span=span, degree=1, robust=True)[0]

    curves = map_parallel(fit_pair, combinations(range(len(intensities)), 2), "Normalising")
    return Fit(
        {
            "bounds": np.cumsum([0, *(len(curve.starts) for curve in curves)]),
            "starts": np.concatenate([curve.starts for curve in curves]),
            "terms": np.concatenate([curve.terms for curve in curves]),
        }
    )


def _apply_contrasts(array: OneArray, learned: Learned, *, span: float, cells: Cells) -> None:
    apply_curves(array, learned, cells, partial(_create_contrast_curve, span=span))


@step(
    "normalise",
    "contrasts",
    needs=get_curve_needs,
    apply=_apply_contrasts,
    holds=lambda count: 6 * _SUBSET_SIZE * count,
)
def fit_contrasts(
    study: Study, *, span: Annotated[float, Between(0.05, 1)] = 2 / 3, cells: Cells = "separate"
) -> Fit:
    """Remove the trend of the contrasts between log arrays on the mean log intensity.

    The trends are loess fits to rank-invariant probes, with shared robustness weights. A second
    loess maps each array onto the mean. The paper's orthonormal contrasts give the same curves as
    the deviations from the mean that are used here. Åstrand (2003), Journal of Computational
    Biology 10:95.
    """
    return fit_curves(study, cells, partial(_fit_contrasts, span=span))


def _fit_contrasts(intensities: Intensities, span: float) -> Fit:
    invariant_probes = _select_invariant_probes(intensities)
    sample = np.array(
        list(intensities.map_arrays(lambda values: compute_logs(values)[invariant_probes]))
    )
    sample = sample[:, np.argsort(sample.mean(axis=0))]
    level = sample.mean(axis=0)
    # About 100 vertices approximate a fit at every point.
    vertices = np.append(level[:: len(level) // 50 + 1], np.linspace(level[0], level[-1], 50))
    trends = fit_loess(level, sample - level, np.unique(vertices), span=span, degree=2, robust=True)
    return Fit({"level": level}, {"bend": np.array([trend(level) for trend in trends])})


def _create_contrast_curve(values: Floats, learned: Learned, span: float) -> CurveFunction:
    log_values, level, trend = compute_logs(values), learned["level"], learned["bend"]
    order = np.argsort(level + trend)
    fitted = (level + trend)[order]
    vertices = compute_loess_vertices(fitted, span, log_values.min(), log_values.max())
    (correction,) = fit_loess(
        fitted, trend[None, order], vertices, span=span, degree=2, robust=False
    )

    def normalise_row(row: Floats) -> Floats:
        row = compute_logs(row)
        # Clipping bounds the extrapolation outside the range of the invariant probes.
        result: Floats = np.exp(row - correction(row).clip(trend.min() - 1, trend.max() + 1))
        return result

    return normalise_row


def _select_invariant_probes(intensities: Intensities) -> Ints:
    """Select about ``_SUBSET_SIZE`` probes whose ranks have the smallest range over the arrays.

    Each iteration ranks the remaining probes again, and aims halfway to that size, or less after an
    overshoot. The limit on the range is linear in rank, from a quantile of the lowest fifth of the
    probes to the same quantile of the highest fifth.
    """
    # The order of summation depends only on the data, so rounding is independent of array order.
    totals = sum_vectors(intensities.map_arrays(np.asarray, intensities.sort_by_mean()))
    probes, damping = np.argsort(totals, kind="stable"), 1
    for _ in range(_MAX_ITERATIONS):
        count = len(probes)
        if count <= _SUBSET_SIZE + _SUBSET_TOLERANCE:
            break
        rank_ranges = _compute_rank_ranges(intensities, probes)
        probability = (damping + _SUBSET_SIZE / count) / (damping + 1)
        low_limit, high_limit = np.quantile(
            [rank_ranges[: count // 5], rank_ranges[-(count // 5) :]], probability, axis=1
        )
        is_invariant = rank_ranges < np.linspace(low_limit, high_limit, count, endpoint=False)
        if not is_invariant.any() or is_invariant.all():
            break
        if is_invariant.sum() < _SUBSET_SIZE - _SUBSET_TOLERANCE:
            damping += 1
        else:
            probes = probes[is_invariant]
    return probes


def _compute_rank_ranges(intensities: Intensities, probes: Ints) -> Floats:
    lowest, highest = np.full(len(probes), np.inf), np.zeros(len(probes))
    for ranks in intensities.map_arrays(lambda values: compute_average_ranks(values.take(probes))):
        np.minimum(lowest, ranks, out=lowest)
        np.maximum(highest, ranks, out=highest)
    highest -= lowest
    return highest
