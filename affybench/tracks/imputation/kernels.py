"""Numba kernels of the imputers: the neighbour search, and Gaussian conditional expectations."""

import numpy as np

from affybench.model.types import Bools, Floats, Ints
from affybench.runtime.jit import kernel

EPSILON = 1e-12
_LANE_COUNT = 64
# The elements of a neighbour's fit. A negative weight marks a fit that is not yet computed.
_INTERCEPT, _SLOPE, _WEIGHT, _R_SQUARED = range(4)


@kernel
def add_squared_norms(
    distances: Floats, missing: Bools, features: Floats, squared_norms: Floats
) -> None:
    """Add to ``distances[row, gene]`` the gene's squared norm over the row's observed arrays.

    ``features`` is arrays × genes, and ``squared_norms`` is over all arrays.
    """
    for row in range(len(distances)):
        row_distances = distances[row]
        for gene in range(len(row_distances)):
            row_distances[gene] += squared_norms[gene]
        for array in range(len(features)):
            if missing[row, array]:
                values = features[array]
                for gene in range(len(row_distances)):
                    row_distances[gene] -= values[gene] * values[gene]


@kernel
def _select_candidates(
    distances: Floats, donors: Floats, array: int, nearest: Ints, nearest_distances: Floats
) -> int:
    """Write the nearest donors to ``nearest``, in order of distance, and return their number.

    Only donors that are observed on ``array`` are eligible, or all if ``array`` is -1.
    """
    count, bound = 0, _compute_distance_bound(distances, len(nearest)) if array < 0 else np.inf
    for gene in range(len(distances)):
        distance = distances[gene]
        if distance <= bound and (array < 0 or not np.isnan(donors[gene, array])):
            if count == len(nearest) and distance >= nearest_distances[count - 1]:
                continue
            count = min(count + 1, len(nearest))
            rank = count - 1
            while rank and nearest_distances[rank - 1] > distance:
                nearest[rank] = nearest[rank - 1]
                nearest_distances[rank] = nearest_distances[rank - 1]
                rank -= 1
            nearest[rank], nearest_distances[rank] = gene, distance
    return count


@kernel
def _compute_distance_bound(distances: Floats, count: int) -> float:
    """Return a tight upper bound on the ``count``-th smallest distance, in branch-free loops."""
    if not count <= _LANE_COUNT <= len(distances):
        return np.inf
    minima = distances[:_LANE_COUNT].copy()
    for start in range(_LANE_COUNT, len(distances) - _LANE_COUNT + 1, _LANE_COUNT):
        chunk = distances[start : start + _LANE_COUNT]
        for lane in range(_LANE_COUNT):
            minima[lane] = chunk[lane] if chunk[lane] < minima[lane] else minima[lane]
    bound = np.inf
    for lane in range(_LANE_COUNT):
        rank = 0
        for other in range(_LANE_COUNT):
            rank += minima[other] <= minima[lane]
        bound = min(bound, minima[lane]) if rank >= count else bound
    return bound


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _fit_neighbour(x: Floats, y: Floats, rescale: bool, regress: bool, fit: Floats) -> None:
    """Write to ``fit`` the line by which the neighbour ``x`` predicts ``y``, and its weight.

    The line is the least-squares one if ``regress``, matches the mean, SD and sign if
    ``rescale``, and is otherwise the identity. Only arrays on which both are observed count.
    """
    n = sum_x = sum_y = xx = xy = yy = 0.0
    for j in range(len(x)):
        is_observed = not np.isnan(x[j] + y[j])
        a, b = x[j] if is_observed else 0.0, y[j] if is_observed else 0.0
        n += is_observed
        sum_x += a
        sum_y += b
        xx += a * a
        xy += a * b
        yy += b * b
    fit[_INTERCEPT], fit[_SLOPE], fit[_WEIGHT], fit[_R_SQUARED] = 0.0, 1.0, 0.0, 0.0
    if not (rescale or regress):
        if n:
            fit[_WEIGHT] = 1 / (np.sqrt(max(xx - 2 * xy + yy, 0.0) / n) + 1e-6)
        return
    min_xx, min_yy = EPSILON * xx, EPSILON * yy
    xx, xy, yy = xx - sum_x * sum_x / n, xy - sum_x * sum_y / n, yy - sum_y * sum_y / n
    if n > 2 and xx > min_xx and yy > min_yy:
        fit[_R_SQUARED] = r2 = min(xy * xy / (xx * yy), 1.0)
        if regress:
            slope, weight = xy / xx, (r2 / (1 - r2 + 1e-6)) ** 2
        else:
            slope, weight = np.sign(xy) * np.sqrt(yy / xx), 1 / np.sqrt(1 - np.sqrt(r2) + 1e-6)
        fit[_SLOPE], fit[_WEIGHT] = slope, weight
        fit[_INTERCEPT] = (sum_y - fit[_SLOPE] * sum_x) / n


@kernel
def estimate_from_neighbours(
    block: Floats,
    donors: Floats,
    distances: Floats,
    k: int,
    rescale: bool,
    regress: bool,
    estimates: Floats,
    max_r_squared: Floats,
) -> None:
    """Write to ``estimates`` the weighted prediction of ``k`` donors for each NaN of ``block``.

    Candidate list 0 has a gene's 2k nearest donors, and serves all its missing values. List 1 is
    selected for one array, if fewer than ``k`` of those donors are observed on it.
    """
    candidates, fits = np.empty((2, 2 * k), np.int64), np.empty((2, 2 * k, 4))
    buffer = np.empty(2 * k)
    for row in range(len(block)):
        common_count = _select_candidates(distances[row], donors, -1, candidates[0], buffer)
        fits[0, :, _WEIGHT] = -1.0
        for array in range(block.shape[1]):
            if not np.isnan(block[row, array]):
                continue
            list_index, count, observed_count = 0, common_count, 0
            for rank in range(common_count):
                observed_count += not np.isnan(donors[candidates[0, rank], array])
            if observed_count < k:
                list_index = 1
                count = _select_candidates(distances[row], donors, array, candidates[1], buffer)
                fits[1, :, _WEIGHT] = -1.0
            total = total_weight = 0.0
            used_count = 0
            for rank in range(count):
                donor, fit = donors[candidates[list_index, rank]], fits[list_index, rank]
                if used_count < k and not np.isnan(donor[array]):
                    if fit[_WEIGHT] < 0:
                        _fit_neighbour(donor, block[row], rescale, regress, fit)
                    total += fit[_WEIGHT] * (fit[_INTERCEPT] + fit[_SLOPE] * donor[array])
                    total_weight += fit[_WEIGHT]
                    max_r_squared[row, array] = max(max_r_squared[row, array], fit[_R_SQUARED])
                    used_count += 1
            if total_weight > 0:
                estimates[row, array] = total / total_weight


def condition_gaussian(
    deviations: Floats, observed: Bools, precision: Floats
) -> tuple[Floats, Floats]:
    """Condition zero-mean Gaussian rows, with the matrix ``precision``, on their observed values.

    Returns ``deviations`` with the expectation of each missing value, and the sum of the rows'
    conditional covariances. A row with m missing values needs only an m × m system.
    """
    filled = np.where(observed, deviations, 0.0)
    covariance = np.zeros(precision.shape)
    observed, precision = np.ascontiguousarray(observed), np.ascontiguousarray(precision)
    _condition_rows(filled, observed, precision, covariance)
    return filled, covariance


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _condition_rows(rows: Floats, observed: Bools, precision: Floats, covariance: Floats) -> None:
    array_count = rows.shape[1]
    missing, right_side = np.empty(array_count, np.int64), np.empty(array_count)
    system = np.empty((array_count, array_count))
    for row in range(len(rows)):
        count = 0
        for j in range(array_count):
            missing[count] = j
            count += not observed[row, j]
        for a in range(count):
            total = 0.0
            for j in range(array_count):
                total += precision[missing[a], j] * rows[row, j]
            right_side[a] = total
            for b in range(count):
                system[a, b] = precision[missing[a], missing[b]]
        _invert_in_place(system, count)
        for a in range(count):
            total = 0.0
            for b in range(count):
                total -= system[a, b] * right_side[b]
                covariance[missing[a], missing[b]] += system[a, b]
            rows[row, missing[a]] = total


@kernel
def _invert_in_place(matrix: Floats, size: int) -> None:
    """Invert the positive definite ``matrix[:size, :size]`` by Gauss-Jordan elimination."""
    for pivot in range(size):
        inverse = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for j in range(size):
            matrix[pivot, j] *= inverse
        for i in range(size):
            if i != pivot:
                factor = matrix[i, pivot]
                matrix[i, pivot] = 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[pivot, j]
