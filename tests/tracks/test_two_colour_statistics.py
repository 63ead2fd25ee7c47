"""The tests for differential expression on two-colour slides, against outside answers."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import integrate, stats

from affybench.analyses import two_colour_hierarchical
from affybench.analyses.two_colour_tests import (
    fit_chen_model,
    fit_newton_model,
    run_anova,
    run_permutation_test,
    run_t_test,
)
from affybench.formats.r.objects import read_r_objects
from affybench.tracks.two_colour.normalisation import normalise_slides
from affybench.tracks.two_colour.slides import build_contrast, simulate_slides

SLIDES = simulate_slides(seed=0, row_count=4)


def test_unnamed_experiments_are_distinct_with_calibration_slides():
    ratios, sides = SLIDES.m[:200], np.array([1, 1, 1, 1, 0, 0])
    unnamed = two_colour_hierarchical.fit_hierarchical_model(ratios, sides, [""] * 6)
    distinct = two_colour_hierarchical.fit_hierarchical_model(ratios, sides, list("abcdef"))
    assert unnamed["high"] == pytest.approx(distinct["high"], nan_ok=True)


def test_t_tests_equal_scipy_with_missing_values():
    ratios = SLIDES.m[np.isnan(SLIDES.m).sum(axis=1) < 2][:100]
    one_sample = stats.ttest_1samp(ratios, 0, axis=1, nan_policy="omit")
    assert run_t_test(ratios, np.ones(6, int))["p"] == pytest.approx(one_sample.pvalue)
    welch = stats.ttest_ind(
        ratios[:, 3:], ratios[:, :3], axis=1, equal_var=False, nan_policy="omit"
    )
    actual = run_t_test(ratios, np.repeat([-1, 1], 3))
    assert (actual["t"], actual["p"]) == (
        pytest.approx(welch.statistic),
        pytest.approx(welch.pvalue),
    )


def test_anova_equals_a_linear_model_of_the_channels(r):
    """Unbalanced dye swaps, and a missing value."""
    signs, m = np.array([1.0, -1, 1, 1]), np.random.default_rng(0).normal(size=(3, 4))
    m[1, 0] = np.nan
    stdout = r(
        """d <- expand.grid(red = c(1, 0), slide = 1:4, gene = factor(1:3))
           d$y <- rep(as.numeric(args), each = 2) * (d$red - 0.5)
           d$variety <- ifelse(d$slide == 2, 1 - d$red, d$red)
           fit <- lm(y ~ 0 + gene:factor(slide) + gene:red + gene:variety, d)
           cat(tail(coef(summary(fit)), 3)[, c(1, 4)])""",
        *m.ravel(),
    )
    actual = run_anova(m * signs, np.ones(4, int), signs)
    assert [*actual["log_ratio"], *actual["p"]] == pytest.approx(
        np.array(stdout.split(), float), rel=1e-5
    )


def test_permutation_p_values_equal_scipy():
    ratios = np.random.default_rng(0).normal(0.5, size=(20, 7))
    flips = stats.permutation_test((ratios,), np.mean, permutation_type="samples", axis=1)
    actual = run_permutation_test(ratios, np.ones(7, int))
    assert actual["p"] == pytest.approx(flips.pvalue)
    assert (actual["p_adjusted"] >= actual["p"]).all()


def test_step_down_adjustment_equals_brute_force_on_the_apoa1_mice(shared):
    table = read_r_objects(shared / "data/two-colour/ApoA1.RData")["ApoA1"].data
    ratios = table[2100:2200, [0, 1, 2, 3, 8, 9, 10, 11, 12]]
    ratios = ratios[~np.isnan(ratios).any(axis=1)]
    abs_t = np.array(
        [
            np.abs(
                stats.ttest_ind(
                    ratios[:, group], np.delete(ratios, group, 1), axis=1, equal_var=False
                )[0]
            )
            for group in map(list, combinations(range(9), 4))
        ]
    )
    order = np.argsort(-abs_t[0])
    step_p_values = [
        (abs_t[:, order[index:]].max(axis=1) >= abs_t[0, gene]).mean()
        for index, gene in enumerate(order)
    ]
    actual = run_permutation_test(ratios, np.repeat([-1, 1], [4, 5]))
    assert actual["p_adjusted"][order] == pytest.approx(np.maximum.accumulate(step_p_values))


def test_sampled_permutations_are_near_the_t_test():
    ratios = np.random.default_rng(0).normal(0.2, size=(10, 30))
    for sides in (np.ones(30, int), np.repeat([-1, 1], 15)):
        assert run_permutation_test(ratios, sides)["p"] == pytest.approx(
            run_t_test(ratios, sides)["p"], abs=0.02
        )


def test_chen_has_nominal_false_positive_rate_under_its_model():
    red, green = np.random.default_rng(0).normal(1, 0.2, (2, 20_000))
    p = fit_chen_model(np.log2(red / green), np.ones(len(red), bool))["p"]
    assert (p < 0.05).mean() == pytest.approx(0.05, abs=0.005)


def test_newton_is_calibrated_under_its_model():
    rng = np.random.default_rng(0)
    changed, rates = rng.random(10_000) < 0.1, rng.gamma(1.5, 1 / 50, (2, 10_000))
    red, green = rng.gamma(12, 1 / np.array([rates[0], np.where(changed, rates[1], rates[0])]))
    actual = fit_newton_model(np.log2(red / green), np.log2(red * green) / 2)
    assert actual["p_changed"].mean() == pytest.approx(0.1, abs=0.01)
    assert actual["shrunken"] == pytest.approx(np.log2((red + 50) / (green + 50)), abs=0.1)


@pytest.mark.parametrize(("seed", "experiment_count"), list(product(range(2), (2, 3, 5))))
def test_hierarchical_intervals_cover_the_simulated_truth(seed, experiment_count):
    slides = simulate_slides(seed, experiment_count=experiment_count)
    contrast, truth = build_contrast(slides.cy5, slides.cy3), slides.truth[:, 0]
    ratios = normalise_slides(slides, "print-tip") * contrast.signs
    actual = two_colour_hierarchical.fit_hierarchical_model(
        ratios, contrast.sides, slides.experiments
    )
    assert 0.92 <= ((actual["low"] <= truth) & (truth <= actual["high"])).mean() <= 0.98


def test_hierarchical_posterior_equals_brute_force(monkeypatch):
    """Two experiments of unequal size, and a calibration pair."""
    monkeypatch.setattr(
        two_colour_hierarchical,
        "_fit_bounded_prior",
        lambda squares, df: two_colour_hierarchical.VariancePrior(0.09, 4.0),
    )
    y, batches = np.array([0.9, 1.3, 1.2, 0.4, 0.2, -0.1]), np.array([0, 0, 0, 1, 2, 2])
    sides = np.array([1, 1, 1, 1, 0, 0])
    actual = two_colour_hierarchical.fit_hierarchical_model(
        np.tile(y, (10, 1)), sides, list(map(str, batches))
    )
    scale = 0.09 * (1 - np.mean([1 / 3, 1, 1 / 2]))
    theta, density = np.linspace(-4, 6, 1001), 0
    for tau, sigma in product(np.geomspace(1e-3, 30, 30), repeat=2):
        covariance = tau * np.eye(6) + sigma * (batches[:, None] == batches)
        prior = (
            stats.invgamma.pdf([tau, sigma], 2, scale=[2 * 0.09, 2 * scale]).prod() * tau * sigma
        )
        density += prior * stats.multivariate_normal.pdf(y - theta[:, None] * sides, cov=covariance)
    cdf = integrate.cumulative_trapezoid(density, theta, initial=0)
    expected = np.interp([0.025, 0.975], cdf / cdf[-1], theta)
    assert [actual["low"][0], actual["high"][0]] == pytest.approx(expected, abs=1e-3)
