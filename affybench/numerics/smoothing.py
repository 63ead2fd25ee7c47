"""Scatterplot smoothers: lowess, loess and the running median. Inputs must be finite."""

from dataclasses import dataclass

import numpy as np

from affybench.model.types import Floats, Ints
from affybench.numerics.order_statistics import compute_median
from affybench.numerics.splines import Piecewise
from affybench.runtime.jit import kernel

_ROBUST_FIT_COUNT = 4
# Keeps loess's weights positive, so that every window has a fit.
_MIN_WEIGHT = 1e-12


@dataclass(frozen=True, eq=False)
class Curve:
    """Linear interpolation through points with increasing ``x``, constant beyond the ends."""

    x: Floats
    y: Floats

    def __call__(self, points: Floats) -> Floats:
        return np.interp(points, self.x, self.y)


def fit_lowess(
    x: Floats,
    y: Floats,
    *,
    span: float = 2 / 3,
    iterations: int = 3,
    weights: Floats | None = None,
    anchor_gap: float = 0.01,
) -> Curve:
    """Fit a robust local linear regression; ``fit_lowess(x, y)(x)`` are the fitted values.

    Each line is fitted, with tricube weights, to the nearest fraction ``span`` of the points, and
    refitted ``iterations`` times with biweights of the residuals. Lines are fitted only at anchors
    about ``anchor_gap`` of the range apart (0 for every point). ``weights`` are frequency weights,
    and at least one must be positive. Sorted ``x`` is faster. The defaults give the values of R's
    ``lowess``.

    Cleveland (1979), Journal of the American Statistical Association 74:829.
    """
    x, y = (np.ascontiguousarray(values, dtype=np.float64) for values in (x, y))
    if weights is not None:
        is_positive = weights > 0
        x, y, weights = x[is_positive], y[is_positive], weights[is_positive].astype(np.float64)
    if (x[1:] < x[:-1]).any():
        order = np.argsort(x)
        x, y, weights = x[order], y[order], None if weights is None else weights[order]

    if weights is None:
        prior_weights, cumulative = np.ones(len(x)), np.arange(len(x) + 1.0)
        window_weight = float(max(int(span * len(x) + 1e-7), 2))
    else:
        prior_weights, cumulative = weights, np.append(0.0, np.cumsum(weights))
        window_weight = span * cumulative[-1]
    anchors = _select_anchors(x, anchor_gap * (x[-1] - x[0]))
    radii = _compute_radii(x, anchors, cumulative, min(window_weight, cumulative[-1]))

    fitted = _fit_local_lines(x, y, prior_weights, anchors, radii)
    for _ in range(iterations):
        abs_residuals = _compute_abs_residuals(x, y, anchors, fitted)
        limit = 6 * _compute_weighted_median(abs_residuals, weights)
        if limit <= 1e-7 * abs_residuals.mean():  # most points lie on the curve already
            break
        fitted = _fit_local_lines(
            x, y, _replace_with_biweights(abs_residuals, limit, prior_weights), anchors, radii
        )
    return Curve(x[anchors], fitted)


def compute_running_median(values: Floats, width: int, indices: Ints | None = None) -> Floats:
    """Return the median of the ``width`` (odd) values about each index, or each of ``indices``.

    Near the ends it repeats the first or last full window, as R's ``endrule = "constant"``.
    """
    width = min(width, len(values) - 1 + len(values) % 2)
    windows = np.lib.stride_tricks.sliding_window_view(values, width)
    centres = np.arange(len(values)) if indices is None else indices
    selected = windows[np.clip(centres - width // 2, 0, len(windows) - 1)]
    selected.sort(axis=1)
    return selected[:, width // 2].copy()


def _compute_weighted_median(values: Floats, weights: Floats | None) -> float:
    if weights is None:
        return compute_median(values)
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    middle = (
        np.searchsorted(cumulative, cumulative[-1] / 2),
        np.searchsorted(cumulative, cumulative[-1] / 2, "right"),
    )
    return float(values[order[list(middle)]].mean())


@kernel
def _count_up_to(ascending: Floats, value: float, inclusive: bool) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value or (inclusive and ascending[middle] == value):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _select_anchors(x: Floats, gap: float) -> Ints:
    """Return the anchors' indices: the furthest point within ``gap`` of the last, or the next."""
    anchors = np.empty(len(x), np.int64)
    count = index = 0
    while index < len(x):
        anchors[count] = index
        count += 1
        index = max(_count_up_to(x, x[index] + gap, True) - 1, _count_up_to(x, x[index], True))
    return anchors[:count]


@kernel
def _compute_radii(x: Floats, anchors: Ints, cumulative: Floats, window_weight: float) -> Floats:
    """Return the smallest radius about each anchor whose weights sum to ``window_weight``."""
    radii = np.empty(len(anchors))
    for a in range(len(anchors)):
        centre = x[anchors[a]]
        radii[a] = max(centre - x[0], x[-1] - centre)
        # Bisect for the window that is most nearly centred on the anchor.
        low, high = 0, anchors[a] + 1
        while low < high:
            first = (low + high) // 2
            last = _count_up_to(cumulative, cumulative[first] + window_weight, False) - 1
            left = centre - x[first]
            right = x[last] - centre if last < len(x) else np.inf
            radii[a] = min(radii[a], max(left, right))
            if left > right:
                low = first + 1
            else:
                high = first
    return radii


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _fit_local_line(
    x: Floats, y: Floats, weights: Floats, centre: float, radius: float, min_sd: float
) -> float:
    """Return the fit at ``centre``: the mean if x's SD is under ``min_sd``, NaN with no weight."""
    inverse = 1 / radius if radius > 0 else 0.0
    total = sum_x = sum_xx = sum_y = sum_xy = 0.0
    for i in range(len(x)):
        offset = x[i] - centre
        distance = abs(offset) * inverse
        tricube_root = 1 - distance * distance * distance if distance > 0.001 else 1.0
        weight = weights[i] * tricube_root * tricube_root * tricube_root
        total += weight
        sum_x += weight * offset
        sum_xx += weight * offset * offset
        sum_y += weight * y[i]
        sum_xy += weight * offset * y[i]
    mean_x, mean_y = sum_x / total, sum_y / total
    variance = sum_xx / total - mean_x * mean_x
    if variance > min_sd * min_sd:
        return mean_y - mean_x * (sum_xy / total - mean_x * mean_y) / variance
    return mean_y


@kernel
def _fit_local_lines(x: Floats, y: Floats, weights: Floats, anchors: Ints, radii: Floats) -> Floats:
    fitted = np.empty(len(anchors))
    min_sd = 0.001 * (x[-1] - x[0])
    for a in range(len(anchors)):
        centre, radius = x[anchors[a]], radii[a]
        start = _count_up_to(x, centre - 0.999 * radius, False)
        stop = _count_up_to(x, centre + 0.999 * radius, True)
        height = _fit_local_line(
            x[start:stop], y[start:stop], weights[start:stop], centre, radius, min_sd
        )
        fitted[a] = y[anchors[a]] if np.isnan(height) else height
    return fitted


@kernel
def _compute_abs_residuals(x: Floats, y: Floats, anchors: Ints, fitted: Floats) -> Floats:
    abs_residuals = np.empty(len(x))
    for a in range(len(anchors)):
        start, stop, slope = anchors[a], len(x), 0.0
        if a + 1 < len(anchors):
            stop = anchors[a + 1]
            slope = (fitted[a + 1] - fitted[a]) / (x[stop] - x[start])
        for i in range(start, stop):
            abs_residuals[i] = abs(y[i] - fitted[a] - slope * (x[i] - x[start]))
    return abs_residuals


@kernel
def _replace_with_biweights(abs_residuals: Floats, limit: float, prior_weights: Floats) -> Floats:
    """Overwrite ``abs_residuals`` with the robustness weights, and return it."""
    inverse = 1 / limit
    for i in range(len(abs_residuals)):
        ratio = abs_residuals[i] * inverse
        root = 1 - ratio * ratio if ratio > 0.001 else 1.0
        abs_residuals[i] = prior_weights[i] * root * root if ratio <= 0.999 else 0.0
    return abs_residuals


def compute_loess_vertices(x: Floats, span: float, low: float, high: float) -> Floats:
    """Return the vertices of R's ``loess`` for sorted ``x``, covering ``low`` to ``high``.

    Cells are halved until each holds at most a fifth of a window's points.
    """
    low, high = min(low, x[0]), max(high, x[-1])
    margin = 0.005 * max(high - low, 1e-6)
    vertices, cells = [low - margin, high + margin], [(0, len(x))]
    while cells:
        start, stop = cells.pop()
        if stop - start > max(len(x) * span / 5, 1):
            middle = (start + stop + 1) // 2
            vertices.append(x[middle - 1])
            cells += [(start, middle), (middle, stop)]
    return np.unique(vertices)


def fit_loess(
    x: Floats, responses: Floats, vertices: Floats, *, span: float, degree: int, robust: bool
) -> list[Piecewise]:
    """Fit a curve to each row of ``responses`` against sorted ``x``. ``degree`` is 1 or 2.

    Local polynomials are fitted at ``vertices``, and their values and slopes are interpolated by
    cubics. With ``robust``, all responses share a weight per point: the biweight of the norm of its
    residuals. Cleveland and Grosse (1991), Statistics and Computing 1:47.
    """
    window_size = min(max(int(span * len(x) + 1e-5), degree + 2), len(x))
    responses = np.ascontiguousarray(responses)

    def fit_weighted(weights: Floats) -> list[Piecewise]:
        fits = (
            _fit_local_polynomials(x, y, weights, vertices, window_size, degree) for y in responses
        )
        return [Piecewise.from_slopes(vertices, heights, slopes) for heights, slopes in fits]

    curves = fit_weighted(np.ones(len(x)))
    for _ in range(_ROBUST_FIT_COUNT - 1 if robust else 0):
        squares = np.zeros(len(x))
        for y, curve in zip(responses, curves, strict=True):
            squares += np.square(y - curve(x))
        median_norm = np.sqrt(np.sort(squares)[[(len(x) - 1) // 2, len(x) // 2]]).mean()
        if median_norm < 1e-9:  # most points lie on the curves already
            break
        curves = fit_weighted(
            np.square(np.maximum(1 - squares / (6 * median_norm) ** 2, 0)) + _MIN_WEIGHT
        )
    return curves


@kernel
def _fit_local_polynomials(
    x: Floats, y: Floats, weights: Floats, vertices: Floats, window_size: int, degree: int
) -> tuple[Floats, Floats]:
    heights, slopes = np.empty(len(vertices)), np.empty(len(vertices))
    first = 0
    for v in range(len(vertices)):
        centre = vertices[v]
        while first + window_size < len(x) and x[first + window_size] - centre < centre - x[first]:
            first += 1
        radius = (
            max(centre - x[first], x[first + window_size - 1] - centre) * (1 + _MIN_WEIGHT)
            + _MIN_WEIGHT
        )
        window = slice(first, first + window_size)
        heights[v], slopes[v] = _fit_local_polynomial(
            x[window], y[window], weights[window], centre, radius, degree
        )
    return heights, slopes


@kernel(fastmath={"reassoc", "contract"})
def _fit_local_polynomial(
    x: Floats, y: Floats, weights: Floats, centre: float, radius: float, degree: int
) -> tuple[float, float]:
    """Return the value and slope at ``centre``, omitting any term that is not identifiable."""
    inverse = 1 / radius
    total = m1 = m2 = m3 = m4 = y0 = y1 = y2 = 0.0
    for i in range(len(x)):
        u = (x[i] - centre) * inverse
        square = u * u
        tricube_root = 1 - abs(u) * square
        weight = weights[i] * tricube_root * tricube_root * tricube_root
        total += weight
        m1 += weight * u
        m2 += weight * square
        m3 += weight * u * square
        m4 += weight * square * square
        y0 += weight * y[i]
        y1 += weight * y[i] * u
        y2 += weight * y[i] * square
    m1, m2, m3, m4 = m1 / total, m2 / total, m3 / total, m4 / total
    y0, y1, y2 = y0 / total, y1 / total, y2 / total

    variance = m2 - m1 * m1
    if variance < 1e-9:
        return y0, 0.0
    slope, curvature = (y1 - m1 * y0) / variance, 0.0
    square_slope = (m3 - m1 * m2) / variance  # the regression slope of u² on u
    unexplained = m4 - m2 * m2 - square_slope * square_slope * variance
    if degree == 2 and unexplained > 1e-10:
        curvature = (y2 - m2 * y0 - square_slope * slope * variance) / unexplained
        slope -= square_slope * curvature
    return y0 - slope * m1 - curvature * m2, slope * inverse
