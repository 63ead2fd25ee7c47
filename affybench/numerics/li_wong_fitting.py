"""The two algorithms that fit the full Li-Wong models.

``fit_jointly`` finds a maximum of the likelihood. Each iteration updates a probe's ν, α and φ
together, then θ, then the error covariances.

``fit_sequentially`` uses Aout's updates, one parameter at a time, from the reduced model. If θ
varies little across arrays, ν and φ are almost collinear, so these updates stay close to their
start. That keeps φ from fitting the noise, as it does at the maximum of the likelihood.
"""

from typing import NamedTuple

import numpy as np

from affybench.model.types import Bools, Floats, Ints
from affybench.numerics.li_wong_likelihood import (
    PM_ONLY,
    REORDER_SUMS,
    FullFit,
    allocate_fit,
    compute_floor,
    compute_power,
    flatten_blank_sets,
    floor_and_invert,
    has_converged,
    rescale_parameters,
    update_errors,
    update_theta,
)
from affybench.runtime.jit import kernel

# Later updates are over-relaxed. Any factor under 2 still raises the likelihood.
_RELAXATION, _UNRELAXED_ITERATIONS = 1.5, 5
# The columns of ``FullFit.probes``.
_NU, _ALPHA, _PHI = 0, 1, 2
# A smaller sum of squares means that θ is 0, so that α and φ are undetermined.
_NEGLIGIBLE = 1e-18


def fit_jointly(
    pm: Floats, mm: Floats, offsets: Ints, error_model: int, floor: float, max_iter: int, tol: float
) -> FullFit:
    """Fit each probe set of ``pm`` and ``mm``, arrays × probes, under ``error_model``."""
    fit = allocate_fit(offsets, len(pm))
    pm, mm = flatten_blank_sets(pm, mm, offsets)
    # Initialise φ as the reduced model does, in proportion to the probes' mean PM − MM.
    difference = (pm - mm).mean(axis=0)
    rms = np.repeat(_compute_root_mean_squares(difference, offsets), np.diff(offsets))
    fit.probes[:, _PHI] = np.where(rms > 1e-9, difference / np.maximum(rms, 1e-9), 1.0)
    _fit_sets_jointly(
        pm.T.copy(), mm.T.copy(), offsets, error_model, floor, max_iter, tol,
        fit.theta, fit.covariance, fit.variance, fit.probes, fit.iteration_counts,
    )  # fmt: skip
    return fit


def anchor_origin(fit: FullFit, pm: Floats, offsets: Ints) -> None:
    """Fix the sign and the origin of θ, which the PM-only model does not determine.

    The sum of φ becomes non-negative, and θ's mean the root mean square of the probes' means.
    """
    sizes = np.diff(offsets)
    nu, _, phi = fit.probes.T
    signs = np.where(np.add.reduceat(phi, offsets[:-1]) < 0, -1.0, 1.0)
    fit.theta[:] *= signs[:, None]
    phi *= np.repeat(signs, sizes)
    shift = _compute_root_mean_squares(pm.mean(axis=0), offsets) - fit.theta.mean(axis=1)
    fit.theta[:] += shift[:, None]
    nu -= np.repeat(shift, sizes) * phi


def _compute_root_mean_squares(per_probe: Floats, offsets: Ints) -> Floats:
    squares: Floats = np.add.reduceat(per_probe**2, offsets[:-1]) / np.diff(offsets)
    return np.sqrt(squares)


@kernel(fastmath=REORDER_SUMS)
def _update_probes(
    pm: Floats, mm: Floats, theta: Floats, weight: Floats, probes: Floats, relaxation: float
) -> None:
    """Update each probe's ν and two slopes, b = α + φ and a = α, by weighted least squares."""
    # The normal equations are the same for every probe; n stands for ν.
    nn = nb = na = bb = aa = ab = 0.0
    for i in range(len(theta)):
        p, m, c, t = weight[0, i], weight[1, i], weight[2, i], theta[i]
        nn, nb, na = nn + p + m + 2 * c, nb + t * (p + c), na + t * (m + c)
        bb, aa, ab = bb + t * t * p, aa + t * t * m, ab + t * t * c
    # Damping keeps undetermined parameters unchanged, such as α without MMs.
    bb, aa = bb * (1 + 1e-10) + 1e-100, aa * (1 + 1e-10) + 1e-100
    bb, aa, ab = bb - nb * nb / nn, aa - na * na / nn, ab - nb * na / nn
    determinant = bb * aa - ab * ab
    for j in range(len(probes)):
        nu_score = pm_score = mm_score = 0.0
        for i in range(len(theta)):
            u = weight[0, i] * pm[j, i] + weight[2, i] * mm[j, i]
            v = weight[2, i] * pm[j, i] + weight[1, i] * mm[j, i]
            nu_score = nu_score + u + v
            pm_score = pm_score + theta[i] * u
            mm_score = mm_score + theta[i] * v
        nu_score = relaxation * nu_score
        pm_score = relaxation * pm_score
        mm_score = relaxation * mm_score
        pm_score, mm_score = pm_score - nb * nu_score / nn, mm_score - na * nu_score / nn
        pm_slope = (aa * pm_score - ab * mm_score) / determinant
        mm_slope = (bb * mm_score - ab * pm_score) / determinant
        nu = (nu_score - nb * pm_slope - na * mm_slope) / nn
        probes[j, _NU] += nu
        probes[j, _ALPHA] += mm_slope
        probes[j, _PHI] += pm_slope - mm_slope
        for i in range(len(theta)):
            pm[j, i] -= nu + theta[i] * pm_slope
            mm[j, i] -= nu + theta[i] * mm_slope


@kernel(fastmath=REORDER_SUMS)
def _scale_theta_deviations(
    pm: Floats, mm: Floats, theta: Floats, weight: Floats, probes: Floats
) -> None:
    """Scale θ about its mean, adjusting ν and α so that the fitted MMs are unchanged.

    The other updates would need hundreds of iterations along this ridge of the likelihood.
    """
    total = centre = spread = gradient = phi_squares = 0.0
    for i in range(len(theta)):
        total, centre = total + weight[0, i], centre + weight[0, i] * theta[i]
    centre /= total
    for i in range(len(theta)):
        spread += weight[0, i] * (theta[i] - centre) ** 2
    for j in range(len(probes)):
        phi_squares += probes[j, _PHI] ** 2
        for i in range(len(theta)):
            u = weight[0, i] * pm[j, i] + weight[2, i] * mm[j, i]
            gradient += probes[j, _PHI] * (theta[i] - centre) * u
    scale = 1 + gradient / (phi_squares * spread + 1e-100)
    if phi_squares < 1e-12 or scale**2 * spread / total < 1e-12 * (1 + centre**2):
        return  # φ is 0, or θ would be constant and α infinite
    for j in range(len(probes)):
        alpha = probes[j, _ALPHA] / scale
        probes[j, _NU] += centre * (probes[j, _ALPHA] - alpha)
        probes[j, _ALPHA] = alpha
        for i in range(len(theta)):
            pm[j, i] -= probes[j, _PHI] * (scale - 1) * (theta[i] - centre)
    for i in range(len(theta)):
        theta[i] = centre + scale * (theta[i] - centre)


@kernel
def _fit_set_jointly(
    pm: Floats,
    mm: Floats,
    error_model: int,
    variance_floor: float,
    max_iter: int,
    tol: float,
    theta: Floats,
    covariance: Floats,
    variance: Floats,
    probes: Floats,
) -> int:
    array_count = len(theta)
    weight, previous = np.empty((3, array_count)), np.empty(array_count)
    power = compute_power(pm, mm)

    # The initial θ is the reduced model's, which uses only PM − MM.
    for i in range(array_count):
        weight[0, i], weight[1, i], weight[2, i] = 1.0, 1.0, -1.0
    update_theta(pm, mm, theta, weight, probes, variance, 1.0)
    for i in range(array_count):
        weight[1, i], weight[2, i] = error_model != PM_ONLY, 0.0

    floor = 0.0
    for iteration in range(1, max_iter + 1):
        for i in range(array_count):
            previous[i] = theta[i]
        relaxation = _RELAXATION if iteration > _UNRELAXED_ITERATIONS else 1.0
        _update_probes(pm, mm, theta, weight, probes, relaxation)
        update_theta(pm, mm, theta, weight, probes, variance, relaxation)
        if error_model != PM_ONLY:
            _scale_theta_deviations(pm, mm, theta, weight, probes)
        update_errors(pm, mm, error_model, covariance)
        rescale_parameters(theta, probes, len(probes))
        if iteration == 1:
            floor = compute_floor(covariance, variance_floor, power)
        floor_and_invert(covariance, floor, error_model, weight)
        if iteration > 1 and has_converged(theta, previous, variance, tol):
            break
    update_theta(pm, mm, theta, weight, probes, variance, 1.0)
    return iteration


@kernel
def _fit_sets_jointly(
    pm: Floats,
    mm: Floats,
    offsets: Ints,
    error_model: int,
    variance_floor: float,
    max_iter: int,
    tol: float,
    theta: Floats,
    covariance: Floats,
    variance: Floats,
    probes: Floats,
    iteration_counts: Ints,
) -> None:
    for s in range(len(theta)):
        rows = slice(offsets[s], offsets[s + 1])
        iteration_counts[s] = _fit_set_jointly(
            pm[rows], mm[rows], error_model, variance_floor, max_iter, tol,
            theta[s], covariance[s], variance[s], probes[rows],
        )  # fmt: skip


class ReducedFit(NamedTuple):
    """The fit of PM − MM = θφ, with its three kinds of outlier."""

    # Sets × arrays.
    theta: Floats
    array_outliers: Bools
    # One flag per probe.
    probe_outliers: Bools
    # Probes × arrays.
    single_outliers: Bools


def fit_sequentially(
    pm: Floats,
    mm: Floats,
    offsets: Ints,
    start: ReducedFit,
    error_model: int,
    floor: float,
    max_iter: int,
    tol: float,
) -> FullFit:
    """Fit each probe set of ``pm`` and ``mm``, arrays × probes, under ``error_model``.

    The outliers of ``start`` are treated as in the reduced model: a single one is replaced by its
    fitted value, an array is excluded from ν, α and φ, and a probe from θ and the errors.
    """
    sizes = np.diff(offsets)
    fit = allocate_fit(offsets, len(pm))
    fit.theta[:] = start.theta
    pm, mm = flatten_blank_sets(pm, mm, offsets)
    inlier_counts = sizes - np.add.reduceat(start.probe_outliers, offsets[:-1])
    # One probe leaves no residual from which to estimate the errors.
    fit.inlier_counts[:] = np.where(inlier_counts > 1, inlier_counts, sizes)
    # Within each set the inliers come first, so that the kernels take them as a slice.
    order = np.lexsort((start.probe_outliers, np.repeat(np.arange(len(sizes)), sizes)))
    pm, mm = (np.ascontiguousarray(plane.T[order]) for plane in (pm, mm))
    _fit_sets_sequentially(
        pm, mm, offsets, start.array_outliers, start.single_outliers[order],
        error_model, floor, max_iter, tol, *fit,
    )  # fmt: skip
    fit.probes[order] = fit.probes.copy()
    return fit


@kernel
def _initialise_probes(
    pm: Floats,
    mm: Floats,
    theta: Floats,
    array_outliers: Bools,
    single_outliers: Bools,
    probes: Floats,
) -> None:
    """With ν = 0, regress PM − MM on θ for φ, and MM for α. Turn intensities into residuals."""
    for j in range(len(probes)):
        difference_product = mm_product = squares = 0.0
        for i in range(len(theta)):
            included = 0.0 if array_outliers[i] or single_outliers[j, i] else theta[i]
            difference_product += included * (pm[j, i] - mm[j, i])
            mm_product += included * mm[j, i]
            squares += included * theta[i]
        phi, alpha = 1.0, 0.0
        if squares > _NEGLIGIBLE:
            phi, alpha = difference_product / squares, mm_product / squares
        probes[j, _ALPHA], probes[j, _PHI] = alpha, phi
        for i in range(len(theta)):
            difference = 0.0 if single_outliers[j, i] else pm[j, i] - mm[j, i] - theta[i] * phi
            mm[j, i] -= theta[i] * alpha
            pm[j, i] = mm[j, i] + difference


@kernel(fastmath=REORDER_SUMS)
def _update_parameter(
    pm: Floats,
    mm: Floats,
    theta: Floats,
    weight: Floats,
    array_outliers: Bools,
    probes: Floats,
    parameter: int,
) -> None:
    """Update one ``parameter`` of each probe by weighted least squares, given the other two."""
    # The derivative of the fitted PM, and of the fitted MM unless the parameter is φ.
    derivative = np.empty(len(theta))
    pm_score, mm_score = np.empty(len(theta)), np.empty(len(theta))
    in_mm = 0.0 if parameter == _PHI else 1.0
    information = 0.0
    for i in range(len(theta)):
        derivative[i] = 1.0 if parameter == _NU else theta[i]
        included = 0.0 if array_outliers[i] else derivative[i]
        pm_score[i] = included * (weight[0, i] + in_mm * weight[2, i])
        mm_score[i] = included * (weight[2, i] + in_mm * weight[1, i])
        information += derivative[i] * (pm_score[i] + in_mm * mm_score[i])
    if information < _NEGLIGIBLE:
        return
    for j in range(len(probes)):
        score = 0.0
        for i in range(len(theta)):
            score += pm_score[i] * pm[j, i] + mm_score[i] * mm[j, i]
        increment = score / information
        probes[j, parameter] += increment
        for i in range(len(theta)):
            pm[j, i] -= increment * derivative[i]
            mm[j, i] -= in_mm * increment * derivative[i]


@kernel
def _fit_set_sequentially(
    pm: Floats,
    mm: Floats,
    inlier_count: int,
    array_outliers: Bools,
    single_outliers: Bools,
    error_model: int,
    variance_floor: float,
    max_iter: int,
    tol: float,
    theta: Floats,
    covariance: Floats,
    variance: Floats,
    probes: Floats,
) -> tuple[int, int]:
    """Return the number of probes that θ is estimated from, and the number of iterations."""
    weight, previous = np.empty((3, len(theta))), np.empty(len(theta))
    power = compute_power(pm, mm)
    _initialise_probes(pm, mm, theta, array_outliers, single_outliers, probes)
    phi_squares = 0.0
    for j in range(inlier_count):
        phi_squares += probes[j, _PHI] ** 2
    # If only the outlying probes have a signal, the inliers do not determine θ.
    if phi_squares < _NEGLIGIBLE:
        inlier_count = len(probes)
    inlier_pm, inlier_mm = pm[:inlier_count], mm[:inlier_count]
    floor = 0.0
    for iteration in range(1, max_iter + 1):
        update_errors(inlier_pm, inlier_mm, error_model, covariance)
        if iteration == 1:
            floor = compute_floor(covariance, variance_floor, power)
        floor_and_invert(covariance, floor, error_model, weight)
        for parameter in (_PHI, _ALPHA, _NU):
            if parameter != _ALPHA or error_model != PM_ONLY:
                _update_parameter(pm, mm, theta, weight, array_outliers, probes, parameter)
        rescale_parameters(theta, probes, inlier_count)
        for i in range(len(theta)):
            previous[i] = theta[i]
        update_theta(inlier_pm, inlier_mm, theta, weight, probes[:inlier_count], variance, 1.0)
        for j in range(inlier_count, len(probes)):
            for i in range(len(theta)):
                pm[j, i] -= (theta[i] - previous[i]) * (probes[j, _ALPHA] + probes[j, _PHI])
                mm[j, i] -= (theta[i] - previous[i]) * probes[j, _ALPHA]
        if has_converged(theta, previous, variance, tol):
            break
    return inlier_count, iteration


@kernel
def _fit_sets_sequentially(
    pm: Floats,
    mm: Floats,
    offsets: Ints,
    array_outliers: Bools,
    single_outliers: Bools,
    error_model: int,
    variance_floor: float,
    max_iter: int,
    tol: float,
    theta: Floats,
    covariance: Floats,
    variance: Floats,
    probes: Floats,
    inlier_counts: Ints,
    iteration_counts: Ints,
) -> None:
    for s in range(len(theta)):
        rows = slice(offsets[s], offsets[s + 1])
        inlier_counts[s], iteration_counts[s] = _fit_set_sequentially(
            pm[rows], mm[rows], inlier_counts[s], array_outliers[s], single_outliers[rows],
            error_model, variance_floor, max_iter, tol,
            theta[s], covariance[s], variance[s], probes[rows],
        )  # fmt: skip
