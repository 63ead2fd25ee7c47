"""Piecewise cubics, cubic smoothing splines and natural interpolating splines.

Green and Silverman (1994), Nonparametric Regression and Generalized Linear Models. A symmetric
banded matrix is stored by rows, starting at the diagonal: ``band[i, k]`` is entry (i, i + k).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from affybench.model.types import Floats
from affybench.runtime.jit import kernel

_CHUNK_SIZE = 512
_SPAR_TOLERANCE = 3e-5
_POWERS = np.arange(4)
# Integrals over (0, 1) of products of the second derivatives of 1, t, t² and t³.
_ROUGHNESS = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 4, 6], [0, 0, 6, 12.0]])


@dataclass(frozen=True, eq=False)
class Piecewise:
    """A piecewise cubic that is fast to evaluate at many unsorted points.

    From ``starts[i]`` on, it is the sum of ``terms[i, k] * (x - starts[i]) ** k`` for k up to 3.
    The first piece also applies below its start.
    """

    starts: Floats
    terms: Floats

    @classmethod
    def from_points(cls, x: Floats, y: Floats) -> Self:
        """Interpolate linearly through points with increasing ``x``; constant beyond the ends."""
        terms = np.zeros((len(x) + 1, 4))
        terms[0, 0], terms[1:, 0] = y[0], y
        terms[1:-1, 1] = np.diff(y) / np.diff(x)
        return cls(np.append(x[0], x), terms)

    @classmethod
    def from_slopes(cls, x: Floats, y: Floats, slopes: Floats) -> Self:
        """Hermite-interpolate ``y`` and ``slopes`` at increasing ``x``; linear beyond the ends."""
        widths = np.diff(x)
        chords = np.diff(y) / widths
        terms = np.zeros((len(x) + 1, 4))
        terms[0, 0], terms[1:, 0] = y[0], y
        terms[0, 1], terms[1:, 1] = slopes[0], slopes
        terms[1:-1, 2] = (3 * chords - 2 * slopes[:-1] - slopes[1:]) / widths
        terms[1:-1, 3] = (slopes[:-1] + slopes[1:] - 2 * chords) / widths**2
        return cls(np.append(x[0], x), terms)

    def __call__(self, points: Floats) -> Floats:
        heights = np.empty(len(points))
        _evaluate_pieces(self.starts, self.terms, np.ascontiguousarray(points), heights)
        return heights

    def evaluate_slope(self, points: Floats) -> Floats:
        return Piecewise(self.starts, np.roll(self.terms * np.arange(4), -1, axis=1))(points)


@kernel
def _evaluate_pieces(starts: Floats, terms: Floats, points: Floats, heights: Floats) -> None:
    pieces = np.empty(_CHUNK_SIZE, np.uint64)
    for first in range(0, len(points), _CHUNK_SIZE):
        x, y = points[first : first + _CHUNK_SIZE], heights[first : first + _CHUNK_SIZE]
        for i in range(len(x)):
            pieces[i] = 0
        # Bisecting for a whole chunk in lockstep is branch-free.
        remaining = len(starts)
        while remaining > 1:
            half = np.uint64(remaining // 2)
            for i in range(len(x)):
                pieces[i] += half * np.uint64(starts[pieces[i] + half] <= x[i])
            remaining -= remaining // 2
        for i in range(len(x)):
            p = pieces[i]
            t = x[i] - starts[p]
            y[i] = terms[p, 0] + t * (terms[p, 1] + t * (terms[p, 2] + t * terms[p, 3]))


def fit_smoothing_spline(x: Floats, y: Floats, spar: float | None = None) -> tuple[Floats, Floats]:
    """Return the sorted distinct ``x``, and a cubic smoothing spline's value at each.

    Knots and ``spar`` are those of R's ``smooth.spline``; without ``spar``, generalised
    cross-validation chooses it. With fewer than four distinct ``x``, each gets its mean ``y``.
    """
    order = np.argsort(x)
    x, y = x[order], y[order]
    resolution = max(1e-6 * (x[3 * len(x) // 4] - x[len(x) // 4]), 1e-12 * (x[-1] - x[0]))
    run_starts = np.flatnonzero(np.diff(x, prepend=-np.inf) > resolution)
    distinct, counts = x[run_starts], np.diff(run_starts, append=len(x))
    if len(distinct) < 4:
        return distinct, np.add.reduceat(y, run_starts) / counts

    # A line has no roughness penalty, and removing it first keeps the sums below accurate.
    trend = (y[-1] - y[0]) / (x[-1] - x[0])
    y = y - trend * x
    knot_count = _get_knot_count(len(distinct))
    knot_indices = np.linspace(0, len(distinct) - 1 + 1e-9, knot_count).astype(int)
    knots = distinct[knot_indices]
    widths, basis = np.diff(knots), _compute_b_splines(knots)
    piece = np.repeat(np.arange(len(widths)), np.diff(knot_indices[:-1], append=len(distinct)))
    powers = np.vander((distinct - knots[piece]) / widths[piece], 7, increasing=True)

    moments = np.add.reduceat(powers * counts[:, None], knot_indices[:-1])
    gram = _assemble_band(basis, moments[:, _POWERS[:, None] + _POWERS])
    penalty = _assemble_band(basis, _ROUGHNESS / widths[:, None, None] ** 3)
    penalty *= gram[2:-3, 0].sum() / penalty[2:-3, 0].sum()
    y_moments = np.add.reduceat(
        powers[:, :4] * np.add.reduceat(y, run_starts)[:, None], knot_indices[:-1]
    )
    spline_indices = np.arange(len(widths))[:, None] + _POWERS
    rhs = np.zeros(len(gram))
    np.add.at(rhs, spline_indices, np.einsum("pbk,pk->pb", basis, y_moments))
    total = float(y @ y)

    def fit_coefficients(spar: float) -> tuple[Floats, Floats]:
        factor = gram + 256 ** (3 * spar - 1) * penalty
        return _solve_banded(factor, rhs), factor

    def compute_gcv(spar: float) -> float:
        coefficients, factor = fit_coefficients(spar)
        squares, model_df = _compute_fit_statistics(gram, factor, coefficients)
        residual_squares = total - 2 * float(coefficients @ rhs) + squares
        residual_df = len(x) - model_df
        is_valid = residual_df > 0 and (factor[:, 0] > 0).all()
        return residual_squares / residual_df**2 if is_valid else np.inf

    coefficients, _ = fit_coefficients(
        _minimise_scalar(compute_gcv, -1.5, 1.5) if spar is None else spar
    )
    terms = np.einsum("pb,pbk->pk", coefficients[spline_indices], basis)
    return distinct, np.einsum("nk,nk->n", terms[piece], powers[:, :4]) + trend * distinct


def fit_natural_spline(x: Floats, y: Floats) -> Piecewise:
    """Return the natural cubic spline through two or more points with increasing ``x``."""
    inverse_widths = 1 / np.diff(x)
    band = np.zeros((len(x), 4))
    band[:, 0], band[:-1, 1] = 2 * np.convolve(inverse_widths, [1, 1]), inverse_widths
    slopes = _solve_banded(band, 3 * np.convolve(np.diff(y) * inverse_widths**2, [1, 1]))
    return Piecewise.from_slopes(x, y, slopes)


def _get_knot_count(point_count: int) -> int:
    if point_count < 50:
        return point_count
    if point_count >= 3200:
        return int(200 + (point_count - 3200) ** 0.2)
    return int(2 ** np.interp(point_count, [50, 200, 800, 3200], np.log2([50, 100, 140, 200])))


def _compute_b_splines(knots: Floats) -> Floats:
    """Return pieces × the four non-zero B-splines × powers of t, which is 0 to 1 on a piece."""
    padded = np.pad(knots, 3, mode="edge")
    left, widths = knots[:-1, None], np.diff(knots)[:, None]
    basis = np.zeros((len(left), 4, 4))
    basis[:, 0, 0] = 1
    for degree in (1, 2, 3):  # Cox and de Boor's recursion
        for b in reversed(range(degree)):
            start = padded[4 + b - degree :][: len(left), None]
            stop = padded[4 + b :][: len(left), None]
            lower = basis[:, b]
            rising = ((left - start) * lower + widths * np.roll(lower, 1, axis=1)) / (stop - start)
            basis[:, b + 1] += rising
            basis[:, b] -= rising
    return basis


def _assemble_band(basis: Floats, products: Floats) -> Floats:
    """Return the band of the B-splines' inner products, from those of the powers of t."""
    blocks = basis @ products @ basis.transpose(0, 2, 1)
    band = np.zeros((len(basis) + 3, 4))
    for row in range(4):
        band[row : row + len(basis), : 4 - row] += blocks[:, row, row:]
    return band


def _minimise_scalar(function: Callable[[float], float], low: float, high: float) -> float:
    """Minimise ``function`` by Brent's (1973) method. SciPy's takes too long to import.

    Cross-validation can have several minima, and golden-section search misses the one R finds.
    """
    golden = (3 - 5**0.5) / 2
    start = low + golden * (high - low)
    best = [(function(start), start)] * 3
    increment = previous_increment = 0.0
    while True:
        (fx, x), (fw, w), (fv, v) = best
        if max(x - low, high - x) <= 2 * _SPAR_TOLERANCE:
            return x
        near, far = (x - w) * (fx - fv), (x - v) * (fx - fw)
        parabolic = ((x - v) * far - (x - w) * near) / (2 * (near - far)) if near != far else np.inf
        if (
            abs(parabolic) < abs(previous_increment) / 2
            and low + _SPAR_TOLERANCE < x + parabolic < high - _SPAR_TOLERANCE
        ):
            previous_increment, increment = increment, parabolic
        else:
            previous_increment = (high if high - x > x - low else low) - x
            increment = golden * previous_increment
        trial = x + math.copysign(max(abs(increment), _SPAR_TOLERANCE), increment)
        value = function(trial)
        kept, dropped = (trial, x) if value <= fx else (x, trial)
        low, high = (dropped, high) if dropped < kept else (low, dropped)
        best = sorted(dict.fromkeys([(value, trial), *best]), key=lambda point: point[0])
        best = (best + best[-1:])[:3]


@kernel
def _solve_banded(band: Floats, rhs: Floats) -> Floats:
    """Solve a positive definite system, overwriting ``band`` with D and Lᵀ of its L D Lᵀ."""
    size = len(band)
    solution = rhs.copy()
    for i in range(size):
        width = min(4, size - i)
        for k in range(1, width):
            multiplier = band[i, k] / band[i, 0]
            for j in range(k, width):
                band[i + k, j - k] -= multiplier * band[i, j]
            solution[i + k] -= multiplier * solution[i]
            band[i, k] = multiplier
    for i in range(size - 1, -1, -1):
        solution[i] /= band[i, 0]
        for k in range(1, min(4, size - i)):
            solution[i] -= band[i, k] * solution[i + k]
    return solution


@kernel
def _compute_fit_statistics(
    gram: Floats, factor: Floats, coefficients: Floats
) -> tuple[float, float]:
    """Return the sum of squared fitted values, and the trace of the smoother matrix.

    The trace needs only the inverse's band: Hutchinson and de Hoog (1985), Numer. Math. 47:99.
    """
    size = len(gram)
    inverse = np.empty((size, 4))
    squares = trace = 0.0
    for i in range(size - 1, -1, -1):
        width = min(4, size - i)
        for k in range(width - 1, -1, -1):
            entry = 0.0 if k else 1 / factor[i, 0]
            for j in range(1, width):
                entry -= factor[i, j] * inverse[i + min(j, k), abs(j - k)]
            inverse[i, k] = entry
            symmetric_entry = gram[i, k] * (2 if k else 1)
            trace += symmetric_entry * entry
            squares += symmetric_entry * coefficients[i] * coefficients[i + k]
    return squares, trace
