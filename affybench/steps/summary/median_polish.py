"""Tukey's median polish, RMA's summary."""

from typing import Annotated

import numpy as np

from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_prefix_median
from affybench.runtime.jit import kernel
from affybench.steps.contract import Axis, Between, Learned, ProbeSets, Scale, Summary, step

# Scratch rows are padded to a multiple of this, so that vectorised loops have no remainder.
_SIMD_WIDTH = 16


def _apply_probe_effects(block: ProbeSets, learned: Learned) -> Summary:
    """Return each array's median after subtracting the ``learned`` probe effects.

    McCall, Bolstad and Irizarry (2010), Biostatistics 11:242.
    """
    values = np.empty((len(block), len(block.pm)))
    _compute_set_medians(block.pm - learned["probe_effects"], block.offsets, values)
    return Summary(values)


@step(
    "summary",
    "median-polish",
    takes=(Scale.LOG2,),
    apply=_apply_probe_effects,
    learned_axes={"probe_effects": (Axis.PROBE,)},
)
def summarise_median_polish(
    block: ProbeSets,
    *,
    max_iter: Annotated[int, Between(1, 1000)] = 10,
    tol: Annotated[float, Between(0, 1)] = 0.01,
) -> Summary:
    """Fit probe and array effects to log2 intensities by Tukey's median polish.

    Sweeps probes, then arrays, until the relative change in the sum of absolute residuals is less
    than ``tol``. Irizarry et al. (2003), Biostatistics 4:249.
    """
    values, _, probe_effects = polish_probe_sets(block.pm, block.offsets, max_iter, tol)
    return Summary(values, learned={"probe_effects": probe_effects})


def polish_probe_sets(
    log_pm: Floats, offsets: Ints, max_iter: int, tol: float
) -> tuple[Floats, Floats, Floats]:
    """Return expression (sets × arrays), residuals (arrays × probes) and the probe effects."""
    residuals, probe_effects = log_pm.copy(), np.zeros(log_pm.shape[1])
    values = np.zeros((len(offsets) - 1, len(log_pm)))
    scratch = np.zeros((len(log_pm) + _SIMD_WIDTH) * (np.diff(offsets).max() + _SIMD_WIDTH))
    _polish_sets(residuals, offsets, max_iter, tol, values, probe_effects, scratch)
    return values, residuals, probe_effects


@kernel
def _compute_set_medians(values: Floats, offsets: Ints, medians: Floats) -> None:
    for i in range(len(values)):
        for s in range(len(offsets) - 1):
            medians[s, i] = compute_prefix_median(
                values[i, offsets[s] :], offsets[s + 1] - offsets[s]
            )


@kernel
def _polish_sets(
    residuals: Floats,
    offsets: Ints,
    max_iter: int,
    tol: float,
    values: Floats,
    probe_effects: Floats,
    scratch: Floats,
) -> None:
    # Unsigned indices avoid numba's check for negative ones, which would prevent vectorisation.
    array_count, simd_width = np.uint64(len(residuals)), np.uint64(_SIMD_WIDTH)
    for s in range(len(offsets) - 1):
        start, probe_count = np.uint64(offsets[s]), np.uint64(offsets[s + 1] - offsets[s])
        previous = 0.0
        for _ in range(max_iter):
            width = probe_count + (simd_width - probe_count % simd_width) % simd_width
            for i in range(array_count):
                for j in range(probe_count):
                    scratch[i * width + j] = residuals[i, start + j]
            _compute_column_medians(scratch, array_count, width)
            for j in range(probe_count):
                probe_effects[start + j] += scratch[j]
            for i in range(array_count):
                for j in range(probe_count):
                    residuals[i, start + j] -= scratch[j]

            width = array_count + (simd_width - array_count % simd_width) % simd_width
            for i in range(array_count):
                for j in range(probe_count):
                    scratch[j * width + i] = residuals[i, start + j]
            _compute_column_medians(scratch, probe_count, width)
            total = 0.0
            for i in range(array_count):
                effect, array_total = scratch[i], 0.0
                values[s, i] += effect
                for j in range(probe_count):
                    residuals[i, start + j] -= effect
                    array_total += abs(residuals[i, start + j])
                total += array_total
            if total == 0 or abs(1 - previous / total) < tol:
                break
            previous = total
        for j in range(probe_count):
            scratch[j] = probe_effects[start + j]
        level = compute_prefix_median(scratch, offsets[s + 1] - offsets[s])
        for j in range(probe_count):
            probe_effects[start + j] -= level
        for i in range(array_count):
            values[s, i] += level


@kernel
def _compute_column_medians(table: Floats, row_count: np.uint64, width: np.uint64) -> None:
    """Store each column's median in the first row of the flat ``row_count`` × ``width`` table.

    Batcher's sorting network makes the same comparisons in every column, so it vectorises.
    """
    count, top = np.int64(row_count).item(), 1
    while 2 * top < count:
        top *= 2
    p = top
    while p:
        q, r, distance = top, 0, p
        while distance:
            for start in range(r, count - distance, 2 * p):
                upper = np.uint64(start) * width
                lower = np.uint64(start + distance) * width
                for k in range(np.uint64(min(p, count - distance - start)) * width):
                    # Without the 0, LLVM emits a masked store, which is slow on AMD processors.
                    a, b = table[upper + k] + 0.0, table[lower + k]
                    table[upper + k] = a if a < b else b
                    table[lower + k] = b if a < b else a
            distance, q, r = q - p, q // 2, p
        p //= 2
    below, above = np.uint64((count - 1) // 2) * width, np.uint64(count // 2) * width
    for k in range(width):
        table[k] = (table[below + k] + table[above + k]) / 2
