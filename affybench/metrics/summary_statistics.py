"""Moments, quantiles, influence functions and least-squares lines that several metrics use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from affybench.metrics.resampling import ResamplingWeights
from affybench.model.types import Bools, Floats, Ints
from affybench.runtime.jit import kernel

# A log ratio or an SD below EPSILON is rounding error. Rounding to DECIMALS makes ties exact.
EPSILON = 1e-9
DECIMALS = 9


def flush_to_zero(values: Floats) -> Floats:
    return np.where(np.abs(values) < EPSILON, 0.0, values)


def compute_group_moments(values: Floats, groups: Sequence[Sequence[int]]) -> tuple[Floats, Floats]:
    """Return the column means and SDs within each group of row indices. One row has an SD of 0."""
    rows = np.array([row for group in groups for row in group], dtype=np.int64)
    ends = np.cumsum([len(group) for group in groups], dtype=np.int64)
    means, sds = np.zeros((2, len(groups), values.shape[1]))
    _fill_moments(np.ascontiguousarray(values), rows, ends, means, sds)
    return means, sds


@kernel
def _fill_moments(values: Floats, rows: Ints, ends: Ints, means: Floats, sds: Floats) -> None:
    for group in range(len(ends)):
        group_rows = rows[ends[group - 1] if group else 0 : ends[group]]
        mean, sd = means[group], sds[group]
        for row in group_rows:
            for column in range(len(mean)):
                mean[column] += values[row, column]
        for column in range(len(mean)):
            mean[column] /= len(group_rows)
        for row in group_rows:
            for column in range(len(mean)):
                residual = values[row, column] - mean[column]
                sd[column] += residual * residual
        for column in range(len(mean)):
            root = np.sqrt(sd[column] / max(len(group_rows) - 1, 1))
            sd[column] = 0.0 if root < EPSILON else root


def locate_quantiles(count: int, probabilities: ArrayLike) -> tuple[Ints, Ints, Floats]:
    """Return the ranks below and above each quantile of ``count`` values, and the upper weight."""
    position = np.asarray(probabilities, dtype=np.float64) * (count - 1)
    below = position.astype(np.int64)
    return below, np.minimum(below + 1, count - 1), position - below


def interpolate_quantiles(ordered: Floats, probabilities: ArrayLike) -> Floats:
    """Return quantiles along the sorted last axis. With the sort, it outruns ``np.quantile``."""
    below, above, upper_weight = locate_quantiles(ordered.shape[-1], probabilities)
    return ordered[..., below] + (ordered[..., above] - ordered[..., below]) * upper_weight


def estimate_sparsity(ordered: Floats, probabilities: ArrayLike) -> Floats:
    """Return the derivative of the quantile function, along the sorted last axis."""
    centre = np.asarray(probabilities, dtype=np.float64)
    bandwidth = np.minimum(centre, 1 - centre) / 4
    upper = interpolate_quantiles(ordered, centre + bandwidth)
    return (upper - interpolate_quantiles(ordered, centre - bandwidth)) / (2 * bandwidth)


def compute_quantile_influence(values: Floats, probability: float) -> Floats:
    """Return each column's influence on a quantile of ``values`` (Woodruff 1952, JASA 47:635)."""
    ordered = np.sort(values, axis=None)
    is_above = values > interpolate_quantiles(ordered, probability)
    return np.asarray(is_above.mean(axis=0) * estimate_sparsity(ordered, probability))


def compute_correlation_influence(first: Floats, second: Floats) -> Floats:
    """Return each observation's influence on Pearson's correlation along the last axis."""
    first, second = (side - side.mean(axis=-1, keepdims=True) for side in (first, second))
    first, second = (side / side.std(axis=-1, keepdims=True) for side in (first, second))
    products = first * second
    r = products.mean(axis=-1, keepdims=True)
    return np.asarray(products - r * (first**2 + second**2) / 2)


def correlate_rows(first: Floats, second: Floats) -> Floats:
    """Return Pearson's correlation of each pair of rows; NaN if either row is constant."""
    first, second = (side - side.mean(axis=1, keepdims=True) for side in (first, second))
    squares = np.array([np.vecdot(side, side) for side in (first, second)])
    is_varying = squares.min(axis=0) >= first.shape[1] * EPSILON**2
    products = np.vecdot(first, second)
    return np.where(is_varying, products / np.sqrt(squares.prod(axis=0)), np.nan)


@dataclass(frozen=True)
class LineFit:
    """Centred sums of squares and products, for any number of least-squares lines."""

    xx: Floats
    xy: Floats
    yy: Floats

    @classmethod
    def from_sums(cls, n: Floats, x: Floats, y: Floats, xx: Floats, xy: Floats, yy: Floats) -> Self:
        def centre_squares(squares: Floats, total: Floats) -> Floats:
            centred = squares - total * total / n
            return np.where(centred > 1e-12 * squares + n * EPSILON**2, centred, 0.0)

        xx, yy = centre_squares(xx, x), centre_squares(yy, y)
        return cls(np.where(xx > 0, xx, np.nan), np.where(yy > 0, xy - x * y / n, 0.0), yy)

    @property
    def slope(self) -> Floats:
        """NaN if x is constant."""
        return self.xy / self.xx

    @property
    def r2(self) -> Floats:
        """0 if y is constant."""
        return self.slope * self.xy / np.where(self.yy > 0, self.yy, 1.0)

    @property
    def correlation(self) -> Floats:
        """NaN if x or y is constant."""
        return np.asarray(self.xy / np.sqrt(self.xx * self.yy))

    @property
    def signed_r2(self) -> Floats:
        return self.r2 * np.sign(self.xy)

    def shrink_slope(self, df: Floats) -> Floats:
        """Return slope × max(1 − 9 / t², 0), which is 0 within three standard errors of 0."""
        variance = np.maximum(self.yy - self.slope * self.xy, 0) / np.maximum(df, 1) / self.xx
        shrinkage = np.where(self.slope == 0, 1.0, 9 * variance / self.slope**2)
        return np.asarray(self.slope * np.maximum(1 - shrinkage, 0))


def compute_line_sums(x: Floats, y: Floats, mask: Bools, point_weights: Floats) -> list[Floats]:
    """Return the arguments of ``LineFit.from_sums``, each as weightings × spikes.

    ``x``, ``y`` and ``mask`` are points × spikes, and ``point_weights`` is weightings × points.
    """
    x, y = np.where(mask, x, 0.0), np.where(mask, y, 0.0)
    return [point_weights @ term for term in (mask * 1.0, x, y, x * x, x * y, y * y)]


def fit_pooled_line(sums: Sequence[Floats], weights: ResamplingWeights) -> LineFit:
    """Fit one line to the points of all the spikes, for each row of ``weights``."""
    return LineFit.from_sums(*map(weights.sum_spikes, sums))


def fit_parallel_lines(
    sums_by_stratum: list[list[Floats]], weights: ResamplingWeights
) -> tuple[LineFit, Floats]:
    """Fit one slope, with an intercept for each spike and stratum. Return it and the residual df.

    The intercepts absorb the differences in the spikes' affinities.
    """
    tables = []
    for sums in sums_by_stratum:
        fits = LineFit.from_sums(*sums)
        tables.append(np.where(np.isfinite(fits.xx), [fits.xx, fits.xy, fits.yy, sums[0] - 1], 0.0))
    xx, xy, yy, df = map(weights.sum_spikes, np.sum(tables, axis=0))
    return LineFit(xx, xy, yy), df - 1
