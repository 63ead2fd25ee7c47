"""PLIER, Affymetrix's probe logarithmic intensity error estimate.

The kernels hold a probe set as probes × arrays, or transposed: ``half`` is 1 / (2 PM), and
``ratio`` is MM / PM. They fit ``log_a`` and ``log_c``, the log affinities and concentrations.
"""

import math

import numpy as np

from affybench.model.types import Floats, Ints
from affybench.numerics.logarithms import compute_fast_log
from affybench.numerics.order_statistics import compute_prefix_median
from affybench.runtime.jit import kernel
from affybench.steps.contract import Need, ProbeSets, Summary, step

_AUGMENTATION = 0.1
_LOSS_SCALE = 0.15
_AFFINITY_PENALTY = 1e-3
_CONCENTRATION_PENALTY = 1e-6
_TOLERANCE = 1e-6
_MAX_ITERATIONS = 200
_MAX_STEP = 2.0
# Upper bounds on the slope of the loss, and on the size of its negative curvature.
_MAX_SLOPE = 0.252
_MAX_CONCAVITY = 0.5
_REORDER_SUMS = {"reassoc", "contract", "arcp"}


@step("summary", "plier", needs=Need.MM)
def summarise_plier(block: ProbeSets) -> Summary:
    """Fit PM − MM as concentration × affinity, with opposite log errors on the PM and the MM.

    Minimises a Geman-McClure loss, with small penalties on the spread of the log affinities and
    log concentrations. The loss is not convex, so descent alternates with trials of the values
    that single pairs suggest. Affinities average 1. Affymetrix (2005), Guide to PLIER.
    """
    assert block.mm is not None
    pm = np.ascontiguousarray(block.pm.T) + _AUGMENTATION
    mm = np.ascontiguousarray(block.mm.T) + _AUGMENTATION
    difference = pm - mm
    initial_logs = np.log((difference + np.sqrt(difference**2 + 0.02 * pm * mm)) / 2)
    values = np.empty((len(block), len(block.pm)))
    _fit_sets(0.5 / pm, mm / pm, initial_logs, block.offsets, values)
    return Summary(values)


@kernel
def _fit_sets(
    halves: Floats, ratios: Floats, initial_logs: Floats, offsets: Ints, values: Floats
) -> None:
    for s in range(len(offsets) - 1):
        probes = slice(offsets[s], offsets[s + 1])
        half, ratio = halves[probes], ratios[probes]
        half_by_array, ratio_by_array = half.T.copy(), ratio.T.copy()
        log_a, log_c = _initialise_effects(initial_logs[probes])
        for _ in range(_MAX_ITERATIONS):
            _minimise_objective(half, ratio, log_a, log_c)
            improvement = _search_candidates(
                half_by_array, ratio_by_array, log_c, log_a, _CONCENTRATION_PENALTY
            )
            improvement += _search_candidates(half, ratio, log_a, log_c, _AFFINITY_PENALTY)
            if improvement < _TOLERANCE:
                break
        mean_affinity = np.exp(log_a).mean()
        for i in range(len(log_c)):
            values[s, i] = math.exp(log_c[i]) * mean_affinity


@kernel
def _initialise_effects(logs: Floats) -> tuple[Floats, Floats]:
    """Return the probe and array effects of a median polish of ``logs``, sweeping arrays first."""
    probe_count, array_count = logs.shape
    log_a = np.zeros(probe_count)
    log_c = np.zeros(array_count)
    scratch = np.empty(max(probe_count, array_count))
    for _ in range(_MAX_ITERATIONS):
        change = 0.0
        for i in range(array_count):
            for j in range(probe_count):
                scratch[j] = logs[j, i] - log_a[j]
            effect = compute_prefix_median(scratch, probe_count)
            change += (effect - log_c[i]) ** 2
            log_c[i] = effect
        for j in range(probe_count):
            for i in range(array_count):
                scratch[i] = logs[j, i] - log_c[i]
            effect = compute_prefix_median(scratch, array_count)
            change += (effect - log_a[j]) ** 2
            log_a[j] = effect
        if change < _TOLERANCE:
            break
    return log_a, log_c


@kernel(inline="always")
def _compute_pair_error(signal: float, half: float, ratio: float) -> tuple[float, float]:
    """Return a pair's log error, and its derivative with respect to the log signal."""
    scaled = signal * half
    root = math.sqrt(scaled * scaled + ratio)
    return compute_fast_log(scaled + root), scaled / root


@kernel(fastmath=_REORDER_SUMS)
def _compute_objective(
    half: Floats, ratio: Floats, log_a: Floats, log_c: Floats, slopes: Floats, curvatures: Floats
) -> float:
    """Also fill each pair's slope in its log signal, and a positive approximate curvature."""
    probe_count, array_count = half.shape
    concentrations = np.exp(log_c)
    for j in range(probe_count):
        affinity = math.exp(log_a[j])
        for i in range(array_count):
            slopes[j, i] = affinity * concentrations[i]
    halves, ratios = half.reshape(-1), ratio.reshape(-1)
    flat_slopes, flat_curvatures = slopes.reshape(-1), curvatures.reshape(-1)
    total = 0.0
    for pair in range(probe_count * array_count):
        error, derivative = _compute_pair_error(flat_slopes[pair], halves[pair], ratios[pair])
        damping = 1 / (1 + error * error / _LOSS_SCALE)
        total += error * error * damping
        weight = 2 * damping * damping
        flat_slopes[pair] = weight * error * derivative
        exact = (
            weight
            * derivative
            * ((4 * damping - 3) * derivative + error * (1 - derivative * derivative))
        )
        flat_curvatures[pair] = max(exact, 0.5 * weight * derivative * derivative)
    total += _AFFINITY_PENALTY * probe_count * log_a.var()
    return float(total + _CONCENTRATION_PENALTY * array_count * log_c.var())


@kernel
def _minimise_objective(half: Floats, ratio: Floats, log_a: Floats, log_c: Floats) -> None:
    """Take Newton steps, halving each until it lowers the objective."""
    slopes, curvatures = np.empty(half.shape), np.empty(half.shape)
    value = _compute_objective(half, ratio, log_a, log_c, slopes, curvatures)
    for _ in range(_MAX_ITERATIONS):
        step_a, step_c = _compute_newton_step(slopes, curvatures, log_a, log_c)
        length = 1.0
        while length > _TOLERANCE:
            trial_value = _compute_objective(
                half, ratio, log_a + length * step_a, log_c + length * step_c, slopes, curvatures
            )
            if trial_value < value:
                break
            length /= 2
        else:
            return
        log_a += length * step_a
        log_c += length * step_c
        if value - trial_value < _TOLERANCE:
            return
        value = trial_value


@kernel(fastmath=_REORDER_SUMS)
def _compute_newton_step(
    slopes: Floats, curvatures: Floats, log_a: Floats, log_c: Floats
) -> tuple[Floats, Floats]:
    """Approximately minimise the quadratic model, by three Gauss-Seidel sweeps."""
    probe_count, array_count = slopes.shape
    gradient_a = 2 * _AFFINITY_PENALTY * (log_a - log_a.mean())
    gradient_c = 2 * _CONCENTRATION_PENALTY * (log_c - log_c.mean())
    curvature_a = np.full(probe_count, 2 * _AFFINITY_PENALTY)
    curvature_c = np.full(array_count, 2 * _CONCENTRATION_PENALTY)
    for j in range(probe_count):
        gradient = curvature = 0.0
        for i in range(array_count):
            gradient += slopes[j, i]
            curvature += curvatures[j, i]
            gradient_c[i] += slopes[j, i]
            curvature_c[i] += curvatures[j, i]
        gradient_a[j] += gradient
        curvature_a[j] += curvature
    step_a, step_c = np.zeros(probe_count), np.empty(array_count)
    for _ in range(3):
        for i in range(array_count):
            step_c[i] = gradient_c[i]
        for j in range(probe_count):
            for i in range(array_count):
                step_c[i] += curvatures[j, i] * step_a[j]
        for i in range(array_count):
            step_c[i] = min(max(-step_c[i] / curvature_c[i], -_MAX_STEP), _MAX_STEP)
        for j in range(probe_count):
            gradient = gradient_a[j]
            for i in range(array_count):
                gradient += curvatures[j, i] * step_c[i]
            step_a[j] = min(max(-gradient / curvature_a[j], -_MAX_STEP), _MAX_STEP)
    return step_a, step_c


@kernel
def _search_candidates(
    half: Floats, ratio: Floats, row_effects: Floats, column_effects: Floats, penalty: float
) -> float:
    """Try each value of a row's effect that fits one pair exactly. Return the decrease in loss.

    Candidates are tried in descending order. The slope and a bound on the curvature at one give an
    interval below it with no improvement. Skipping it makes the time almost linear in the arrays.
    """
    row_count, column_count = half.shape
    factors, candidates = np.exp(column_effects), np.empty(column_count)
    # The penalty of one effect is this times its squared distance from the others' mean.
    row_penalty, improvement = penalty * (row_count - 1) / row_count, 0.0
    for row in range(row_count):
        for column in range(column_count):
            difference = (1 - ratio[row, column]) / (2 * half[row, column])
            candidates[column] = difference / factors[column]
        centre = (row_effects.sum() - row_effects[row]) / max(row_count - 1, 1)
        best, _, _ = _compute_row_loss(half, ratio, row, math.exp(row_effects[row]), factors)
        best += row_penalty * (row_effects[row] - centre) ** 2
        candidate = _find_largest_below(candidates, np.inf)
        while candidate > 0:
            log_value = math.log(candidate)
            loss, slope, concavity = _compute_row_loss(half, ratio, row, candidate, factors)
            loss += row_penalty * (log_value - centre) ** 2
            slope += 2 * row_penalty * (log_value - centre)
            if loss < best:
                improvement += best - loss
                best, row_effects[row] = loss, log_value
            skip_distance = (
                math.sqrt(slope**2 + 2 * concavity * (loss - best)) - slope
            ) / concavity
            candidate = _find_largest_below(
                candidates, candidate * math.exp(-max(skip_distance, 0.0))
            )
    return improvement


@kernel(inline="always")
def _find_largest_below(values: Floats, limit: float) -> float:
    largest = 0.0
    for value in values:
        largest = max(largest, value if value < limit else 0.0)
    return largest


@kernel(fastmath=_REORDER_SUMS)
def _compute_row_loss(
    half: Floats, ratio: Floats, row: int, value: float, factors: Floats
) -> tuple[float, float, float]:
    """Return a row's loss, its slope in ln ``value``, and a bound on its concavity below that."""
    loss = slope = concavity = 0.0
    for column in range(len(factors)):
        error, derivative = _compute_pair_error(
            value * factors[column], half[row, column], ratio[row, column]
        )
        damping = 1 / (1 + error * error / _LOSS_SCALE)
        loss += error * error * damping
        slope += 2 * damping * damping * error * derivative
        concavity += (_MAX_CONCAVITY * derivative + _MAX_SLOPE) * derivative
    return loss, slope, concavity
