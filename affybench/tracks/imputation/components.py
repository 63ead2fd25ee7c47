"""Imputers that fit a low-rank model to the whole matrix: SVD, PLS and Bayesian PCA."""

import numpy as np

from affybench.model.types import Floats
from affybench.tracks.imputation.base import Imputer, centre_rows, tune_parameter
from affybench.tracks.imputation.kernels import EPSILON, condition_gaussian

# Shrinks an estimate towards its gene's mean where the observed values do not determine it.
_RIDGE = 0.01
# The vague priors of Oba et al.: the shape of both gamma distributions, and the mean's precision.
_GAMMA_SHAPE, _MEAN_PRECISION = 1e-10, 1e-3


class SVD(Imputer):
    """Regress each gene on a constant and the leading eigengenes, iterating to convergence.

    Troyanskaya et al. (2001), Bioinformatics 17:520.

    Parameters
    ----------
    components : int, optional
        The number of eigengenes. Default: a fifth of the number of arrays.
    max_iter : int, default=30
        The maximum number of iterations. They end once the estimates change by at most 1%.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(SVD(components=1).fit_transform(genes)[4, 2].round(1))
    6.0
    """

    _count_parameters = ("components", "max_iter")

    def __init__(self, components: int | None = None, max_iter: int = 30) -> None:
        self.components, self.max_iter = components, max_iter

    def _fit_values(self, values: Floats) -> None:
        _, filled, observed = centre_rows(values)
        array_count = values.shape[1]
        centring = np.eye(array_count) - 1 / array_count
        count = self.components or max(round(array_count / 5), 1)
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            eigenvectors = np.linalg.eigh(centring @ (filled.T @ filled) @ centring).eigenvectors
            leading = centring @ eigenvectors[:, -count:]
            self.precision_: Floats = centring - leading @ leading.T + _RIDGE * np.eye(array_count)
            previous, filled = filled, condition_gaussian(filled, observed, self.precision_)[0]
            if np.linalg.norm(filled - previous) <= 0.01 * np.linalg.norm(filled[~observed]):
                break

    def _estimate_block(self, block: Floats) -> Floats:
        means, deviations, observed = centre_rows(block)
        return means + condition_gaussian(deviations, observed, self.precision_)[0]


class PLS(Imputer):
    """Partial least squares of each gene on all the genes, with the arrays as observations.

    Nguyen, Wang and Carroll (2004), Journal of Data Science 2:347.

    Parameters
    ----------
    components : int, optional
        The number of components. Default: tuned on held-out values.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(PLS(components=1).fit_transform(genes)[4, 2].round(1))
    5.7
    """

    _count_parameters = ("components",)

    def __init__(self, components: int | None = None) -> None:
        self.components = components

    def _fit_values(self, values: Floats) -> None:
        choices = (1, 2, 3, 4, 6, 8, 12, 16, 24)
        self.components_ = self.components or tune_parameter(self, "components", choices, values)
        deviations = centre_rows(values)[1]
        self.gram_: Floats = deviations.T @ deviations

    def _estimate_block(self, block: Floats) -> Floats:
        """Compute each component as a conjugate residual step on the arrays' Gram matrix.

        All genes use this one small matrix, in place of a regression on thousands of genes each.
        """
        means, residual, observed = centre_rows(block)
        mean_weights = observed / observed.sum(axis=1, keepdims=True)

        def dot_rows(first: Floats, second: Floats) -> Floats:
            return np.asarray((first * second * observed).sum(axis=1, keepdims=True))

        fitted, scores = np.zeros_like(block), list[Floats]()
        for _ in range(self.components_):
            score = residual @ self.gram_
            score -= (score * mean_weights).sum(axis=1, keepdims=True)
            initial_squares = dot_rows(score, score)
            for previous in scores:
                score -= dot_rows(score, previous) * previous
            # Once a gene's Krylov subspace is exhausted, its score is rounding error: set it to 0.
            squares = dot_rows(score, score)
            score /= np.sqrt(np.where(squares > EPSILON * initial_squares, squares, np.inf))
            scores.append(score)
            step = dot_rows(residual, score) * score
            fitted, residual = fitted + step, residual - step * observed
            residual *= dot_rows(residual, residual) > EPSILON * dot_rows(fitted, fitted)
        return means + fitted


class BPCA(Imputer):
    """Probabilistic PCA by variational Bayes, with automatic relevance determination.

    Oba et al. (2003), Bioinformatics 19:2088.

    Parameters
    ----------
    components : int, optional
        The number of components, of which the prior shrinks the redundant ones to zero.
        Default: one less than the number of arrays.
    max_iter : int, default=100
        The maximum number of iterations.
    tol : float, default=1e-4
        Stop when ten iterations change log₁₀ of the noise precision by less than this.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(BPCA().fit_transform(genes)[4, 2].round(1))
    5.9
    """

    _count_parameters = ("components", "max_iter")

    def __init__(
        self, components: int | None = None, max_iter: int = 100, tol: float = 1e-4
    ) -> None:
        self.components, self.max_iter, self.tol = components, max_iter, tol

    def _fit_values(self, values: Floats) -> None:
        gene_count, array_count = values.shape
        count = max(min(self.components or array_count, array_count - 1, gene_count - 1), 1)
        observed = ~np.isnan(values)
        deviations = np.where(observed, values - self.array_means_, 0.0)
        complete = observed.all(axis=1)
        complete_moments = deviations[complete].T @ deviations[complete]
        incomplete, incomplete_observed = deviations[~complete], observed[~complete]
        prior_noise = (
            _MEAN_PRECISION * self.array_means_ @ self.array_means_ + 2 * _GAMMA_SHAPE
        ) / gene_count

        eigenvalues, eigenvectors = np.linalg.eigh(deviations.T @ deviations / gene_count)
        eigenvalues = np.maximum(eigenvalues, EPSILON * eigenvalues[-1] + EPSILON)
        loadings = eigenvectors[:, -count:] * np.sqrt(eigenvalues[-count:])
        noise_precision = 1 / max(eigenvalues[:-count].sum(), eigenvalues[0])
        loading_covariance = np.eye(count)
        log_precisions = []
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            loading_moments = noise_precision * loadings.T @ loadings + loading_covariance
            rates = loading_moments.diagonal() + 2 * _GAMMA_SHAPE
            relevance = (array_count + 2 * _GAMMA_SHAPE) / rates
            factor_covariance = np.linalg.inv(np.eye(count) + loading_moments)
            projection = noise_precision * loadings @ factor_covariance
            residual_projection = np.eye(array_count) - projection @ loadings.T
            self.precision_: Floats = noise_precision * residual_projection

            # Expectation: the second moments of the data and the factors.
            filled, missing_covariance = condition_gaussian(
                incomplete, incomplete_observed, self.precision_
            )
            moments = (complete_moments + filled.T @ filled + missing_covariance) / gene_count
            cross_moments = moments @ projection
            factor_moments = factor_covariance + projection.T @ cross_moments

            # Maximisation: the loadings and the noise precision.
            inverse = np.linalg.inv(factor_moments + np.diag(relevance) / gene_count)
            loadings = cross_moments @ inverse
            loading_covariance = inverse * array_count / gene_count
            unexplained = moments.trace() - (cross_moments * loadings).sum()
            unexplained = max(unexplained, EPSILON * moments.trace())
            noise_precision = array_count / (unexplained + prior_noise)
            log_precisions.append(np.log10(noise_precision))
            if self.n_iter_ > 10 and abs(log_precisions[-1] - log_precisions[-11]) < self.tol:
                break

    def _estimate_block(self, block: Floats) -> Floats:
        deviations, _ = condition_gaussian(
            block - self.array_means_, ~np.isnan(block), self.precision_
        )
        return self.array_means_ + deviations
