"""Exact least absolute deviations for ``y[array, probe] ≈ effect[group] + affinity[probe]``.

The dual is a min-cost flow: give each observation a sign, or anything from −1 to 1 where its
residual is zero, so that the signs of every group and of every probe sum to zero. Successive
shortest paths solve it, with the effects as potentials (Ahuja, Magnanti and Orlin 1993, §9.7).

A block is arrays × probes, with set ``s`` in ``offsets[s]:offsets[s + 1]``. NaN marks an absent
observation; every group needs at least one for every probe.
"""

import math
from dataclasses import dataclass

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import Unsupported
from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_prefix_median
from affybench.runtime.jit import kernel

NON_FINITE_INTENSITIES = DiagnosticType(
    "non_finite_intensities", Severity.ERROR, "some intensities are missing or infinite."
)

# Each table is scaled and rounded to integers of this many bits. Their sums are exact in float64,
# so ties are exact and no comparison needs a tolerance.
_INTEGER_BITS = 47
_INITIAL_SWEEPS = 2


@dataclass(frozen=True, eq=False)
class TwoWayFit:
    """``effects`` is sets × groups; ``affinities`` has one value per probe."""

    effects: Floats
    affinities: Floats

    def compute_residuals(self, block: Floats, offsets: Ints, group_indices: Ints) -> Floats:
        per_probe = np.repeat(self.effects.T[group_indices], np.diff(offsets), axis=1)
        return block - (per_probe + self.affinities)


@dataclass(frozen=True, eq=False)
class LadFit(TwoWayFit):
    """The centre of the optimal fits, with each set's median affinity at zero.

    A fit is optimal if and only if it lies between ``low`` and ``high``, both groups × probes.
    """

    low: Floats
    high: Floats


def fit_lad(block: Floats, offsets: Ints, group_indices: Ints) -> LadFit:
    """Minimise each set's sum of absolute residuals. Groups are numbered from 0 with no gaps."""
    group_count, probe_count = int(group_indices.max()) + 1, block.shape[1]
    fit = LadFit(
        np.empty((len(offsets) - 1, group_count)),
        np.empty(probe_count),
        np.full((group_count, probe_count), -np.inf),
        np.full((group_count, probe_count), np.inf),
    )
    order, starts = _sort_by_group(group_indices)
    block = block[order]
    if np.isinf(block).any() or np.logical_and.reduceat(np.isnan(block), starts[:-1]).any():
        raise Unsupported(NON_FINITE_INTENSITIES())
    _fit_sets(block, offsets, starts, fit.effects, fit.affinities, fit.low, fit.high)
    return fit


def fit_median_polish(block: Floats, offsets: Ints, group_indices: Ints, sweeps: int) -> TwoWayFit:
    """Approximate the same minimum by median polish, pooling each group's arrays."""
    order, starts = _sort_by_group(group_indices)
    fit = TwoWayFit(np.zeros((len(offsets) - 1, len(starts) - 1)), np.zeros(block.shape[1]))
    _polish_sets(block[order], offsets, starts, sweeps, fit.effects, fit.affinities)
    return fit


def _sort_by_group(group_indices: Ints) -> tuple[Ints, Ints]:
    """Return the arrays' indices sorted by group, and the offset of each group among them."""
    return np.argsort(group_indices, kind="stable"), np.r_[0, np.cumsum(np.bincount(group_indices))]


@kernel
def _copy_columns(block: Floats, start: int, stop: int) -> Floats:
    y = np.empty((len(block), stop - start))
    for i in range(len(block)):
        for j in range(start, stop):
            y[i, j - start] = block[i, j]
    return y


@kernel
def _polish_table(y: Floats, starts: Ints, sweeps: int, effect: Floats, affinity: Floats) -> None:
    scratch = np.empty(y.size)
    for _ in range(sweeps):
        for j in range(len(affinity)):
            count = 0
            for g in range(len(effect)):
                for i in range(starts[g], starts[g + 1]):
                    scratch[count] = y[i, j] - effect[g]
                    count += not math.isnan(y[i, j])
            affinity[j] = compute_prefix_median(scratch, count)
        if not _centre_groups(y, starts, effect, affinity, scratch):
            break


@kernel
def _centre_groups(
    y: Floats, starts: Ints, effect: Floats, affinity: Floats, scratch: Floats
) -> bool:
    """Set each effect to its group's median, and return True if any changed."""
    changed = False
    for g in range(len(effect)):
        count = 0
        for i in range(starts[g], starts[g + 1]):
            for j in range(len(affinity)):
                scratch[count] = y[i, j] - affinity[j]
                count += not math.isnan(y[i, j])
        median = compute_prefix_median(scratch, count)
        changed |= median != effect[g]
        effect[g] = median
    return changed


@kernel
def _polish_sets(
    block: Floats, offsets: Ints, starts: Ints, sweeps: int, effects: Floats, affinities: Floats
) -> None:
    for s in range(len(effects)):
        start, stop = offsets[s], offsets[s + 1]
        _polish_table(
            _copy_columns(block, start, stop), starts, sweeps, effects[s], affinities[start:stop]
        )


@kernel
def _initialise_flow(y: Floats, starts: Ints, effect: Floats, affinity: Floats) -> Floats:
    """Set integer effects near the minimum, and return signs that sum to 0 within every group."""
    _polish_table(y, starts, _INITIAL_SWEEPS, effect, affinity)
    for j in range(len(affinity)):
        affinity[j] = np.floor(affinity[j])
    _centre_groups(y, starts, effect, affinity, np.empty(y.size))
    sign = np.empty(y.shape)
    for g in range(len(effect)):
        effect[g] = np.floor(effect[g])
        surplus = 0.0
        for i in range(starts[g], starts[g + 1]):
            for j in range(len(affinity)):
                residual = y[i, j] - effect[g] - affinity[j]
                sign[i, j] = int(residual > 0) - int(residual < 0)
                surplus += sign[i, j]
        for i in range(starts[g], starts[g + 1]):
            for j in range(len(affinity)):
                if surplus != 0 and y[i, j] == effect[g] + affinity[j]:
                    sign[i, j] = -1.0 if surplus > 0 else 1.0
                    surplus += sign[i, j]
    return sign


@kernel
def _balance_signs(y: Floats, starts: Ints, effect: Floats, affinity: Floats, sign: Floats) -> None:
    """Move signs from probes with a surplus to probes with a deficit, along shortest paths.

    Raising a probe's affinity brings a positive residual to zero; lowering that group's effect
    then brings a negative one to zero, at another probe. Lengths are those residuals.
    """
    group_count, probe_count = len(effect), len(affinity)
    surplus = np.zeros(probe_count)
    for i in range(len(y)):
        for j in range(probe_count):
            surplus[j] += sign[i, j]
    probe_distance = np.empty(probe_count)
    group_distance = np.empty(group_count)
    settled = np.zeros(probe_count)
    # A probe is reached through an array of some group, and a group through one observation.
    probe_array, probe_group = np.empty(probe_count, np.int64), np.empty(probe_count, np.int64)
    group_array, group_probe = np.empty(group_count, np.int64), np.empty(group_count, np.int64)
    while True:
        nearest = -1
        for j in range(probe_count):
            settled[j], probe_distance[j] = 0.0, np.inf
            if surplus[j] > 0:
                probe_distance[j], nearest = 0.0, j
        if nearest < 0:
            return
        for g in range(group_count):
            group_distance[g] = np.inf

        # The search stops at the distance of the nearest probe with a deficit.
        sink_distance, sink = np.inf, -1
        while nearest >= 0:
            settled[nearest] = 1.0
            base = probe_distance[nearest] - affinity[nearest]
            for g in range(group_count):
                best, via_array = min(group_distance[g], sink_distance), -1
                for i in range(starts[g], starts[g + 1]):
                    length = base + y[i, nearest] - effect[g] if sign[i, nearest] > -1 else np.inf
                    if length < best:
                        best, via_array = length, i
                if via_array < 0:
                    continue
                group_distance[g], group_array[g], group_probe[g] = best, via_array, nearest
                for i in range(starts[g], starts[g + 1]):
                    for j in range(probe_count):
                        length = best + effect[g] + affinity[j] - y[i, j]
                        if (sign[i, j] < 1) & (length < probe_distance[j]):
                            probe_distance[j], probe_array[j], probe_group[j] = length, i, g
            nearest, min_distance = -1, np.inf
            for j in range(probe_count):
                if surplus[j] < 0:
                    if probe_distance[j] < sink_distance:
                        sink_distance, sink = probe_distance[j], j
                elif settled[j] == 0 and probe_distance[j] < min_distance:
                    nearest, min_distance = j, probe_distance[j]
            if min_distance >= sink_distance:
                nearest = -1

        for j in range(probe_count):
            affinity[j] += max(sink_distance - probe_distance[j], 0.0)
        for g in range(group_count):
            effect[g] -= max(sink_distance - group_distance[g], 0.0)
        surplus[sink] += 1
        j = sink
        while j == sink or surplus[j] <= 0:
            g = probe_group[j]
            sign[probe_array[j], j] += 1
            j = group_probe[g]
            sign[group_array[g], j] -= 1
        surplus[j] -= 1


@kernel
def _compute_centre(low: Floats, high: Floats, rows: Floats, columns: Floats) -> None:
    """Find the centre of all effects with ``low ≤ rows + columns ≤ high``, independent of order.

    With each row fixed at zero in turn, every other row has a range. ``rows`` gets the mean of
    those ranges' midpoints, and then ``columns`` the midpoints of their remaining ranges.
    """
    size = len(rows)
    max_difference = np.empty((size, size))
    for a in range(size):
        for b in range(size):
            gap = 0.0 if a == b else np.inf
            for c in range(len(columns)):
                gap = min(gap, high[a, c] - low[b, c])
            max_difference[a, b] = gap
    for via in range(size):
        for a in range(size):
            for b in range(size):
                max_difference[a, b] = min(
                    max_difference[a, b], max_difference[a, via] + max_difference[via, b]
                )
    for a in range(size):
        rows[a] = 0.0
        for b in range(size):
            rows[a] += max_difference[a, b] - max_difference[b, a]
        rows[a] /= 2 * size
    for c in range(len(columns)):
        lower, upper = -np.inf, np.inf
        for a in range(size):
            lower, upper = max(lower, low[a, c] - rows[a]), min(upper, high[a, c] - rows[a])
        columns[c] = (lower + upper) / 2


@kernel
def _round_to_integers(y: Floats) -> float:
    """Scale and round ``y`` in place, and return its new unit, a power of two."""
    largest = 1.0
    for value in y.flat:
        largest = abs(value) if abs(value) > largest else largest
    unit = 2.0 ** (math.frexp(largest)[1] - _INTEGER_BITS)
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            y[i, j] = np.rint(y[i, j] / unit)
    return unit


@kernel
def _fit_sets(
    block: Floats,
    offsets: Ints,
    starts: Ints,
    effects: Floats,
    affinities: Floats,
    low: Floats,
    high: Floats,
) -> None:
    group_count = len(starts) - 1
    for s in range(len(effects)):
        start, stop = offsets[s], offsets[s + 1]
        y, probe_count = _copy_columns(block, start, stop), stop - start
        unit = _round_to_integers(y)
        effect, affinity = np.zeros(group_count), affinities[start:stop]
        sign = _initialise_flow(y, starts, effect, affinity)
        _balance_signs(y, starts, effect, affinity, sign)

        for g in range(group_count):
            for i in range(starts[g], starts[g + 1]):
                for j in range(probe_count):
                    value = y[i, j] * unit
                    if sign[i, j] < 1 and value > low[g, start + j]:
                        low[g, start + j] = value
                    if sign[i, j] > -1 and value < high[g, start + j]:
                        high[g, start + j] = value
        # The time is cubic in the number of rows, so the shorter axis is used for them.
        set_low, set_high = _copy_columns(low, start, stop), _copy_columns(high, start, stop)
        if group_count <= probe_count:
            _compute_centre(set_low, set_high, effect, affinity)
        else:
            _compute_centre(set_low.T.copy(), set_high.T.copy(), affinity, effect)

        level = compute_prefix_median(affinity.copy(), probe_count)
        for j in range(probe_count):
            affinity[j] -= level
        for g in range(group_count):
            effects[s, g] = effect[g] + level
