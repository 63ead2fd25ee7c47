"""The hierarchical model of Tseng et al. (2001), Nucleic Acids Research 29:2549.

A slide's log ratio is Gaussian about its experiment's, with variance τ², and an experiment's
about the gene's true one, with variance σ². Each gene has its own τ² and σ², with scaled inverse
χ² priors fitted to all the genes. Given σ² / τ², the true log ratio has a t posterior, so
quadrature over that ratio replaces the paper's Gibbs sampler and has no Monte Carlo error.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import poch, softmax, stdtr, stdtrit

from affybench.metrics.t_tests import VariancePrior, fit_variance_prior
from affybench.model.diagnostics import DiagnosticType, Severity
from affybench.model.errors import InputError
from affybench.model.types import Floats, Ints
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.parallel import map_parallel, split_range

# The priors' degrees of freedom. The paper fixes them at 3, which makes intervals too wide.
_DF_RANGE = (3.0, 20.0)
# The quadrature nodes: ln(σ² / τ²), relative to the ratio of the priors' variances.
_LOG_GRID = np.linspace(-6, 7, 27)
_MIN_COMPLETE_SPOTS = 10

SLIDES_ASSUMED_INDEPENDENT = DiagnosticType(
    "slides_assumed_independent",
    Severity.WARNING,
    "The slides are not grouped into replicated experiments (see {@experiment}), so the intervals "
    "assume that every slide is an independent replicate.",
)


def fit_hierarchical_model(
    ratios: Floats, sides: Ints, experiments: Sequence[str]
) -> dict[str, Floats]:
    """Return each spot's posterior mean, 95% interval and probability of being positive.

    ``ratios`` is spots × slides, with dye swaps reversed. Calibration slides (side 0) have a
    known mean of 0, and contribute only to the variances.
    """
    slide_keys = list(zip(sides.tolist(), experiments, strict=True))
    experiment_keys = list(dict.fromkeys(slide_keys))
    mean_count = len(set(sides) - {0})
    has_two_levels = all(experiments) and mean_count < len(experiment_keys) < len(slide_keys)
    if not has_two_levels:
        emit_diagnostic(SLIDES_ASSUMED_INDEPENDENT())
        slide_keys = experiment_keys = [
            (side, str(index)) for index, side in enumerate(sides.tolist())
        ]
    if len(slide_keys) <= mean_count:
        raise InputError(
            "the hierarchical model requires replicate slides. For one slide, use chen or newton."
        )
    membership = np.array(
        [[key == experiment_key for experiment_key in experiment_keys] for key in slide_keys], float
    )
    experiment_sides = np.array([side for side, _ in experiment_keys])
    counts = ~np.isnan(ratios) @ membership
    means = np.nan_to_num(ratios) @ membership / np.maximum(counts, 1)
    within_squares = np.nansum((ratios - means @ membership.T) ** 2, axis=1)

    is_complete = ~np.isnan(ratios).any(axis=1)
    if is_complete.sum() < _MIN_COMPLETE_SPOTS:
        raise InputError(
            f"the hierarchical model requires {_MIN_COMPLETE_SPOTS} complete spots, and "
            f"there are {is_complete.sum()}. Remove the slide with the most missing values."
        )
    between_squares = _pool_experiments(
        means[is_complete], np.ones((1, len(experiment_keys))), experiment_sides
    )[0]
    total_prior = _fit_bounded_prior(between_squares, len(experiment_keys) - mean_count)
    if has_two_levels:
        within_df = len(slide_keys) - len(experiment_keys)
        slide_prior = _fit_bounded_prior(within_squares[is_complete], within_df)
        # Subtract the slides' contribution to the variance of the means. The floor keeps σ² > 0.
        explained = slide_prior.variance * np.mean(1 / membership.sum(axis=0))
        excess = max(total_prior.variance - explained, 0.1 * explained)
        experiment_prior = VariancePrior(excess, total_prior.df)
        grid = np.exp(_LOG_GRID) * excess / slide_prior.variance
    else:
        slide_prior, experiment_prior, grid = total_prior, VariancePrior(0, 0), np.ones(1)

    def summarise_posterior(rows: Ints) -> Floats:
        n = counts[rows, None, :]
        weights = n / (1 + n * grid[:, None] * has_two_levels)
        squares, contrast, variance, log_precision = _pool_experiments(
            means[rows, None, :], weights, experiment_sides
        )
        squares += (
            within_squares[rows, None]
            + slide_prior.df * slide_prior.variance
            + experiment_prior.df * experiment_prior.variance / grid
        )
        df = n.sum(axis=2) - mean_count + slide_prior.df + experiment_prior.df
        log_determinant = np.log(np.where(n > 0, weights, 1)).sum(axis=2) - log_precision
        probabilities = softmax(
            (log_determinant - experiment_prior.df * np.log(grid) - df * np.log(squares)) / 2,
            axis=1,
        )
        return _summarise_mixture(probabilities, contrast, np.sqrt(squares / df * variance), df)

    is_observed = [counts[:, experiment_sides == side].any(axis=1) for side in set(sides) - {0}]
    rows = np.flatnonzero(np.all(is_observed, axis=0))
    summaries = np.full((4, len(ratios)), np.nan)
    summaries[:, rows] = np.hstack(
        map_parallel(summarise_posterior, [rows[block] for block in split_range(len(rows), 512)])
    )
    return dict(zip(("log_ratio", "low", "high", "p_up"), summaries, strict=True))


def _fit_bounded_prior(squares: Floats, df: int) -> VariancePrior:
    fitted = fit_variance_prior(squares / df, df)
    return VariancePrior(max(fitted.variance, 1e-12), float(np.clip(fitted.df, *_DF_RANGE)))


def _pool_experiments(
    means: Floats, weights: Floats, sides: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """Compute the weighted mean of the experiments (last axis) on each side.

    Return the sum of squares about those means, their contrast, its variance, and the sum of their
    log precisions. Variances are in units of τ².
    """
    squares = (weights * means**2)[..., sides == 0].sum(axis=-1)
    contrast, variance, log_precision = np.zeros((3, *squares.shape))
    for side in set(sides) - {0}:
        side_weights, side_means = weights[..., sides == side], means[..., sides == side]
        total = side_weights.sum(axis=-1)
        mean = (side_weights * side_means).sum(axis=-1) / total
        squares += (side_weights * (side_means - mean[..., None]) ** 2).sum(axis=-1)
        contrast += side * mean
        variance += 1 / total
        log_precision += np.log(total)
    return squares, contrast, variance, log_precision


def _summarise_mixture(weights: Floats, centres: Floats, scales: Floats, df: Floats) -> Floats:
    """Return the mean, 95% interval and P(> 0) of each row's mixture of t distributions."""

    def average_components(values: Floats) -> Floats:
        return np.asarray((weights * values).sum(axis=1, keepdims=True))

    def solve_quantile(level: float) -> Floats:
        """Use Newton's method, with each step limited to half of the mean scale."""
        estimate = average_components(centres + scales * stdtrit(df, level))
        for _ in range(30):
            z = (estimate - centres) / scales
            density = normaliser * (1 + z * z / df) ** (-(df + 1) / 2) / scales
            step = (average_components(stdtr(df, z)) - level) / average_components(density)
            estimate = estimate - np.clip(step, -mean_scale / 2, mean_scale / 2)
            if (np.abs(step) < 1e-2 * mean_scale).all():
                break
        return estimate

    normaliser, mean_scale = poch(df / 2, 0.5) / np.sqrt(np.pi * df), average_components(scales)
    return np.hstack(
        [
            average_components(centres),
            solve_quantile(0.025),
            solve_quantile(0.975),
            average_components(stdtr(df, centres / scales)),
        ]
    ).T
