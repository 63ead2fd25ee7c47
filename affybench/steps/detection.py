"""MAS 5.0's detection calls."""

import math
from typing import Annotated

import numpy as np

from affybench.model.types import Extras, Floats, Ints
from affybench.runtime.jit import kernel
from affybench.steps.contract import Axis, Between, Need, OneArray, step

Fraction = Annotated[float, Between(0, 1)]

# A pair whose MM reaches this intensity is saturated, and is excluded from the test.
_SATURATION_LEVEL = 46_000.0


@step(
    "detection",
    "signed-rank",
    needs=Need.MM,
    axes=dict.fromkeys(["calls", "detection_p"], (Axis.PROBE_SET, Axis.ARRAY)),
    extra_tables=1.5,
)
def call_detection(
    array: OneArray, *, tau: Fraction = 0.015, present: Fraction = 0.04, marginal: Fraction = 0.06
) -> Extras:
    """Call each probe set P, M or A by a signed-rank test of (PM − MM) / (PM + MM) > ``tau``.

    ``present`` and ``marginal`` are the p-value thresholds. Intensities are not modified. Liu et
    al. (2002), Bioinformatics 18:1593.
    """
    pm, mm = array.planes()[:2]
    offsets = array.chip.offsets
    p_values = np.empty(len(offsets) - 1)
    _compute_p_values(pm, mm, offsets, tau, p_values, np.empty(np.diff(offsets).max()))
    calls = np.where(p_values < present, "P", np.where(p_values < marginal, "M", "A"))
    return {"calls": calls, "detection_p": p_values}


@kernel
def _compute_p_values(
    pm: Floats, mm: Floats, offsets: Ints, tau: float, p_values: Floats, scores: Floats
) -> None:
    """Use the normal approximation, with a tie correction and no continuity correction."""
    for s in range(len(offsets) - 1):
        unsaturated_count = 0
        for probe in range(offsets[s], offsets[s + 1]):
            unsaturated_count += mm[probe] < _SATURATION_LEVEL
        n = 0
        for probe in range(offsets[s], offsets[s + 1]):
            score = (pm[probe] - mm[probe]) / (pm[probe] + mm[probe]) - tau
            if abs(score) > 0 and (mm[probe] < _SATURATION_LEVEL or not unsaturated_count):
                scores[n] = score
                n += 1
        statistic, variance = -n * (n + 1) / 4, n * (n + 1) * (2 * n + 1) / 24
        for j in range(n):
            magnitude, smaller_count, tie_count = abs(scores[j]), 0, 0
            for k in range(n):
                smaller_count += abs(scores[k]) < magnitude
                tie_count += abs(scores[k]) == magnitude
            statistic += (scores[j] > 0) * (smaller_count + (tie_count + 1) / 2)
            # affy counts a tie of t values as one of t − 1. Identical calls require the same p.
            variance -= (tie_count - 1) * (tie_count - 2) / 48
        p_values[s] = math.erfc(statistic / math.sqrt(2 * variance)) / 2 if n else 0.5
