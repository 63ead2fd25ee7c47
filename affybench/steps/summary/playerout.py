"""The playerout summary."""

import numpy as np

from affybench.model.types import Floats, Ints
from affybench.runtime.jit import kernel
from affybench.steps.contract import ProbeSets, Summary, step
from affybench.steps.summary.averages import WEIGHTED_SUM_AXES, compute_weighted_sum

_MAX_ITERATIONS = 500


@step("summary", "playerout", apply=compute_weighted_sum, learned_axes=WEIGHTED_SUM_AXES)
def summarise_playerout(block: ProbeSets) -> Summary:
    """Take the weighted mean of the probes, with weights by which each best predicts the rest.

    The weights minimise the sum, over arrays and probes, of the squared difference between a probe
    times its weight and the weighted mean of the other probes. They are constrained to be positive:
    signed weights, like signed intensities, can cancel and give a degenerate minimum. Lazaridis et
    al. (2002), Mathematical Biosciences 176:53.
    """
    weights = np.ones(block.pm.shape[1])
    _fit_sets(np.ascontiguousarray(block.pm.T), block.offsets, weights)
    starts = block.offsets[:-1]
    sums = np.add.reduceat(block.pm * weights, starts, axis=1)
    totals = np.add.reduceat(weights, starts)
    normalised_weights = weights / np.repeat(totals, np.diff(block.offsets))
    learned = {"weights": normalised_weights, "intercept": np.zeros(len(block))}
    return Summary((sums / totals).T, learned=learned)


@kernel(fastmath={"reassoc", "contract"})
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@kernel
def _round_mantissa(value: float) -> float:
    """Keep 36 bits. The rest depend on the order of arrays, and a flat cost amplifies them."""
    scaled = value * (2**17 + 1)
    return scaled - (scaled - value)


@kernel
def _fit_sets(by_probe: Floats, offsets: Ints, weights: Floats) -> None:
    for s in range(len(offsets) - 1):
        y = by_probe[offsets[s] : offsets[s + 1]]
        # The cost depends on the data only through these inner products of probes.
        products = np.empty((len(y), len(y)))
        for j in range(len(y)):
            for k in range(j + 1):
                products[j, k] = products[k, j] = _round_mantissa(_dot(y[j], y[k]))
        if len(y) > 1:
            _minimise_cost(products, weights[offsets[s] : offsets[s + 1]])


@kernel
def _minimise_cost(products: Floats, weights: Floats) -> None:
    """Run BFGS on the log weights, starting where the weighted probes have equal norms."""
    probe_count = len(weights)
    inverse_hessian, scratch = np.zeros((probe_count, probe_count)), np.empty((2, probe_count))
    gradient = np.empty(probe_count)
    trial = np.empty(probe_count)
    trial_gradient = np.empty(probe_count)
    increment = np.empty(probe_count)
    gradient_change = np.empty(probe_count)
    scaled_change = np.empty(probe_count)
    mean_inverse_norm = 0.0
    for j in range(probe_count):
        if products[j, j] == 0:  # the weight is undetermined, so use the ordinary mean
            return
        mean_inverse_norm += products[j, j] ** -0.5 / probe_count
    for j in range(probe_count):
        weights[j] = products[j, j] ** -0.5 / mean_inverse_norm
        inverse_hessian[j, j] = 0.5 * mean_inverse_norm**2
    cost = _compute_cost(products, weights, gradient, scratch)
    for _ in range(_MAX_ITERATIONS):
        for j in range(probe_count):
            increment[j] = -_dot(inverse_hessian[j], gradient)
        descent = -_dot(increment, gradient)
        # Limit the step, so that it stays near the current local minimum.
        step_factor = min(1.0, _dot(increment, increment) ** -0.5)
        while True:
            descent *= step_factor
            if not descent * mean_inverse_norm**2 > 1e-14:
                return
            for j in range(probe_count):
                increment[j] *= step_factor
                trial[j] = weights[j] * np.exp(increment[j])
            trial_cost = _compute_cost(products, trial, trial_gradient, scratch)
            if trial_cost <= cost - 1e-4 * descent:
                break
            step_factor = 0.5
        cost = trial_cost
        for j in range(probe_count):
            gradient_change[j] = trial_gradient[j] - gradient[j]
            weights[j], gradient[j] = trial[j], trial_gradient[j]
        curvature = _dot(increment, gradient_change)
        if curvature > 0:
            for j in range(probe_count):
                scaled_change[j] = _dot(inverse_hessian[j], gradient_change) / curvature
            scale = (1 + _dot(scaled_change, gradient_change)) / curvature
            for j in range(probe_count):
                increment_factor = scale * increment[j] - scaled_change[j]
                change_factor = increment[j]
                for k in range(probe_count):
                    inverse_hessian[j, k] += (
                        increment_factor * increment[k] - change_factor * scaled_change[k]
                    )


@kernel
def _compute_cost(products: Floats, weights: Floats, gradient: Floats, scratch: Floats) -> float:
    """Return the sum of squares, and fill its ``gradient`` in the log weights.

    With t = 1 / (Σw − wⱼ) and c = wⱼ (1 + t), probe j's residual is c yⱼ − t Σwy.
    """
    sum_products, ct = scratch[0], scratch[1]
    total = 0.0
    for j in range(len(weights)):
        total += weights[j]
        sum_products[j] = _dot(products[j], weights)
    sum_squared = _dot(sum_products, weights)
    cost = t_squares = total_term = 0.0
    for j in range(len(weights)):
        t = 1 / (total - weights[j])
        c = weights[j] * (1 + t)
        c_gradient = c * products[j, j] - t * sum_products[j]
        t_gradient = t * sum_squared - c * sum_products[j]
        cost += c * c_gradient + t * t_gradient
        t_term = -t * t * (t_gradient + weights[j] * c_gradient)
        gradient[j] = (1 + t) * c_gradient - t_term
        total_term += t_term
        t_squares += t * t
        ct[j] = c * t
    for j in range(len(weights)):
        sum_term = t_squares * sum_products[j] - _dot(products[j], ct)
        gradient[j] = 2 * weights[j] * (gradient[j] + total_term + sum_term)
    return cost
