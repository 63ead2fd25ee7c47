from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from affybench.pipeline.recipes import load_recipe
from affybench.pipeline.runner import run_recipe
from affybench.steps.background.gcrma import (
    PUBLISHED_COEFFICIENTS,
    compute_affinities,
    compute_posterior_log_signal,
    compute_spline_basis,
    fit_affinity_coefficients,
    fit_gcrma,
    fit_gcrma_eb,
    get_mm_sequences,
)
from affybench.steps.contract import Study
from tests.fixtures import build_arrays, fit_and_apply, simulate_intensities
from tests.raising import raises_diagnostic
from tests.steps.assertions import raises_unsupported

PROBE_COUNT = 6000
SIGMA = 0.3


def simulate_study(coefficients=PUBLISHED_COEFFICIENTS):
    """Simulate three arrays from GCRMA's model. Only the first tenth of the probes has a signal."""
    rng = np.random.default_rng(0)
    blank = np.ones((1, PROBE_COUNT))
    chip = build_arrays(blank, blank, np.arange(0, PROBE_COUNT + 1, 10)).chip
    pm, mm = (
        np.exp(4 + compute_affinities(item, coefficients) + rng.normal(0, SIGMA, (3, PROBE_COUNT)))
        for item in (chip.sequences, get_mm_sequences(chip.sequences))
    )
    pm[:, : PROBE_COUNT // 10] += 3000
    pm[:, -1] = mm[:, -1] = 1
    return Study(chip, pm + 40, mm + 40)


def replace_sequences(study, sequences):
    return replace(study, chip=replace(study.chip, sequences=sequences))


def test_spline_basis_matches_r(r):
    printed = r('cat(sprintf("%.17g", t(ns(1:25, df = 5))))', packages=["splines"])
    expected = np.array(printed.split(), dtype=float).reshape(25, 5)
    np.testing.assert_allclose(compute_spline_basis(), expected, atol=1e-12)


def test_affinities_of_homopolymers_and_unknown_bases():
    texts = [b"T" * 25, b"A" * 25, b"C" * 25, b"C" * 24 + b"N", bytes(25)]
    sequences = np.array([list(text) for text in texts], dtype=np.uint8)
    t, a, c, *unknown = compute_affinities(sequences, PUBLISHED_COEFFICIENTS)
    assert a < t == 0 < c
    assert np.isnan(unknown).all()
    assert get_mm_sequences(sequences)[2].tobytes() == b"C" * 12 + b"G" + b"C" * 12


def test_known_coefficients_are_recovered():
    sequences = simulate_study().chip.sequences
    fitted = fit_affinity_coefficients(
        sequences, 5 + compute_affinities(sequences, PUBLISHED_COEFFICIENTS)
    )
    np.testing.assert_allclose(fitted, PUBLISHED_COEFFICIENTS, atol=1e-9)


@pytest.mark.parametrize("background", [fit_gcrma, fit_gcrma_eb])
def test_sequence_dependent_background_is_removed(background):
    study = simulate_study(PUBLISHED_COEFFICIENTS / 2)
    extras = fit_and_apply(background, study, rho=0.0)
    np.testing.assert_allclose(extras["background_log_sd"], SIGMA, rtol=0.1)
    assert np.median(study.pm[:, PROBE_COUNT // 10 :]) < 10
    assert np.median(study.pm[:, : PROBE_COUNT // 10]) > 2000


def test_fitted_affinities_adapt_to_other_coefficients():
    other = np.roll(PUBLISHED_COEFFICIENTS, 1, axis=0) * [[1], [0], [1]]
    assert fit_and_apply(fit_gcrma, simulate_study(other))["background_log_sd"].min() > 1.5 * SIGMA
    fitted = fit_and_apply(fit_gcrma, simulate_study(other), affinities="fitted")
    np.testing.assert_allclose(fitted["background_log_sd"], SIGMA, rtol=0.1)


@pytest.mark.parametrize("source", ["published", "fitted"])
@pytest.mark.parametrize("background", [fit_gcrma, fit_gcrma_eb])
def test_probes_with_no_sequence_get_the_median_background(background, source):
    study = simulate_study()
    sequences = study.chip.sequences.copy()
    sequences[::7] = 0
    study.pm[:, ::7] = 600
    fit_and_apply(background, replace_sequences(study, sequences), rho=0.0, affinities=source)
    assert np.isfinite(study.pm).all()
    assert np.ptp(study.pm[:, ::7], axis=1).max() == 0
    assert 300 < study.pm[0, 0] < 1200


@pytest.mark.parametrize(
    ("base", "code", "details"),
    [(0, "too_few_sequences", {"count": 0}), (ord("A"), "constant_affinity", {})],
)
def test_unknown_or_identical_sequences_are_rejected(base, code, details):
    with raises_unsupported(code, **details):
        fit_and_apply(
            fit_gcrma,
            replace_sequences(simulate_study(), np.full((PROBE_COUNT, 25), base, np.uint8)),
        )


@pytest.mark.parametrize("method", ["gcrma", "gcrma-pm", "gcrma-eb"])
def test_every_variant_requires_mm(method):
    pm, _, offsets = simulate_intensities()
    with raises_diagnostic("mm_required"):
        run_recipe(load_recipe(method), build_arrays(pm, None, offsets))


@given(st.floats(0, 11), st.floats(0, 9), st.floats(0.05, 1))
def test_the_posterior_mean_matches_direct_integration(log_pm, mean, sd):
    pm, k = np.exp(log_pm), 0.5
    peak = min(np.log(pm - k), mean)

    def compute_density(log_signal):
        log_background = np.log(max(pm - np.exp(log_signal), 1e-300))
        squares = (log_background - mean) ** 2 - (peak - mean) ** 2
        return np.exp(-squares / (2 * sd**2) - log_background)

    def integrate(function):
        backgrounds = np.exp(peak + sd * np.array([-8, -3, -1, -0.1, -0.01, 0, 3, 8]))
        breaks = np.log(pm - backgrounds[backgrounds < pm - k])
        return quad(function, np.log(k), log_pm, points=breaks, limit=200, epsabs=1e-12)[0]

    expected = integrate(lambda item: item * compute_density(item)) / integrate(compute_density)
    # The other two probes extend the table to the range of a real array.
    actual = compute_posterior_log_signal(np.array([pm, 1, 65e3]), np.array([mean, 9, 0]), sd, k)
    assert actual[0] == pytest.approx(expected, abs=0.003)
