"""Estimate the dye bias of each slide, and subtract it from the log ratios."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from affybench.model.diagnostics import DiagnosticType, Severity, prefix_diagnostic
from affybench.model.errors import Unsupported
from affybench.model.interface import format_call
from affybench.model.types import Bools, Floats, Ints
from affybench.numerics.order_statistics import compute_average_ranks
from affybench.numerics.smoothing import fit_lowess
from affybench.runtime.parallel import map_parallel
from affybench.tracks.two_colour.slides import KIND, Slides

LOWESS_SPAN = 0.3
"""limma's default, so that the results equal limma's."""
# With fewer spots, the curve would also fit the differentially expressed ones.
_MIN_SPOTS = 30
_EXTRAPOLATION_SPOTS = 50

TOO_FEW_SPOTS = DiagnosticType(
    "too_few_spots",
    Severity.ERROR,
    "a lowess curve needs {minimum} {subset}, and there are {count}.",
    "Use a simpler normalisation: see {call}.",
)
NO_HOUSEKEEPING_SPOTS = DiagnosticType(
    "no_housekeeping_spots",
    Severity.ERROR,
    "it has no usable housekeeping gene.",
    "List them in housekeeping.txt, in the sheet's directory.",
)


class _Spots(NamedTuple):
    """The usable spots of one slide."""

    m: Floats
    a: Floats
    blocks: Ints
    housekeeping: Bools


def normalise_slides(slides: Slides, method: str) -> Floats:
    """Return spots × slides of log₂ red / green, minus the bias that ``method`` estimates."""

    def normalise_slide(index: int) -> Floats:
        m = slides.m[:, index].copy()
        usable = ~np.isnan(m)
        blocks, housekeeping = slides.positions[usable, 0], slides.housekeeping[usable]
        spots = _Spots(m[usable], slides.a[usable, index], blocks, housekeeping)
        try:
            m[usable] -= _BIAS_ESTIMATORS[method](spots)
        except Unsupported as error:
            prefix, name = "{slide} cannot be normalised: ", slides.names[index]
            raise Unsupported(prefix_diagnostic(error.diagnostic, prefix, slide=name)) from None
        return m

    return np.column_stack(map_parallel(normalise_slide, range(len(slides.names))))


def select_rank_invariant_spots(m: Floats, a: Floats) -> Ints:
    """Iteratively select the spots whose ranks in the two dyes differ by under 2% of their count.

    The spots of lowest and highest intensity are excluded, since their ranks are constrained.
    Tseng et al. (2001), Nucleic Acids Research 29:2549.
    """
    selected, trim_count = np.arange(len(m)), 25 if len(m) >= 1000 else 5
    is_eligible = np.abs(compute_average_ranks(a) - (len(a) + 1) / 2) < len(a) / 2 - trim_count
    red, green = a + m / 2, a - m / 2
    while True:
        shifts = compute_average_ranks(red[selected]) - compute_average_ranks(green[selected])
        is_invariant = is_eligible[selected] & (np.abs(shifts) < max(0.02 * len(selected), 5))
        if is_invariant.all():
            return selected
        selected = selected[is_invariant]


def _fit_trend(a: Floats, m: Floats, subset: str = "usable spots") -> Callable[[Floats], Floats]:
    """Fit the lowess curve of M on A. Yang et al. (2002), Nucleic Acids Research 30:e15."""
    if len(a) < _MIN_SPOTS:
        call = format_call("list", KIND)
        raise Unsupported(TOO_FEW_SPOTS(minimum=_MIN_SPOTS, subset=subset, count=len(a), call=call))
    return fit_lowess(a, m, span=LOWESS_SPAN)


def _estimate_housekeeping_bias(spots: _Spots) -> float:
    if not spots.housekeeping.any():
        raise Unsupported(NO_HOUSEKEEPING_SPOTS())
    return float(np.median(spots.m[spots.housekeeping]))


def _estimate_print_tip_bias(spots: _Spots) -> Floats:
    bias = np.empty(len(spots.m))
    for block in np.unique(spots.blocks):
        in_block = spots.blocks == block
        a, m = spots.a[in_block], spots.m[in_block]
        bias[in_block] = _fit_trend(a, m, f"usable spots in block {block}")(a)
    return bias


def _estimate_rank_invariant_bias(spots: _Spots) -> Floats:
    selected = select_rank_invariant_spots(spots.m, spots.a)
    curve = _fit_trend(spots.a[selected], spots.m[selected], "spots of invariant rank")
    bias, sorted_a = curve(spots.a), np.sort(spots.a[selected])
    # Outside the range of the selected spots, extrapolate the secant through the outermost ones.
    for ends, is_outside in (
        (sorted_a[:_EXTRAPOLATION_SPOTS][[0, -1]], spots.a < sorted_a[0]),
        (sorted_a[-_EXTRAPOLATION_SPOTS:][[-1, 0]], spots.a > sorted_a[-1]),
    ):
        if ends[0] != ends[1]:
            slope = np.diff(curve(ends)) / np.diff(ends)
            bias[is_outside] += slope * (spots.a[is_outside] - ends[0])
    return bias


_BIAS_ESTIMATORS: dict[str, Callable[[_Spots], Floats | float]] = {
    "none": lambda spots: 0.0,
    "median": lambda spots: float(np.median(spots.m)),
    "housekeeping": _estimate_housekeeping_bias,
    # Kerr's array, dye and array × dye effects are the channels' mean logs.
    "anova": lambda spots: float(spots.m.mean()),
    "lowess": lambda spots: _fit_trend(spots.a, spots.m)(spots.a),
    "print-tip": _estimate_print_tip_bias,
    "rank-invariant": _estimate_rank_invariant_bias,
}
