import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.data.arrays import open_arrays
from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe
from affybench.steps.contract import ProbeSets
from affybench.steps.summary.li_wong import summarise_li_wong
from tests.fixtures import build_arrays, simulate_intensities
from tests.steps.affy_comparison import (
    compute_log_distance,
    load_real_intensities,
    run_in_affy,
    run_steps,
)


def fit_table(table, **parameters):
    return summarise_li_wong(
        ProbeSets(np.array(table, float), np.array([0, len(table[0])])), **parameters
    )


def simulate_table():
    rng = np.random.default_rng(1)
    theta, phi = rng.uniform(200, 900, 20), rng.uniform(0.5, 1.5, 16)
    phi /= np.sqrt(np.mean(phi**2))
    return np.outer(theta, phi) + rng.normal(0, 5, (20, 16)), theta, phi, rng


def test_values_standard_errors_and_outliers_match_affy(shared, r, tmp_path):
    intensities = pm, mm, offsets = load_real_intensities(shared, "hgu95a-cell-lines", 400)
    reference = run_in_affy(
        r,
        tmp_path,
        intensities,
        """lapply(list(pm(batch), pm(batch) - mm(batch)), function(y) {
             fits <- lapply(sets, function(at) fit.li.wong(t(y[at, ])))
             list(lapply(fits, `[[`, "theta"),
                  lapply(fits, function(f) f$sigma.theta / sqrt(sum(!f$phi.outliers))),
                  lapply(sets, function(at) fit.li.wong(t(y[at, ]), remove.outliers = FALSE)$theta),
                  lapply(c("theta.outliers", "phi.outliers", "single.outliers"),
                         function(kind) lapply(fits, `[[`, kind)))
           })""",
    )
    for y, expected in zip([pm, pm - mm], reference.reshape(2, -1), strict=True):
        block = ProbeSets(np.ascontiguousarray(y), offsets)
        actual, without_outliers = (
            summarise_li_wong(block),
            summarise_li_wong(block, remove_outliers=False),
        )
        numbers = np.array([actual.values, actual.se, without_outliers.values])
        assert compute_log_distance(numbers, expected[: numbers.size]).max() < 1e-6
        flags = [actual.extras[f"{kind}_outliers"].ravel() for kind in ("array", "probe", "single")]
        assert all(kind.any() for kind in flags)
        np.testing.assert_array_equal(np.concatenate(flags), expected[numbers.size :])


def test_dchip_pm_agrees_with_the_stored_expresso(shared):
    layout = shared / "data/layouts/HG_U95A.CDF.gz"
    actual = run_recipe(
        load_recipe("dchip-pm"), open_arrays([shared / "data/hgu95a-spikein"], layout)
    )
    stored = pd.read_csv(shared / "reference/hgu95a-spikein/dchip-pm.csv.gz", index_col=0)
    stored = stored.loc[list(actual.probe_sets), list(actual.columns)].to_numpy()
    distance = np.abs(actual.as_log2().values - stored)
    assert np.median(distance) < 1e-5
    assert distance.max() < 0.01


def test_dchip_agrees_with_expresso_if_pm_and_mm_have_the_same_baseline(shared, r, tmp_path):
    intensities = load_real_intensities(shared, "hgu95a-cell-lines", 600, slice(7))
    assert len({np.argsort(plane.mean(axis=1))[3] for plane in intensities[:2]}) == 1
    expected = run_in_affy(
        r,
        tmp_path,
        intensities,
        """t(exprs(expresso(batch, bg.correct = FALSE, normalize.method = "invariantset",
                            pmcorrect.method = "subtractmm", summary.method = "liwong")))""",
    )
    actual = run_recipe(load_recipe("dchip"), build_arrays(*intensities))
    assert np.median(compute_log_distance(actual.values, expected)) < 1e-3


def test_normalisation_preserves_the_fraction_of_negative_values(shared):
    # Here the median mean PM and MM are on different arrays, and affy turns 67% negative.
    intensities = load_real_intensities(shared, "hgu95a-spikein", 12_428)
    raw = run_steps(intensities, {"correct": "subtract-mm"}, {"summary": "li-wong"})
    actual = run_recipe(load_recipe("dchip"), build_arrays(*intensities))
    assert np.mean(actual.values <= 0) == pytest.approx(np.mean(raw.values <= 0), abs=0.05)


def test_fit_without_outlier_removal_is_the_first_singular_vector():
    table = simulate_table()[0]
    left, singular_values, _ = np.linalg.svd(table)
    actual = fit_table(table, remove_outliers=False)
    np.testing.assert_allclose(actual.values[0], np.abs(left[:, 0]) * singular_values[0] / 4)
    assert not actual.extras


def test_standard_errors_match_the_sd_of_the_estimates():
    _, theta, phi, rng = simulate_table()
    fits = [fit_table(np.outer(theta, phi) + rng.normal(0, 5, (20, 16))) for _ in range(100)]
    empirical_sd = np.std([each.values[0] - theta for each in fits])
    assert np.mean([each.se for each in fits]) == pytest.approx(empirical_sd, rel=0.1)


def test_outlying_arrays_and_probes_are_flagged_and_excluded():
    table, theta, phi, rng = simulate_table()
    table[3] += rng.choice([-60, 60], 16)
    table[:, 5] += rng.choice([-60, 60], 20)
    actual = fit_table(table)
    assert list(np.flatnonzero(actual.extras["array_outliers"])) == [3]
    assert list(np.flatnonzero(actual.extras["probe_outliers"])) == [5]
    expected = theta * np.sqrt(np.mean(np.delete(phi, 5) ** 2))
    assert np.abs(np.delete(actual.values[0] - expected, 3)).max() < 6


def test_single_outlier_is_flagged():
    table = simulate_table()[0]
    table[10, 12] += 45
    assert np.argwhere(fit_table(table).extras["single_outliers"]).tolist() == [[12, 10]]


@pytest.mark.parametrize("arrays", [1, 2, 3, 12])
def test_rounding_error_is_not_flagged(arrays):
    probes = simulate_intensities(1, 1)[0][0]
    actual = fit_table([probes] * arrays)
    np.testing.assert_allclose(actual.values, np.sqrt(np.mean(probes**2)))
    assert not any(flags.any() for flags in actual.extras.values())


def test_single_probe_is_returned_without_standard_error():
    actual = fit_table([[-5], [2], [-7]])
    np.testing.assert_allclose(actual.values, [[-5, 2, -7]])
    assert np.isnan(actual.se).all()


@given(st.integers(1, 12), st.integers(2, 12), st.integers(0, 3), st.integers(0, 999))
def test_small_signed_tables_give_finite_results(arrays, probes, size, seed):
    actual = fit_table(np.random.default_rng(seed).integers(-size, size + 1, (arrays, probes)))
    assert np.isfinite([actual.values, actual.se]).all()


@given(st.integers(3, 30), st.integers(0, 999))
def test_result_is_independent_of_array_order(arrays, seed):
    pm, mm, offsets = simulate_intensities(arrays, 20, seed)
    order = np.random.default_rng(seed).permutation(arrays)
    original, shuffled = (
        summarise_li_wong(ProbeSets(y, offsets)) for y in (pm - mm, (pm - mm)[order])
    )
    np.testing.assert_allclose(shuffled.values, original.values[:, order], atol=1e-6)
