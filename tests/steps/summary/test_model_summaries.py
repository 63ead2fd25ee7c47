"""FARMS, DFW and the probe-level model on generated probe sets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

from affybench.steps.contract import ProbeSets
from affybench.steps.summary.attenuating import summarise_dfw, summarise_farms
from affybench.steps.summary.plm import summarise_plm

shapes = st.tuples(st.integers(2, 30), st.integers(1, 20), st.integers(0, 1000))


def simulate_probe_set(array_count, probe_count, seed, change=1.0):
    rng = np.random.default_rng(seed)
    noise = 0.1 * rng.standard_t(3, (array_count, probe_count))
    return rng.normal(0, change, (array_count, 1)) + rng.normal(8, 1, probe_count) + noise


def create_block(*sets):
    offsets = np.cumsum([0, *(y.shape[1] for y in sets)])
    return ProbeSets(np.ascontiguousarray(np.hstack(sets)), offsets)


@pytest.mark.parametrize("summary", [summarise_farms, summarise_dfw, summarise_plm])
@given(shapes)
def test_result_is_independent_of_order_level_and_other_probe_sets(summary, shape):
    y = simulate_probe_set(*shape)
    expected = summary(create_block(y)).values[0]
    shifted = summary(create_block(simulate_probe_set(len(y), 5, 0), y[::-1, ::-1] + 2)).values[1]
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(shifted[::-1] - 2, expected, atol=1e-8)


@pytest.mark.parametrize("summary", [summarise_farms, summarise_dfw, summarise_plm])
def test_identical_arrays_get_the_central_probe(summary):
    result = summary(create_block(np.tile([5.1, 7.1, 9.1], (3, 1))))
    np.testing.assert_allclose(result.values, 7.1)


def test_dfw_on_a_worked_example():
    # Ranges 1, 2, 3 and 6 lie 3/7, 1/7, 1/7 and all of the way to the furthest from their median.
    y = np.array([[4.0, 5, 6, 7], [5, 7, 9, 13]])
    weights = np.array([40, 48, 48, 0]) ** 2 / (40**2 + 2 * 48**2)
    low, spread = weights @ y[0], weights @ [1, 2, 3, 6]
    expected = [low, low + 0.01 * spread**3 * spread / np.sqrt(2)]
    np.testing.assert_allclose(summarise_dfw(create_block(y)).values[0], expected, rtol=1e-12)


@given(shapes.filter(lambda shape: shape[1] > 2))
def test_dfw_follows_its_formula(shape):
    def compute_weights(spreads):
        deviations = spreads - np.median(spreads)
        return (1 - (deviations / np.abs(deviations).max()) ** 2) ** 2

    y = simulate_probe_set(*shape)
    x = np.average(y, axis=1, weights=compute_weights(np.ptp(y, axis=0)))
    sds = y.std(axis=0, ddof=1)
    sd = np.average(sds, weights=compute_weights(sds))
    expected = x.min() + 0.01 * np.ptp(x) ** 3 * sd * (x - x.min()) / np.ptp(x)
    np.testing.assert_allclose(summarise_dfw(create_block(y)).values[0], expected, rtol=1e-10)


def test_farms_reports_a_common_change_and_shrinks_noise():
    changing, noise = simulate_probe_set(30, 16, 0), simulate_probe_set(30, 16, 1, change=0)
    values = summarise_farms(create_block(changing, noise)).values
    assert np.corrcoef(values[0], changing.mean(axis=1))[0, 1] > 0.999
    assert np.ptp(values[0]) > 0.5 * np.ptp(changing.mean(axis=1))
    assert np.ptp(values[1]) < 1e-4


def test_farms_gives_a_saturated_probe_no_loading():
    y = simulate_probe_set(10, 11, 0)
    saturated = np.hstack([y, np.full((10, 1), 15.5)])
    values = summarise_farms(create_block(y, saturated)).values
    assert np.corrcoef(values)[0, 1] > 0.9999


def test_plm_minimises_hubers_loss():
    y = simulate_probe_set(7, 11, 0)

    def compute_residuals(effects):
        return (y - effects[:7, None] - np.append(effects[7:], -effects[7:].sum())).ravel()

    effects = np.zeros(17)
    for _ in range(25):
        limit = 1.345 * np.median(np.abs(compute_residuals(effects))) / 0.6745
        effects = least_squares(
            compute_residuals, effects, loss="huber", f_scale=limit, ftol=1e-14
        ).x
    actual = summarise_plm(create_block(y), max_iter=500, tol=1e-12).values[0]
    np.testing.assert_allclose(actual, effects[:7], atol=1e-6)


def test_plm_with_no_outliers_has_the_standard_errors_of_least_squares():
    y = simulate_probe_set(6, 11, 0)
    residuals = y - y.mean(axis=0) - y.mean(axis=1, keepdims=True) + y.mean()
    result = summarise_plm(create_block(y, y[:, :1]), k=100.0)
    np.testing.assert_allclose(result.values, [y.mean(axis=1), y[:, 0]])
    np.testing.assert_allclose(result.se[0], np.sqrt((residuals**2).sum() / (5 * 10) / 11))
    np.testing.assert_allclose(result.se[1], y[:, 0].std(ddof=1))
