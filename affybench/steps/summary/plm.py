"""The probe-level model, fitted by Huber's robust regression."""

from typing import Annotated

import numpy as np

from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_prefix_median
from affybench.runtime.jit import kernel
from affybench.steps.contract import Axis, Between, Learned, ProbeSets, Scale, Summary, step

_MAD_PER_SD = 0.6745
_MAX_HUBER_ITERATIONS = 100
_HUBER_TOLERANCE = 1e-7
_REORDER_SUMS = {"reassoc", "contract"}

PLM_AXES = frozendict(
    probe_effects=(Axis.PROBE,), limit=(Axis.PROBE_SET,), residual_sd=(Axis.PROBE_SET,)
)


def apply_plm(block: ProbeSets, learned: Learned) -> Summary:
    """Return Huber's mean of each array, given the ``learned`` probe effects and residual scale."""
    values, weights = np.empty((2, len(block), len(block.pm)))
    deviations = block.pm - learned["probe_effects"]
    _compute_huber_means(deviations, block.offsets, learned["limit"], values, weights)
    return Summary(values, learned["residual_sd"][:, None] / np.sqrt(weights))


@step(
    "summary",
    "plm",
    takes=(Scale.LOG2,),
    min_arrays=2,
    apply=apply_plm,
    learned_axes=PLM_AXES,
    extra_tables=1,
)
def summarise_plm(
    block: ProbeSets,
    *,
    k: Annotated[float, Between(0.1, 100)] = 1.345,
    max_iter: Annotated[int, Between(1, 1000)] = 20,
    tol: Annotated[float, Between(0, 1)] = 1e-4,
) -> Summary:
    """Fit array effects, and probe effects that sum to 0, by iteratively reweighted least squares.

    A residual beyond ``k`` robust SDs has a weight inversely proportional to its size. Standard
    errors are those of the last weighted fit. A set of one probe has no residuals, so its standard
    error is its SD across arrays. Bolstad (2004), PhD thesis, UC Berkeley.
    """
    values, se = np.empty((2, len(block), len(block.pm)))
    effects, (limits, sds) = np.empty(block.pm.shape[1]), np.empty((2, len(block)))
    by_probe = np.ascontiguousarray(block.pm.T)
    _fit_sets(by_probe, block.offsets, k, max_iter, tol, values, se, effects, limits, sds)
    is_single_probe = np.diff(block.offsets) == 1
    sds[is_single_probe] = values[is_single_probe].std(axis=1, ddof=1)
    se[is_single_probe] = sds[is_single_probe, None]
    learned = {"probe_effects": effects, "limit": limits, "residual_sd": sds}
    return Summary(values, se, learned=learned)


@kernel
def _compute_huber_means(
    deviations: Floats, offsets: Ints, limits: Floats, means: Floats, weights: Floats
) -> None:
    for i in range(len(deviations)):
        for s in range(len(offsets) - 1):
            probes = deviations[i, offsets[s] : offsets[s + 1]]
            mean, total = compute_prefix_median(probes, len(probes)), 0.0
            for _ in range(_MAX_HUBER_ITERATIONS):
                residual_sum = total = 0.0
                for value in probes:
                    distance = abs(value - mean)
                    weight = limits[s] / distance if distance > limits[s] else 1.0
                    residual_sum += weight * (value - mean)
                    total += weight
                mean += residual_sum / total
                if abs(residual_sum / total) < _HUBER_TOLERANCE:
                    break
            means[s, i], weights[s, i] = mean, total


@kernel
def _fit_sets(
    by_probe: Floats,
    offsets: Ints,
    k: float,
    max_iter: int,
    tol: float,
    values: Floats,
    se: Floats,
    probe_effects: Floats,
    limits: Floats,
    sds: Floats,
) -> None:
    for s in range(len(offsets) - 1):
        y = by_probe[offsets[s] : offsets[s + 1]]
        probe_count, array_count = y.shape
        weights, residuals = np.ones(y.shape), np.zeros(y.shape)
        relative_weights, cholesky = np.empty(y.shape), np.empty((probe_count, probe_count))
        totals, scratch = np.empty(array_count), np.empty(y.size)
        effects = probe_effects[offsets[s] : offsets[s + 1]]
        mad, limit = 0.0, np.inf
        for iteration in range(max_iter + 1):
            _solve_least_squares(y, weights, totals, relative_weights, cholesky, effects, values[s])
            change = _update_residuals(y, effects, values[s], residuals)
            if change < tol or iteration == max_iter:
                break
            mad = _compute_mad(residuals.reshape(y.size), mad, scratch)
            if mad < 1e-10 * _MAD_PER_SD:
                break
            limit = k * mad / _MAD_PER_SD
            for j in range(probe_count):
                for i in range(array_count):
                    weights[j, i] = limit / max(abs(residuals[j, i]), limit)
        limits[s], sds[s] = limit, _compute_residual_sd(weights, residuals)
        _compute_standard_errors(weights, residuals, totals, relative_weights, cholesky, se[s])


@kernel(fastmath=_REORDER_SUMS)
def _compute_residual_sd(weights: Floats, residuals: Floats) -> float:
    probe_count, array_count = weights.shape
    squares = 0.0
    for j in range(probe_count):
        for i in range(array_count):
            squares += weights[j, i] * residuals[j, i] ** 2
    return float(np.sqrt(squares / ((probe_count - 1) * (array_count - 1))))


@kernel(fastmath=_REORDER_SUMS)
def _dot_rows(a: Floats, row_a: int, b: Floats, row_b: int, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[row_a, i] * b[row_b, i]
    return total


@kernel(fastmath=_REORDER_SUMS)
def _solve_least_squares(
    y: Floats,
    weights: Floats,
    totals: Floats,
    relative_weights: Floats,
    cholesky: Floats,
    probe_effects: Floats,
    array_effects: Floats,
) -> None:
    """Solve the weighted least-squares problem, with the array effects eliminated.

    Also fills ``totals`` with each array's total weight, ``relative_weights`` with the weights over
    those, and ``cholesky`` with the factor of the probes' normal equations. Adding 1 to every entry
    of these constrains the probe effects to sum to 0.
    """
    probe_count, array_count = y.shape
    for i in range(array_count):
        totals[i] = array_effects[i] = 0.0
    for j in range(probe_count):
        for i in range(array_count):
            totals[i] += weights[j, i]
    for j in range(probe_count):
        for i in range(array_count):
            relative_weights[j, i] = weights[j, i] / totals[i]
            array_effects[i] += relative_weights[j, i] * y[j, i]
    for j in range(probe_count):
        diagonal = rhs = 0.0
        for i in range(array_count):
            diagonal += weights[j, i]
            rhs += weights[j, i] * (y[j, i] - array_effects[i])
        for other in range(j + 1):
            entry = 1 - _dot_rows(weights, j, relative_weights, other, array_count)
            for earlier in range(other):
                entry -= cholesky[j, earlier] * cholesky[other, earlier]
            cholesky[j, other] = (
                entry / cholesky[other, other] if other < j else np.sqrt(entry + diagonal)
            )
        for other in range(j):
            rhs -= cholesky[j, other] * probe_effects[other]
        probe_effects[j] = rhs / cholesky[j, j]
    for j in range(probe_count - 1, -1, -1):
        effect = probe_effects[j] = probe_effects[j] / cholesky[j, j]
        for other in range(j):
            probe_effects[other] -= cholesky[j, other] * effect
        for i in range(array_count):
            array_effects[i] -= relative_weights[j, i] * effect


@kernel(fastmath=_REORDER_SUMS)
def _update_residuals(
    y: Floats, probe_effects: Floats, array_effects: Floats, residuals: Floats
) -> float:
    """Return the norm of the change, relative to that of the old residuals."""
    change = squares = 0.0
    for j in range(y.shape[0]):
        for i in range(y.shape[1]):
            residual = y[j, i] - probe_effects[j] - array_effects[i]
            change += (residual - residuals[j, i]) ** 2
            squares += residuals[j, i] ** 2
            residuals[j, i] = residual
    return float(np.sqrt(change / max(squares, 1e-20)))


@kernel
def _compute_mad(residuals: Floats, previous: float, scratch: Floats) -> float:
    """Return the median absolute residual, searching near the ``previous`` iteration's."""
    count = len(residuals)
    low, high, margin = previous * 0.97, previous * 1.03, 1.2
    for _ in range(20):  # the margin is infinite by the last iteration
        below_count = up_to_count = 0
        for i in range(count):
            below_count += abs(residuals[i]) < low
            up_to_count += abs(residuals[i]) <= high
        if below_count <= (count - 1) // 2 and up_to_count > count // 2:
            break
        if previous == 0:
            high = np.inf
        elif up_to_count <= count // 2:
            high *= margin
        else:
            low /= margin
        margin *= margin
    inside_count = 0
    for i in range(count):
        magnitude = abs(residuals[i])
        scratch[inside_count] = magnitude
        inside_count += (magnitude >= low) & (magnitude <= high)
    # Padding with the surplus of one side makes this median equal that of all the residuals.
    surplus = below_count - (count - up_to_count)
    for i in range(abs(surplus)):
        scratch[inside_count + i] = low if surplus > 0 else high
    return compute_prefix_median(scratch, inside_count + abs(surplus))


@kernel(fastmath=_REORDER_SUMS)
def _compute_standard_errors(
    weights: Floats,
    residuals: Floats,
    totals: Floats,
    relative_weights: Floats,
    cholesky: Floats,
    se: Floats,
) -> None:
    probe_count, array_count = weights.shape
    squares = 0.0
    for i in range(array_count):
        se[i] = 1 / totals[i] - 1 / probe_count**2
    # Forward substitution adds the variance of the probe effects, overwriting relative_weights.
    for j in range(probe_count):
        for other in range(j):
            for i in range(array_count):
                relative_weights[j, i] -= cholesky[j, other] * relative_weights[other, i]
        for i in range(array_count):
            relative_weights[j, i] /= cholesky[j, j]
            se[i] += relative_weights[j, i] ** 2
            squares += weights[j, i] * residuals[j, i] ** 2
    for i in range(array_count):
        se[i] = np.sqrt(se[i] * squares / ((probe_count - 1) * (array_count - 1)))
