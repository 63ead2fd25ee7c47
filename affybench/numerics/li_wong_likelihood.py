"""The likelihood updates that both fitting algorithms of the full Li-Wong models use.

In the kernels, ``pm`` and ``mm`` are residuals, probes × arrays, and are updated in place.
``weight`` is the inverse of ``covariance``. No update lowers the likelihood.
"""

from typing import NamedTuple

import numpy as np

from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_prefix_median
from affybench.runtime.jit import kernel

# The error models.
PM_ONLY, ONE_VARIANCE, TWO_VARIANCES = 0, 1, 2
# These fastmath flags allow sums over arrays to be vectorised.
REORDER_SUMS = {"reassoc", "contract", "nsz"}


class FullFit(NamedTuple):
    # Sets × arrays.
    theta: Floats
    # Sets × 3 × arrays: the variance of PM errors, that of MM errors, and their covariance.
    covariance: Floats
    # Sets × arrays: the variance of θ, given the other parameters.
    variance: Floats
    # Probes × 3: ν, α and φ.
    probes: Floats
    # For each set: the number of probes that θ is estimated from, and of iterations.
    inlier_counts: Ints
    iteration_counts: Ints


def allocate_fit(offsets: Ints, array_count: int) -> FullFit:
    """Return a fit whose θ, ν, α and φ are 0, and whose probes are all inliers."""
    set_count, probe_count = len(offsets) - 1, offsets[-1]
    return FullFit(
        np.zeros((set_count, array_count)),
        np.empty((set_count, 3, array_count)),
        np.empty((set_count, array_count)),
        np.zeros((probe_count, 3)),
        np.diff(offsets),
        np.empty(set_count, dtype=np.int64),
    )


def flatten_blank_sets(pm: Floats, mm: Floats, offsets: Ints) -> tuple[Floats, Floats]:
    """Make the probes constant in each set whose PMs all equal their MMs, so that θ is 0.

    Otherwise φ = 0, and the scale of θ is undetermined. ``pm`` and ``mm`` are arrays × probes.
    """
    is_blank = ~np.logical_or.reduceat((pm != mm).any(axis=0), offsets[:-1])
    if not is_blank.any():
        return pm, mm
    is_blank = np.repeat(is_blank, np.diff(offsets))
    return np.where(is_blank, pm.mean(axis=0), pm), np.where(is_blank, mm.mean(axis=0), mm)


@kernel(fastmath=REORDER_SUMS)
def update_theta(
    pm: Floats,
    mm: Floats,
    theta: Floats,
    weight: Floats,
    probes: Floats,
    variance: Floats,
    relaxation: float,
) -> None:
    """Update each θ by weighted least squares, given ``probes``, and fill its ``variance``."""
    increment = np.zeros(len(theta))
    bb = aa = ab = 0.0
    for j in range(len(probes)):
        b, a = probes[j, 1] + probes[j, 2], probes[j, 1]
        bb, aa, ab = bb + b * b, aa + a * a, ab + a * b
        for i in range(len(theta)):
            increment[i] += (b * weight[0, i] + a * weight[2, i]) * pm[j, i]
            increment[i] += (a * weight[1, i] + b * weight[2, i]) * mm[j, i]
    for i in range(len(theta)):
        variance[i] = 1 / (bb * weight[0, i] + aa * weight[1, i] + 2 * ab * weight[2, i])
        increment[i] *= relaxation * variance[i]
        theta[i] += increment[i]
    for j in range(len(probes)):
        b, a = probes[j, 1] + probes[j, 2], probes[j, 1]
        for i in range(len(theta)):
            pm[j, i] -= increment[i] * b
            mm[j, i] -= increment[i] * a


@kernel(fastmath=REORDER_SUMS)
def update_errors(pm: Floats, mm: Floats, error_model: int, covariance: Floats) -> None:
    """Estimate each array's ``covariance`` from its residuals, under ``error_model``."""
    for i in range(pm.shape[1]):
        covariance[0, i] = covariance[1, i] = covariance[2, i] = 0.0
    for j in range(len(pm)):
        for i in range(pm.shape[1]):
            covariance[0, i] += pm[j, i] * pm[j, i]
            covariance[1, i] += mm[j, i] * mm[j, i]
            covariance[2, i] += pm[j, i] * mm[j, i]
    fraction = 1 / len(pm)
    for i in range(pm.shape[1]):
        p = covariance[0, i] * fraction
        m = covariance[1, i] * fraction
        c = covariance[2, i] * fraction
        if error_model == ONE_VARIANCE:
            p = m = (p + m) / 2
        elif error_model == PM_ONLY:
            m, c = p, 0.0
        covariance[0, i], covariance[1, i], covariance[2, i] = p, m, c


@kernel(inline="always")
def _compute_eigenvalues(covariance: Floats, i: int) -> tuple[float, float]:
    middle = (covariance[0, i] + covariance[1, i]) / 2
    radius = np.sqrt((covariance[0, i] - middle) ** 2 + covariance[2, i] ** 2)
    return middle - radius, middle + radius


@kernel
def compute_power(pm: Floats, mm: Floats) -> float:
    """Return 1 plus the mean of PM² + MM², from intensities."""
    power = 1.0
    for j in range(len(pm)):
        for i in range(pm.shape[1]):
            power += (pm[j, i] ** 2 + mm[j, i] ** 2) / pm.size
    return power


@kernel
def compute_floor(covariance: Floats, variance_floor: float, power: float) -> float:
    """Return ``variance_floor`` times the median over arrays of the smaller eigenvalue."""
    smallest = np.empty(covariance.shape[1])
    for i in range(len(smallest)):
        smallest[i] = _compute_eigenvalues(covariance, i)[0]
    # The second term keeps weights finite where most arrays are fitted exactly.
    return max(variance_floor * compute_prefix_median(smallest, len(smallest)), 1e-8 * power)


@kernel(fastmath=REORDER_SUMS)
def floor_and_invert(covariance: Floats, floor: float, error_model: int, weight: Floats) -> None:
    """Raise the eigenvalues of ``covariance`` to ``floor``, and store its inverse in ``weight``.

    This is the constrained maximum of the likelihood (Ingrassia 2004).
    """
    for i in range(covariance.shape[1]):
        smallest, largest = _compute_eigenvalues(covariance, i)
        new_smallest, new_largest = max(smallest, floor), max(largest, floor)
        gain = (new_largest - new_smallest) / (largest - smallest) if largest > smallest else 0.0
        p = new_smallest + gain * (covariance[0, i] - smallest)
        m = new_smallest + gain * (covariance[1, i] - smallest)
        c = gain * covariance[2, i]
        covariance[0, i], covariance[1, i], covariance[2, i] = p, m, c
        inverse = 1 / (new_smallest * new_largest)
        weight[0, i], weight[2, i] = m * inverse, -c * inverse
        weight[1, i] = 0.0 if error_model == PM_ONLY else p * inverse


@kernel
def rescale_parameters(theta: Floats, probes: Floats, inlier_count: int) -> None:
    """Make the mean of φ² over the first ``inlier_count`` probes 1, and θ's mean non-negative."""
    phi_squares = total = 0.0
    for j in range(inlier_count):
        phi_squares += probes[j, 2] ** 2
    for value in theta:
        total += value
    if phi_squares > 1e-12:
        scale = np.sqrt(phi_squares / inlier_count) * (-1 if total < 0 else 1)
        for j in range(len(probes)):
            probes[j, 1] /= scale
            probes[j, 2] /= scale
        for i in range(len(theta)):
            theta[i] *= scale


@kernel
def has_converged(theta: Floats, previous: Floats, variance: Floats, tol: float) -> bool:
    """Return True if no θ differs from ``previous`` by over ``tol`` standard errors."""
    changed = False
    for i in range(len(theta)):
        changed |= (theta[i] - previous[i]) ** 2 > tol * tol * variance[i]
    return not changed
