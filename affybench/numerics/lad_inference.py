"""The LAD log-ratio of two treatments, and its standard error. Ge (2008), chapters 3 and 4.

The standard error depends on the *sparsity* 1 / f(0), where f is the density of the errors. Its
estimators take probe sets × residuals, and return NaN for a set that has no estimate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from affybench.model.design import Comparison
from affybench.model.types import Floats, Ints
from affybench.numerics.two_way_lad import LadFit, fit_lad
from affybench.runtime.jit import kernel

DensityEstimator = Literal["hall-sheather", "kernel"]

# Residuals closer than this, on the log2 scale, differ only by rounding.
_ROUNDING_ERROR = 1e-9
# Hall and Sheather's bandwidth for the median and a 95% interval is this times n^(−1/3).
_BANDWIDTH_FACTOR = (1.5 * NormalDist().inv_cdf(0.975) ** 2 / (2 * math.pi)) ** (1 / 3)


@dataclass(frozen=True, eq=False)
class TwoTreatmentFit:
    """A block's fit to the arrays of one comparison. ``treatment`` is 0 or 1 per row."""

    log_pm: Floats
    offsets: Ints
    treatment: Ints
    fit: LadFit

    @classmethod
    def from_comparison(
        cls, log_pm: Floats, offsets: Ints, comparison: Comparison
    ) -> TwoTreatmentFit:
        first, second = comparison
        selected = log_pm[[*first, *second]]
        treatment = np.repeat([0, 1], [len(first), len(second)])
        return cls(selected, offsets, treatment, fit_lad(selected, offsets, treatment))

    @property
    def log_ratio(self) -> Floats:
        return self.fit.effects[:, 1] - self.fit.effects[:, 0]

    def compute_residuals(self) -> Floats:
        return self.fit.compute_residuals(self.log_pm, self.offsets, self.treatment)

    def estimate_sparsity(self, density: DensityEstimator) -> Floats:
        """Return each set's sparsity, which bounds the influence of one observation."""
        if density == "kernel":
            return self._estimate_by_set(
                lambda residuals, _: estimate_kernel_sparsity(residuals), self.compute_residuals()
            )
        # The estimator needs a fit that interpolates a point of every probe. A probe with an even
        # number of arrays has two, so average the estimates for all lower and all upper points.
        effects = np.repeat(self.fit.effects.T, np.diff(self.offsets), axis=1)
        centred = self.log_pm - effects[self.treatment]
        lower = centred - (self.fit.low - effects).max(axis=0)
        upper = centred - (self.fit.high - effects).min(axis=0)
        return (
            self._estimate_by_set(estimate_hall_sheather_sparsity, lower)
            + self._estimate_by_set(estimate_hall_sheather_sparsity, upper)
        ) / 2

    def compute_standard_error(self, sparsity: Floats) -> Floats:
        """Return (s / 2) √(1/n₁ + 1/n₂), which is the thesis's s / √n for a balanced design."""
        per_probe = (1 / np.bincount(self.treatment)).sum()
        se: Floats = sparsity / 2 * np.sqrt(per_probe / np.diff(self.offsets))
        return se

    def _estimate_by_set(
        self, estimate: Callable[[Floats, int], Floats], residuals: Floats
    ) -> Floats:
        """Call ``estimate(sets × residuals, parameter_count)`` on the sets of each size."""
        sizes = np.diff(self.offsets)
        estimates = np.empty(len(sizes))
        for size in np.unique(sizes):
            sets = np.flatnonzero(sizes == size)
            tables = residuals.T[self.offsets[sets, None] + np.arange(size)]
            estimates[sets] = estimate(tables.reshape(len(sets), -1), int(size) + 1)
        return estimates


def estimate_hall_sheather_sparsity(residuals: Floats, parameter_count: int) -> Floats:
    """Estimate the slope of the residuals' quantile function at 1/2, by median regression.

    The residuals must come from a fit that interpolates ``parameter_count`` points, whose zeros are
    excluded. Hall and Sheather (1988), Journal of the Royal Statistical Society B 50:381; Koenker
    (2005), Quantile Regression, §3.4.
    """
    count = residuals.shape[1]
    width = max(parameter_count + 1, math.ceil(_BANDWIDTH_FACTOR * count ** (2 / 3))) + 1
    slopes = np.empty(len(residuals))
    _compute_central_slopes(np.sort(residuals), parameter_count, width, slopes)
    return np.where(slopes > _ROUNDING_ERROR, slopes * (count - parameter_count), np.nan)


def estimate_kernel_sparsity(residuals: Floats) -> Floats:
    """Return 1 over a Gaussian kernel density at zero, with Silverman's (1986) bandwidth."""
    sd = residuals.std(axis=1, ddof=1)
    lower, upper = np.quantile(residuals, [0.25, 0.75], axis=1)
    spread = np.where(upper - lower > _ROUNDING_ERROR, np.minimum(sd, (upper - lower) / 1.34), sd)
    bandwidth = np.where(
        spread > _ROUNDING_ERROR, 0.9 * spread * residuals.shape[1] ** -0.2, np.nan
    )
    heights = np.exp(-0.5 * (residuals / bandwidth[:, None]) ** 2)
    sparsity: Floats = bandwidth * math.sqrt(2 * math.pi) / heights.mean(axis=1)
    return sparsity


@kernel
def _compute_central_slopes(ascending: Floats, zero_count: int, width: int, slopes: Floats) -> None:
    """For each row, fit the slope on rank of the ``width`` residuals nearest to the zeros."""
    count = ascending.shape[1]
    window = np.empty(count)
    for t in range(len(ascending)):
        row, above = ascending[t], 0
        for value in row:
            above += value < 0
        below = inner_below = above - 1
        inner_above, skipped, taken = above, 0, 0
        while taken < width and (below >= 0 or above < count):
            if above == count or (below >= 0 and -row[below] <= row[above] + _ROUNDING_ERROR):
                magnitude, below = -row[below], below - 1
            else:
                magnitude, above = row[above], above + 1
            if skipped < zero_count or magnitude < _ROUNDING_ERROR:
                inner_below, inner_above, skipped = below, above, skipped + 1
            else:
                taken += 1
        taken = 0
        for i in range(below + 1, above):
            if not inner_below < i < inner_above:
                window[taken] = row[i]
                taken += 1
        slopes[t] = _fit_median_slope(window[:taken]) if taken > 1 else 0.0


@kernel
def _fit_median_slope(y: Floats) -> float:
    """Return the largest LAD slope of ``y`` on its indices.

    At a given slope, the sum of absolute residuals is their upper half minus their lower half. That
    is convex, so intersecting the tangents on each side of the minimum converges to it.
    """
    count, half = len(y), len(y) // 2
    left_y = left_x = 0.0
    for i in range(half):
        left_y += y[count - 1 - i] - y[i]
        left_x += count - 1 - 2 * i
    right_y, right_x = -left_y, -left_x
    residuals = np.empty(count)
    while True:
        slope = (left_y - right_y) / (left_x - right_x)
        for i in range(count):
            residuals[i] = y[i] - slope * i
        sum_y = sum_x = 0.0
        for i in range(count):
            rank = 0
            for k in range(count):
                rank += (residuals[k] < residuals[i]) | ((residuals[k] == residuals[i]) & (k < i))
            side = int(rank >= count - half) - int(rank < half)
            sum_y += side * y[i]
            sum_x += side * i
        if not right_x < sum_x < left_x:
            return slope
        if sum_x >= 0:
            left_y, left_x = sum_y, sum_x
        else:
            right_y, right_x = sum_y, sum_x
