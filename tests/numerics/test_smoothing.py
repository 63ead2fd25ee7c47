import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.numerics.smoothing import (
    compute_loess_vertices,
    compute_running_median,
    fit_loess,
    fit_lowess,
)


def simulate_points(n, seed=0, decimals=12):
    rng = np.random.default_rng(seed)
    x = rng.gamma(2, size=n).round(decimals)
    return x, np.sin(x) + 0.2 * rng.standard_t(2, size=n)


def test_lowess_and_the_running_median_match_r(r, tmp_path):
    cases = [
        (3001, 12, 2 / 3, 3, 0.01),
        (3000, 12, 0.1, 0, 0.01),
        (3000, 1, 0.3, 3, 0.01),
        (200, 12, 0.2, 2, 0),
        (500, 0, 0.05, 1, 0.01),
    ]
    code, actual = "", []
    for index, (point_count, decimals, span, iterations, gap) in enumerate(cases):
        x, y = simulate_points(point_count, index, decimals)
        np.savetxt(tmp_path / str(index), np.c_[x, y])
        code += f"""d <- read.table(file.path(args[1], {index}))
            fit <- lowess(d, f = {span}, iter = {iterations}, delta = {gap} * diff(range(d$V1)))
            cat(sprintf("%.17g", c(fit$y, runmed(d$V2, 21, endrule = "constant"))), "")\n"""
        fitted = fit_lowess(x, y, span=span, iterations=iterations, anchor_gap=gap)
        actual += [fitted(np.sort(x)), compute_running_median(y, 21)]
    expected = np.array(r(code, tmp_path).split(), dtype=float)
    np.testing.assert_allclose(np.concatenate(actual), expected, rtol=0, atol=1e-9)


def test_weighted_lowess_matches_limma(r, tmp_path):
    x, y = simulate_points(150)
    weights = np.random.default_rng(1).uniform(0.1, 1, len(x))
    np.savetxt(tmp_path / "points", np.c_[x, y, weights])
    code = """d <- read.table(args[1])
        fit <- weightedLowess(d$V1, d$V2, d$V3, span = 0.3, iterations = 4)
        cat(sprintf("%.17g", fit$fitted))"""
    expected = np.array(r(code, tmp_path / "points", packages=["limma"]).split(), dtype=float)
    actual = fit_lowess(x, y, span=0.3, weights=weights, anchor_gap=0)(x)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


@given(st.integers(0, 1000))
def test_weights_are_equivalent_to_repeated_points(seed):
    x, y = simulate_points(80, seed)
    counts = np.random.default_rng(seed).permutation(np.arange(80) % 4)
    weighted = fit_lowess(x, y, span=0.5, weights=counts)
    repeated = fit_lowess(x.repeat(counts), y.repeat(counts), span=0.5)
    np.testing.assert_allclose(weighted(x), repeated(x), atol=1e-9)


def test_lowess_ignores_an_outlier():
    x = np.arange(100.0)
    y = 2 * x + np.cos(3 * x)
    y[40] = 1e3
    assert np.abs(fit_lowess(x, y)(x) - 2 * x).max() < 0.2


@pytest.mark.parametrize("n", [1, 2, 3, 50])
def test_constant_points_give_a_constant(n):
    for x in (np.zeros(n), np.arange(n)):
        np.testing.assert_allclose(fit_lowess(x, np.full(n, 7.0))(np.array([-1, 0.5, 99])), 7)
    np.testing.assert_array_equal(compute_running_median(np.full(n, 7.0), 21), np.full(n, 7.0))


def test_running_median_at_selected_indices():
    values = np.array([5.0, 1, 4, 9, 2, 8, 7])
    assert compute_running_median(values, 3).tolist() == [4, 4, 4, 4, 8, 7, 7]
    assert compute_running_median(values, 3, np.array([0, 4])).tolist() == [4, 8]


def fit_curve(x, y, span, degree, robust):
    vertices = compute_loess_vertices(x, span, x[0], x[-1])
    return fit_loess(x, y[None], vertices, span=span, degree=degree, robust=robust)[0]


def test_loess_matches_r(r, tmp_path):
    rng = np.random.default_rng(0)
    x = np.sort(rng.gamma(2, size=501))
    y = np.sin(x) + rng.standard_t(2, len(x)) / 10
    np.savetxt(tmp_path / "xy", np.column_stack([x, y]))
    printed = r(
        """for (span in c(0.3, 2/3)) for (degree in 1:2) for (family in c("gaussian", "symmetric"))
             cat(predict(loess(V2 ~ V1, read.table(args[1]), span = span, degree = degree,
                               family = family)), "")""",
        tmp_path / "xy",
    )
    actual = [
        fit_curve(x, y, span, degree, robust)(x)
        for span in (0.3, 2 / 3)
        for degree in (1, 2)
        for robust in (False, True)
    ]
    np.testing.assert_allclose(np.ravel(actual), np.array(printed.split(), float), atol=1e-6)


@given(st.integers(1, 2), st.integers(0, 999))
def test_robust_loess_recovers_a_polynomial_despite_outliers(degree, seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(-1, 1, 200))
    truth = np.polyval(rng.normal(size=degree + 1), x)
    y = truth + np.where(np.arange(200) % 20 == 10, 5, 0)
    np.testing.assert_allclose(fit_curve(x, y, 2 / 3, degree, True)(x), truth, atol=1e-6)
