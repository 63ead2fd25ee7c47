"""Summaries that average each array's probes, and the PM corrections of MAS 4.0 and 5.0."""

from typing import Annotated

import numpy as np

from affybench.model.errors import Unsupported
from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_prefix_median
from affybench.runtime.jit import kernel
from affybench.steps.contract import (
    LINEAR,
    Axis,
    Between,
    Learned,
    Need,
    OneArray,
    ProbeSets,
    Scale,
    Summary,
    step,
)
from affybench.steps.step_data import NON_POSITIVE_INTENSITIES

WEIGHTED_SUM_AXES = frozendict(weights=(Axis.PROBE,), intercept=(Axis.PROBE_SET,))

_BIWEIGHT_C = 5.0
_BIWEIGHT_EPSILON = 1e-4


@step("correct", "subtract-mm", takes=LINEAR, gives=Scale.SIGNED, needs=Need.MM, uses_up_mm=True)
def subtract_mm(array: OneArray) -> None:
    """Subtract each MM from its PM. Lockhart et al. (1996), Nature Biotechnology 14:1675."""
    pm, mm = array.planes()[:2]
    pm -= mm


@step("summary", "average-difference", takes=LINEAR, freezes=True)
def summarise_average_difference(
    block: ProbeSets, *, sds: Annotated[float, Between(1)] = 3.0
) -> Summary:
    """Average the values within ``sds`` SDs of the mean, both taken without the two extremes.

    A probe set of fewer than four probes has no such SD, and gets its ordinary mean. Affymetrix
    (1999), Microarray Suite User Guide, version 4.
    """
    means = np.empty((len(block), len(block.pm)))
    _compute_trimmed_averages(block.pm, block.offsets, sds, means)
    return Summary(means)


@step("summary", "mean", takes=(Scale.LOG2,), freezes=True)
def summarise_mean(block: ProbeSets) -> Summary:
    """Average each array's log2 values."""
    return Summary(
        (np.add.reduceat(block.pm, block.offsets[:-1], axis=1) / np.diff(block.offsets)).T
    )


def compute_weighted_sum(block: ProbeSets, learned: Learned) -> Summary:
    """Summarise new arrays with the ``learned`` probe weights and intercepts."""
    sums = np.add.reduceat(block.pm * learned["weights"], block.offsets[:-1], axis=1)
    return Summary((sums + learned["intercept"]).T)


def compute_attenuated_sum(block: ProbeSets, learned: Learned) -> Summary:
    """Return the weighted sum, with each set's response to a unit change of all its probes."""
    gain = np.add.reduceat(learned["weights"], block.offsets[:-1])
    return Summary(compute_weighted_sum(block, learned).values, extras={"gain": gain})


@kernel
def _compute_trimmed_averages(values: Floats, offsets: Ints, sds: float, means: Floats) -> None:
    for i in range(len(values)):
        for s in range(len(offsets) - 1):
            probes = values[i, offsets[s] : offsets[s + 1]]
            count = len(probes)
            total, min_index, max_index = 0.0, 0, 0
            for j in range(count):
                total += probes[j]
                min_index = j if probes[j] < probes[min_index] else min_index
                max_index = j if probes[j] >= probes[max_index] else max_index
            if count >= 4:
                centre = (total - probes[min_index] - probes[max_index]) / (count - 2)
                squares = 0.0
                for j in range(count):
                    squares += 0.0 if j in (min_index, max_index) else (probes[j] - centre) ** 2
                # The margin includes a value on the limit, regardless of rounding.
                radius = sds * (squares / (count - 3)) ** 0.5 + 1e-9 * (1 + abs(total))
                total, count = 0.0, 0
                for value in probes:
                    if abs(value - centre) <= radius:
                        total += value
                        count += 1
            means[s, i] = total / count


@step("correct", "ideal-mismatch", needs=Need.MM, uses_up_mm=True)
def subtract_ideal_mismatch(
    array: OneArray,
    *,
    contrast_tau: Annotated[float, Between(1e-6)] = 0.03,
    scale_tau: Annotated[float, Between(1e-6)] = 10.0,
) -> None:
    """Subtract the MM or, if MM ≥ PM, an estimate from the probe set's typical PM / MM ratio.

    Hubbell, Liu and Mei (2002), Bioinformatics 18:1585.
    """
    pm, mm = array.planes()[:2]
    if not min(pm.min(), mm.min()) > 0:
        raise Unsupported(NON_POSITIVE_INTENSITIES())
    offsets = array.chip.offsets
    contrast = _compute_biweight_means(
        np.log2(pm / mm)[None], offsets, _BIWEIGHT_C, _BIWEIGHT_EPSILON
    )[:, 0]
    shortfall = np.maximum(contrast_tau - contrast, 0)
    contrast = np.where(shortfall > 0, contrast_tau / (1 + shortfall / scale_tau), contrast)
    pm -= np.where(mm < pm, mm, pm / np.repeat(np.exp2(contrast), np.diff(offsets)))
    np.maximum(pm, 2.0**-20, out=pm)


@step("summary", "biweight", takes=(Scale.LOG2,), freezes=True)
def summarise_biweight(
    block: ProbeSets,
    *,
    c: Annotated[float, Between(1)] = _BIWEIGHT_C,
    epsilon: Annotated[float, Between(1e-12)] = _BIWEIGHT_EPSILON,
) -> Summary:
    """Average each array's log2 values by Tukey's one-step biweight.

    Values more than ``c`` MADs from the median have weight 0. Hubbell, Liu and Mei (2002),
    Bioinformatics 18:1585.
    """
    return Summary(_compute_biweight_means(block.pm, block.offsets, c, epsilon))


def _compute_biweight_means(values: Floats, offsets: Ints, c: float, epsilon: float) -> Floats:
    means = np.empty((len(offsets) - 1, len(values)))
    _fill_biweight_means(values, offsets, c, epsilon, means, np.empty(np.diff(offsets).max()))
    return means


@kernel
def _fill_biweight_means(
    values: Floats, offsets: Ints, c: float, epsilon: float, means: Floats, scratch: Floats
) -> None:
    for i in range(len(values)):
        for s in range(len(offsets) - 1):
            probes = values[i, offsets[s] : offsets[s + 1]]
            count = len(probes)
            for j in range(count):
                scratch[j] = probes[j]
            centre = compute_prefix_median(scratch, count)
            for j in range(count):
                scratch[j] = abs(probes[j] - centre)
            radius = c * compute_prefix_median(scratch, count) + epsilon
            total = weight_sum = 0.0
            for j in range(count):
                weight = max(1 - ((probes[j] - centre) / radius) ** 2, 0.0) ** 2
                total += weight * probes[j]
                weight_sum += weight
            means[s, i] = total / weight_sum
