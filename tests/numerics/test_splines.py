import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

from affybench.numerics.splines import Piecewise, fit_natural_spline, fit_smoothing_spline


def test_smoothing_spline_matches_r(r, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 5000).round(3)
    y = np.sin(x) + rng.normal(0, 0.2, len(x))
    np.savetxt(tmp_path / "xy", np.column_stack([x, y]))
    printed = r(
        """for (n in c(30, 150, 500, 2000, 5000)) for (spar in list(NULL, 0.6)) {
             xy <- head(read.table(args[1]), n)
             cat(smooth.spline(xy[, 1], xy[, 2], spar = spar)$y, "\n")
           }""",
        tmp_path / "xy",
    )
    cases = [
        (point_count, spar) for point_count in (30, 150, 500, 2000, 5000) for spar in (None, 0.6)
    ]
    for (point_count, spar), line in zip(cases, printed.splitlines(), strict=True):
        distinct, fitted = fit_smoothing_spline(x[:point_count], y[:point_count], spar)
        np.testing.assert_array_equal(distinct, np.unique(x[:point_count]))
        np.testing.assert_allclose(fitted, np.array(line.split(), float), atol=1e-3)


@given(st.integers(1, 300), st.integers(0, 999))
def test_smoothing_spline_reproduces_a_line(count, seed):
    x = np.random.default_rng(seed).lognormal(5, 1.5, count).round()
    distinct, fitted = fit_smoothing_spline(x, 3 * x - 7)
    np.testing.assert_allclose(fitted, 3 * distinct - 7, atol=1e-6)


@given(st.integers(2, 40), st.integers(0, 999))
def test_natural_spline_matches_scipy_and_extrapolates_linearly(count, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0.1, 2, count).cumsum(), rng.normal(size=count)
    actual, expected = fit_natural_spline(x, y), CubicSpline(x, y, bc_type="natural")
    points = rng.uniform(x[0], x[-1], 700)
    np.testing.assert_allclose(actual(points), expected(points), atol=1e-10)
    np.testing.assert_allclose(actual.evaluate_slope(points), expected(points, 1), atol=1e-10)
    ends, beyond = x[[0, -1]], np.array([-3.0, 3.0])
    assert actual(ends + beyond) == pytest.approx(expected(ends) + beyond * expected(ends, 1))


@given(st.integers(1, 70), st.integers(0, 1100), st.integers(0, 999))
def test_linear_interpolation_matches_numpy(point_count, count, seed):
    rng = np.random.default_rng(seed)
    x, y = np.sort(rng.normal(size=point_count)), rng.normal(size=point_count)
    points = np.append(rng.normal(0, 2, count), x)
    np.testing.assert_allclose(
        Piecewise.from_points(x, y)(points), np.interp(points, x, y), atol=1e-12
    )
