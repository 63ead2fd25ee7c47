"""The normalisations that affy also has, other than quantiles."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affybench.model.errors import Unsupported
from affybench.runtime.parallel import use_job_count
from affybench.steps.contract import Study
from affybench.steps.normalisation.splines import fit_qspline
from tests.fixtures import build_arrays, fit_and_apply, simulate_intensities
from tests.steps.affy_comparison import (
    compute_log_distance,
    load_real_intensities,
    run_in_affy,
    run_normalisation,
    run_steps,
)
from tests.steps.assertions import raises_unsupported

CURVE_NORMALISATIONS = ["invariant-set", "loess", "contrasts", "qspline"]
for_each_normalisation = pytest.mark.parametrize("name", ["constant", *CURVE_NORMALISATIONS])


def compute_affy_distances(r, tmp_path, intensities, name, method):
    """Return the distances with separate curves for PM and MM, and with a common curve."""
    code = f"""lapply(c("separate", "together"),
                      function(type) exprs(normalize(batch, "{method}", type = type)))"""
    actual = [
        run_normalisation(intensities, name, cells=cells) for cells in ("separate", "together")
    ]
    return compute_log_distance(np.array(actual), run_in_affy(r, tmp_path, intensities, code))


def test_constant_matches_affy_with_the_median_array_as_reference(shared, r, tmp_path):
    intensities = load_real_intensities(shared, "hgu95a-spikein", 100)
    code = 'exprs(normalize(batch, "constant", refindex = order(colMeans(cells))[3]))'
    actual = run_normalisation(intensities, "constant", cells="all")
    assert compute_log_distance(actual, run_in_affy(r, tmp_path, intensities, code)).max() < 1e-12


def test_invariant_set_agrees_with_affy(shared, r, tmp_path):
    intensities = load_real_intensities(shared, "hgu95a-spikein", 2000, slice(1, 5))
    for distance in compute_affy_distances(
        r, tmp_path, intensities, "invariant-set", "invariantset"
    ):
        assert np.median(distance) < 1e-5
        assert np.quantile(distance, 0.99) < 1e-3


def test_invariant_set_selects_the_same_local_minimum_as_affy(shared, r, tmp_path):
    # For the second array on the first, cross-validation has similar minima at 0.60 and 0.76.
    pm, mm, offsets = load_real_intensities(shared, "hgu95a-cell-lines", 12_428, [3, 4, 6])
    code = 'pm(normalize(batch, "invariantset", type = "pmonly"))'
    expected = run_in_affy(r, tmp_path, (pm, mm, offsets), code)
    distance = compute_log_distance(
        run_normalisation((pm, None, offsets), "invariant-set"), expected
    )
    assert np.median(distance[1]) < 1e-5


@pytest.mark.parametrize("set_count", [100, 4000])
def test_qspline_agrees_with_affy(shared, r, tmp_path, set_count):
    intensities = load_real_intensities(shared, "hgu95a-spikein", set_count, slice(1, 4))
    assert compute_affy_distances(r, tmp_path, intensities, "qspline", "qspline").max() < 1e-4


def test_contrasts_agree_with_affy(shared, r, tmp_path):
    intensities = load_real_intensities(shared, "hgu95a-spikein", 1500, slice(1, 4))
    expected = run_in_affy(r, tmp_path, intensities, 'exprs(normalize(batch, "contrasts"))')
    distance = compute_log_distance(
        run_normalisation(intensities, "contrasts", cells="together"), expected
    )
    assert np.median(distance) < 5e-4
    assert distance.max() < 0.01


def test_loess_differs_from_affy_by_less_than_affy_between_seeds(shared, r, tmp_path):
    intensities = load_real_intensities(shared, "hgu95a-spikein", 2000, slice(1, 5))
    code = 'lapply(1:6, function(seed) {set.seed(seed); exprs(normalize(batch, "loess"))})'
    results_by_seed = run_in_affy(r, tmp_path, intensities, code).reshape(6, -1)
    actual = run_normalisation(intensities, "loess", cells="together")
    actual_distances = [
        np.median(compute_log_distance(actual, expected)) for expected in results_by_seed
    ]
    seed_distances = [
        np.median(compute_log_distance(results_by_seed[index - 1], results_by_seed[index]))
        for index in range(6)
    ]
    assert np.mean(actual_distances) < np.mean(seed_distances)


@pytest.mark.parametrize("name", CURVE_NORMALISATIONS)
def test_nonlinear_distortion_is_removed(name):
    pm = simulate_intensities(1, 500)[0]
    noise = np.random.default_rng(0).lognormal(0, 0.01, (3, pm.size))
    arrays = np.vstack([pm, 3 * pm**0.9 + 20, 0.4 * pm**1.05]) * noise
    logs = np.log2(run_normalisation((arrays, None, [0, pm.size]), name))
    assert np.median(np.ptp(logs, axis=0)) < 0.04


def test_mm_baseline_is_selected_by_pm():
    pm, mm, offsets = simulate_intensities(1, 200)
    pms, mms = pm * [[1], [2], [4]], mm * [[1], [4], [2]]
    actual = run_normalisation((pms, mms, offsets), "invariant-set")
    np.testing.assert_allclose(actual, np.tile(np.hstack([2 * pm, 4 * mm]), (3, 1)))


def test_constant_equalises_the_means():
    pm = np.array([[1.0, 3], [30, 10], [4, 4]])
    actual = run_normalisation((pm, pm / 2, [0, 2]), "constant")
    np.testing.assert_allclose(actual, [[2, 6, 1, 3], [6, 2, 3, 1], [4, 4, 2, 2]])


@for_each_normalisation
def test_pm_result_is_independent_of_array_order_job_count_and_mm(name):
    pm, mm, offsets = simulate_intensities(5, 600)
    # Two arrays tie for the median mean.
    pm = pm.round()
    pm[0], pm[2], pm[3] = pm[0] // 2, pm[2] * 2, pm[3] * 3
    pm[1] = np.sort(pm[4])[np.argsort(np.argsort(pm[2]))]
    order = [4, 2, 0, 3, 1]
    with use_job_count(1):
        pm_only = run_normalisation((pm, None, offsets), name)
    with use_job_count(3):
        np.testing.assert_array_equal(
            run_normalisation((pm, mm, offsets), name)[:, : pm.shape[1]], pm_only
        )
    np.testing.assert_allclose(
        run_normalisation((pm[order], None, offsets), name), pm_only[order], 1e-9
    )


@for_each_normalisation
@pytest.mark.parametrize("copies", [1, 2])
def test_single_or_repeated_array_is_unchanged(name, copies):
    pm, _, offsets = simulate_intensities(1, 600)
    pm = np.repeat(pm, copies, axis=0)
    np.testing.assert_allclose(run_normalisation((pm, None, offsets), name), pm, rtol=1e-9)


@pytest.mark.parametrize("name", CURVE_NORMALISATIONS)
def test_zero_and_saturated_cells_do_not_affect_other_cells(name):
    pm, _, offsets = simulate_intensities(4, 600)
    clipped = np.minimum(pm, np.quantile(pm, 0.99))
    clipped[1, :3] = 0
    clean, actual = (run_normalisation((item, None, offsets), name) for item in (pm, clipped))
    assert actual[:, 3:].min() > 0
    assert np.median(compute_log_distance(actual[:, 3:], clean[:, 3:])) < 0.02


@for_each_normalisation
def test_array_of_zeros_is_rejected(name):
    pm, mm, offsets = simulate_intensities()
    pm[2] = 0
    with pytest.raises(Unsupported):
        run_steps((pm, mm, offsets), {"normalise": name}, {"summary": "li-wong"})


@pytest.mark.parametrize("name", ["invariant-set", "qspline"])
def test_constant_array_is_rejected(name):
    pm, _, offsets = simulate_intensities(5, 500)
    pm[1] = 77
    with raises_unsupported("constant_intensities"):
        run_normalisation((pm, None, offsets), name)


def test_contrasts_are_bounded_with_a_nearly_constant_array():
    rng = np.random.default_rng(0)
    pm = rng.choice(rng.lognormal(5, 1, 40), (3, 700))
    pm[0] = rng.normal(77, 1e-6, 700)
    assert np.abs(np.log(run_normalisation((pm, None, [0, 700]), "contrasts") / pm)).max() < 5


@for_each_normalisation
@given(st.integers(2, 4), st.integers(1, 150), st.integers(1, 40), st.integers(0, 999))
def test_few_distinct_values_give_positive_results_or_are_rejected(
    name, array_count, probe_count, level_count, seed
):
    rng = np.random.default_rng(seed)
    pm = rng.choice(rng.lognormal(5, 2, level_count), (array_count, probe_count))
    with suppress(Unsupported):
        actual = run_normalisation((pm, None, [0, probe_count]), name)
        assert np.isfinite(actual).all()
        assert actual.min() > 0


def test_non_probe_cells_use_the_pm_curve():
    pm, mm, offsets = simulate_intensities()
    study = Study(build_arrays(pm, mm, offsets).chip, pm, mm, pm[:, :7].copy())
    fit_and_apply(fit_qspline, study)
    np.testing.assert_array_equal(study.other, study.pm[:, :7])
