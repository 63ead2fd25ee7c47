"""Tests of differential expression on two-colour slides.

The replicate tests take ``ratios``, the log ratios (spots × slides) with dye swaps reversed and NaN
for missing values, and ``sides``, each slide's contrast coefficient (1, −1 or 0). The single-slide
models take one slide's normalised M and A values, which must be complete.
"""

import warnings
from itertools import combinations, product
from math import comb

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, gammaln, log_expit, ndtr
from scipy.stats import false_discovery_control

from affybench.metrics.t_tests import TStatistic
from affybench.model.errors import InputError
from affybench.model.types import Bools, Floats, Ints
from affybench.runtime.parallel import map_parallel, split_range

_MAX_PERMUTATIONS = 20_000


def compute_mean_log_ratio(ratios: Floats, sides: Ints) -> Floats:
    """Return each spot's mean over the slides of side 1, minus its mean over any of side −1."""
    with warnings.catch_warnings(action="ignore"):  # A spot may have no value on one side.
        means = [side * np.nanmean(ratios[:, sides == side], axis=1) for side in set(sides) - {0}]
    return np.asarray(np.sum(means, axis=0))


def _compute_t_statistics(
    ratios: Floats, labellings: Floats, has_two_groups: bool
) -> tuple[Floats, Floats]:
    """Return t and its degrees of freedom (labellings × spots); NaN if a spot has too few values.

    A labelling assigns 1 or −1 to each slide: its group if ``has_two_groups``, or else its sign.
    """
    observed, values = (~np.isnan(ratios)).T.astype(float), np.nan_to_num(ratios).T
    counts, means, mean_variances = [], [], []
    with np.errstate(invalid="ignore", divide="ignore"):
        for weights in [labellings > 0, labellings < 0] if has_two_groups else [labellings]:
            count = np.abs(weights * 1.0) @ observed
            mean = weights @ values / count
            counts.append(count)
            means.append(mean)
            mean_square = np.maximum(np.abs(weights * 1.0) @ values**2 / count - mean**2, 0)
            mean_variances.append(np.where(count > 1, mean_square, np.nan) / (count - 1) + 1e-24)
        variance = np.sum(mean_variances, axis=0)
        df = 1 / np.sum((np.array(mean_variances) / variance) ** 2 / (np.array(counts) - 1), axis=0)
        return (means[0] - means[1] if has_two_groups else means[0]) / np.sqrt(variance), df


def _add_p_values(t: Floats, df: Floats) -> dict[str, Floats]:
    is_tested = ~np.isnan(t)
    if not is_tested.any():
        raise InputError(
            "no spot has enough replicate slides for this test. For one slide, use chen or newton."
        )
    p, fdr = np.full((2, len(t)), np.nan)
    p[is_tested] = np.exp(-TStatistic(t[is_tested], df[is_tested]).compute_significance())
    fdr[is_tested] = false_discovery_control(p[is_tested])
    return {"t": t, "p": p, "fdr": fdr}


def run_t_test(ratios: Floats, sides: Ints) -> dict[str, Floats]:
    """Apply the one-sample t-test, or Welch's for two groups, with Benjamini-Hochberg FDR."""
    t, df = _compute_t_statistics(
        ratios[:, sides != 0], sides[None, sides != 0].astype(float), bool(sides.min() < 0)
    )
    return _add_p_values(t[0], df[0])


def run_anova(ratios: Floats, sides: Ints, signs: Floats) -> dict[str, Floats]:
    """Test the variety × gene effect against a residual variance pooled over all genes.

    With dye swaps, the model includes a dye × gene effect. Kerr, Martin and Churchill (2000),
    Journal of Computational Biology 7:819.
    """
    ratios, sides, signs = ratios[:, sides != 0], sides[sides != 0], signs[sides != 0]
    design = np.array([sides > 0, *[np.ones(len(sides))] * int(sides.min() < 0)], float).T
    with_dye = np.c_[design, signs]
    if np.linalg.matrix_rank(with_dye) == with_dye.shape[1] < len(sides):
        design = with_dye
    is_observed = ~np.isnan(ratios)
    designs = design * is_observed[:, :, None]
    values, pseudoinverses = np.nan_to_num(ratios)[:, :, None], np.linalg.pinv(designs)
    effects = pseudoinverses @ values
    df = is_observed.sum() - np.linalg.matrix_rank(designs).sum()
    variance = ((values - designs @ effects) ** 2).sum() / df if df else np.nan
    is_estimable = np.isclose((pseudoinverses @ designs)[:, 0, 0], 1)
    effect = np.where(is_estimable, effects[:, 0, 0], np.nan)
    t = effect / np.sqrt(variance * (pseudoinverses[:, 0] ** 2).sum(axis=1) + 1e-24)
    return {"log_ratio": effect, **_add_p_values(t, np.full(len(t), float(df)))}


def _generate_labellings(sides: Ints, seed: int) -> Floats:
    """Return all regroupings or sign flips, or a random sample that includes the observed one."""
    slide_count, generator = len(sides), np.random.default_rng(seed)
    first_count = int((sides > 0).sum())
    if sides.min() > 0:
        if 2 ** (slide_count - 1) <= _MAX_PERMUTATIONS:
            return np.array([(1.0, *rest) for rest in product((1, -1), repeat=slide_count - 1)])
        sample = generator.choice([1.0, -1.0], (_MAX_PERMUTATIONS - 1, slide_count))
    elif comb(slide_count, first_count) <= _MAX_PERMUTATIONS:
        groups = np.array(list(combinations(range(slide_count), first_count)))
        return np.where((groups[:, :, None] == np.arange(slide_count)).any(axis=1), 1.0, -1.0)
    else:
        sample = generator.permuted(np.tile(sides * 1.0, (_MAX_PERMUTATIONS - 1, 1)), axis=1)
    return np.vstack([sides, sample])


def run_permutation_test(ratios: Floats, sides: Ints, seed: int = 0) -> dict[str, Floats]:
    """Return permutation p-values of t, with Westfall and Young's step-down adjustment.

    Dudoit, Yang, Callow and Speed (2002), Statistica Sinica 12:111.
    """
    t = run_t_test(ratios, sides)["t"]
    order = np.argsort(np.abs(t))[: np.count_nonzero(~np.isnan(t))]
    ratios, sides = ratios[order][:, sides != 0], sides[sides != 0]
    labellings, observed = _generate_labellings(sides, seed), np.abs(t[order]) * (1 - 1e-6)

    def count_exceedances(block: slice) -> Ints:
        absolute_t = np.abs(_compute_t_statistics(ratios, labellings[block], sides.min() < 0)[0])
        successive_maxima = np.fmax.accumulate(absolute_t, axis=1)
        # Each count of exceedances is followed by its denominator, which excludes NaN.
        masks = (
            absolute_t >= observed,
            absolute_t >= 0,
            successive_maxima >= observed,
            successive_maxima >= 0,
        )
        return np.array([mask.sum(axis=0) for mask in masks])

    blocks = split_range(len(labellings), 32)
    totals = np.sum(map_parallel(count_exceedances, blocks, "Permuting"), axis=0)
    p, adjusted = np.full((2, len(t)), np.nan)
    p[order] = totals[0] / totals[1]
    adjusted[order[::-1]] = np.maximum.accumulate(np.maximum(totals[2] / totals[3], p[order])[::-1])
    return {"t": t, "p": p, "p_adjusted": adjusted}


def fit_chen_model(m: Floats, is_reference: Bools) -> dict[str, Floats]:
    """Return p-values for Gaussian channels with a common coefficient of variation.

    For a ratio t, (t − 1) / √(1 + t²) is then Gaussian with that coefficient as its SD. It is
    estimated from the spots that ``is_reference`` marks. Chen, Dougherty and Bittner (1997),
    Journal of Biomedical Optics 2:364.
    """
    deviations = (np.exp2(m) - 1) / np.hypot(1, np.exp2(m))
    variation = np.sqrt(np.mean(deviations[is_reference] ** 2))
    return {"p": 2 * ndtr(-np.abs(deviations) / max(variation, 1e-12))}


def fit_newton_model(m: Floats, a: Floats) -> dict[str, Floats]:
    """Return the posterior probability of a change, and a shrunken log ratio, for each spot.

    In the gamma-gamma-Bernoulli model, intensities are gamma distributed about true values with an
    inverse gamma prior. Newton et al. (2001), Journal of Computational Biology 8:37.
    """
    red, green = np.exp2(a - a.mean() + m / 2), np.exp2(a - a.mean() - m / 2)
    log_product = np.log(red * green)

    def compute_log_densities(parameters: Floats) -> tuple[Floats, Floats]:
        """Return each spot's joint log density with the states changed and unchanged."""
        shape, prior_shape, offset = np.exp(parameters[:3])
        common_term = (shape - 1) * log_product - 2 * gammaln(shape)
        prior_term = prior_shape * np.log(offset) - gammaln(prior_shape)
        changed = 2 * (prior_term + gammaln(shape + prior_shape)) - (shape + prior_shape) * np.log(
            (red + offset) * (green + offset)
        )
        unchanged = (
            prior_term
            + gammaln(2 * shape + prior_shape)
            - (2 * shape + prior_shape) * np.log(red + green + offset)
        )
        return common_term + changed + log_expit(
            parameters[3]
        ), common_term + unchanged + log_expit(-parameters[3])

    def compute_cost(parameters: Floats) -> float:
        # The paper's Beta(2, 2) prior bounds the changed fraction away from 0 and 1.
        total = (
            np.logaddexp(*compute_log_densities(parameters)).sum()
            + log_expit(parameters[3])
            + log_expit(-parameters[3])
        )
        return float(-total / len(m))

    optimum = minimize(
        compute_cost,
        np.array([2.5, 0, -2.5, -3]),
        method="L-BFGS-B",
        bounds=[(-15, 15)] * 4,
        tol=1e-12,
    ).x
    offset = np.exp(optimum[2])
    return {
        "p_changed": expit(np.subtract(*compute_log_densities(optimum))),
        "shrunken": np.log2((red + offset) / (green + offset)),
    }
