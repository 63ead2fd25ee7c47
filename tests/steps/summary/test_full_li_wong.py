import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from affybench.steps.contract import ProbeSets
from affybench.steps.summary.full_li_wong import summarise_full_li_wong, summarise_full_li_wong_pm
from affybench.steps.summary.li_wong import summarise_li_wong
from tests.fixtures import simulate_intensities

MODELS = ["one", "two", "pm"]
UPDATES = ["joint", "sequential"]


def fit_model(model, pm, mm, offsets=None, **options):
    offsets = np.array([0, pm.shape[1]]) if offsets is None else offsets
    if model == "pm":
        return summarise_full_li_wong_pm(ProbeSets(pm, offsets), **options)
    return summarise_full_li_wong(ProbeSets(pm, offsets, mm), variances=model, **options)


def simulate_probe_set(model, array_count, probe_count, seed):
    """Simulate one probe set whose true parameters meet the constraints."""
    rng = np.random.default_rng(seed)
    theta, phi = rng.uniform(100, 2000, array_count), rng.uniform(0.3, 2, probe_count)
    phi /= np.sqrt(np.mean(phi**2))
    nu, alpha = rng.uniform(50, 300, probe_count), rng.uniform(0, 0.5, probe_count)
    pm_sd, rho = rng.uniform(18, 30, array_count), rng.uniform(-0.2, 0.6, array_count)
    mm_sd = rng.uniform(14, 20, array_count) if model == "two" else pm_sd
    if model == "pm":
        alpha[:] = 0
        shift = np.sqrt(np.mean((nu + theta.mean() * phi) ** 2)) - theta.mean()
        theta, nu = theta + shift, nu - shift * phi
    first, second = rng.normal(size=(2, probe_count, array_count))
    mm = nu + np.outer(theta, alpha)
    pm = mm + np.outer(theta, phi) + (pm_sd * first).T
    mm += (mm_sd * (rho * first + np.sqrt(1 - rho**2) * second)).T
    truth = {"probe_nu": nu, "probe_phi": phi, "pm_error_sd": pm_sd}
    if model != "pm":
        truth |= {"probe_alpha": alpha, "mm_error_sd": mm_sd, "error_correlation": rho}
    return pm, mm, theta, truth


def compute_log_likelihood(model, pm, mm, summary):
    """Compute it directly from the normal densities, with the reported parameters."""
    extras = {name: np.ravel(extra).astype(float) for name, extra in summary.extras.items()}
    theta, pm_sd = summary.values[0], extras["pm_error_sd"]
    background = extras["probe_nu"] + np.outer(theta, extras.get("probe_alpha", 0))
    first = (pm - background - np.outer(theta, extras["probe_phi"])).T / pm_sd
    total = -np.sum(first**2 / 2 + np.log(pm_sd))
    if model != "pm":
        mm_sd, rho = extras["mm_error_sd"], extras["error_correlation"]
        second = ((mm - background).T / mm_sd - rho * first) / np.sqrt(1 - rho**2)
        total -= np.sum(second**2 / 2 + np.log(mm_sd * np.sqrt(1 - rho**2)))
    return total


@pytest.mark.parametrize("model", MODELS)
def test_known_parameters_are_recovered(model):
    pm, mm, theta, truth = simulate_probe_set(model, 300, 400, seed=1)
    summary = fit_model(model, pm, mm)
    np.testing.assert_allclose(summary.values[0], theta, atol=8)
    # About five standard errors at this size.
    tolerances = {
        "probe_nu": 20,
        "probe_phi": 0.012,
        "probe_alpha": 0.015,
        "error_correlation": 0.25,
    }
    for name, true in truth.items():
        limits = {"atol": tolerances[name]} if name in tolerances else {"rtol": 0.18}
        np.testing.assert_allclose(np.ravel(summary.extras[name]), true, err_msg=name, **limits)
    assert np.std((summary.values[0] - theta) / summary.se[0]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("model", MODELS)
@given(arrays=st.integers(3, 12), seed=st.integers(0, 1000))
def test_likelihood_is_non_decreasing(model, arrays, seed):
    pm, mm, _ = simulate_intensities(arrays, 1, seed)
    likelihoods = [
        compute_log_likelihood(
            model, pm, mm, fit_model(model, pm, mm, max_iter=iteration_count, tol=0.0)
        )
        for iteration_count in (*range(1, 12), 30, 100)
    ]
    # The parameters are reported in single precision.
    assert np.diff(likelihoods).min() > -1e-3
    assert likelihoods[-1] > likelihoods[0]


@pytest.mark.parametrize("model", MODELS)
def test_constraints_hold(model):
    pm, mm, offsets = simulate_intensities()
    summary = fit_model(model, pm, mm, offsets)
    phi = np.split(summary.extras["probe_phi"], offsets[1:-1])
    np.testing.assert_allclose([np.mean(members**2) for members in phi], 1, rtol=1e-5)
    assert (summary.values.mean(axis=1) > 0).all()
    # With six arrays, an unconstrained variance would converge to 0 on two of them.
    sd = summary.extras["pm_error_sd"]
    assert (sd.min(axis=1) > 0.02 * np.median(sd, axis=1)).all()


@pytest.mark.parametrize("updates", UPDATES)
def test_pm_only_model_fits_data_from_the_reduced_model(updates):
    theta, phi = np.array([100.0, 300, 900, 250]), np.array([0.2, 1.4])
    summary = fit_model("pm", np.outer(theta, phi), None, updates=updates)
    np.testing.assert_allclose(summary.values[0], theta)


@pytest.mark.parametrize("updates", UPDATES)
@pytest.mark.parametrize("model", ["one", "two"])
def test_expression_is_zero_if_pm_equals_mm(model, updates):
    pm, _, offsets = simulate_intensities()
    np.testing.assert_allclose(
        fit_model(model, pm, pm, offsets, updates=updates).values, 0, atol=1e-6
    )


@pytest.mark.parametrize("updates", UPDATES)
def test_variance_matches_the_paper_and_is_at_most_that_of_the_reduced_model(updates):
    pm, mm, _, _ = simulate_probe_set("one", 10, 16, seed=2)
    summary = fit_model("one", pm, mm, updates=updates)
    alpha, phi = summary.extras["probe_alpha"], summary.extras["probe_phi"]
    sd, rho = summary.extras["pm_error_sd"][0], summary.extras["error_correlation"][0]
    full = sd**2 * (1 - rho**2) / (phi @ phi + 2 * (1 - rho) * (alpha @ alpha + alpha @ phi))
    reduced = 2 * sd**2 * (1 - rho) / (phi @ phi)
    np.testing.assert_allclose(summary.se[0] ** 2, full, rtol=1e-5)
    np.testing.assert_allclose(summary.extras["variance_ratio"][0], full / reduced, rtol=1e-5)
    assert (
        fit_model("two", *simulate_intensities(), updates=updates).extras["variance_ratio"].max()
        <= 1
    )


def test_pm_and_mm_diagnostics_are_taken_across_a_sets_probes():
    pm, mm, offsets = simulate_intensities(4, 3)
    extras, members = fit_model("one", pm, mm, offsets).extras, slice(*offsets[1:3])
    np.testing.assert_allclose(extras["pm_sd"][1], pm[:, members].std(axis=1, ddof=1), rtol=1e-6)
    np.testing.assert_allclose(extras["mm_sd"][1], mm[:, members].std(axis=1, ddof=1), rtol=1e-6)
    correlations = np.corrcoef(pm[:, members], mm[:, members]).diagonal(4)
    np.testing.assert_allclose(extras["pm_mm_correlation"][1], correlations, rtol=1e-6)


@pytest.mark.parametrize("updates", UPDATES)
@pytest.mark.parametrize("model", MODELS)
@given(
    arrays=st.integers(3, 6),
    probes=st.integers(1, 4),
    levels=st.lists(st.sampled_from([0.0, 1.0, 100.0, 65535.0]), min_size=1, max_size=3),
    copies=st.booleans(),
    seed=st.integers(0, 1000),
)
@example(arrays=3, probes=2, levels=[0.0, 1.0], copies=False, seed=2)
def test_degenerate_tables_give_finite_results(
    model, updates, arrays, probes, levels, copies, seed
):
    pm, mm = np.random.default_rng(seed).choice(levels, (2, arrays, probes))
    if copies:
        pm[:], mm[:] = pm[0], mm[0]
    for mm_values in (mm, pm):
        summary = fit_model(model, pm, mm_values, updates=updates)
        assert all(np.isfinite(each).all() for each in (summary.values, *summary.extras.values()))
        assert (np.isfinite(summary.se) & (summary.se > 0)).all()


def apply_papers_updates(pm, theta, iteration_count):
    """The formulas of the paper's section 3.1, from ν = 0 and the reduced model's ``theta``."""
    nu, phi = 0.0, theta @ pm / (theta @ theta)
    for _ in range(iteration_count):
        weight = 1 / np.mean((pm - nu - np.outer(theta, phi)) ** 2, axis=1)
        phi = (weight * theta) @ (pm - nu) / (weight @ theta**2)
        nu = weight @ (pm - np.outer(theta, phi)) / weight.sum()
        theta = (pm - nu) @ phi / (phi @ phi)
    return theta * np.sqrt(np.mean(phi**2))


def test_sequential_updates_match_the_published_formulas():
    pm = simulate_probe_set("pm", 8, 16, seed=3)[0]
    reduced = summarise_li_wong(ProbeSets(pm, np.array([0, 16])))
    assert not any(flags.any() for flags in reduced.extras.values())
    summary = fit_model(
        "pm", pm, None, updates="sequential", max_iter=5, tol=0.0, variance_floor=0.001
    )
    expected = apply_papers_updates(pm, reduced.values[0], 5)
    np.testing.assert_allclose(summary.values[0], expected, rtol=1e-9)


@pytest.mark.parametrize("model", MODELS)
def test_sequential_updates_raise_the_likelihood_and_recover_theta(model):
    pm, mm, theta, _ = simulate_probe_set(model, 30, 40, seed=4)
    summaries = [
        fit_model(model, pm, mm, updates="sequential", max_iter=count, tol=0.0)
        for count in (1, 2, 5, 30, 300)
    ]
    assert np.diff([compute_log_likelihood(model, pm, mm, each) for each in summaries]).min() > 0
    assert np.corrcoef(summaries[-1].values[0], theta)[0, 1] > 0.9999


@pytest.mark.parametrize("model", MODELS)
def test_sequential_updates_exclude_an_outlying_probe(model):
    pm, mm, _, _ = simulate_probe_set(model, 12, 16, seed=5)
    expected = fit_model(model, np.delete(pm, 3, 1), np.delete(mm, 3, 1), updates="sequential")
    pm[:, 3] += np.random.default_rng(0).uniform(0, 1500, 12)
    summary = fit_model(model, pm, mm, updates="sequential")
    np.testing.assert_allclose(summary.values, expected.values, rtol=1e-6)
    phi = np.delete(summary.extras["probe_phi"], 3)
    np.testing.assert_allclose(phi, expected.extras["probe_phi"], rtol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_sequential_updates_use_all_probes_if_only_an_outlier_has_a_signal(model):
    theta, phi = np.array([200.0, 250, 300]), np.array([np.sqrt(3), 0, 0])
    pm = np.outer(theta, phi)
    assert summarise_li_wong(ProbeSets(pm, np.array([0, 3]))).extras["probe_outliers"][0]
    summary = fit_model(model, pm, np.zeros_like(pm), updates="sequential")
    np.testing.assert_allclose(summary.values[0], theta)
