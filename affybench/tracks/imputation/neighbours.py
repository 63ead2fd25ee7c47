"""Imputers that estimate from similar genes: KNN, OLS, local SVD, LLS and LSA."""

from typing import Any, ClassVar, Literal, get_args

import numpy as np

from affybench.model.types import Bools, Floats, Ints
from affybench.runtime.parallel import map_parallel, split_range
from affybench.tracks.imputation.base import (
    BLOCK_SIZE,
    HOLDOUT_FRACTION,
    Imputer,
    centre_rows,
    tune_parameter,
)
from affybench.tracks.imputation.kernels import (
    EPSILON,
    add_squared_norms,
    condition_gaussian,
    estimate_from_neighbours,
)
from affybench.tracks.imputation.masks import draw_holdout_mask

NeighbourMetric = Literal["euclidean", "correlation"]


class _NeighbourImputer(Imputer):
    """The search for neighbours, by Euclidean distance or by absolute correlation."""

    _count_parameters: ClassVar[tuple[str, ...]] = ("k",)
    metric: NeighbourMetric

    def _fit_values(self, values: Floats) -> None:
        if self.metric not in (choices := get_args(NeighbourMetric)):
            raise ValueError(f"metric must be one of {choices}, not {self.metric!r}.")
        means, self.deviations_, self.observed_ = centre_rows(values)
        self.values_ = values
        # Single precision doubles the speed of the search; estimates are made in double.
        if self.metric == "correlation":
            features = self.deviations_ / _compute_row_norms(self.deviations_)
        else:
            features = means + self.deviations_ - self.array_means_
        self.features_: Any = np.ascontiguousarray(features.T, np.float32)
        self.squared_norms_ = (self.features_**2).sum(axis=0)

    def _compute_distances(self, block: Floats) -> Floats:
        """Return block genes × fitted genes, in which each row increases with the distance.

        A missing value of a fitted gene is replaced by that gene's mean.
        """
        if self.metric == "correlation":
            return np.asarray(-np.abs(centre_rows(block)[1].astype(np.float32) @ self.features_))
        missing = np.isnan(block)
        shifted = np.where(missing, 0.0, block - self.array_means_)
        distances = np.asarray((-2 * shifted).astype(np.float32) @ self.features_)
        add_squared_norms(distances, missing, self.features_, self.squared_norms_)
        return distances

    def _find_nearest(self, block: Floats, count: int) -> Ints:
        """Return the indices of each gene's ``count`` nearest fitted genes, in any order.

        Genes that are missing wherever the target is, such as the target itself, come last.
        """
        distances = self._compute_distances(block)
        overlaps = np.isnan(block).astype(np.float32) @ self.observed_.T.astype(np.float32)
        distances[overlaps == 0] = np.inf
        count = max(min(count, len(self.values_) - 1), 1)
        return np.argpartition(distances, count - 1, axis=1)[:, :count]


def _compute_row_norms(rows: Floats) -> Floats:
    return np.asarray(np.sqrt((rows * rows).sum(axis=-1, keepdims=True)) + EPSILON)


class KNN(_NeighbourImputer):
    """Impute the weighted mean of the ``k`` nearest genes that are observed on the array.

    Weights are inverse distances. Correlation neighbours are first rescaled to the gene's mean,
    SD and sign. Troyanskaya et al. (2001), Bioinformatics 17:520.

    Parameters
    ----------
    k : int, default=10
        The number of neighbours.
    metric : {"euclidean", "correlation"}, default="euclidean"
        Whether neighbours have the smallest distance or the highest absolute correlation.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(KNN(k=2).fit_transform(genes)[4, 2].round(1))
    6.0
    """

    _uses_regression = False

    def __init__(self, k: int = 10, metric: NeighbourMetric = "euclidean") -> None:
        self.k, self.metric = k, metric

    def _estimate_block(self, block: Floats) -> Floats:
        return self._estimate_with_r_squared(block)[0]

    def _estimate_with_r_squared(self, block: Floats) -> tuple[Floats, Floats]:
        """Return the estimates, and for each the highest r² among its neighbours."""
        estimates = np.repeat(centre_rows(block)[0], block.shape[1], axis=1)
        max_r_squared = np.zeros_like(block)
        distances, rescale = self._compute_distances(block), self.metric == "correlation"
        k, regress = min(self.k, len(self.values_)), self._uses_regression
        estimate_from_neighbours(
            block, self.values_, distances, k, rescale, regress, estimates, max_r_squared
        )
        return estimates, max_r_squared


class OLS(KNN):
    """Regress the gene on each of ``k`` neighbours in turn, and average the predictions.

    Weights are (r² / (1 − r²))². Bø, Dysvik and Jonassen (2004), Nucleic Acids Research 32:e34.

    Parameters
    ----------
    k : int, default=10
        The number of neighbours.
    metric : {"euclidean", "correlation"}, default="euclidean"
        Whether neighbours have the smallest distance or the highest absolute correlation.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(OLS(k=2).fit_transform(genes)[4, 2].round(1))
    6.0
    """

    _uses_regression = True


class LocalSVD(_NeighbourImputer):
    """Regress the gene on the leading ``components`` eigengenes of its ``k`` neighbours.

    Parameters
    ----------
    k : int, default=20
        The number of neighbours.
    components : int, default=4
        The number of eigengenes.
    metric : {"euclidean", "correlation"}, default="euclidean"
        Whether neighbours have the smallest distance or the highest absolute correlation.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(LocalSVD(k=3, components=1).fit_transform(genes)[4, 2].round(1))
    6.0
    """

    _count_parameters = ("k", "components")

    def __init__(
        self, k: int = 20, components: int = 4, metric: NeighbourMetric = "euclidean"
    ) -> None:
        self.k, self.components, self.metric = k, components, metric

    def _estimate_block(self, block: Floats) -> Floats:
        neighbours = self.deviations_[self._find_nearest(block, self.k)]
        if self.metric == "correlation":
            neighbours /= _compute_row_norms(neighbours)
        eigenvectors = np.linalg.eigh(neighbours @ neighbours.mT)[1][:, :, -self.components :]
        means, deviations, observed = centre_rows(block)
        eigengenes = eigenvectors.mT @ neighbours
        eigengenes -= eigengenes @ (observed / observed.sum(axis=1, keepdims=True))[:, :, None]
        return means + _fit_least_squares(eigengenes, deviations, observed)


class LLS(_NeighbourImputer):
    """Model the gene as the least-squares linear combination of ``k`` neighbours.

    Kim, Golub and Park (2005), Bioinformatics 21:187.

    Parameters
    ----------
    k : int, optional
        The number of neighbours. Default: tuned on held-out values.
    metric : {"euclidean", "correlation"}, default="correlation"
        Whether neighbours have the smallest distance or the highest absolute correlation.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(LLS(k=2).fit_transform(genes)[4, 2].round(1))
    6.0
    """

    def __init__(self, k: int | None = None, metric: NeighbourMetric = "correlation") -> None:
        self.k, self.metric = k, metric

    def _fit_values(self, values: Floats) -> None:
        super()._fit_values(values)
        gene_count, array_count = values.shape
        # With k close to the number of arrays, the fit is exact and its predictions are unstable.
        sizes = max(array_count // 4, 1), 4 * array_count, 8 * array_count, 16 * array_count
        choices = [min(k, gene_count) for k in sizes]
        self.k_ = self.k or tune_parameter(self, "k", choices, values)

    def _estimate_block(self, block: Floats) -> Floats:
        means, deviations, observed = centre_rows(block)
        for row, nearest in enumerate(self._find_nearest(block, self.k_)):
            is_observed, is_missing = observed[row], ~observed[row]
            neighbours = self.deviations_[nearest]
            neighbours -= (neighbours @ (is_observed / is_observed.sum()))[:, None]
            if len(neighbours) < is_observed.sum():
                deviations[row] = _fit_least_squares(neighbours, deviations[row], is_observed)
                continue
            # With more neighbours than arrays, solve the smaller dual system.
            gram = (neighbours.T @ neighbours)[is_observed]
            weights = np.linalg.solve(
                _add_ridge(gram[:, is_observed]), deviations[row, is_observed]
            )
            deviations[row, is_missing] = weights @ gram[:, is_missing]
        return means + deviations


def _add_ridge(gram: Floats) -> Floats:
    """Add a small ridge, so that a singular system gives its minimum-norm solution."""
    trace = np.trace(gram, axis1=-2, axis2=-1)[..., None, None]
    return np.asarray(gram + (1e-9 * trace + EPSILON) * np.eye(gram.shape[-1]))


def _fit_least_squares(basis: Floats, targets: Floats, observed: Bools) -> Floats:
    """Return each target's least-squares fit by the rows of ``basis``, on its observed values."""
    masked_basis = basis * observed[..., None, :]
    weights = np.linalg.solve(
        _add_ridge(masked_basis @ masked_basis.mT), masked_basis @ targets[..., None]
    )
    return np.asarray((weights.mT @ basis)[..., 0, :])


class LSA(Imputer):
    """Average OLS on correlated genes and a regression on the other arrays, with adaptive weights.

    The weight minimises the error on held-out values whose best neighbour has a similar ``|r|``.
    Bø, Dysvik and Jonassen (2004), Nucleic Acids Research 32:e34, as LSimpute_adaptive.

    Parameters
    ----------
    k : int, default=10
        The number of correlated genes.

    Examples
    --------
    >>> genes = [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12], [2, 3, 4, 5], [2, 4, np.nan, 8]]
    >>> print(LSA(k=2).fit_transform(genes)[4, 2].round(1))
    6.0
    """

    _count_parameters = ("k",)

    def __init__(self, k: int = 10) -> None:
        self.k = k

    def _fit_values(self, values: Floats) -> None:
        self._fit_weights(values)
        self._fit_regressions(values)

    def _fit_weights(self, values: Floats) -> None:
        holdout = draw_holdout_mask(values, HOLDOUT_FRACTION, np.random.default_rng(0))
        masked = np.where(holdout, np.nan, values)
        self._fit_regressions(masked)
        self.correlations_ = np.linspace(0, 1, 21)
        self.gene_weights_ = np.full(len(self.correlations_), 0.5)
        if not holdout.any():
            return
        blocks = map_parallel(
            lambda span: self._estimate_both(masked[span])[:, holdout[span]],
            split_range(len(masked), BLOCK_SIZE),
        )
        by_genes, by_arrays, max_correlations = np.concatenate(blocks, axis=1)
        differences, residuals = by_genes - by_arrays, values[holdout] - by_arrays
        for index, correlation in enumerate(self.correlations_):
            # The window is ±0.05, widened until it contains 100 values.
            distances = np.abs(max_correlations - correlation)
            in_window = distances <= max(0.05, np.sort(distances)[:100][-1])
            x, y = differences[in_window], residuals[in_window]
            self.gene_weights_[index] = np.clip(x @ y / (x @ x + EPSILON), 0, 1)

    def _fit_regressions(self, values: Floats) -> None:
        self.gene_imputer_ = OLS(self.k, "correlation").set_output(transform="default")
        filled = self.gene_imputer_.fit_transform(values)
        self.centre_: Floats = filled.mean(axis=0)
        self.precision_: Any = np.linalg.inv(
            _add_ridge((filled - self.centre_).T @ (filled - self.centre_))
        )

    def _estimate_both(self, block: Floats) -> Floats:
        """Stack the estimates from genes, those from arrays, and the best neighbour's |r|."""
        by_genes, max_r_squared = self.gene_imputer_._estimate_with_r_squared(block)
        by_arrays = condition_gaussian(block - self.centre_, ~np.isnan(block), self.precision_)[0]
        return np.array([by_genes, self.centre_ + by_arrays, np.sqrt(max_r_squared)])

    def _estimate_block(self, block: Floats) -> Floats:
        by_genes, by_arrays, max_correlations = self._estimate_both(block)
        weight = np.interp(max_correlations, self.correlations_, self.gene_weights_)
        return np.asarray(weight * by_genes + (1 - weight) * by_arrays)
