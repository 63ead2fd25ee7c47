"""FARMS and DFW, two summaries that shrink probe sets with little variation to a constant."""

from functools import partial
from typing import Annotated

import numpy as np

from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_prefix_median
from affybench.runtime.jit import kernel
from affybench.steps.contract import Axis, Between, ProbeSets, Scale, Summary, step
from affybench.steps.summary.averages import WEIGHTED_SUM_AXES, compute_attenuated_sum

_ROUNDING_ERROR = 1e-12

_attenuating_step = partial(
    step,
    "summary",
    takes=(Scale.LOG2,),
    min_arrays=2,
    apply=compute_attenuated_sum,
    attenuates=True,
    axes={"gain": (Axis.PROBE_SET,)},
    learned_axes=WEIGHTED_SUM_AXES,
)


@_attenuating_step("farms")
def summarise_farms(
    block: ProbeSets,
    *,
    weight: Annotated[float, Between(0, 100)] = 0.5,
    max_iter: Annotated[int, Between(1, 1000)] = 30,
    tol: Annotated[float, Between(0, 1)] = 1e-5,
) -> Summary:
    """FARMS: fit one Gaussian factor to a set's standardised log2 intensities, by EM.

    The loadings have a zero-mean prior of strength ``weight`` per probe, so a set of uncorrelated
    probes gets constant values. Hochreiter et al. (2006), Bioinformatics 22:943.
    """
    by_probe = np.ascontiguousarray(block.pm.T)
    centres = np.median(by_probe, axis=1)
    by_probe -= centres[:, None]
    scales = np.sqrt(np.square(by_probe).mean(axis=1))
    # A probe that varies only by rounding error is set to 0, not scaled to unit variance.
    divisors = np.where(scales > _ROUNDING_ERROR, scales, np.inf)
    by_probe /= divisors[:, None]
    values = np.zeros((len(block), len(block.pm)))
    _compute_factor_scores(by_probe, centres, scales, block.offsets, weight, max_iter, tol, values)
    return Summary(values)


@kernel
def _compute_factor_scores(
    x: Floats,
    centres: Floats,
    scales: Floats,
    offsets: Ints,
    weight: float,
    max_iter: int,
    tol: float,
    values: Floats,
) -> None:
    """Fill ``values`` from the standardised intensities ``x``. ``centres`` is overwritten."""
    for s in range(len(offsets) - 1):
        start, stop = offsets[s], offsets[s + 1]
        probe_count = stop - start
        loadings, beta = _fit_factor(
            _compute_covariance(x[start:stop]), weight * probe_count, max_iter, tol
        )
        for j in range(probe_count):
            loadings[j] *= scales[start + j]
        scale = compute_prefix_median(loadings, probe_count)
        level = compute_prefix_median(centres[start:stop], probe_count)
        for i in range(x.shape[1]):
            score = 0.0
            for j in range(probe_count):
                score += beta[j] * x[start + j, i]
            values[s, i] = level + scale * score


@kernel(fastmath={"reassoc", "contract"})
def _compute_covariance(x: Floats) -> Floats:
    """Negative entries are set to 0, since probes of one transcript are not anticorrelated."""
    probe_count, array_count = x.shape
    covariance = np.empty((probe_count, probe_count))
    for j in range(probe_count):
        for other in range(j + 1):
            total = 0.0
            for i in range(array_count):
                total += x[j, i] * x[other, i]
            covariance[j, other] = covariance[other, j] = max(total / array_count, 0.0)
        # This changes only a constant probe, which is then modelled as pure noise.
        covariance[j, j] = 1.0
    return covariance


@kernel(fastmath={"reassoc", "contract"})
def _fit_factor(
    covariance: Floats, prior: float, max_iter: int, tol: float
) -> tuple[Floats, Floats]:
    """Return the loadings λ, and the weights β that map standardised intensities to scores."""
    probe_count = len(covariance)
    loadings, noise_variance = np.empty(probe_count), np.empty(probe_count)
    beta, projected = np.empty(probe_count), np.empty(probe_count)
    for j in range(probe_count):
        loadings[j], noise_variance[j] = np.sqrt(0.75), 0.25
    for _ in range(max_iter):
        precision = 1.0
        for j in range(probe_count):
            precision += loadings[j] ** 2 / noise_variance[j]
        for j in range(probe_count):
            beta[j] = loadings[j] / noise_variance[j] / precision
        second_moment = 1 / precision
        for j in range(probe_count):
            total = 0.0
            for other in range(probe_count):
                total += covariance[j, other] * beta[other]
            projected[j] = total
            second_moment += beta[j] * total
        change = max_variance = 0.0
        for j in range(probe_count):
            loadings[j] = projected[j] / (second_moment + prior * noise_variance[j])
            updated = 1 - loadings[j] * projected[j] - prior * noise_variance[j] * loadings[j] ** 2
            change = max(change, abs(updated - noise_variance[j]))
            max_variance = max(max_variance, noise_variance[j])
            noise_variance[j] = updated
        if change < tol * max_variance:
            break
    return loadings, beta


@_attenuating_step("dfw")
def summarise_dfw(
    block: ProbeSets,
    *,
    range_power: Annotated[float, Between(1, 5)] = 3.0,
    sd_power: Annotated[float, Between(0, 5)] = 1.0,
    factor: Annotated[float, Between(1e-6, 100)] = 0.01,
) -> Summary:
    """DFW: take a weighted mean of the probes, and scale its changes by the set's variation.

    With x the weighted mean, R its range and S the probes' weighted SD, the defaults give
    min(x) + 0.01 R³ S (x − min(x)) / R. Chen et al. (2007), Bioinformatics 23:321.
    """
    starts = block.offsets[:-1]
    weights = _compute_probe_weights(np.ptp(block.pm, axis=0), block.offsets)
    x = np.add.reduceat(block.pm * weights, starts, 1)
    sds = block.pm.std(axis=0, ddof=1)
    sd = np.add.reduceat(sds * _compute_probe_weights(sds, block.offsets), starts)
    gain = factor * np.ptp(x, axis=0) ** (range_power - 1) * sd**sd_power
    lowest = x.min(axis=0)
    return Summary((lowest + gain * (x - lowest)).T)


@kernel
def _compute_probe_weights(spreads: Floats, offsets: Ints) -> Floats:
    """Return biweights that sum to 1 in each set, and are 0 furthest from the median spread."""
    weights = spreads.copy()
    for s in range(len(offsets) - 1):
        start, stop = offsets[s], offsets[s + 1]
        centre = compute_prefix_median(weights[start:stop], stop - start)
        max_deviation = total = 0.0
        for j in range(start, stop):
            max_deviation = max(max_deviation, abs(spreads[j] - centre))
        for j in range(start, stop):
            weights[j] = (1 - ((spreads[j] - centre) / max_deviation) ** 2) ** 2
            total += weights[j]
        # If all deviations are equal, as with one or two probes, the weights are equal.
        is_distinct = max_deviation > _ROUNDING_ERROR and total > _ROUNDING_ERROR
        for j in range(start, stop):
            weights[j] = weights[j] / total if is_distinct else 1 / (stop - start)
    return weights
